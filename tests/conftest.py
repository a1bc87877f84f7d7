import pytest
from places import BIN, BUILD


@pytest.fixture(scope="session")
def build_dir():
    return BUILD


@pytest.fixture(scope="session")
def bin_dir():
    return BIN
