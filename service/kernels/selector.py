"""Ranks the variants that could do a step, and picks one given what is built."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..errors import Code, ServiceError, invalid, unknown_name
from ..plan import DeviceTraits, Dispatch, KernelSpec, KernelState, Launch, Plan, Trial
from ..tensor import Array, TensorSpec
from .measurements import Known, Measurements, Source
from .primitive import Step
from .variant import Operation, Stages, Tuning, Variant

_LARGEST_GROUP = "largest_group"
_WORST_FIRST: tuple[KernelState, ...] = ("set aside", "absent", "building", "built")


def _with_constant(dispatch: Dispatch, constant: tuple[str, int]) -> Dispatch:
    return dispatch._replace(kernel=dispatch.kernel._replace(constants=(*dispatch.kernel.constants, constant)))


@dataclass(frozen=True)
class Candidate:
    """A way to do an operation."""

    operation: Operation
    variant: Variant[Any]
    device: DeviceTraits
    tuning: Tuning
    cost_ms: float
    source: Source = "estimate"

    @classmethod
    def of(
        cls, operation: Operation, variant: Variant[Any], device: DeviceTraits, tuning: Tuning | None = None
    ) -> "Candidate":
        tuning = {**variant.default_tuning(operation, device), **(tuning or {})}
        return cls(operation, variant, device, tuning, variant.estimate_ms(operation, device))

    @cached_property
    def _work(self) -> Dispatch | Stages:
        work = self.variant.dispatch(self.operation, self.device, self.tuning)
        if isinstance(work, Dispatch) or _LARGEST_GROUP not in self.tuning:
            return work
        # Stages are checked together, so one that did not shrink has failed already under its usual name.
        mark = (_LARGEST_GROUP.upper(), self.tuning[_LARGEST_GROUP])
        marked = (each._replace(dispatch=_with_constant(each.dispatch, mark)) for each in work.stages)
        return work._replace(stages=tuple(marked))

    @property
    def dispatches(self) -> list[Dispatch]:
        return [self._work] if isinstance(self._work, Dispatch) else [stage.dispatch for stage in self._work.stages]

    @property
    def kernels(self) -> list[KernelSpec]:
        return [dispatch.kernel for dispatch in self.dispatches]

    @cached_property
    def other_tunings(self) -> list["Candidate"]:
        """Of a general variant, the likeliest first."""
        tunables = self.variant.tunables(self.operation, self.device) if self.variant.general else {}
        tunings = ({**self.tuning, **dict(zip(tunables, each, strict=True))} for each in product(*tunables.values()))
        return [replace(self, tuning=tuning) for tuning in tunings if tuning != self.tuning]

    @cached_property
    def smaller_groups(self) -> list["Candidate"]:
        """Of a general variant on a GPU, where a kernel may not be allowed the device's largest work-group."""
        sizes = [size for size in (256, 128, 64) if size < self.device.max_group_size and self.variant.general]
        devices = [self.device._replace(max_group_size=size) for size in sizes if self.device.kind == "gpu"]
        return [
            Candidate.of(self.operation, self.variant, device, {_LARGEST_GROUP: device.max_group_size})
            for device in devices
            if self.variant.refusal(self.operation, device) is None
        ]

    @property
    def fallbacks(self) -> list["Candidate"]:
        """For when its kernels fail."""
        return [*self.other_tunings, *self.smaller_groups]

    @property
    def scratch(self) -> tuple[TensorSpec, ...]:
        return () if isinstance(self._work, Dispatch) else self._work.scratch

    def launches(self, buffers: Sequence[str | None]) -> list[Launch]:
        """`buffers` names its inputs, its outputs and its scratch."""
        if isinstance(self._work, Dispatch):
            return [Launch(self._work, tuple(buffers))]
        return [
            Launch(dispatch, tuple(None if position is None else buffers[position] for position in positions))
            for dispatch, positions in self._work.stages
        ]

    def trial(self, kernel: KernelSpec) -> Trial:
        """A known answer for one of its kernels."""
        for operation, variant, own in self.variant.parts(self.operation, self.device, self.tuning):
            if kernel in (part := Candidate.of(operation, variant, self.device, own)).kernels:
                return part.trial(kernel)
        return trial_of(self.small_cases(kernel))

    def small_cases(self, kernel: KernelSpec) -> list["Candidate"]:
        """Those of the operation that compile to this kernel too, or else itself."""
        # Streaming stores are an argument, not a constant, and would otherwise be left to large outputs.
        tuning = {**self.tuning, "streams": 1}
        # Spread over many cores, a small case would leave each work item too little to go round its loops.
        device = self.device._replace(compute_units=1)
        cases = []
        for small_case in self.operation.small_cases():
            if self.variant.refusal(small_case, device) is not None:
                continue
            if kernel in (case := Candidate.of(small_case, self.variant, device, tuning)).kernels:
                cases.append(case)
                if not (self.variant.general and small_case.has_modes):
                    break
        return cases or [self]


