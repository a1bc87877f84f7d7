"""Every command that writes a file treats links, streams and failures alike."""

import os
import pty
import resource
import signal
import socket
import subprocess
import tempfile

import numpy as np
import pytest
from test_cli import FAILED, REFUSED, USAGE, Command, npy

WRITERS = {
    "quantize": ["quantize", "!quant.uniform<i8:f32, 0.5>", "../in.npy"],
    "export": ["export", "r"],
}


@pytest.fixture(params=WRITERS)
def command(request):
    return WRITERS[request.param]


@pytest.fixture
def cli(bin_dir, tmp_path, daemon):
    daemon.rpc("observe", run="r", ranges={"x": [0, 1]})
    (tmp_path / "in.npy").write_bytes(npy(np.ones(100)))
    (tmp_path / "out").mkdir()
    return Command(bin_dir, tmp_path / "out", daemon.address)


def test_a_link_is_followed_whether_or_not_its_target_exists(cli, command):
    (cli.folder / "sub").mkdir()
    (cli.folder / "link").symlink_to("sub/link")
    (cli.folder / "sub/link").symlink_to("target")
    for _ in range(2):
        cli(*command, "link")
        assert (cli.folder / "link").is_symlink()
        assert (cli.folder / "sub/target").read_bytes() == cli.run(*command, "-").stdout
        (cli.folder / "sub/target").write_text("old")
    (cli.folder / "loop").symlink_to("loop")
    assert "symbolic links" in cli.fails(FAILED, *command, "loop")


def test_the_longest_name_is_written(cli, command):
    cli(*command, "n" * 255)
    assert os.listdir(cli.folder) == ["n" * 255]


def test_a_descriptor_is_written_through(cli, command):
    content = cli.run(*command, "-").stdout
    with (cli.folder / cli.file("log", b"first")).open("ab") as log:
        assert cli.run(*command, "/dev/fd/1", stdout=log).returncode == 0
    assert (cli.folder / "log").read_bytes() == b"first" + content
    with tempfile.TemporaryFile() as unnamed:
        cli(*command, f"/dev/fd/{unnamed.fileno()}", pass_fds=[unnamed.fileno()])
        assert unnamed.read() == content


def test_a_terminal_is_refused(cli, command):
    ends = pty.openpty()
    result = cli.run(*command, "-", stdout=ends[1])
    for end in ends:
        os.close(end)
    assert result.returncode == USAGE
    assert b"the output is binary" in result.stderr


@pytest.mark.own_store
def test_the_database_of_a_daemon_is_refused(cli, command):
    assert "in use by a daemon" in cli.fails(REFUSED, *command, "../0.db")


def test_a_limit_on_the_size_of_files_leaves_only_the_old_file(cli, command):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    result = cli.run(*command, cli.file("old", b"precious"), preexec_fn=limit)
    assert result.returncode == -signal.SIGXFSZ
    assert [path.read_bytes() for path in cli.folder.iterdir()] == [b"precious"]


def test_an_interrupted_backup_leaves_nothing(bin_dir, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        command = [bin_dir / "calibrant", "--addr", address, "backup", tmp_path / "copy"]
        silent.settimeout(30)
        with subprocess.Popen(command) as process, silent.accept()[0]:
            assert len(os.listdir(tmp_path)) == 1
            process.terminate()
            assert process.wait() == -signal.SIGTERM
    assert os.listdir(tmp_path) == []
