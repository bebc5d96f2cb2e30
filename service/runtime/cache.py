"""The kernels that may serve: built, checked, bounded in number, and each built once however many ask."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import pyopencl as cl
from cachetools import LRUCache

from service.errors import Code, ServiceError
from service.plan import KernelSpec, KernelState, Trial
from service.runtime.builder import Build, Builder

logger = logging.getLogger("clserve")

# Past this, the least of the wishes for a better kernel is dropped; the next request of its kind repeats it.
MAX_WISHES = 64
# A build goes on when its requests have given up, so the queue of requests does not bound these.
MAX_DEMANDS = 64
_MAX_FAULTS = 256
_MAX_SETS = 256

# A kernel that was set aside is None.
Built = Future[dict[KernelSpec, cl.Kernel | None]]


@dataclass
class CacheCounts:
    hits: int = 0
    misses: int = 0
    builds: int = 0
    build_seconds: float = 0.0


class _Wish(NamedTuple):
    saving_ms: float
    make_trial: Callable[[], Trial]


class KernelCache:
    def __init__(self, builder: Builder, capacity: int) -> None:
        self.counts = CacheCounts()
        self._builder = builder
        self._lock = threading.Lock()
        self._pinned: dict[KernelSpec, cl.Kernel] = {}
        self._kernels: LRUCache[KernelSpec, cl.Kernel] = LRUCache(capacity)
        # Forgotten at each build, so that no evicted kernel is held here.
        self._sets: dict[object, tuple[Sequence[KernelSpec], list[cl.Kernel]]] = {}
        self._faults: LRUCache[KernelSpec, str] = LRUCache(_MAX_FAULTS)
        self._pending: dict[KernelSpec, Built] = {}
        self._wishes: dict[KernelSpec, _Wish] = {}
        self._granting = False
        # Two threads, so that a request which must wait does not also wait for wishes.
        self._background = ThreadPoolExecutor(1, "clserve-background-build")
        self._foreground = ThreadPoolExecutor(1, "clserve-build")

    def __len__(self) -> int:
        return len(self._pinned) + len(self._kernels)

    @property
    def building(self) -> int:
        return len(self._pending) + len(self._wishes)

    def faults(self) -> dict[KernelSpec, str]:
        with self._lock:
            return dict(self._faults)

    def state(self, spec: KernelSpec) -> KernelState:
        with self._lock:
            if spec in self._pinned or spec in self._kernels:
                return "built"
            if spec in self._faults:
                return "set aside"
            return "building" if spec in self._pending or spec in self._wishes else "absent"

    def get(self, spec: KernelSpec) -> cl.Kernel | None:
        with self._lock:
            kernel = self._pinned.get(spec) or self._kernels.get(spec)
            self.counts.hits += kernel is not None
            return kernel

    def get_all(self, name: object, specs: Sequence[KernelSpec]) -> list[cl.Kernel] | None:
        """None unless all are built. `name` stands for these specs, and is quicker to look up than they are."""
        with self._lock:
            known = self._sets.pop(name, None)
            if known is None:
                found = [self._pinned.get(spec) or self._kernels.get(spec) for spec in specs]
                if len(kernels := list(filter(None, found))) < len(found):
                    return None
                if len(self._sets) >= _MAX_SETS:
                    self._forget_sets()
                known = specs, kernels
            self._sets[name] = known
            self.counts.hits += len(specs)
            return known[1]

    def _forget_sets(self) -> None:
        """Their kernels now count as used, in the order that they last were."""
        for specs, _ in self._sets.values():
            for spec in specs:
                self._kernels.get(spec)
        self._sets.clear()

    def pin(self, trials: Sequence[Trial]) -> None:
        """Builds kernels, on the caller's thread, that are never evicted."""
        for build in self._builder.build_despite_damage(trials):
            self._record(build, pinned=True)

    def wish(self, spec: KernelSpec, make_trial: Callable[[], Trial], saving_ms: float) -> None:
        """Asks for a build in the background. The kernel that would have saved the most time so far goes first."""
        with self._lock:
            if spec in self._pending or spec in self._kernels:
                return
            earlier = self._wishes.get(spec)
            self.counts.misses += earlier is None
            self._wishes[spec] = _Wish(saving_ms + (earlier.saving_ms if earlier else 0), make_trial)
            if len(self._wishes) > MAX_WISHES:
                del self._wishes[min(self._wishes, key=lambda wished: self._wishes[wished].saving_ms)]
            self._grant_next_wish()

    def _grant_next_wish(self) -> None:
        if self._wishes and not self._granting:
            spec = max(self._wishes, key=lambda wished: self._wishes[wished].saving_ms)
            self._granting = True
            self._pending[spec] = self._background.submit(self._build, {spec: self._wishes.pop(spec).make_trial}, False)

    def demand(self, wanted: Mapping[KernelSpec, Callable[[], Trial]]) -> Built:
        """The first kernel's build, which all who need it share, and so must not cancel. The others join it."""
        with self._lock:
            self.counts.misses += 1
            if (first := next(iter(wanted))) not in self._pending:
                if len(self._pending) >= MAX_DEMANDS:
                    raise ServiceError(Code.OVERLOADED, f"{len(self._pending)} kernels wait to be built; try again.")
                batch = {spec: make_trial for spec, make_trial in wanted.items() if spec not in self._pending}
                self._wishes = {spec: wish for spec, wish in self._wishes.items() if spec not in batch}
                self._pending |= dict.fromkeys(batch, self._foreground.submit(self._build, batch, True))
            return self._pending[first]

    def _build(
        self, batch: Mapping[KernelSpec, Callable[[], Trial]], urgent: bool
    ) -> dict[KernelSpec, cl.Kernel | None]:
        # Another build may have ended between a caller's look at the state and its demand.
        specs = [spec for spec in batch if self.state(spec) == "building"]
        try:
            builds = list(self._builder.build([batch[spec]() for spec in specs], urgent))
        except Exception as error:
            logger.debug("Building %s raised an error.", ", ".join(map(str, specs)), exc_info=True)
            builds = [Build(spec, None, f"it could not be built: {error}", 0.0) for spec in specs]
        for build in builds:
            self._record(build, pinned=False)
        with self._lock:
            for spec in batch:
                del self._pending[spec]
            if not urgent:
                self._granting = False
                self._grant_next_wish()
        return {build.spec: build.kernel for build in builds}

    def _record(self, build: Build, pinned: bool) -> None:
        with self._lock:
            self._forget_sets()
            self.counts.builds += 1
            self.counts.build_seconds += build.seconds
            if build.kernel is None:
                self._faults[build.spec] = build.fault or ""
            else:
                (self._pinned if pinned else self._kernels)[build.spec] = build.kernel
        if build.kernel is None:
            logger.error("Kernel %s is set aside: %s", build.spec, build.fault)
        else:
            logger.debug("Built and checked %s in %.2f s.", build.spec, build.seconds)

    def close(self) -> None:
        with self._lock:
            self._wishes.clear()
        self._builder.stop()
        self._background.shutdown(cancel_futures=True)
        self._foreground.shutdown(cancel_futures=True)