def trial_of(cases: Sequence[Candidate]) -> Trial:
    """All of them in one plan, on random inputs."""
    buffers: dict[str, TensorSpec] = {}
    inputs: dict[str, Array] = {}
    expected: dict[str, Array] = {}
    counted: dict[str, str] = {}
    launches = []
    for number, case in enumerate(cases):
        operation, suffix = case.operation, f" of case {number}" if number else ""
        arrays = operation.random_inputs(np.random.default_rng(0))
        reads = [None if array is None else f"input {position}{suffix}" for position, array in enumerate(arrays)]
        inputs |= {name: array for name, array in zip(reads, arrays, strict=True) if name and array is not None}
        writes = {f"output {position}{suffix}": spec for position, spec in enumerate(operation.outputs)}
        scratch = {f"scratch {position}{suffix}": spec for position, spec in enumerate(case.scratch)}
        buffers |= writes | scratch
        launches += case.launches([*reads, *writes, *scratch])
        found = operation.evaluate(arrays)
        answers = dict(zip(writes, found if isinstance(found, tuple) else (found,), strict=False))
        expected |= answers
        if operation.counts_rows:
            counted |= dict.fromkeys(answers, [*writes][-1])
    buffers |= {name: TensorSpec.of(array) for name, array in inputs.items()}
    plan = Plan(buffers, tuple(launches), tuple(inputs), tuple(expected), (), {*counted.values()}, counted)
    return Trial(
        plan, inputs, expected, max(case.variant.tolerance(case.operation, case.device, case.tuning) for case in cases)
    )


class Ranking(NamedTuple):
    """A step's candidates, cheapest first, and the reason why each other variant is not one."""

    step: Step
    candidates: tuple[Candidate, ...]
    passed_over: dict[str, str]


class Choice(NamedTuple):
    serving: Candidate
    # A cheaper candidate that is worth building for next time.
    wanted: Candidate | None


def require_known_variant(name: str, variants: Sequence[Variant[Any]]) -> None:
    names = [variant.name for variant in variants]
    if name not in names:
        raise invalid("options.variant", unknown_name("variant", name, names))


def _candidate(operation: Operation, variant: Variant[Any], device: DeviceTraits, known: Known) -> Candidate:
    """From the measurement if it is one that this variant could have made, and otherwise from the estimate."""
    if variant.name not in known:
        return Candidate.of(operation, variant, device)
    source, measurement = known[variant.name]
    tunables = variant.tunables(operation, device)
    if any(value not in tunables.get(name, ()) for name, value in measurement.tuning.items()):
        return Candidate.of(operation, variant, device)
    candidate = Candidate.of(operation, variant, device, measurement.tuning)
    return replace(candidate, cost_ms=operation.traffic / measurement.bytes_per_ms, source=source)


