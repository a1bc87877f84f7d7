"""Jobs of several processes, and the local daemon that they start when no address is set."""

import errno
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import calibrant
import pytest
from calibrant.watching import schedule
from keys import make_certificate, secret, token_lines
from places import BIN
from wire import Connection, wait_until

JOB = [sys.executable, "-c", "import calibrant; calibrant.connect().run('r').add('x', (0, 1))"]


@pytest.fixture
def local(tmp_path, monkeypatch):
    """No address is set. Gives a function that runs a job, and stops what daemons it started."""
    monkeypatch.delenv("CALIBRANT_ADDR", raising=False)
    monkeypatch.delenv("CALIBRANT_DB", raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    started = []

    def run(*commands):
        jobs = [subprocess.Popen(c, stderr=subprocess.PIPE, text=True) for c in commands]
        said = "".join(job.communicate()[1] for job in jobs)
        started.extend(pids := re.findall(r"started a daemon .*\(process (\d+)\)", said))
        assert [job.returncode for job in jobs] == [0] * len(jobs), said
        return pids

    yield run
    for pid in started:
        with suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGTERM)


def test_processes_that_come_at_once_start_one_daemon(local, tmp_path):
    assert len(local(*[JOB] * 6)) == 1
    assert (tmp_path / "calibrant" / "calibrant.db").exists()
    assert calibrant.connect().run("r").stats()["tensors"]["x"]["batches"] == 6


def test_variables_for_a_cluster_do_not_shut_out_the_local_daemon(local, tmp_path, monkeypatch):
    monkeypatch.setenv("CALIBRANT_TLS", "on")
    monkeypatch.setenv("CALIBRANT_TLS_CA", str(make_certificate(tmp_path, "cluster")[0]))
    monkeypatch.setenv("CALIBRANT_TOKEN_FILE", str(tmp_path / "absent"))
    assert len(local(JOB)) == 1
    assert calibrant.connect().run("r").stats()["tensors"]["x"]["batches"] == 1
    with pytest.raises(calibrant.UnauthenticatedError, match="TLS"):
        calibrant.connect(tls="on").runs()


def test_a_local_daemon_may_have_tls_and_tokens(local, tmp_path, monkeypatch):
    certificate, key = make_certificate(tmp_path, "own")
    (tmp_path / "tokens").write_text(token_lines())
    variables = {"TLS_CERT": certificate, "TLS_KEY": key, "TLS_CA": certificate}
    for name, value in (variables | {"TOKENS": tmp_path / "tokens"}).items():
        monkeypatch.setenv(f"CALIBRANT_{name}", str(value))
    monkeypatch.setenv("CALIBRANT_TOKEN", secret("both"))
    assert len(local([sys.executable, "-c", "import calibrant; calibrant.connect().runs()"])) == 1


def test_a_daemon_that_was_started_by_hand_is_joined(daemon, local, monkeypatch):
    monkeypatch.setenv("CALIBRANT_LISTEN", daemon.address)
    assert calibrant.connect().address == daemon.address
    monkeypatch.setenv("CALIBRANT_DB", str(daemon.database))
    assert calibrant.connect().address == daemon.address
    monkeypatch.setenv("CALIBRANT_DB", f"{daemon.database}2")
    assert len(local([sys.executable, "-c", "import calibrant; calibrant.connect()"])) == 1
    assert calibrant.connect().address != daemon.address


def test_a_daemon_that_cannot_start_says_why(local, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("These are not statistics.\n" * 100)
    monkeypatch.setenv("CALIBRANT_DB", str(tmp_path / "notes.txt"))
    with pytest.raises(calibrant.UnavailableError, match=r"did not start: .*notes\.txt"):
        calibrant.connect()


def command(*arguments):
    return subprocess.run([BIN / "calibrant", *arguments], capture_output=True, text=True)


def test_the_local_daemon_serves_only_its_user_and_the_command_finds_it(local, tmp_path):
    before = os.umask(0)
    try:
        local(JOB)
    finally:
        os.umask(before)
    files = list((tmp_path / "calibrant").iterdir())
    assert {path.name for path in files} > {"calibrant.db", "calibrant.db-log"}
    assert [path for path in files if path.stat().st_mode & 0o77] == []
    address = calibrant.connect().address
    with Connection(address) as stranger:
        assert stranger.refusal("runs").startswith("unauthenticated")
    for arguments in (), ("--addr", address):
        assert "x" in command("stats", "r", *arguments).stdout.split()
    page, token = command("page").stdout.strip().split("#token=")
    assert token not in (tmp_path / "calibrant" / "calibrant.db-log").read_text()
    with pytest.raises(HTTPError, match="401"):
        urlopen(f"{page}api/runs")
    with urlopen(
        Request(f"{page}api/runs", headers={"Authorization": f"Bearer {token}"})
    ) as answer:
        assert json.load(answer)["runs"][0]["name"] == "r"


def test_a_user_gets_a_daemon_beside_that_of_another(local, tmp_path, monkeypatch):
    local(JOB)
    monkeypatch.setenv("CALIBRANT_LISTEN", calibrant.connect().address)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "second"))
    assert len(local(JOB)) == 1
    assert calibrant.connect().run("r").stats()["tensors"]["x"]["batches"] == 1


def test_a_job_follows_the_local_daemon_to_its_new_port(local):
    (pid,) = local(JOB)
    run = calibrant.connect().run("r")
    os.kill(int(pid), signal.SIGKILL)
    wait_until(lambda: "no local daemon" in command("page").stderr)
    run.add("x", (0, 1))
    assert len(local(JOB)) == 1
    assert run.stats()["tensors"]["x"]["batches"] == 3


def test_a_home_without_locks_names_the_setting(local, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr("fcntl.flock", flock)
    with pytest.raises(calibrant.UnavailableError, match=r"No locks.*CALIBRANT_DB.*NFS"):
        calibrant.connect()


def test_a_job_on_several_hosts_needs_an_address(local, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "16")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    with pytest.raises(calibrant.InvalidError, match=r"several hosts.*CALIBRANT_ADDR"):
        calibrant.connect()


def test_two_ranks_fill_a_run_as_one_process_would(local):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    assert len(local([*torchrun, *meeting, Path(__file__).with_name("ranks_job.py")])) == 1
    client = calibrant.connect()

    def solved(run, name):
        return client.run(run).solve(target="int8", method="minmax", goal_db=0)["tensors"][name]

    assert (solved("ddp", "input")["scales"], solved("ddp", "input")["zero_points"]) == ([1], [-28])
    assert client.run("ddp").stats()["tensors"]["input"]["count"] == 8
    for run in "rows", "columns", "fsdp", "by hand", "alone":
        assert solved(run, "0.weight")["scales"] == pytest.approx([0.01, 0.02, 0.001, 0.1]), run
        assert solved(run, "0.output")["range"] == pytest.approx([-2.34, 11.7]), run
    with pytest.raises(calibrant.UnsolvableError, match="rank"):
        client.run("lacks a rank").solve()

    (unnamed,) = (run for run in client.runs() if run["name"].startswith("job-"))
    assert unnamed["ranks_seen"] == 2

    n_dense = sum(schedule.is_dense(step, ranks=2) for step in range(200))
    assert client.run("steps").stats()["tensors"]["input"]["batches"] == 2 * n_dense
    assert not client.run("steps").solve().get("widened")
    assert solved("steps", "input")["range"] == [1, 1]
