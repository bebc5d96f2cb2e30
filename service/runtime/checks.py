"""Checking a kernel against a known answer, and remembering on disk that it passed."""

import hashlib
import json
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from time import perf_counter, time
from typing import NamedTuple

import pyopencl as cl

from ..errors import ServiceError, clipped
from ..files import write_atomically
from ..plan import KernelSpec, Trial
from .context import DeviceContext
from .disk import discard_programs, driver_files, pocl_folder
from .executor import Executor
from .programs import Program

logger = logging.getLogger("clserve")


class Check(NamedTuple):
    subject: KernelSpec
    trial: Trial
    # Of each kernel in the trial.
    sources: Mapping[KernelSpec, str]


class Verdict(NamedTuple):
    fault: str | None = None
    # A wrong answer would be wrong again. A fault that is not permanent may have a passing cause, such as a full disk.
    is_permanent: bool = False
    seconds: float = 0.0
    # It needs a larger work-group, or more local memory, than it may have.
    is_over_limits: bool = False

    @property
    def is_inconclusive(self) -> bool:
        return self.fault is not None and not self.is_permanent


class Passes:
    """One file for each kernel that has passed on this device and driver.

    PoCL trusts what it has stored, and aborts on damage, so the file also has a digest of each of the driver's own.
    """

    def __init__(self, context: DeviceContext) -> None:
        self._device = context.device
        self._folder = context.cache_folder
        # Its files are named from here, since a cache may be copied or moved.
        self._driver_folder = pocl_folder(self._folder)

    def _path(self, spec: KernelSpec, source: str) -> Path:
        # pyopencl adds its own folder to the options, so another install finds nothing in the driver's cache.
        identity = (
            f"{self._device} {self._device.handle.version} {self._device.traits} {cl.__file__} {spec.entry} {source}"
        )
        return self._folder / "passed" / hashlib.sha256(identity.encode()).hexdigest()

    def has(self, spec: KernelSpec, source: str) -> bool:
        path = self._path(spec, source)
        try:
            digests = {self._driver_folder / name: digest for name, digest in json.loads(path.read_bytes()).items()}
            if not all(file.is_relative_to(self._driver_folder) for file in digests):
                return False
            if all(_digest(file) == digest for file, digest in digests.items()):
                os.utime(path)
                return True
            discard_programs(digests)
        except (OSError, ValueError, AttributeError):
            pass
        return False

    def add(self, spec: KernelSpec, source: str, built_after: float) -> None:
        try:
            files = driver_files(self._folder, spec.entry, built_after) if self._device.compiles_at_launch else []
            if files or not self._device.compiles_at_launch:
                digests = {str(file.relative_to(self._driver_folder)): _digest(file) for file in files}
                write_atomically(self._path(spec, source), json.dumps(digests).encode())
        except OSError as error:
            logger.debug("That %s passed its check cannot be stored: %s", spec, error)

    def discard(self, spec: KernelSpec, source: str) -> None:
        with suppress(OSError):
            self._path(spec, source).unlink()


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


class Checker:
    """For one thread."""

    def __init__(self, context: DeviceContext) -> None:
        self._context = context
        self._executor = Executor(context)
        self._passes = Passes(context)
        self.programs: dict[KernelSpec, Program] = {}
        self._began: dict[KernelSpec, float] = {}

    def verdict(self, check: Check) -> Verdict:
        started, excess = perf_counter(), None
        try:
            for spec in check.sources.keys() - self.programs.keys():
                self._began[spec] = time()
                self.programs[spec] = self._context.build(spec, check.sources[spec])
            excesses = (self.programs[spec].excess_over(self._context.device) for spec in check.sources)
            if (excess := next(filter(None, excesses), None)) and self._context.device.reports_kernel_limits:
                return Verdict(excess, True, perf_counter() - started, is_over_limits=True)
            fault = self._executor.fault(check.trial, self.programs)
        except (cl.Error, ServiceError) as error:
            if excess and isinstance(error, cl.Error):
                return Verdict(excess, True, perf_counter() - started, is_over_limits=True)
            return Verdict(clipped(str(error), 1000), False, perf_counter() - started)
        if fault is None:
            self._passes.add(check.subject, check.sources[check.subject], self._began[check.subject])
        return Verdict(fault, fault is not None, perf_counter() - started)
