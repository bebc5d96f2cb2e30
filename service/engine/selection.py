"""A candidate for each step of a program, with its kernels: what one executable is made from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..compiler.program import Program
from ..compiler.schedule import Schedule
from ..kernels.selector import Candidate, Ranking, explain
from ..kernels.variant import Operation
from ..memo import FEW, remember
from ..plan import KernelSpec, KernelState
from ..runtime.executable import NO_SCALARS, Executable, Scalars
from ..runtime.executor import Executor, Programs

# By step, the operations that have other scalars than they were compiled with.
Changes = Mapping[int, Operation]
NO_CHANGES: Changes = {}


class Selection:
    def __init__(
        self, program: Program, candidates: Sequence[Candidate], programs: Programs, schedule: Schedule
    ) -> None:
        self.candidates = candidates
        self.programs = programs
        self.schedule = schedule
        self.executable: Executable | None = None
        self._program = program
        # By the identity of the changes, which holding them keeps from being used again.
        self._scalars: dict[bytes, tuple[Changes, Scalars]] = {}
        self._labels = [self._label(span) for span in schedule.plan.spans]

    def _label(self, span: range) -> dict[str, Any]:
        number = self.schedule.steps[span.start]
        step = self._program.steps[number]
        if len(span) == 1:
            work = {"operations": step.operation.arithmetic, "bytes": step.operation.traffic} if step.layer else {}
            return {"node": step.layer or "+".join(step.nodes), "variant": self.candidates[number].variant.name, **work}
        variants = (self.candidates[self.schedule.steps[launch]].variant for launch in span)
        return {
            "node": "+".join(step.nodes),
            "variant": "specialised" if any(each.specialised for each in variants) else "general",
        }

    def load(self, executor: Executor) -> Executable:
        if self.executable is None:
            self.executable = executor.load(self.schedule.plan, self.programs)
        return self.executable

    def scalars(self, changes: Changes) -> Scalars:
        """The same object for the same changes, so that the executable sets nothing again."""
        if not changes:
            return NO_SCALARS
        if (known := self._scalars.get(key := b"%d" % id(changes))) is None:
            scalars = {
                launch: dispatch
                for step, operation in changes.items()
                for launch, dispatch in enumerate(
                    replace(self.candidates[step], operation=operation).dispatches, self.schedule.steps.index(step)
                )
            }
            known = remember(self._scalars, key, (changes, scalars), FEW)
        return known[1]

    def launches(self, times_ms: Sequence[float], waited: bool) -> list[dict[str, Any]]:
        cache = "miss" if waited else "hit"
        return [{**label, "cache": cache, "ms": ms} for label, ms in zip(self._labels, times_ms, strict=True)]

    def explanation(self, rankings: Sequence[Ranking], state: Callable[[KernelSpec], KernelState]) -> dict[str, Any]:
        (plan, origins, memory), steps = self.schedule, self._program.steps
        selection = [
            {
                "node": steps[number].layer or "+".join(steps[number].nodes),
                "launch": origins.index(number),
                "shape_class": steps[number].operation.shape_class,
                **entry,
            }
            for number, ranking in enumerate(rankings)
            for entry in explain(
                ranking, self.candidates[number], lambda spec: "built" if spec in self.programs else state(spec)
            )
        ]
        launches = [
            {
                "nodes": list(steps[number].nodes),
                "kernel": str(launch.dispatch.kernel),
                "reads": [name for name in launch.buffers if name and name in steps[number].reads],
                "writes": [name for name in launch.buffers if name and name not in steps[number].reads],
            }
            for launch, number in zip(plan.launches, origins, strict=True)
        ]
        summary = {"launches": launches, "dropped": list(self._program.dropped), **memory._asdict()}
        return {"selection": selection, "plan": summary | {"peak_bytes": sum(memory)}}
