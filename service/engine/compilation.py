"""A graph compiled for some shapes, and the executable that serves it now."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import cached_property, partial
from math import inf
from operator import is_
from time import monotonic
from typing import NamedTuple

from ..compiler.duration import worst_seconds
from ..compiler.lower import lower
from ..compiler.network import Network
from ..compiler.program import Typed
from ..compiler.schedule import Schedule, Timing, schedule
from ..compiler.sequences import Sequences
from ..errors import ServiceError, invalid
from ..graph.nodes import Node, SingleNode, Source
from ..kernels import PRIMITIVES
from ..kernels.measurements import Measurements
from ..kernels.primitive import Specs, Views
from ..kernels.selector import Candidate, Choice, choose, rank, require_known_variant
from ..kernels.variant import Operation
from ..memo import FEW, remember
from ..models.prediction_graph import PredictionGraph
from ..plan import DeviceTraits, KernelSpec, KernelState
from ..runtime.cache import KernelCache, Pending
from ..runtime.executor import Executor
from ..runtime.programs import Program
from .plan_store import PlanEntry, StoredPlan
from .requests import Request, require_keepable
from .selection import NO_CHANGES, Changes, Selection

# A command that runs a network a few times should not set a compiler going.
RUNS_BEFORE_SPECIALISING = 8
# Between looks for better kernels that are not being built.
_PAUSE_SECONDS = 0.25


class _Bound(NamedTuple):
    """A program under other scalars."""

    # Of the nodes that read no resizable input.
    changes: dict[int, Operation]
    resizable: list[Typed]


def _is_batchable(source: Source) -> bool:
    if isinstance(source, SingleNode):
        return isinstance(source.primitive, Network) and bool(source.ports)
    networks = sum(isinstance(each, Network) for each in source.uses)
    return isinstance(source, PredictionGraph) and source.is_batchable and networks == 1


class Compilation:
    """Making one checks all that shapes can show, and touches no device. Threads that race only repeat some work."""

    def __init__(
        self,
        request: Request,
        specs: Specs,
        scalars: Sequence[str],
        device: DeviceTraits,
        measurements: Measurements,
        entry: PlanEntry | None = None,
    ) -> None:
        source, options = request.source, request.options
        self.uses = source.uses
        graph = source.graph(request.params, specs)
        self.graph = graph if request.outputs is None else graph.only(request.outputs)
        require_keepable(self.graph.outputs, options.keep)
        if options.variant is not None:
            if graph.primitive not in PRIMITIVES.values() or graph.primitive is None:
                raise invalid(
                    "options.variant", "variant is for a single primitive, and not for a pipeline or a model."
                )
            require_known_variant(options.variant, graph.primitive.variants)

        # Asked for by itself, even a slice that takes everything runs its kernel.
        lowered = partial(lower, self.graph, specs, graph.primitive is None, device)
        stored = entry and entry.read(self.graph, lowered)
        self.program = program = stored.program if stored else lowered()
        self.rankings = [rank(step, device, measurements, options.variant) for step in program.steps]
        self._keep = program.rest.kept if program.rest else tuple(options.keep)
        self._timing: Timing = "launches" if options.profile else "whole" if source.resizable else "networks"
        # The specialised kernels of a network take long to work out, and need no more memory than the general ones.
        self._first = [
            min(each.candidates, key=lambda candidate: candidate.variant.specialised) for each in self.rankings
        ]
        self._own_scalars = stored.scalars if stored else scalars
        # Tuning may have changed those since.
        variants = [(each.variant.name, dict(each.tuning)) for each in self._first]
        if stored and stored.variants == variants:
            self.schedule = stored.schedule
        else:
            self.schedule = schedule(program, self._first, self._keep, self._timing)
            if entry and not program.rest:
                entry.write(StoredPlan(program, self._own_scalars, variants, self.schedule))

        replied = {} if program.rest else program.outputs
        buffers = [output.buffer for output in replied.values()]
        # The outputs that share a buffer with an earlier one.
        self.twins = [name for place, name in enumerate(replied) if buffers.index(buffers[place]) < place]
        # Outputs that share a buffer are each sent, or kept, whole.
        self.output_bytes = sum(output.spec.nbytes for output in replied.values())
        self.constant_bytes = sum({each.key: each.spec.nbytes for each in program.constants.values()}.values())
        self.worst_seconds = sum(worst_seconds(program, device).values())

        self.has_network = any(step.layer for step in program.steps)
        self.selection: Selection | None = None
        self.runs = 0
        self.last_kernel_ms = inf
        # For each request of its last run, with the transfers.
        self.device_ms: float | None = None
        self.is_batchable = not program.rest and _is_batchable(source)
        # By size, whether its requests can run in such batches.
        self.batches: dict[int, Future[bool]] = {}
        self.batches_from_run = 0
        # The resident inputs of its last run, if that took the device for just a moment.
        self.brief_with: object = None
        # Each camera may have its own size of frame, and its own threshold.
        self._changes: dict[bytes, Changes] = {}
        self._bound: dict[bytes, _Bound] = {}
        self._awaited: dict[KernelSpec, Pending] = {}
        self._sequences: Sequences | None = None
        self._next_look: float | None = 0.0

    def changes(self, request: Request, specs: Specs, scalars: Sequence[str]) -> Changes:
        """Checks the request's scalars and resizable inputs. `scalars` is their text, with the former first."""
        if scalars == self._own_scalars:
            return NO_CHANGES
        if (changes := self._changes.get(key := repr(scalars).encode())) is None:
            # A folder's photographs have many sizes and one threshold, so most nodes are lowered only once.
            if (bound := self._bound.get(params_key := scalars[0].encode())) is None:
                bound = remember(self._bound, params_key, self._bound_again(request), FEW)
            changes = dict(bound.changes)
            for node, own in bound.resizable:
                given = {port: specs[value] for port, value in node.reads.items() if value in request.source.resizable}
                changes |= self._lowered_again(node, {**own, **given})
            remember(self._changes, key, changes, FEW)
        return changes

    def _bound_again(self, request: Request) -> _Bound:
        source, bound = request.source, _Bound({}, [])
        for compiled, specs in self.program.nodes:
            node = source.rebound(compiled, request.params)
            if not source.resizable.isdisjoint(node.reads.values()):
                bound.resizable.append(Typed(node, specs))
            elif node is not compiled:
                bound.changes.update(self._lowered_again(node, specs))
        return bound

    def _lowered_again(self, node: Node, specs: Specs) -> Changes:
        try:
            outputs = node.primitive.output_specs(node.params, specs)
            lowered = any(spec.size for spec in outputs.values()) and node.primitive.lower(node.params, specs)
        except ServiceError as error:
            raise node.blamed(error) from None
        if not lowered or isinstance(lowered, Views):
            return NO_CHANGES
        return {place: lowered[number].operation for place, number in self._steps_of_nodes.get((node.name,), ())}

    @cached_property
    def _steps_of_nodes(self) -> Mapping[tuple[str, ...], list[tuple[int, int]]]:
        """Each step's place in the program, and among its node's own."""
        places = defaultdict(list)
        for place, step in enumerate(self.program.steps):
            places[step.nodes].append((place, step.number))
        return places

    def builds(self, cache: KernelCache) -> Iterator[list[Pending]]:
        """Until there is a selection. The caller waits for what this yields, in its own way, and cancels nothing."""
        held: dict[KernelSpec, Program | None] = {}
        while self.selection is None:
            candidates = [choice.serving for choice in self._choices(cache, held)]
            trials = {spec: each.trial for each in candidates for spec in each.kernels if not held.get(spec)}
            if trials:
                # Since it must wait anyway, a network gets the kernels that spare its other shapes any wait.
                layers = (own.candidates for own in self.rankings if own.step.layer)
                general = [next(each for each in own if each.variant.general) for own in layers]
                trials |= {spec: each.trial for each in general for spec in each.kernels if spec not in held}
                yield (pending := cache.demand(trials))
                held |= {spec: each.result() for spec, each in zip(trials, pending, strict=True)}
            else:
                self.selection = self._selection_of(candidates, held)

    @property
    def awaits_kernels(self) -> bool:
        return bool(self._awaited)

    def claim_look(self) -> bool:
        """Whether it is time to `improve`. It is not again until that has been done."""
        next_look, awaited = self._next_look, self._awaited
        if next_look is None or self.selection is None:
            return False
        if is_due := all(each.done() for each in awaited.values()) if awaited else monotonic() >= next_look:
            self._next_look = None
        return is_due

    def improve(self, cache: KernelCache, executor: Executor) -> None:
        """Has better kernels built in the background, and swaps them in together once they all are."""
        selection, awaited = self.selection, self._awaited
        assert selection is not None
        held: dict[KernelSpec, Program | None] = {
            spec: each.result() for spec, each in awaited.items() if each.result()
        }
        held |= selection.programs
        choices = self._choices(cache, held)
        candidates = [choice.serving for choice in choices]
        if not all(map(is_, candidates, selection.candidates)):
            selection, self._sequences = self._selection_of(candidates, held), None
        self._awaited = {
            spec: cache.prefetch(spec, wanted.trial, serving.cost_ms - wanted.cost_ms)
            for serving, wanted in choices
            if wanted and (self.runs >= RUNS_BEFORE_SPECIALISING or not wanted.variant.specialised)
            for spec in wanted.kernels
        }
        is_best = all(each is ranking.candidates[0] for each, ranking in zip(candidates, self.rankings, strict=True))
        if self.has_network and self.runs < RUNS_BEFORE_SPECIALISING:
            is_best = False
        elif self.has_network and not self._awaited:
            selection = self._with_sequences(selection, cache, held)
            is_best &= not self._awaited
        if selection is not self.selection:
            selection.load(executor)
            self.selection = selection
        self._next_look = None if is_best else monotonic() + _PAUSE_SECONDS

    def _with_sequences(
        self, selection: Selection, cache: KernelCache, held: Mapping[KernelSpec, Program | None]
    ) -> Selection:
        """Once their parts are settled. The parts of one that has failed are launched by themselves."""
        self._sequences = sequences = self._sequences or Sequences(
            self.program, selection.schedule, selection.candidates
        )
        built = {spec: program for spec in sequences.trials if (program := held.get(spec) or cache.get(spec))}
        self._awaited = {
            spec: cache.prefetch(spec, trial, 0.0)
            for spec, trial in sequences.trials.items()
            if spec not in built and cache.state(spec) != "set aside"
        }
        if built.keys() <= selection.programs.keys():
            return selection
        schedule = selection.schedule._replace(plan=sequences.plan_with(built.get))
        return Selection(self.program, selection.candidates, {**selection.programs, **built}, schedule)

    def rank_again(self, measurements: Measurements) -> None:
        """What serves now goes on serving until its betters are built."""
        assert self.selection is not None
        rankings = []
        for old, serving in zip(self.rankings, self.selection.candidates, strict=True):
            new = rank(old.step, old.candidates[0].device, measurements)
            rankings.append(new._replace(candidates=(new.candidates[0], serving, *new.candidates[1:])))
        self.rankings, self._next_look = rankings, 0.0

    def _choices(self, cache: KernelCache, held: dict[KernelSpec, Program | None]) -> list[Choice]:
        """What is built is added to `held`, where the cache cannot evict it. None there is a build that failed."""

        def state(spec: KernelSpec) -> KernelState:
            if spec not in held and (program := cache.get(spec)):
                held[spec] = program
            if spec in held:
                return "built" if held[spec] else "set aside"
            return "building" if (found := cache.state(spec)) == "built" else found

        return [choose(ranking, state) for ranking in self.rankings]

    def _selection_of(self, candidates: Sequence[Candidate], held: Mapping[KernelSpec, Program | None]) -> Selection:
        programs = {spec: program for each in candidates for spec in each.kernels if (program := held[spec])}
        return Selection(self.program, candidates, programs, self._schedule_of(candidates))

    def _schedule_of(self, candidates: Sequence[Candidate]) -> Schedule:
        if all(map(is_, candidates, self._first)):
            return self.schedule
        return schedule(self.program, candidates, self._keep, self._timing)
