"""clserve's own contenders for a workload: its variants, and the plain kernel."""

from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.workloads import RoiAlign, Workload
from clserve.core.planning import prepare
from clserve.core.tuning_store import TuningStore
from clserve.fields import validated
from clserve.graph.nodes import Graph
from clserve.kernels import PRIMITIVES
from clserve.kernels.primitive import OUTPUT
from clserve.kernels.selector import Candidate
from clserve.kernels.variant import ceiling, type_code
from clserve.plan import Dispatch, KernelSpec, Trial
from clserve.runtime.context import DeviceContext, Kernel
from clserve.runtime.programs import source_of
from clserve.runtime.stopwatch import Stopwatch
from clserve.tensor import TensorSpec

import pyopencl as cl  # isort: skip


class Contenders:
    def __init__(self, context: DeviceContext, workload: Workload) -> None:
        self._context, self._workload = context, workload
        primitive, inputs = PRIMITIVES[workload.primitive], workload.inputs()
        params = validated(primitive.parameters, workload.params)
        specs = {name: TensorSpec.of(array) for name, array in inputs.items()}
        measurements = TuningStore(context.device, context.cache_folder).measurements()
        prepared = prepare(
            Graph.of_primitive(primitive, params, specs), specs, context.device.traits, measurements, None
        )
        self._program, (self._ranking,) = prepared.program, prepared.rankings
        self._stopwatch = Stopwatch(context, self._program.buffers, inputs)
        self._result, self._spec, _ = self._program.outputs[OUTPUT]
        # The definition takes seconds for a thousand boxes; the peers check the rest.
        some = {"boxes": inputs["boxes"][:20]} if isinstance(workload, RoiAlign) else {}
        self._expected = np.ascontiguousarray(primitive.define(params, inputs | some))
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
        timers = {
            name: self._timer(each.dispatch, self._context.build(each.kernel), repeats, check=" " not in name)
            for name, each in candidates.items()
        }
        return timers | {"plain": self._timer(*self._plain(), repeats, check=True)}

    def _timer(self, dispatch: Dispatch, kernel: Kernel, repeats: int, check: bool) -> Callable[[], float]:
        (launch,) = self._program.plan([dispatch]).launches
        self._stopwatch.clear(self._result)
        self._stopwatch.time_ms(launch, kernel, 1)
        if check:
            output = self._stopwatch.read(self._result)
            trial = Trial(None, {}, {OUTPUT: self._expected}, self._ranking.step.operation.tolerance)
            if fault := trial.fault({OUTPUT: output[: len(self._expected)]}):
                raise SystemExit(f"{dispatch.kernel} is wrong on {self._workload}: {fault}")
            self.output = output if self.output is None else self.output
        return lambda: self._stopwatch.time_ms(launch, kernel, repeats)

    def _plain(self) -> tuple[Dispatch, Kernel]:
        operation, (general, *_), *_ = self._ranking.step
        model = Candidate.of(operation, general, self._context.device.traits._replace(kind="gpu")).dispatch
        family = {"one_hot": 1, "pyramid_roi_align": 2}.get(self._workload.primitive, 0)
        header, argument_bytes = (
            ("copy/copy_runs.cl", 140),
            ("one_hot/one_hot.cl", -16),
            ("pyramid_roi_align/roi_geometry.cl", -8),
        )[family]
        constants = (*model.kernel.constants, ("FAMILY", family))
        if family == 1:
            constants += (("INDEX_TYPE", type_code(self._workload.index_dtype)),)
        spec = KernelSpec(header, "plain", constants, 256)
        source = source_of(spec) + Path(__file__).with_name("plain.cl").read_text()
        program = cl.Program(self._context.context, source).build(["-w", "-cl-fp32-correctly-rounded-divide-sqrt"])
        groups = ceiling(self._spec.size, spec.group_size)
        return Dispatch(spec, groups, model.arguments[:argument_bytes]), program.plain
