"""Debian's Chromium, headless, on one daemon's page."""

import shutil

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

FIND = """
    const matches = (e) => e.checkVisibility() && e.textContent.includes(arguments[1]);
    if (document.querySelector("[aria-busy]")) return null;
    return [...document.querySelectorAll(arguments[0])].find(matches);
"""


def start_chromium(downloads=None):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert chromium and driver, "install chromium and chromium-driver"
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in [
        "--headless",
        "--no-sandbox",  # it cannot start as root, which CI is
        "--disable-dev-shm-usage",
        "--disable-gpu",
        "--disable-component-update",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--window-size=1280,900",
    ]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    if downloads:
        options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


class Page:
    def __init__(self, driver, daemon):
        self.driver, self.url = driver, f"http://{daemon.http_address}/"

    def open(self, query=""):
        self.driver.get(self.url + query)
        self.find("h1")
        return self

    def until(self, condition):
        wait = WebDriverWait(self.driver, 30, 0.03, [StaleElementReferenceException])
        return wait.until(lambda _: condition())

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def find(self, selector, text=""):
        """Waits for a visible element that holds the text, in a view that has finished loading."""

        def found():
            return self.driver.execute_script(FIND, selector, text)

        return self.until(found)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.driver.execute_script(script, selector)

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    @property
    def focused(self):
        return self.driver.switch_to.active_element

    def complaints(self):
        """Script errors and breaches of the content policy. Tests provoke failed requests."""
        log = self.driver.get_log("browser")
        return [e["message"] for e in log if e["source"] != "network" and e["level"] == "SEVERE"]
