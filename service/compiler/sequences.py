"""Joins neighbouring launches of a network into sequences, each of which is one launch.

At batch 1 most layers take less time than their launch does. NVIDIA's driver needs about 6 microseconds of the host for
each, and a CPU's driver puts its threads to sleep between them.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, groupby

from ..kernels.launch import pack
from ..kernels.selector import Candidate, trial_of
from ..plan import DeviceTraits, Dispatch, KernelSpec, Launch, Plan, Trial
from .program import Program
from .schedule import Schedule

# Each part is compiled again for its sequence, and longer ones are shared by fewer networks and shapes.
_MAX_PARTS = {"gpu": 9, "cpu": 16}
# One that starts again after this many ends there, so that a network's repeated blocks share one kernel.
_LEAST_PERIOD = 5
# Of a kernel's arguments. NVIDIA takes them all that way, and a CPU only the pointers.
_MAX_BYTES = {"gpu": 4000, "cpu": 1000}
# A longer layer gains nothing, and a core that waited for its end would take the others to have stopped.
_MAX_CPU_MS = 1.0
_GPU_GROUP_SIZE = 256
# Of Hopper's local memory, so that a compute unit holds one work-group. Two of one part would often meet otherwise,
# and halve each other's bandwidth while other units idled.
_OVER_HALF_BYTES = 116 * 2**10
# How often a kernel that takes any grid may go round its loop. A larger layer is faster by itself.
_MAX_TURNS = 5


def _fits(dispatch: Dispatch, device: DeviceTraits) -> bool:
    if device.kind == "cpu":
        return dispatch.kernel.group_size == 1
    # Elsewhere work-groups cannot be kept apart, so a part must leave room for chance.
    most = device.compute_units // (1 if device.has_warpgroups else 2) * (_MAX_TURNS if dispatch.takes_any_grid else 1)
    return device.has_tensor_cores and dispatch.groups <= most and dispatch.kernel.group_size <= _GPU_GROUP_SIZE


def _can_join(candidate: Candidate) -> bool:
    operation, device = candidate.operation, candidate.device
    is_able = candidate.variant.joins_sequences(operation, device, candidate.tuning)
    is_able &= device.kind == "gpu" or candidate.variant.estimate_ms(operation, device) <= _MAX_CPU_MS
    return is_able and all(_fits(each, device) for each in candidate.dispatches)


def _bytes(launch: Launch, device: DeviceTraits) -> int:
    return 8 * len(launch.buffers) + (device.kind == "gpu") * (len(launch.dispatch.arguments) + 68)


def _divided(steps: Iterable[list[int]], launches: Sequence[Launch], device: DeviceTraits) -> Iterator[list[int]]:
    """Of the numbers of each step's launches, which stay together."""
    joined: list[int] = []
    for own in steps:
        size = sum(_bytes(launches[number], device) for number in (*joined, *own))
        kernels = [launches[each[0]].dispatch.kernel for each in (joined, own) if each]
        repeats = len(joined) >= _LEAST_PERIOD and kernels[0] == kernels[1]
        if repeats or len(joined) + len(own) > _MAX_PARTS[device.kind] or size > _MAX_BYTES[device.kind]:
            yield joined
            joined = []
        joined += own
    yield joined


def _groups(dispatch: Dispatch, device: DeviceTraits) -> int:
    if not dispatch.takes_any_grid:
        return dispatch.groups
    if device.kind == "gpu":
        return min(dispatch.groups, device.compute_units)
    # The cores are awake, so smaller shares are worth giving them.
    return max(dispatch.groups, min(4 * dispatch.groups, device.compute_units))


def sequence_of(launches: Sequence[Launch], device: DeviceTraits) -> Dispatch:
    parts = tuple(launch.dispatch.kernel for launch in launches)
    counts, units = [_groups(launch.dispatch, device) for launch in launches], device.compute_units
    if device.kind == "cpu":
        constants, group_size, groups = {}, 1, min(units, max(counts))
    else:
        constants = {"WARPGROUPS": 1, "LEAST_BYTES": _OVER_HALF_BYTES} if device.has_warpgroups else {"LEAST_BYTES": 16}
        group_size, groups = _GPU_GROUP_SIZE, sum(counts)
    spec = KernelSpec("sequence.cl", "sequence", tuple(constants.items()), group_size, parts)
    return Dispatch(spec, groups, pack(*accumulate(counts, initial=0)))


def sequence_trial(candidates: Sequence[Candidate], _: KernelSpec | None = None) -> Trial:
    """A small case for each part."""
    trial = trial_of([each.small_cases(each.kernels[0])[0] for each in candidates])
    sequence = sequence_of(trial.plan.launches, candidates[0].device)
    return replace(trial, plan=replace(trial.plan, sequences={0: sequence}))


class Sequences:
    """Those that a schedule could have."""

    def __init__(self, program: Program, schedule: Schedule, candidates: Sequence[Candidate]) -> None:
        self._plan, steps = schedule.plan, schedule.steps
        self._dispatches: dict[int, Dispatch] = {}
        self.trials: dict[KernelSpec, Callable[[KernelSpec], Trial]] = {}

        def joins(number: int) -> bool:
            return bool(program.steps[steps[number]].layer) and _can_join(candidates[steps[number]])

        for run in (run for span in self._plan.spans for can, run in groupby(span, joins) if can):
            by_step, device = ([*own] for _, own in groupby(run, steps.__getitem__)), candidates[0].device
            for numbers in _divided(by_step, self._plan.launches, device):
                if len(numbers) > 1:
                    dispatch = sequence_of([self._plan.launches[each] for each in numbers], device)
                    parts = [candidates[step] for step in dict.fromkeys(steps[each] for each in numbers)]
                    self._dispatches[numbers[0]], self.trials[dispatch.kernel] = (
                        dispatch,
                        partial(sequence_trial, parts),
                    )

    def plan_with(self, is_built: Callable[[KernelSpec], object]) -> Plan:
        sequences = {first: each for first, each in self._dispatches.items() if is_built(each.kernel)}
        return replace(self._plan, sequences=sequences)
