"""The one cache of what has been compiled."""

import threading
from collections.abc import Mapping
from weakref import WeakSet

from cachetools import LRUCache

from ..compiler.network import Network
from ..errors import Code, ServiceError
from ..kernels.measurements import Measurements
from ..kernels.primitive import Specs
from ..runtime.devices import Device
from ..settings import ServiceSettings
from .compilation import Compilation
from .plan_store import PlanStore
from .requests import Request
from .selection import Changes

# In steps and nodes, with a pipeline's own constants counted by the page. A network of 100 launches weighs about 200.
_CAPACITY = 8192
_LEAST_WEIGHT = 8


def _weight(compilation: Compilation) -> int:
    program, constants = compilation.program, compilation.graph.constants.values()
    size = 2 * len(program.steps) + len(program.nodes) + sum(array.nbytes for array in constants) // 4096
    return min(max(size, _LEAST_WEIGHT), _CAPACITY // 2)


def _key_and_scalars(request: Request, specs: Specs) -> tuple[object, list[str]]:
    """What needs a compilation of its own, and what only changes the arguments of some launches."""
    source, params, options = request.source, request.params, request.options
    # As text, since equality would confuse 1 with true, and 0.0 with -0.0.
    if source.scalars.isdisjoint(params):
        fixed, scalars = repr(params), ["{}"]
    else:
        fixed = repr({name: value for name, value in params.items() if name not in source.scalars})
        scalars = [repr({name: value for name, value in params.items() if name in source.scalars})]
    if source.resizable:
        scalars += [repr(spec) for name, spec in specs.items() if name in source.resizable]
        specs = {name: spec for name, spec in specs.items() if name not in source.resizable}
    return (
        source.key,
        fixed,
        options.variant,
        options.profile,
        request.outputs,
        *options.keep,
        *specs.items(),
    ), scalars


class Executables:
    """For any thread."""

    def __init__(
        self,
        device: Device,
        measurements: Measurements,
        settings: ServiceSettings,
        networks: Mapping[str, Network],
        plans: PlanStore,
    ) -> None:
        self._networks = networks
        self._plans = plans
        self._retired: WeakSet[Network] = WeakSet()
        self._device = device
        self._measurements = measurements
        self._settings = settings
        self._lock = threading.Lock()
        # The second is for plans that may never be needed again, so that those cannot push out the others.
        self._caches: list[LRUCache[object, Compilation]] = [LRUCache(_CAPACITY, _weight) for _ in range(2)]

    def __len__(self) -> int:
        return sum(map(len, self._caches))

    def clear(self) -> None:
        with self._lock:
            for cache in self._caches:
                cache.clear()

    def retire(self, network: Network) -> None:
        """Frees its weights and arenas, once the requests that hold it have ended."""
        with self._lock:
            self._retired.add(network)
            for cache in self._caches:
                for key in [key for key, each in cache.items() if network in each.uses]:
                    del cache[key]

    def device_ms(self, request: Request, specs: Specs) -> float | None:
        """What the last request like this took, if one has run."""
        key = _key_and_scalars(request, specs)[0]
        with self._lock:
            compilation = self._caches[0].get(key)
        return compilation.device_ms if compilation else None

    def find(self, request: Request, specs: Specs, compiles: bool = True) -> tuple[Compilation, Changes] | None:
        """`specs` has the resident inputs too. None only if it is not compiled yet, and was not to be."""
        source, (key, scalars) = request.source, _key_and_scalars(request, specs)
        for name in source.resizable:
            if name in specs:
                self._device.require_room(name, specs[name])
        cache = self._caches[source.is_one_of_many]
        with self._lock:
            compilation = cache.get(key)
        if compilation is None:
            if not compiles:
                return None
            entry = self._plans.entry(key, source, self._device)
            compilation = Compilation(request, specs, scalars, self._device.traits, self._measurements, entry)
            self._require_room(compilation)
            with self._lock:
                if source.uses.isdisjoint(self._retired):
                    compilation = cache.setdefault(key, compilation)
        return compilation, compilation.changes(request, specs, scalars)

    def _require_room(self, compilation: Compilation) -> None:
        program, settings, primitive = compilation.program, self._settings, compilation.graph.primitive
        specs = [output.spec for output in program.outputs.values()]
        outputs = f"The output, {specs[0]}, takes" if len(specs) == 1 else "The outputs take"
        if any(output.rows for output in program.outputs.values()):
            outputs = "Lower max_detections, or set packed. With room for every detection, the outputs take"
        intermediates = compilation.schedule.memory.intermediate_bytes
        intermediates += compilation.schedule.memory.output_bytes if program.rest else 0
        standing = compilation.constant_bytes + intermediates
        if running := {node.primitive.name for node in compilation.graph.nodes if isinstance(node.primitive, Network)}:
            standing += sum(each.weight_bytes for each in list(self._networks.values()) if each.name not in running)
        for what, size, limit, whose in (
            (outputs, compilation.output_bytes, settings.max_output_bytes, "the limit is"),
            ("The intermediate results take", intermediates, settings.max_intermediate_bytes, "the limit is"),
            (
                "All weights and these intermediate results take",
                standing,
                settings.max_model_bytes,
                "--max-model-bytes is",
            ),
            ("All weights and these intermediate results take", standing, self._device.memory_bytes, "the device has"),
        ):
            if size > limit:
                message = f"{what} {size} bytes, and {whose} {limit}."
                raise ServiceError(Code.TOO_LARGE, message, primitive.size_field if primitive else None)
        for name, spec in compilation.schedule.plan.buffers.items():
            self._device.require_room(name, spec)
