"""Chromium and Firefox as Debian has them, and the page at `/` as a person sees it."""

import os
import shutil
import sys
from base64 import b64encode
from contextlib import contextmanager
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver.support.select import Select

from tests.serving import wait_until

PHONE, DESK = {"width": 360, "height": 640}, {"width": 1360, "height": 900}
_QUIET_CHROMIUM = (
    *("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--disable-background-networking", "--no-proxy-server"),
    *("--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
)
_QUIET_FIREFOX = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}
# The policy forbids any other host, so a request to one is among the faults.
_WATCH = """() => {
  const [faults, requests, usual] = [[], [], fetch];
  Object.assign(window, { faults, requests, fetch: (...given) => (requests.push(String(given[0])), usual(...given)) });
  addEventListener("error", (event) => faults.push(event.message));
  addEventListener("unhandledrejection", (event) => faults.push(String(event.reason)));
  addEventListener("securitypolicyviolation", (event) => faults.push(event.violatedDirective));
}"""
# Firefox gives a script's paste event no files of its own.
_GIVE = """const [kind, letters, name] = arguments, transfer = new DataTransfer();
const bytes = Uint8Array.from(atob(letters), (each) => each.charCodeAt(0));
transfer.items.add(new File([bytes], name));
dispatchEvent(Object.assign(new Event(kind), { [kind === "drop" ? "dataTransfer" : "clipboardData"]: transfer }));"""
_IN_VIEW = """const { left, top, right, bottom } = arguments[0].getBoundingClientRect();
const isOnTop = arguments[0].contains(document.elementFromPoint((left + right) / 2, (top + bottom) / 2));
return isOnTop && left >= 0 && top >= 0 && right <= innerWidth && bottom <= innerHeight;"""


def _program(name):
    """Selenium would download one that it is not given."""
    path = shutil.which(name) or shutil.which(name, path=os.path.join(sys.prefix, "geckodriver", "bin"))
    assert path, f"These tests need {name}. docs/contributing/testing.md says how to install it."
    return path


def _chromium():
    options = webdriver.ChromeOptions()
    options.binary_location, options.enable_bidi = _program("chromium"), True
    options.arguments.extend(_QUIET_CHROMIUM)
    return webdriver.Chrome(options, webdriver.ChromeService(_program("chromedriver")))


def _firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = _program("firefox-esr"), True
    options.add_argument("--headless")
    options.preferences.update(_QUIET_FIREFOX)
    return webdriver.Firefox(options, webdriver.FirefoxService(_program("geckodriver")))


BROWSERS = {"chromium": _chromium, "firefox": _firefox}


@contextmanager
def running_browser(name):
    with BROWSERS[name]() as driver:
        driver.script.pin(_WATCH)
        yield driver


def encoded(pixels, kind="PNG", **options):
    Image.fromarray(pixels).save(file := BytesIO(), kind, **options)
    return file.getvalue()


class Page:
    def __init__(self, driver):
        self.driver, self.run = driver, driver.execute_script

    def resize(self, size):
        self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=size)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def texts(self, selector):
        """Of those that are displayed."""
        found = "[...document.querySelectorAll(arguments[0])].filter((each) => each.checkVisibility())"
        return self.run(f"return {found}.map((each) => each.textContent)", selector)

    def text(self, selector):
        return "".join(self.texts(selector))

    def until(self, condition):
        try:
            return wait_until(condition, 60)
        except AssertionError:
            pytest.fail(f"The page stayed as: {self.run('return [document.body.innerText, faults]')}")

    def says(self, selector, part):
        self.until(lambda: part in self.text(selector))

    def press(self, *keys):
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()

    def focus(self):
        return self.run("return document.activeElement.id")

    def open(self, url, key=None):
        self.driver.get(url)
        if key:
            self.enter(key)
        self.until(lambda: self.texts("#trial, #no-models"))

    def enter(self, key):
        self.until(lambda: self.focus() == "key")
        self.find("#key").clear()
        self.find("#key").send_keys(key, webdriver.Keys.ENTER)

    def give(self, content, kind="drop", name="given.png"):
        self.run(_GIVE, kind, b64encode(content).decode(), name)

    def pick(self, path):
        """A driver reports a change even for the file that the field already has, which no browser does."""
        assert self.run("return document.querySelector('#file').files.length") == 0
        self.find("#file").send_keys(str(path))

    def choose(self, name):
        Select(self.find("#model")).select_by_value(name)

    def chosen(self):
        return self.find("#model").get_property("value")

    def models(self):
        return self.run("return [...document.querySelector('#model').options].map((each) => each.text)")

    def has_result(self):
        self.says("#status", " ms")
        assert not self.texts("#notice")

    def predictions_asked(self):
        return [each for each in self.run("return requests") if "/predict" in each]

    def is_in_view(self, selector):
        return self.run(_IN_VIEW, self.find(selector))

    def picture(self, width, height):
        """What is on the screen, at the photograph's size."""
        self.run("document.querySelector('#picture').scrollIntoView()")
        shot = Image.open(BytesIO(self.find("#picture").screenshot_as_png)).convert("RGB")
        assert shot.width / shot.height == pytest.approx(width / height, rel=0.02)
        return np.asarray(shot.resize((width, height), Image.Resampling.BOX)).astype(int)
