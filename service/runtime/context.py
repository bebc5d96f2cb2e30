"""An open device."""

from pathlib import Path

import pyopencl as cl

from ..plan import KernelSpec
from . import programs
from .devices import Device


class DeviceContext:
    def __init__(self, device: Device, cache_folder: Path) -> None:
        self.device = device
        self.cache_folder = cache_folder
        self.handle = cl.Context([device.handle])
        self._binaries = None if programs.has_own_cache(device) else cache_folder / "programs"

    def build(self, spec: KernelSpec, source: str | None = None) -> programs.Program:
        """With no check. By default, from the package's own source."""
        source = source or programs.source_of(spec)
        return programs.Program(programs.build(self.handle, self.device, source, self._binaries), spec)
