"""The folder of compiled kernels, and the queue of builds."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from clserve.engine.device_setup import _require_working
from clserve.errors import ServiceError, SetupError
from clserve.plan import KernelSpec
from clserve.runtime import disk
from clserve.runtime.builder import Builder
from clserve.runtime.cache import MAX_DEMANDS, KernelCache
from clserve.runtime.checks import Verdict
from clserve.runtime.context import DeviceContext
from clserve.runtime.devices import list_devices, matching_devices
from tests.serving import running_server, wait_until


def test_it_starts_with_every_stored_file_cut_short(server, cache_folder, tmp_path):
    """As after a power cut."""
    shutil.copytree(cache_folder, tmp_path / "cache", ignore=shutil.ignore_patterns("*temp*"))
    files = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert len(files) > 20
    for path in files:
        os.truncate(path, path.stat().st_size // 2)
    # This process has pointed the drivers at its own folder.
    own = {"POCL_CACHE_DIR": str(tmp_path / "cache" / "pocl"), "CUDA_CACHE_PATH": str(tmp_path / "cache" / "nvidia")}
    with running_server("--cache-dir", tmp_path / "cache", environment=own) as restarted:
        assert restarted.http.get("/health").json()["cache"]["set_aside"] == []
        assert restarted.post("one_hot", {"indices": [1]}, {"depth": 2}).json()["outputs"]["output"]["data"] == [0, 1]


def test_a_full_disk_is_passed_over_or_named(tmp_path, monkeypatch):
    full = {tmp_path}
    monkeypatch.setattr(disk.os, "environ", {})
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path: SimpleNamespace(free=0 if full & {*Path(path).parents} else 2**30)
    )
    assert tmp_path not in disk.prepare_cache_folder.__wrapped__(tmp_path / "cache", 1).parents
    full.add(Path("/"))
    with pytest.raises(SetupError, match=r"Only 0 bytes are free.*--cache-dir"):
        disk.prepare_cache_folder.__wrapped__(tmp_path / "cache", 1)


def test_a_folder_that_fills_during_a_cold_start_is_named(harness, tmp_path, monkeypatch):
    """PoCL then aborts with words of its own."""
    context = DeviceContext(harness.context.device, tmp_path)
    crash = Verdict("it crashed, with exit status -6: linking failed")
    monkeypatch.setattr(Builder, "_verdicts", lambda self, checks, *_: {check.subject: crash for check in checks})
    monkeypatch.setattr(disk.os, "environ", {})
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
    with pytest.raises(SetupError, match=r"the cache folder is full.*Only 0 bytes are free.*--cache-dir"):
        _require_working(context, rechecks=True)


def test_the_least_recently_used_kernels_are_pruned(tmp_path):
    for name, used in (
        ("pocl/AA/OLD/k/k.so", 1),
        ("programs/older", 0),
        ("pocl/BB/USED/k.so", 9),
        ("tuning/t.json", 0),
        ("pocl/CC/BUILDING/k.so", None),
    ):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(bytes(100_000))
        for path in (name, *Path(name).parents) if used is not None else ():
            os.utime(tmp_path / path, (used, used))

    def left_within(limit):
        disk.prune_kernels(tmp_path, limit)
        return sorted(path.parent.name for path in tmp_path.rglob("*") if path.is_file())

    assert left_within(250_000) == ["BUILDING", "USED", "tuning"]
    assert left_within(0) == ["BUILDING", "tuning"]


def test_builds_that_nobody_waits_for_cannot_pile_up():
    release = threading.Event()
    cache = KernelCache(SimpleNamespace(build=lambda wanted, urgent: release.wait(60) and [], stop=release.set), 9)
    demands = [
        {KernelSpec("file", "entry", (("N", number),), 1): lambda spec: None} for number in range(MAX_DEMANDS + 1)
    ]
    for demand in demands[:-1]:
        cache.demand(demand)
    with pytest.raises(ServiceError, match="wait to be built"):
        cache.demand(demands[-1])
    cache.close()


def printed_with(folder):
    """Naming one device spares it the trial of three more kernels."""
    device = str(matching_devices("pocl", list_devices())[0])
    program = (
        "from clserve import Client\n"
        "print(Client.local().primitive('one_hot', {'indices': [1]}, {'depth': 2})['output'].tolist())"
    )
    own = {"CLSERVE_DEVICE": device, "CLSERVE_CACHE_DIR": str(folder), "POCL_CACHE_DIR": str(folder / "pocl")}
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=os.environ | own)
    return finished.stdout or finished.stderr


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """The cache that it filled, and a spare copy."""
    folder = tmp_path_factory.mktemp("first") / "cache"
    assert printed_with(folder) == "[[0.0, 1.0]]\n"
    return folder, shutil.copytree(folder, folder.with_name("spare"))


@pytest.mark.parametrize("history", ["passed before", "never checked", "copied"])
@pytest.mark.parametrize("pattern", ["*.so", "program.bc"])
def test_a_client_in_process_builds_again_what_was_emptied(first_run, tmp_path, pattern, history):
    folder, spare = first_run
    shutil.rmtree(folder)
    shutil.copytree(spare, folder)
    if history == "copied":
        folder = shutil.copytree(folder, tmp_path / "copy")
    assert [path.write_bytes(b"") for path in folder.rglob(pattern)]
    if history == "never checked":
        shutil.rmtree(folder / "passed")
    assert printed_with(folder) == "[[0.0, 1.0]]\n"


def test_the_warning_of_a_temporary_folder_is_in_the_log(tmp_path):
    (tmp_path / "file").touch()
    with running_server("--cache-dir", tmp_path / "file" / "cache", ready=False) as server:
        wait_until(lambda: any("cannot be written" in line["message"] for line in server.lines()))