def rank(step: Step, device: DeviceTraits, measurements: Measurements, forced: str | None = None) -> Ranking:
    candidates, passed_over = [], {}
    known = measurements.of(step.operation)
    for variant in step.variants:
        reason = variant.refusal(step.operation, device)
        if variant.name == forced:
            if reason:
                raise invalid("options.variant", f"Variant {forced!r} cannot take this request: {reason}.")
        elif forced:
            reason = reason or f"the request forces {forced!r}"
        elif device.kind not in variant.made_for:
            reason = reason or f"it is not made for a {device.kind.upper()}, and runs on one only when forced"
        if reason:
            passed_over[variant.name] = reason
        else:
            candidates.append(_candidate(step.operation, variant, device, known))
    # Estimates and measurements are not on one scale. Whatever was measured goes first, unless it is only the fallback.
    comparable = any(each.source != "estimate" and not each.variant.general for each in candidates)
    if known and not comparable:
        candidates = [Candidate.of(step.operation, each.variant, device) for each in candidates]
    candidates.sort(key=lambda each: (each.source == "estimate", each.cost_ms))
    return Ranking(step, tuple(candidates), passed_over)


def state_of(candidate: Candidate, state: Callable[[KernelSpec], KernelState]) -> KernelState:
    return min(map(state, candidate.kernels), key=_WORST_FIRST.index)


def choose(ranking: Ranking, state: Callable[[KernelSpec], KernelState]) -> Choice:
    """The cheapest built candidate. With none built, the request must wait for the cheapest that is not specialised."""
    unbuilt: list[Candidate] = []
    for candidate in ranking.candidates:
        found = state_of(candidate, state)
        if found == "built":
            return Choice(candidate, unbuilt[0] if unbuilt else None)
        if found != "set aside":
            unbuilt.append(candidate)
    for other in (other for candidate in unbuilt for other in candidate.other_tunings):
        # A new shape may like another tile better, but need not wait for it.
        if state_of(other, state) == "built":
            return Choice(other, unbuilt[0])
    if all(candidate.variant.specialised for candidate in unbuilt):
        for other in (other for candidate in ranking.candidates for other in candidate.fallbacks):
            if state_of(other, state) != "set aside":
                return Choice(other, unbuilt[0] if unbuilt else None)
    if unbuilt:
        serving = min(unbuilt, key=lambda candidate: candidate.variant.specialised)
        return Choice(serving, None if serving is unbuilt[0] else unbuilt[0])
    names = ", ".join(repr(candidate.variant.name) for candidate in ranking.candidates)
    message = f"Every variant that could take this request ({names}) failed its check on this device; see /health."
    if any(candidate.variant.general for candidate in ranking.candidates):
        raise ServiceError(Code.INTERNAL, message)
    raise invalid("options.variant", message)


def explain(ranking: Ranking, serving: Candidate, state: Callable[[KernelSpec], KernelState]) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = []
    by_name = {each.variant.name: each for each in ranking.candidates} | {serving.variant.name: serving}
    candidates = list(by_name.values())
    for position, candidate in enumerate(candidates):
        found, first = state_of(candidate, state), candidate.dispatches[0]
        if candidate is serving:
            reason = "it is the cheapest that is built"
        elif found == "set aside":
            reason = "it failed its check on this device"
        else:
            reason = "it is not built yet" if position < candidates.index(serving) else "it costs more"
        entries.append(
            {
                "variant": candidate.variant.name,
                "chosen": candidate is serving,
                "reason": reason,
                "state": found,
                "estimated_ms": round(candidate.cost_ms, 6),
                "source": candidate.source,
                "tuning": dict(candidate.tuning),
                "jit_constants": dict(first.kernel.constants),
                "global_size": [first.global_size],
                "local_size": [first.kernel.group_size],
            }
        )
    return entries + [{"variant": name, "chosen": False, "reason": why} for name, why in ranking.passed_over.items()]
