"""Imports the package from the build folder, and keeps every test away from the default daemon."""

import os
import sys

import pytest
from places import BIN, BUILD
from wire import Daemon

sys.path.insert(0, str(BUILD / "python"))
os.environ["PYTHONPATH"] = str(BUILD / "python")
os.environ["CALIBRANT_LISTEN"] = os.environ["CALIBRANT_HTTP"] = "127.0.0.1:0"
os.environ.setdefault("OMP_NUM_THREADS", "1")

import calibrant


@pytest.fixture(autouse=True)
def forget_accelerates_state():
    """A Trainer leaves it behind, and a later test could not choose another precision."""
    yield
    if state := sys.modules.get("accelerate.state"):
        state.AcceleratorState._reset_state(True)


@pytest.fixture
def daemon(tmp_path, monkeypatch):
    """A daemon of this test alone, which CALIBRANT_ADDR names."""
    daemon = Daemon(BIN / "calibrantd", tmp_path / "calibrant.db").start()
    monkeypatch.setenv("CALIBRANT_ADDR", daemon.address)
    yield daemon
    if daemon.process.returncode is None:
        assert daemon.stop() == 0


@pytest.fixture
def client(daemon):
    with calibrant.connect() as client:
        yield client
