import os
import sys
from pathlib import Path

import pytest
from browser import Page, start_chromium, url_of

ROOT = Path(__file__).resolve().parents[2]
BIN = ROOT / os.environ.get("CALIBRANT_BUILD", "build") / "bin"
sys.path.append(str(ROOT / "tests" / "integration"))

from wire import Daemon  # noqa: E402


@pytest.fixture(scope="session")
def bin_dir():
    return BIN


@pytest.fixture(scope="session")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="session")
def driver(downloads):
    with start_chromium(downloads) as driver:
        yield driver


@pytest.fixture
def flags():
    return []


@pytest.fixture
def daemon(tmp_path, flags):
    daemon = Daemon(BIN / "calibrantd", tmp_path / "calibrant.db", *flags).start()
    yield daemon
    assert daemon.process.returncode is not None or daemon.stop() == 0


@pytest.fixture
def page(driver, daemon):
    page = Page(driver, url_of(daemon))
    yield page
    complaints = page.complaints()
    driver.get("about:blank")
    assert complaints == []
