"""An open device."""

import re
from pathlib import Path

import pyopencl as cl

from ..errors import SetupError
from ..plan import KernelSpec
from . import programs
from .devices import Device


class DeviceContext:
    def __init__(self, device: Device, cache_folder: Path) -> None:
        self.device = device
        self.cache_folder = cache_folder
        if re.match(r"OpenCL 1\.[01]\b", device.handle.version):
            raise SetupError(f"{device} has {device.handle.version[:10]}, and clserve needs 1.2 or later.")
        try:
            self.handle = cl.Context([device.handle])
        except cl.Error as error:
            raise SetupError(f"{device} cannot be opened: {error}") from None
        self._binaries = None if programs.has_own_cache(device) else cache_folder / "programs"

    def build(self, spec: KernelSpec, source: str | None = None) -> programs.Program:
        """With no check. By default, from the package's own source."""
        source = source or programs.source_of(spec)
        return programs.Program(programs.build(self.handle, self.device, source, self._binaries), spec)
