import os
import subprocess
from pathlib import Path

import pytest
from wire import Daemon

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def build_dir():
    return ROOT / os.environ.get("CALIBRANT_BUILD", "build")


@pytest.fixture(scope="session")
def bin_dir(build_dir):
    return build_dir / "bin"


@pytest.fixture
def new_daemon(bin_dir, tmp_path):
    """Makes daemons that are not started yet. Those running at the end must exit cleanly."""
    daemons = []

    def make(*flags):
        daemons.append(Daemon(bin_dir / "calibrantd", tmp_path / f"{len(daemons)}.db", *flags))
        return daemons[-1]

    yield make
    running = [d for d in daemons if d.process and d.process.returncode is None]
    assert [daemon.stop() for daemon in running] == [0] * len(running)


@pytest.fixture
def daemon(new_daemon):
    return new_daemon().start()


@pytest.fixture
def client(daemon):
    with daemon.connect() as connection:
        yield connection


@pytest.fixture
def calibrant(bin_dir):
    """Runs the command against a daemon, and raises if it fails."""

    def run(daemon, *arguments, **options):
        command = [bin_dir / "calibrant", "--addr", daemon.address, *arguments]
        return subprocess.run(command, capture_output=True, check=True, **options)

    return run
