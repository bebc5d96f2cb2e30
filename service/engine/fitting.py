"""Checking candidates ahead of any request, each with the work-groups that its kernels may have on this device."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from ..kernels.selector import Candidate
from ..plan import KernelSpec
from ..runtime.builder import Wanted
from ..runtime.checks import Verdict

Verdicts = Mapping[KernelSpec, Verdict]


class Fitted(NamedTuple):
    candidate: Candidate
    verdicts: Verdicts

    @property
    def faults(self) -> dict[KernelSpec, str]:
        return {spec: verdict.fault for spec, verdict in self.verdicts.items() if verdict.fault}


def check_fitted(candidates: Iterable[Candidate], check: Callable[[Wanted], Verdicts]) -> list[Fitted]:
    """One that is over a kernel's own limits gives way to its form with smaller groups, as it does for a request."""
    verdicts: dict[KernelSpec, Verdict] = {}

    def may_fit(candidate: Candidate) -> bool:
        return not any(verdicts[spec].is_over_limits for spec in candidate.kernels if spec in verdicts)

    fitted = originals = list(candidates)
    while unchecked := {spec: each.trial for each in fitted for spec in each.kernels if spec not in verdicts}:
        verdicts |= check(unchecked)
        fitted = [each if may_fit(each) else next(filter(may_fit, each.smaller_groups), each) for each in originals]
    return [Fitted(each, {spec: verdicts[spec] for spec in each.kernels}) for each in fitted]
