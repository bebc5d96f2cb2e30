"""Times the candidates for one operation, on inputs that stay on the device."""

from collections.abc import Sequence

import numpy as np

from ..kernels.selector import Candidate
from ..kernels.variant import Operation
from ..plan import Plan
from ..runtime.executable import Executable
from ..runtime.executor import Executor, Programs
from ..tensor import Array, TensorSpec


class Stopwatch:
    def __init__(self, executor: Executor, operation: Operation, inputs: Sequence[Array | None] | None = None) -> None:
        """By default, the inputs are random."""
        self._executor = executor
        self._reads: list[str | None] = []
        self._specs, self._inputs = {}, {}
        for array in operation.random_inputs(np.random.default_rng(0)) if inputs is None else inputs:
            self._reads.append(None if array is None else (name := f"input {len(self._reads)}"))
            if array is not None:
                self._specs[name] = TensorSpec.of(array)
                # The same kind of memory as serves requests, since page size alone changes a CPU's times.
                staged = executor.stage(self._specs[name])
                staged[...] = array
                self._inputs[name] = executor.keep(staged)

    def _load(self, candidate: Candidate, programs: Programs, fetches: bool = False) -> Executable:
        written = {str(place): spec for place, spec in enumerate((*candidate.operation.outputs, *candidate.scratch))}
        launches = tuple(candidate.launches([*self._reads, *written]))
        plan = Plan(self._specs | written, launches, self._inputs, ["0"] if fetches else [])
        return self._executor.load(plan, programs)

    def time_ms(self, candidate: Candidate, programs: Programs, repeats: int) -> float:
        return self._executor.time_ms(self._load(candidate, programs), self._inputs, repeats)

    def output(self, candidate: Candidate, programs: Programs) -> Array:
        """The first."""
        return self._executor.run(self._load(candidate, programs, fetches=True), self._inputs).outputs["0"]
