"""The kernels that may serve: built, checked, bounded in number, and each built once however many ask."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from heapq import nlargest
from math import inf
from time import monotonic
from typing import NamedTuple

from cachetools import LRUCache

from ..errors import Code, ServiceError, stopping
from ..plan import KernelSpec, KernelState, Trial
from .builder import STOPPED, Build, Builder, Wanted
from .check_process import BACKGROUND, URGENT, YIELDING
from .checks import Verdict
from .programs import Program

logger = logging.getLogger("clserve")

# Past this, the least useful of the background builds is dropped; a later request of its kind repeats it.
MAX_PREFETCHES = 256
# A build goes on when its requests have given up, so the queue of requests does not bound these.
MAX_DEMANDS = 64
# Until a kernel that failed for what may be a passing cause is built again. The wait doubles each time.
RETRY_SECONDS = 2.0
_MAX_RETRY_SECONDS = 3600
_MAX_FAULTS = 256
# Built together, since a process that checks them takes about as long to start as one takes to build.
_PREFETCHES_AT_ONCE = 6

# None for a kernel that was set aside, or whose background build was dropped.
Pending = Future[Program | None]


@dataclass
class CacheCounts:
    hits: int = 0
    misses: int = 0
    builds: int = 0
    build_seconds: float = 0.0


class _Prefetch(NamedTuple):
    saving_ms: float
    make_trial: Callable[[KernelSpec], Trial]


class _Fault(NamedTuple):
    reason: str
    wait: float
    until: float


class KernelCache:
    """An executable keeps its own kernels, whatever is evicted here."""

    def __init__(self, builder: Builder, capacity: int) -> None:
        self.counts = CacheCounts()
        self._builder = builder
        self._lock = threading.Lock()
        self._pinned: dict[KernelSpec, Program] = {}
        self._programs: LRUCache[KernelSpec, Program] = LRUCache(capacity)
        self._faults: LRUCache[KernelSpec, _Fault] = LRUCache(_MAX_FAULTS)
        self._pending: dict[KernelSpec, Pending] = {}
        self._prefetches: dict[KernelSpec, _Prefetch] = {}
        self._demands = self._pinning = 0
        self._is_prefetching = self._closed = False
        # Two threads, so that a request which must wait does not also wait for the background builds.
        self._background = ThreadPoolExecutor(1, "clserve-background-build")
        self._foreground = ThreadPoolExecutor(1, "clserve-build")

    def __len__(self) -> int:
        return len(self._pinned) + len(self._programs)

    @property
    def building(self) -> int:
        return len(self._pending) + self._pinning

    def faults(self) -> dict[KernelSpec, str]:
        with self._lock:
            return {spec: fault.reason for spec, fault in self._faults.items()}

    def state(self, spec: KernelSpec) -> KernelState:
        with self._lock:
            if spec in self._pinned or spec in self._programs:
                return "built"
            if spec in self._pending:
                return "building"
            return "set aside" if spec in self._faults and monotonic() < self._faults[spec].until else "absent"

    def get(self, spec: KernelSpec) -> Program | None:
        with self._lock:
            return self._pinned.get(spec) or self._programs.get(spec)

    def pin(self, wanted: Wanted, yields: bool) -> dict[KernelSpec, Verdict]:
        """Builds kernels, on the caller's thread, that are never evicted. If it `yields`, other work goes first."""
        lacking = {spec: make for spec, make in wanted.items() if spec not in self._pinned}
        verdicts = {spec: STOPPED if spec in lacking else Verdict() for spec in wanted}
        self._pinning = len(lacking)
        try:
            builds = self._builder.build(lacking, YIELDING if yields else URGENT)
        finally:
            self._pinning = 0
        for build in builds:
            self._record(build, pinned=True)
            verdicts[build.spec] = build.verdict
        return verdicts

    def prefetch(self, spec: KernelSpec, make_trial: Callable[[KernelSpec], Trial], saving_ms: float) -> Pending:
        """Asks for a build in the background. The kernels that would have saved the most time so far go first."""
        with self._lock:
            if spec in self._prefetches:
                self._prefetches[spec] = _Prefetch(saving_ms + self._prefetches[spec].saving_ms, make_trial)
            elif spec not in self._pending:
                self.counts.misses += 1
                self._pending[spec], self._prefetches[spec] = Future(), _Prefetch(saving_ms, make_trial)
            pending = self._pending[spec]
            if self._closed or len(self._prefetches) > MAX_PREFETCHES:
                self._drop(min(self._prefetches, key=lambda queued: self._prefetches[queued].saving_ms, default=None))
            elif not self._is_prefetching:
                self._is_prefetching = True
                self._background.submit(self._build_prefetches)
            return pending

    def _drop(self, spec: KernelSpec | None) -> None:
        if spec:
            del self._prefetches[spec]
            self._pending.pop(spec).set_result(None)

    def _build_prefetches(self) -> None:
        while True:
            with self._lock:
                specs = nlargest(
                    _PREFETCHES_AT_ONCE, self._prefetches, key=lambda queued: self._prefetches[queued].saving_ms
                )
                batch = {spec: self._prefetches.pop(spec).make_trial for spec in specs}
                self._is_prefetching = bool(batch)
            if not batch:
                return
            self._build(batch, urgent=False)

    def demand(self, wanted: Wanted) -> list[Pending]:
        """Builds that all who need them share, and so must not cancel."""
        with self._lock:
            if self._closed:
                raise stopping()
            self.counts.misses += len(wanted)
            batch = {
                spec: make for spec, make in wanted.items() if spec in self._prefetches or spec not in self._pending
            }
            if batch:
                if self._demands >= MAX_DEMANDS:
                    raise ServiceError(Code.OVERLOADED, f"{len(self._pending)} kernels wait to be built; try again.")
                self._demands += 1
                for spec in batch:
                    self._prefetches.pop(spec, None)
                    self._pending.setdefault(spec, Future())
                self._foreground.submit(self._build, batch, True)
            return [self._pending[spec] for spec in wanted]

    def _build(self, batch: Wanted, urgent: bool) -> None:
        # Another build may have ended between a caller's look at the state and its asking.
        found = {spec: self.get(spec) for spec in batch}
        unbuilt = {spec: make for spec, make in batch.items() if not (found[spec] or self._closed)}
        try:
            builds = self._builder.build(unbuilt, URGENT if urgent else BACKGROUND)
        except Exception as error:
            logger.debug("Building %s raised an error.", ", ".join(map(str, unbuilt)), exc_info=True)
            builds = [Build(spec, None, Verdict(f"it could not be built: {error}")) for spec in unbuilt]
        for build in builds:
            self._record(build, pinned=False)
            found[build.spec] = build.program
        with self._lock:
            self._demands -= urgent
            for spec, program in found.items():
                self._pending.pop(spec).set_result(program)

    def _record(self, build: Build, pinned: bool) -> None:
        spec, program, (fault, is_permanent, seconds, is_over_limits) = build
        with self._lock:
            self.counts.builds += 1
            self.counts.build_seconds += seconds
            earlier = self._faults.pop(spec, None)
            if program:
                (self._pinned if pinned else self._programs)[spec] = program
            else:
                wait = min(2 * earlier.wait, _MAX_RETRY_SECONDS) if earlier else RETRY_SECONDS
                self._faults[spec] = _Fault(fault or "", wait, inf if is_permanent else monotonic() + wait)
        if program:
            logger.debug("Built %s in %.2f s.", spec, seconds)
        elif not self._closed:
            # A small GPU meets its limits at every start, and a smaller form of the kernel serves.
            level = logging.INFO if is_over_limits else logging.ERROR
            duration = "" if is_permanent else f" for {wait:g} s"
            logger.log(level, "Kernel %s is set aside%s: %s", spec, duration, fault)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for spec in list(self._prefetches):
                self._drop(spec)
        self._builder.stop()
        self._background.shutdown()
        self._foreground.shutdown()
