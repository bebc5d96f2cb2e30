"""Measures each variant and its tunable values, one class of shapes at a time, on request or while a network serves."""

import logging
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, chain, product, zip_longest
from typing import NamedTuple
from weakref import WeakSet, ref

from ..compiler.lower import lower_primitive
from ..errors import SetupError, as_setup_error
from ..kernels import PRIMITIVES
from ..kernels.measurements import Measurement
from ..kernels.network.convolution import Convolution
from ..kernels.network.staged_winograd import StagedWinograd
from ..kernels.primitive import Step
from ..kernels.selector import Candidate, rank
from ..models.model import Model
from ..runtime import programs
from ..runtime.builder import Builder
from ..runtime.check_process import BACKGROUND, URGENT, Priority
from ..runtime.context import DeviceContext
from ..runtime.executor import Executor, Programs
from .compilation import Compilation
from .stopwatch import Stopwatch
from .tuning_store import TuningStore

logger = logging.getLogger("clserve")

# Other values must beat a variant's own by this much, or noise would choose.
_MARGIN = {"gpu": 1.01, "cpu": 1.08}
_ROUNDS = 9
_BATCH_MS = 3
_LAYER_CANDIDATES = 5
# In the background, the heaviest layers are timed until they make up this much of the network's arithmetic.
_SHARE = 0.9


class Outcome(NamedTuple):
    winner: str
    ms: float
    # The time of what the selector would have chosen.
    ms_before: float


def has_choice(step: Step) -> bool:
    operation = step.operation
    return isinstance(operation, StagedWinograd) or (isinstance(operation, Convolution) and not operation.is_depthwise)


class Tuner:
    def __init__(self, context: DeviceContext, store: TuningStore, priority: Priority = URGENT) -> None:
        self._context = context
        self._device = context.device.traits
        self.builder = Builder(context)
        self._priority = priority
        self._executor = Executor(context, 2**31 if priority is URGENT else 0)
        self.store = store

    def layers_of(self, model: Model) -> list[Step]:
        """Its convolutions that have a choice and are yet to be measured, the heaviest first."""
        if (specs := model.typical_inputs()) is None:
            raise SetupError(f"The model {model.origin} has free lengths. Give an input_size in its description.")
        with as_setup_error(f"The model {model.origin} cannot be used."):
            program = lower_primitive(model.network, {}, specs, self._device)
        steps = {step.operation.shape_class: step for step in program.steps if has_choice(step)}
        unmeasured = (step for name, step in steps.items() if not self.store.is_current(name))
        return sorted(unmeasured, key=lambda step: -step.operation.arithmetic)

    def primitives_steps(self) -> list[Step]:
        """One for each class. Primitives take turns and new classes go first, so a short budget is well spent."""
        batch = 8 if self._device.kind == "gpu" and self._context.device.memory_bytes >= 2**32 else 1
        lowered = [
            [lower_primitive(primitive, params, specs) for params, specs in primitive.workloads(batch)]
            for primitive in PRIMITIVES.values()
        ]
        steps: dict[str, Step] = {}
        for program in chain.from_iterable(zip_longest(*lowered)):
            if program and all(spec.nbytes <= self._device.max_buffer_bytes for spec in program.buffers.values()):
                steps.setdefault(program.steps[0].operation.shape_class, program.steps[0])
        return sorted(steps.values(), key=lambda step: self.store.is_current(step.operation.shape_class))

    def tune(self, step: Step) -> Outcome | None:
        """Measures and stores one class. None if no variant passed its check."""
        ranked = rank(step, self._device, self.store.measurements()).candidates
        hopefuls = [each for first in ranked for each in self._alternatives(first)]
        # A network has dozens of layers. Each ends on its specialised variant, whose likeliest tiles come first.
        candidates, built = self._checked(self._alternatives(ranked[0])[:_LAYER_CANDIDATES] if step.layer else hopefuls)
        if not candidates:
            return None
        times = self._time(step, candidates, built)
        best: dict[str, tuple[float, Candidate, float]] = {}
        for candidate, ms in zip(candidates, times, strict=True):
            is_own = candidate.tuning == candidate.variant.default_tuning(step.operation, self._device)
            score, name = ms if is_own else ms * _MARGIN[self._device.kind], candidate.variant.name
            if name not in best or score < best[name][0]:
                best[name] = score, candidate, ms
        measurements = {}
        for name, (_, candidate, ms) in best.items():
            sources = {spec.file: programs.source_digest(spec.file) for spec in candidate.kernels}
            speed = round(step.operation.traffic / ms, -3)
            measurements[name] = Measurement(tuning=dict(candidate.tuning), bytes_per_ms=speed, sources=sources)
        self.store.record(step.operation.shape_class, measurements)
        _, winner, ms = min(best.values(), key=lambda entry: entry[2])
        words = [winner.variant.name, *(f"{name}={value}" for name, value in winner.tuning.items())]
        return Outcome(" ".join(words), ms, times[0])

    def _alternatives(self, first: Candidate) -> list[Candidate]:
        """Itself, then its variant's own values with up to two changed; one on a CPU, whose builds take seconds."""
        tunables = first.variant.tunables(first.operation, self._device)
        own = first.variant.default_tuning(first.operation, self._device)
        tunings = [dict(zip(tunables, values, strict=True)) for values in product(*tunables.values())]
        most_changes = 1 if self._device.kind == "cpu" else 2
        tunings = [tuning for tuning in tunings if len(tuning.items() - own.items()) <= most_changes]
        others = (Candidate.of(first.operation, first.variant, self._device, tuning) for tuning in tunings)
        return [first, *(other for other in others if other.tuning != first.tuning)]

    def _checked(self, candidates: list[Candidate]) -> tuple[list[Candidate], Programs]:
        """Those that pass, and their kernels."""
        builds = self.builder.build({spec: each.trial for each in candidates for spec in each.kernels}, self._priority)
        for spec, _, verdict in builds:
            if verdict.fault:
                logger.error("Kernel %s is left out: %s", spec, verdict.fault)
        built = {spec: program for spec, program, _ in builds if program}
        return [each for each in candidates if built.keys() >= set(each.kernels)], built

    def _time(self, step: Step, candidates: list[Candidate], built: Programs) -> list[float]:
        stopwatch = Stopwatch(self._executor, step.operation)
        samples = [[stopwatch.time_ms(each, built, 1)] for each in candidates]
        quickest = min(samples)[0]
        # Contenders take turns, so that a passing disturbance falls on all alike. Hopeless ones sit out.
        for _ in range(_ROUNDS):
            for candidate, times in zip(candidates, samples, strict=True):
                if times[0] < 3 * quickest:
                    times.append(stopwatch.time_ms(candidate, built, max(round(_BATCH_MS / quickest), 1)))
        # Disturbances only ever add time, and on a shared CPU they can double it.
        return [min(times[1:] or times) for times in samples]


