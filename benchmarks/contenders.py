"""clserve's own contenders for a workload: its variants, and the plain kernel."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.workloads import RoiAlign, Workload
from clserve.compiler.lower import lower_primitive
from clserve.engine.stopwatch import Stopwatch
from clserve.engine.tuning_store import TuningStore
from clserve.fields import validated
from clserve.kernels import PRIMITIVES
from clserve.kernels.launch import ceiling, type_code
from clserve.kernels.primitive import OUTPUT
from clserve.kernels.selector import Candidate, rank
from clserve.plan import Dispatch, KernelSpec, Trial
from clserve.runtime.context import DeviceContext
from clserve.runtime.executor import Executor
from clserve.runtime.programs import source_of
from clserve.tensor import TensorSpec, viewed_as


class Plain:
    """A variant whose kernel is plain.cl's: one work item for each output element."""

    def __init__(self, dispatch: Dispatch) -> None:
        self.dispatch = lambda *arguments: dispatch


class Contenders:
    def __init__(self, context: DeviceContext, workload: Workload) -> None:
        self._context, self._workload = context, workload
        primitive, inputs = PRIMITIVES[workload.primitive], workload.inputs()
        program = lower_primitive(
            primitive, workload.params, {name: TensorSpec.of(each) for name, each in inputs.items()}
        )
        (step,), self._spec = program.steps, program.outputs[OUTPUT].spec
        self._ranking = rank(
            step, context.device.traits, TuningStore(context.device, context.cache_folder).measurements()
        )
        self._executor = Executor(context, 2**31)
        self._stopwatch = Stopwatch(self._executor, step.operation, [inputs.get(name) for name in step.reads])
        # The definition takes seconds for a thousand boxes; the peers check the rest.
        some = {"boxes": inputs["boxes"][:20]} if isinstance(workload, RoiAlign) else {}
        self._expected = np.ascontiguousarray(
            primitive.define(validated(primitive.parameters, workload.params), inputs | some)
        )
        self.chosen = self._ranking.candidates[0].variant.name
        self.output: np.ndarray | None = None

    def timers(self, repeats: int, tunings: bool) -> dict[str, Callable[[], float]]:
        """Each is checked before it is handed out."""
        candidates = {each.variant.name: each for each in self._ranking.candidates}
        for name, first in list(candidates.items()) if tunings else ():
            tunables = first.variant.tunables(first.operation, first.device)
            for values in product(*tunables.values()):
                tuning = dict(zip(tunables, values, strict=True))
                if tuning != first.tuning:
                    label = f"{name} {'/'.join(map(str, values))}"
                    candidates[label] = Candidate.of(first.operation, first.variant, first.device, tuning)
        timers = {name: self._timer(each, None, repeats, check=" " not in name) for name, each in candidates.items()}
        return timers | {"plain": self._timer(*self._plain(), repeats, check=True)}

    def _timer(self, candidate: Candidate, source: str | None, repeats: int, check: bool) -> Callable[[], float]:
        programs = {spec: self._context.build(spec, source) for spec in candidate.kernels}
        if check:
            # Fresh memory, so that what another contender wrote cannot pass for this one's.
            self._executor.memory.free_idle()
            output = viewed_as(self._stopwatch.output(candidate, programs), self._spec).copy()
            trial = Trial(None, {}, {OUTPUT: self._expected}, candidate.operation.tolerance)
            if fault := trial.fault({OUTPUT: output[: len(self._expected)]}):
                raise SystemExit(f"{candidate.kernels[0]} is wrong on {self._workload}: {fault}")
            self.output = output if self.output is None else self.output
        return lambda: self._stopwatch.time_ms(candidate, programs, repeats)

    def _plain(self) -> tuple[Candidate, str]:
        operation, (general, *_), *_ = self._ranking.step
        candidate = Candidate.of(operation, general, self._context.device.traits._replace(kind="gpu"))
        (model,), family = candidate.dispatches, {"one_hot": 1, "pyramid_roi_align": 2}.get(self._workload.primitive, 0)
        headers = ("copy/copy_runs.cl", 140), ("one_hot/one_hot.cl", -16), ("pyramid_roi_align/roi_geometry.cl", -8)
        (header, argument_bytes), constants = headers[family], (*model.kernel.constants, ("FAMILY", family))
        if family == 1:
            constants += (("INDEX_TYPE", type_code(self._workload.index_dtype)),)
        spec = KernelSpec(header, "plain", constants, 256)
        dispatch = Dispatch(spec, ceiling(self._spec.size, spec.group_size), model.arguments[:argument_bytes])
        return replace(candidate, variant=Plain(dispatch)), source_of(spec) + Path(__file__).with_name(
            "plain.cl"
        ).read_text()
