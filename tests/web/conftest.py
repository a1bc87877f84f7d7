import pytest
from browser import Page, start_chromium
from places import BIN
from wire import Daemon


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
    page = Page(driver, daemon)
    yield page
    complaints = page.complaints()
    driver.get("about:blank")
    assert complaints == []