def _heaviest(compilation: Compilation) -> list[Step]:
    steps = sorted(filter(has_choice, compilation.program.steps), key=lambda step: -step.operation.arithmetic)
    sums = list(accumulate((step.operation.arithmetic for step in steps), initial=0))
    return [step for step, before in zip(steps, sums, strict=False) if before < _SHARE * sums[-1]]


class BackgroundTuner:
    """For a GPU unlike those of the shipped measurements. A class of layers is timed once in the life of a cache."""

    def __init__(self, context: DeviceContext, store: TuningStore) -> None:
        self._tuner = Tuner(context, store, BACKGROUND)
        self._thread = ThreadPoolExecutor(1, "clserve-tune")
        self._seen: WeakSet[Compilation] = WeakSet()
        self._closed = False
        # Networks that are being timed, or wait to be.
        self.pending: WeakSet[Compilation] = WeakSet()

    def consider(self, compilation: Compilation) -> None:
        if compilation not in self._seen and not self._closed:
            self._seen.add(compilation)
            self.pending.add(compilation)
            self._thread.submit(self._tune, ref(compilation))

    def _tune(self, weak: "ref[Compilation]") -> None:
        """One that has been evicted while it waited is passed over."""
        if (compilation := weak()) is None:
            return
        store = self._tuner.store
        try:
            for step in _heaviest(compilation):
                if not (self._closed or store.is_current(step.operation.shape_class)):
                    self._tuner.tune(step)
        except Exception as error:
            logger.warning("Timing a network's kernels stopped early: %s", error)
        finally:
            compilation.rank_again(store.measurements())
            self.pending.discard(compilation)

    def close(self) -> None:
        self._closed = True
        self._tuner.builder.stop()
        self._thread.shutdown(cancel_futures=True)
