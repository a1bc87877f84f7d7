import os
import subprocess

import pytest
from postgres import Postgres
from wire import Daemon

STORE = os.environ.get("CALIBRANT_TEST_STORE", "sqlite")


def pytest_collection_modifyitems(items):
    """With CALIBRANT_TEST_STORE=postgres, the tests that use a daemon run on that back end."""
    if STORE == "postgres":
        items[:] = [
            item
            for item in items
            if "new_daemon" in item.fixturenames and not item.get_closest_marker("own_store")
        ]


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def new_daemon(bin_dir, tmp_path, request):
    """Makes daemons that are not started yet. Those running at the end must exit cleanly."""
    daemons = []
    server = request.getfixturevalue("postgres") if STORE == "postgres" else None

    def make(*flags, database=None):
        database = database or (server.new_url() if server else tmp_path / f"{len(daemons)}.db")
        daemons.append(Daemon(bin_dir / "calibrantd", database, *flags))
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
