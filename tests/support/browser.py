"""Debian's Chromium, headless, for tests of the daemon's page."""

import json

from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait

from tests.deploy.tools import program
from tests.support.daemon import PATIENCE

FLAGS = [
    "--headless",
    "--no-sandbox",  # The sandbox does not start as root or in most containers. It shows only our own page.
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--window-size=1280,900",
    # It reaches nothing but loopback.
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Browser:
    def __init__(self):
        options = webdriver.ChromeOptions()
        options.binary_location = program("chromium")
        for flag in FLAGS:
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        # With the driver's path, Selenium downloads nothing.
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver")))
        self.run = self.driver.execute_script

    def until(self, condition):
        return WebDriverWait(self.driver, PATIENCE, 0.1).until(lambda _: condition())

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        """Of the elements that can be seen."""
        return self.run(
            "return [...document.querySelectorAll(arguments[0])]"
            ".filter((each) => each.checkVisibility()).map((each) => each.textContent)",
            selector,
        )

    def await_text(self, selector, fragment):
        self.until(lambda: any(fragment in text for text in self.texts(selector)))

    def press(self, *keys):
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()

    def focused(self):
        """What a screen reader would call the element that has the focus."""
        return self.driver.switch_to.active_element.accessible_name

    def tab_to(self, name):
        passed = []
        while len(passed) < 30 and name not in passed:
            self.press(Keys.TAB)
            passed.append(self.focused())
        assert name in passed

    def complaints(self):
        """The console's lines since the last call."""
        return [entry["message"] for entry in self.driver.get_log("browser")]

    def requests(self):
        """The addresses that pages have asked for since the last call."""
        events = [json.loads(entry["message"])["message"] for entry in self.driver.get_log("performance")]
        sent = [event["params"] for event in events if event["method"] == "Network.requestWillBeSent"]
        return [each["request"]["url"] for each in sent if each["documentURL"].startswith("http")]
