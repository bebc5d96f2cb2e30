"""Fixtures. CLSERVE_DEVICE chooses the device; without one the tests fail, and are never skipped."""

import os

import pytest

from clserve.client import Client
from clserve.engine.device_setup import open_context
from clserve.runtime import programs
from clserve.runtime.context import DeviceContext
from clserve.settings import DeviceSettings
from tests import unspecialised
from tests.harness import Harness
from tests.serving import running_server


@pytest.fixture(scope="session", autouse=True)
def cache_folder(request):
    """Kept between runs, since compiling is most of the tests' time. A stored plan would hide the compiler."""
    os.environ.setdefault("CLSERVE_MAX_PLAN_BYTES", "0")
    return os.environ.setdefault("CLSERVE_CACHE_DIR", str(request.config.cache.mkdir("kernels")))


@pytest.fixture(scope="session", autouse=True)
def shared_kernels():
    """The services in this process share one OpenCL context, and what is built in it. Each still checks its kernels.

    Loading a kernel from the driver's cache takes tens of milliseconds, and a service loads dozens.
    """
    handles, built = {}, {}
    open_device, build = DeviceContext.__init__, programs.build

    def open_shared(self, device, cache_folder):
        open_device(self, device, cache_folder)
        self.handle = handles.setdefault(device.handle, self.handle)

    def build_once(handle, device, source, binaries):
        if binaries:
            return build(handle, device, source, binaries)
        if (key := (handle, device.driver, source)) not in built:
            built[key] = build(handle, device, source, None)
        return built[key]

    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(DeviceContext, "__init__", open_shared)
        patches.setattr(programs, "build", build_once)
        # A fault that one test injects would delete every kernel of that name, under other workers and their servers.
        patches.setattr("clserve.runtime.builder.discard_kernel", lambda *_: None)
        yield


@pytest.fixture(scope="session", autouse=True)
def general_kernels():
    unspecialised.never_specialise()


@pytest.fixture
def specialising(monkeypatch):
    """For a test of the kernels that replace a network's general ones."""
    monkeypatch.setattr("clserve.engine.compilation.RUNS_BEFORE_SPECIALISING", unspecialised.RUNS_BEFORE_SPECIALISING)


@pytest.fixture(scope="session", autouse=True)
def context(cache_folder, shared_kernels):
    """Naming the device spares each server that a test starts from trying it again."""
    context = open_context(DeviceSettings())
    os.environ.setdefault("CLSERVE_DEVICE", str(context.device))
    return context


@pytest.fixture(scope="session")
def cpu(context):
    """Any GPU ranks before it. Its kernels are always checked in a child process, which NVIDIA's are not."""
    is_suitable = context.device.kind == "cpu" and context.device.checks_apart
    return context if is_suitable else open_context(DeviceSettings(device="cpu"))


@pytest.fixture(scope="session")
def harness(context):
    return Harness(context)


@pytest.fixture(scope="session")
def server(cache_folder):
    with running_server() as server:
        yield server


@pytest.fixture(scope="session")
def client(server):
    with Client(server.url) as client:
        yield client
