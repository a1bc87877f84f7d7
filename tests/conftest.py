import os

import pytest
from places import BIN, BUILD


@pytest.fixture(scope="session")
def build_dir():
    return BUILD


@pytest.fixture(scope="session")
def bin_dir():
    return BIN


@pytest.fixture(scope="session", autouse=True)
def no_real_home(tmp_path_factory):
    """Keeps what outlasts one test, too, from the user's own spool and local daemon."""
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data"))
    for name in "CALIBRANT_SPOOL", "CALIBRANT_DB":
        os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def spool(tmp_path_factory, monkeypatch):
    """Each test has its own, since a later test's daemon may get the same port."""
    data = tmp_path_factory.mktemp("data")
    monkeypatch.setenv("XDG_DATA_HOME", str(data))
    return data / "calibrant" / "spool"
