"""From a graph and its inputs' shapes to ranked kernels, with no device and no tensor."""

import threading
from collections.abc import Iterator, Mapping
from operator import is_
from typing import Any

import numpy as np
from cachetools import LRUCache

from service.errors import Code, ServiceError, invalid
from service.graph.lowering import lower, lower_primitive
from service.graph.nodes import Graph
from service.graph.program import Program
from service.kernels.experience import Experience
from service.kernels.primitive import Primitive, Specs
from service.kernels.selector import Candidate, Ranking, rank, require_known_variant
from service.plan import DeviceTraits, Plan
from service.runtime.devices import Device
from service.settings import ServiceSettings

# In edges, with constants counted by the page.
_MEMO_WEIGHT = 4096


class Lineup:
    """A candidate for each of a program's steps, and what follows from them on every run."""

    def __init__(self, program: Program, candidates: list[Candidate]) -> None:
        self.candidates = candidates
        self.specs = [each.kernel for each in candidates]
        self.labels = [
            ("+".join(step.nodes), each.variant.name) for step, each in zip(program.steps, candidates, strict=True)
        ]
        # Stands for it where holding it would keep the program alive.
        self.name = object()
        self._program = program
        self._last: tuple[Mapping[str, str], Plan] | None = None

    def plan(self, keep: Mapping[str, str]) -> Plan:
        """The same object as last time where it can be, since the engine remembers where it put a plan's buffers."""
        last = self._last
        if last is None or (last[0] is not keep and last[0].keys() != keep.keys()):
            self._last = last = keep, self._program.plan([each.dispatch for each in self.candidates], keep)
        return last[1]


class Prepared:
    def __init__(self, graph: Graph, program: Program, rankings: tuple[Ranking, ...]) -> None:
        self.graph = graph
        self.program = program
        self.rankings = rankings
        self.best = self._last = Lineup(program, [ranking.candidates[0] for ranking in rankings])
        buffers = [output.buffer for output in program.outputs.values()]
        # The outputs that share a buffer with an earlier one.
        self.twins = [name for place, name in enumerate(program.outputs) if buffers.index(buffers[place]) < place]
        # Outputs that share a buffer are each sent, or kept, whole.
        self.output_bytes = sum(output.spec.nbytes for output in program.outputs.values())
        # The resident inputs and kept outputs of its last run, if that took the device for just a moment.
        self.brief_with: object = None

    def lineup(self, candidates: list[Candidate]) -> Lineup:
        """For the time until the best are built."""
        last = self._last
        if not all(map(is_, last.candidates, candidates)):
            self._last = last = Lineup(self.program, candidates)
        return last


def prepare(graph: Graph, specs: Specs, device: DeviceTraits, experience: Experience, forced: str | None) -> Prepared:
    if forced is not None:
        if graph.primitive is None:
            raise invalid("options.variant", "variant is for a single primitive, and this is a pipeline.")
        require_known_variant(forced, graph.primitive.variants)
    # Asked for by itself, even a slice that takes everything runs its kernel.
    program = lower(graph, specs, fuses=graph.primitive is None)
    return Prepared(graph, program, tuple(rank(step, device, experience, forced) for step in program.steps))


def _weight(prepared: Prepared) -> int:
    graph = prepared.graph
    return min(2 + graph.edges + sum(array.nbytes for array in graph.constants.values()) // 4096, _MEMO_WEIGHT)


class Planner:
    """Checks all that shapes can show, before anything is allocated, and remembers the result. For any thread."""

    def __init__(self, device: Device, experience: Experience, settings: ServiceSettings) -> None:
        self._device = device
        self._experience = experience
        self._settings = settings
        self._lock = threading.Lock()
        self._memo: LRUCache[object, Prepared] = LRUCache(_MEMO_WEIGHT, _weight)

    def __len__(self) -> int:
        return len(self._memo)

    def prepare(self, graph: Graph, specs: Specs, variant: str | None) -> Prepared:
        key = (graph.key, variant, *specs.items())
        try:
            with self._lock:
                return self._memo[key]
        except KeyError:
            pass
        prepared = prepare(graph, specs, self._device.traits, self._experience, variant)
        self._require_room(prepared, graph.primitive.size_field if graph.primitive else None)
        with self._lock:
            self._memo[key] = prepared
        return prepared

    def _require_room(self, prepared: Prepared, field: str | None) -> None:
        program = prepared.program
        specs = [output.spec for output in program.outputs.values()]
        outputs = f"The output, {specs[0]}, takes" if len(specs) == 1 else "The outputs take"
        if any(output.rows for output in program.outputs.values()):
            outputs = "At their capacity, which a lower max_detections or packed masks would shrink, the outputs take"
        for what, size, limit in (
            (outputs, prepared.output_bytes, self._settings.max_output_bytes),
            ("The intermediate results take", program.memory.intermediate_bytes, self._settings.max_intermediate_bytes),
        ):
            if size > limit:
                raise ServiceError(Code.TOO_LARGE, f"{what} {size} bytes, and the limit is {limit}.", field)
        for name, spec in program.buffers.items():
            self._device.require_room(name, spec)


def sample_candidates(primitive: Primitive[Any], device: DeviceTraits) -> Iterator[Candidate]:
    """Every variant that can take a step of one of the primitive's samples."""
    for sample in primitive.samples(np.random.default_rng(0)):
        for step in lower_primitive(primitive, sample.params, sample.specs).steps:
            for variant in step.variants:
                if variant.refusal(step.operation, device) is None:
                    yield Candidate.of(step.operation, variant, device)
