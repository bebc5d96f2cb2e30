"""An open device."""

import ctypes
import re
import threading
from contextlib import suppress
from pathlib import Path

import pyopencl as cl

from ..errors import SetupError
from ..plan import KernelSpec
from ..settings import DeviceSettings
from . import programs
from .devices import Device, list_devices, matching_devices
from .disk import prepare_cache_folder, require_room
from .library import RELEASING_THE_GIL

_create = RELEASING_THE_GIL.clCreateContext
_create.restype = ctypes.c_void_p
_opening: list[threading.Thread] = []
_opened_early: dict[cl.Device, cl.Context | None] = {}


def open_early(settings: DeviceSettings) -> None:
    """Opens the likeliest devices in the background. That takes NVIDIA's driver as long as our imports take."""

    def open_likeliest() -> None:
        # Whoever then opens them in earnest meets any fault again.
        with suppress(SetupError, cl.Error):
            devices = list_devices()
            for handle in {matching_devices(each, devices)[0].handle for each in settings.device} - {*_opened_early}:
                if pointer := _create(None, 1, ctypes.byref(ctypes.c_void_p(handle.int_ptr)), None, None, None):
                    _opened_early[handle] = cl.Context.from_int_ptr(pointer, retain=False)

    finish_opening_early()
    # A server's log is not ready yet for the warning that another folder is used.
    with suppress(OSError):
        require_room(settings.cache_dir / "pocl")
        prepare_cache_folder(settings.cache_dir, settings.max_cache_bytes)
        (thread := threading.Thread(target=open_likeliest, name="clserve-open")).start()
        _opening[:] = [thread]


def finish_opening_early() -> None:
    for thread in _opening:
        thread.join()


class DeviceContext:
    def __init__(self, device: Device, cache_folder: Path) -> None:
        self.device = device
        self.cache_folder = cache_folder
        if re.match(r"OpenCL 1\.[01]\b", device.handle.version):
            raise SetupError(f"{device} has {device.handle.version[:10]}, and clserve needs 1.2 or later.")
        try:
            self.handle = _opened_early.pop(device.handle, None) or cl.Context([device.handle])
        except cl.Error as error:
            raise SetupError(f"{device} cannot be opened: {error}") from None
        # Asking PoCL for a binary makes it compile once more, and it has a cache of its own.
        self._binaries = None if device.compiles_at_launch else cache_folder / "programs"

    def build(self, spec: KernelSpec, source: str | None = None) -> programs.Program:
        """With no check. By default, from the package's own source."""
        source = source or programs.source_of(spec)
        return programs.Program(programs.build(self.handle, self.device, source, self._binaries), spec)
