"""Exports are kept between runs. ZOO_FOLDER puts them elsewhere. With HF_HUB_OFFLINE, weights are from a seed."""

import os
import warnings
from pathlib import Path

import pytest
from filelock import FileLock


@pytest.fixture(scope="session")
def zoo_file(request):
    folder = Path(os.environ.get("ZOO_FOLDER") or request.config.cache.mkdir("zoo"))

    def file(name):
        with warnings.catch_warnings(action="ignore"), FileLock(folder / f"{name}.lock"):
            from benchmarks.peers.zoo import file_of

            return file_of(name, folder, "HF_HUB_OFFLINE" not in os.environ)

    return file
