"""Exports are kept between runs. ZOO_FOLDER puts them elsewhere. With HF_HUB_OFFLINE, weights are from a seed."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from filelock import FileLock

from tests.peers.browsers import BROWSERS, PHONE, Page, running_browser


@pytest.fixture(scope="session")
def zoo_file(request):
    folder = Path(os.environ.get("ZOO_FOLDER") or request.config.cache.mkdir("zoo"))

    def file(name):
        with warnings.catch_warnings(action="ignore"), FileLock(folder / f"{name}.lock"):
            from benchmarks.peers import detectors, torchvision_detectors, zoo

            for collection in (detectors, torchvision_detectors):
                if name in collection.EXPORTS:
                    return collection.file_of(name, folder)
            return zoo.file_of(name, folder, "HF_HUB_OFFLINE" not in os.environ)

    return file


@pytest.fixture(scope="session")
def demo_folder(tmp_path_factory):
    """With the model of `make demo`."""
    subprocess.run([sys.executable, "examples/detr_onnx.py", folder := tmp_path_factory.mktemp("detr")], check=True)
    return folder


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request):
    with running_browser(request.param) as driver:
        yield driver


@pytest.fixture
def page(browser):
    """The size of a phone."""
    (page := Page(browser)).resize(PHONE)
    yield page
    page.resize(PHONE)
    is_ours, faults, width = browser.execute_script(
        "return [location.pathname === '/', faults, document.documentElement.scrollWidth]"
    )
    browser.get("about:blank")
    assert faults == []
    assert width <= PHONE["width"] or not is_ours
