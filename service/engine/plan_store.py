"""The plans of graphs that have networks, with their prepared weights, on disk by what they were made from."""

import atexit
import logging
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ..compiler.network import Network
from ..compiler.program import Program
from ..compiler.remainder import Remainder
from ..compiler.schedule import Schedule
from ..disk_cache import DiskCache
from ..graph.nodes import Graph, Node, Source
from ..kernels.primitive import Primitive
from ..kernels.variant import Variant
from ..plain_data import Referrers, Resolvers, as_json, class_named, from_json, name_of
from ..plan import Constant
from ..runtime.devices import Device
from ..tensor import Array, TensorSpec, as_bytes, viewed_as

logger = logging.getLogger("clserve")

# Writing takes the interpreter, so it waits until the request that caused a plan has had its answer.
_DELAY_SECONDS = 2
_MAX_UNWRITTEN = 16
_REFERRERS: Referrers = {
    Constant: lambda constant: (constant.key, constant.spec),
    Node: lambda node: (node.name,),
    **dict.fromkeys((Variant, Primitive), lambda stateless: (name_of(type(stateless)),)),
}


class StoredPlan(NamedTuple):
    program: Program
    # The text of those that it was made with. Any others change only the arguments of some launches.
    scalars: Sequence[str]
    # For each step, the name and the tuning of the variant that the schedule has.
    variants: Sequence[tuple[str, Mapping[str, int]]]
    schedule: Schedule


def _by_content(key: object) -> object:
    if isinstance(key, Network):
        return key.name, key.file.digest, key.precision
    if isinstance(key, Primitive):
        return key.name
    return tuple(map(_by_content, key)) if isinstance(key, tuple) else key


@cache
def _instance_of(name: str) -> object:
    if not issubclass(kind := class_named(name), Variant | Primitive):
        raise TypeError(f"{name} is neither a variant nor a primitive")
    return kind()


_STATELESS: Resolvers = dict.fromkeys((Variant, Primitive), _instance_of)


class PlanEntry(NamedTuple):
    cache: DiskCache
    key: object
    write: Callable[[StoredPlan], None]

    def read(self, graph: Graph, lower: Callable[[], Program]) -> StoredPlan | None:
        """Weights are read only when the device lacks them. If some are gone by then, `lower` makes them again."""
        if (text := self.cache.read(self.key)) is None:
            return None
        made_again = cache(lambda: {each.key: each for each in lower().constants.values()})

        def weights(key: bytes, spec: TensorSpec) -> Array:
            if (stored := self.cache.read(key)) is None:
                self.cache.write(key, stored := _bytes_of(made_again()[key]))
            return viewed_as(np.frombuffer(stored, np.uint8), spec)

        resolvers: Resolvers = {
            Constant: lambda key, spec: Constant(key, spec, partial(weights, key, spec)),
            Node: {node.name: node for node in graph.nodes}.__getitem__,
            **_STATELESS,
        }
        plan: StoredPlan = from_json(text, resolvers)
        return plan


def _bytes_of(constant: Constant) -> memoryview:
    return as_bytes(np.ascontiguousarray(constant.make())).data


class PlanStore:
    """For any thread."""

    def __init__(self, cache: DiskCache | None) -> None:
        self._cache = cache
        self._unwritten: deque[tuple[object, StoredPlan]] = deque(maxlen=_MAX_UNWRITTEN)
        self._timer: threading.Timer | None = None
        self._timing, self._writing = threading.Lock(), threading.Lock()

    def entry(self, key: object, source: Source, device: Device) -> PlanEntry | None:
        """For the key of an executable. A graph with no network is lowered sooner than it could be read."""
        files = [each.file for each in source.uses if isinstance(each, Network)]
        if isinstance(source, Remainder) or not (self._cache and files and all(file.digest for file in files)):
            return None
        key = _by_content(key), str(device), device.traits
        return PlanEntry(self._cache, key, partial(self._write_soon, key))

    def _write_soon(self, key: object, plan: StoredPlan) -> None:
        self._unwritten.append((key, plan))
        with self._timing:
            if self._timer is None:
                atexit.register(self.flush)
                self._timer = threading.Timer(_DELAY_SECONDS, self.flush)
                self._timer.daemon = True
                self._timer.start()

    def flush(self) -> None:
        with self._writing:
            with self._timing:
                if self._timer:
                    self._timer.cancel()
                self._timer = None
            while self._cache and self._unwritten:
                try:
                    _write(self._cache, *self._unwritten.popleft())
                except Exception:
                    logger.exception("A plan cannot be stored, and will be made again at the next start.")
            with self._timing:
                if self._timer is None:
                    atexit.unregister(self.flush)


def _write(cache: DiskCache, key: object, plan: StoredPlan) -> None:
    constants = {each.key: each for each in plan.program.constants.values() if each.spec.size}
    # More than that would push out its own first weights.
    if sum(each.spec.nbytes for each in constants.values()) <= cache.limit * 7 // 8:
        for each in constants.values():
            if not cache.has(each.key):
                cache.write(each.key, _bytes_of(each))
        cache.write(key, as_json(plan, _REFERRERS))
