"""Turns kernels' specifications into programs that have given a known answer, or into the reasons that they cannot."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from time import perf_counter
from typing import NamedTuple

import pyopencl as cl

from ..errors import SetupError, clipped
from ..host import usable_cores
from ..plan import KernelSpec, Trial
from . import programs
from .check_process import URGENT, CheckProcesses, Priority
from .checks import Check, Checker, Passes, Verdict
from .context import DeviceContext
from .disk import discard_kernel, lack_of_room, prune_kernels

logger = logging.getLogger("clserve")

# For each kernel, what makes its trial. That takes NumPy a while, and a kernel that has passed before needs none.
Wanted = Mapping[KernelSpec, Callable[[KernelSpec], Trial]]

_LINKER_ADVICE = (
    "PoCL cannot link kernels: it needs a linker and the C libraries' development files. On Debian 12, "
    "`apt-get install binutils libc6-dev libgcc-12-dev`; on other systems, install gcc. The driver said that "
)
# On NVIDIA's driver a checking process takes hundreds of megabytes of the GPU, so a small one gets fewer of them.
_GPU_BYTES_FOR_EACH_PROCESS = 2**32
# Starting them takes as long as building about this many kernels one after another.
_WORTH_PROCESSES = 6

STOPPED = Verdict("it was stopped")


class Build(NamedTuple):
    spec: KernelSpec
    program: programs.Program | None
    verdict: Verdict


class Builder:
    def __init__(self, context: DeviceContext, max_disk_bytes: int | None = None, is_for_server: bool = False) -> None:
        self._is_for_server = is_for_server
        self._max_disk_bytes = max_disk_bytes
        self._context = context
        self._passes = Passes(context)
        self._processes = CheckProcesses(context.device, context.cache_folder)
        self._discarded: set[str] = set()
        self._stopped = False

    def has_passed(self, spec: KernelSpec) -> bool:
        return self._passes.has(spec, programs.source_of(spec))

    def check(
        self, wanted: Wanted, priority: Priority = URGENT, built: dict[KernelSpec, programs.Program] | None = None
    ) -> dict[KernelSpec, Verdict]:
        """Even those that have passed before. What this process builds on the way is added to `built`."""
        checks = [self._check_of(spec, make(spec)) for spec, make in wanted.items()]
        built = {} if built is None else built
        verdicts = self._verdicts(checks, priority, built)
        failed = [check for check in checks if verdicts[check.subject].fault and not self._stopped]
        for check in failed:
            self._passes.discard(check.subject, check.sources[check.subject])
        # Drivers trust what they have stored, so that is thrown away once before a kernel is given up.
        passing = [check for check in failed if verdicts[check.subject].is_inconclusive]
        suspects = {spec.entry for check in passing for spec in check.sources} - self._discarded
        if suspects:
            self._discarded |= suspects
            for entry in suspects:
                discard_kernel(self._context.cache_folder, entry)
            again = [self._check_of(spec, make(spec)) for spec, make in wanted.items() if spec.entry in suspects]
            verdicts |= self._verdicts(again, priority, built)
        # A compiler that cannot write says something else, or nothing. Pruning could hide the cause.
        unexplained = {spec: each for spec, each in verdicts.items() if each.is_inconclusive and not self._stopped}
        if unexplained and (cause := lack_of_room(self._context.cache_folder)):
            verdicts |= {spec: each._replace(fault=f"{cause} Then {each.fault}") for spec, each in unexplained.items()}
        if checks and self._max_disk_bytes is not None:
            prune_kernels(self._context.cache_folder, self._max_disk_bytes)
        for fault in (each.fault or "" for each in verdicts.values()):
            if fault.startswith("it crashed") and "link" in fault.lower() and self._context.device.compiles_at_launch:
                raise SetupError(_LINKER_ADVICE + fault)
        return verdicts

    def build(self, wanted: Wanted, priority: Priority = URGENT) -> list[Build]:
        """Nothing once it has been stopped. A kernel that has passed before is not checked again."""
        built: dict[KernelSpec, programs.Program] = {}
        verdicts = self.check(
            {spec: make for spec, make in wanted.items() if not self.has_passed(spec)}, priority, built
        )
        builds = []
        for spec in wanted:
            if self._stopped:
                return []
            builds.append(self._loaded(spec, verdicts.get(spec, Verdict()), built))
        return builds

    @staticmethod
    def _check_of(spec: KernelSpec, trial: Trial) -> Check:
        return Check(spec, trial, {each: programs.source_of(each) for each in trial.kernels})

    def _verdicts(
        self, checks: Sequence[Check], priority: Priority, built: dict[KernelSpec, programs.Program]
    ) -> dict[KernelSpec, Verdict]:
        if not checks:
            return {}
        device = self._context.device
        if device.checks_apart:
            return self._in_processes(checks, priority)
        verdicts: dict[KernelSpec, Verdict] = {}
        is_quicker_apart = min(len(checks), usable_cores()) >= _WORTH_PROCESSES
        if device.builds_hold_up_launches and (self._is_for_server or priority != URGENT or is_quicker_apart):
            verdicts = self._in_processes(checks, priority)
            # The GPU may have no room for another process, or be set to admit only one.
            checks = [check for check in checks if verdicts[check.subject].is_inconclusive]
            if not checks or self._stopped:
                return verdicts
            message = "Requests may stall while %d kernels are checked in this process. In a child process, %s"
            logger.warning(message, len(checks), verdicts[checks[0].subject].fault)
        checker = Checker(self._context)
        verdicts |= {check.subject: STOPPED if self._stopped else checker.verdict(check) for check in checks}
        built |= checker.programs
        return verdicts

    def _in_processes(self, checks: Sequence[Check], priority: Priority) -> dict[KernelSpec, Verdict]:
        device = self._context.device
        count = min(len(checks), device.traits.compute_units, usable_cores(), priority.processes)
        if device.builds_hold_up_launches:
            count = min(count, max(device.memory_bytes // _GPU_BYTES_FOR_EACH_PROCESS, 1))
        shares = [checks[first::count] for first in range(count)]
        with ThreadPoolExecutor(count, "clserve-check") as threads:
            found = threads.map(lambda share: self._apart(share, priority), shares)
            try:
                return {check.subject: each for check, each in zip(chain(*shares), chain(*found), strict=True)}
            except (KeyboardInterrupt, SystemExit):
                # The children are in groups of their own, and leaving this block waits for them.
                self.stop()
                raise

    def _apart(self, checks: Sequence[Check], priority: Priority) -> list[Verdict]:
        verdicts: list[Verdict] = []
        while len(verdicts) < len(checks):
            if self._stopped:
                verdicts.append(STOPPED)
            elif verdicts and verdicts[-1].is_inconclusive and not self._context.device.checks_apart:
                # The rest are checked in this process, and a new child for each would only delay that.
                verdicts.append(verdicts[-1])
            else:
                try:
                    verdicts += self._processes.run(checks[len(verdicts) :], priority.niceness)
                except OSError as error:
                    verdicts.append(Verdict(f"its check could not be started: {error}"))
        return verdicts

    def _loaded(self, spec: KernelSpec, verdict: Verdict, built: Mapping[KernelSpec, programs.Program]) -> Build:
        if verdict.fault:
            return Build(spec, None, verdict)
        started = perf_counter()
        try:
            program = built.get(spec) or self._context.build(spec)
        except cl.Error as error:
            return Build(spec, None, verdict._replace(fault=clipped(str(error), 1000)))
        return Build(spec, program, verdict._replace(seconds=verdict.seconds + perf_counter() - started))

    def stop(self) -> None:
        self._stopped = True
        self._processes.stop()
