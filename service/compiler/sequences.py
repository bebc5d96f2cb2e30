"""Joins neighbouring launches of a network into sequences, each of which is one launch.

At batch 1 most layers take less time than their launch does. NVIDIA's driver needs about 6 microseconds of the host for
each, and a CPU's driver puts its threads to sleep between them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, groupby

from ..kernels.launch import ceiling, pack
from ..kernels.selector import Candidate, trial_of
from ..plan import DeviceTraits, Dispatch, KernelSpec, Launch, Plan, Trial
from .program import Program
from .schedule import Schedule

# Each part is compiled again for its sequence, and longer ones are shared by fewer networks and shapes.
_MAX_PARTS = {"gpu": 8, "cpu": 16}
# One that starts again after this many ends there, so that a network's repeated blocks share one kernel.
_LEAST_PERIOD = 5
# Of a kernel's arguments. NVIDIA takes them all that way, and a CPU only the pointers.
_MAX_BYTES = {"gpu": 4000, "cpu": 1000}
_GPU_GROUP_SIZE = 256
PAD = True
# Two work-groups then fit on a compute unit, so that one can prepare while the other works.
_MAX_REGISTERS = 128
# For each compute unit. A larger layer is faster by itself, with as many work-groups at once as it has room for.
_MAX_GPU_GROUPS = 4


def _can_join(candidate: Candidate) -> bool:
    operation, device, dispatches = candidate.operation, candidate.device, candidate.dispatches
    if len(dispatches) > 1 or not candidate.variant.joins_sequences(operation, device, candidate.tuning):
        return False
    kernel, groups, _ = dispatches[0]
    if device.kind == "cpu":
        return kernel.group_size == 1
    is_brief = groups <= _MAX_GPU_GROUPS * device.compute_units and kernel.group_size <= _GPU_GROUP_SIZE
    return is_brief and device.has_tensor_cores


def _bytes(launch: Launch, device: DeviceTraits) -> int:
    return 8 * len(launch.buffers) + (device.kind == "gpu") * (len(launch.dispatch.arguments) + 72)


def _divided(numbers: Sequence[int], launches: Sequence[Launch], device: DeviceTraits) -> Iterator[range]:
    first, size = numbers[0], 0
    for number in numbers:
        size += (own := _bytes(launches[number], device))
        repeats = number - first >= _LEAST_PERIOD and launches[number].dispatch[0] == launches[first].dispatch[0]
        if repeats or number - first == _MAX_PARTS[device.kind] or size > _MAX_BYTES[device.kind]:
            yield range(first, number)
            first, size = number, own
    yield range(first, numbers[-1] + 1)


def sequence_of(launches: Sequence[Launch], device: DeviceTraits) -> Dispatch:
    parts = tuple(launch.dispatch.kernel for launch in launches)
    counts = [launch.dispatch.groups for launch in launches]
    if device.kind == "cpu":
        constants, tickets, group_size, groups = {}, counts, 1, min(device.compute_units, max(counts))
    else:
        constants = {"WARPGROUPS": int(device.has_warpgroups), "MAX_REGISTERS": _MAX_REGISTERS}
        # Idle work-groups hold their places, or two of one part would meet on a compute unit while another had none.
        tickets = [device.compute_units * ceiling(count, device.compute_units) if PAD else count for count in counts]
        group_size, groups = _GPU_GROUP_SIZE, sum(tickets)
    spec = KernelSpec("sequence.cl", "sequence", tuple(constants.items()), group_size, parts)
    return Dispatch(spec, groups, pack(*accumulate(tickets, initial=0), *counts))


def sequence_trial(candidates: Sequence[Candidate], _: KernelSpec | None = None) -> Trial:
    """A small case for each part."""
    trial = trial_of([each.small_cases(*each.kernels)[0] for each in candidates])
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

        for numbers in ([*run] for span in self._plan.spans for can, run in groupby(span, joins) if can):
            device = candidates[0].device
            for part in (each for each in _divided(numbers, self._plan.launches, device) if len(each) > 1):
                dispatch = self._dispatches[part.start] = sequence_of(
                    self._plan.launches[part.start : part.stop], device
                )
                self.trials[dispatch.kernel] = partial(sequence_trial, [candidates[steps[each]] for each in part])

    def plan_with(self, is_built: Callable[[KernelSpec], object]) -> Plan:
        sequences = {first: each for first, each in self._dispatches.items() if is_built(each.kernel)}
        return replace(self._plan, sequences=sequences)
