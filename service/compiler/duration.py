"""Estimates the longest that a program could hold the device, since no kernel can be cancelled once it has started."""

from collections import defaultdict
from collections.abc import Collection

from ..kernels.variant import WorstCase
from ..plan import DeviceTraits
from .program import Program

_MEASURED_CORES_PER_UNIT = 3


def _cores_per_unit(device: DeviceTraits) -> float:
    """The H100's is measured. A compute unit of Intel's GPUs is a single execution unit, and Mali's are small too."""
    return _MEASURED_CORES_PER_UNIT if device.has_tensor_cores else 0.25 if device.has_few_registers else 1


def _nanoseconds(work: WorstCase, device: DeviceTraits, is_checked: bool) -> float:
    shared, serial, speed = work.core_nanoseconds, 0.0, _cores_per_unit(device)
    if device.kind != "cpu":
        shared = max(shared, work.gpu_core_nanoseconds)
        serial = work.gpu_serial_nanoseconds * _MEASURED_CORES_PER_UNIT / speed
    if is_checked:
        shared = min(shared, work.checked_core_nanoseconds)
    return max(shared / (max(min(work.max_units, device.compute_units), 1) * speed), serial)


def worst_seconds(program: Program, device: DeviceTraits, checked: Collection[str] = ()) -> dict[str, float]:
    """For each node. `checked` names the inputs whose values are checked before anything runs."""
    seconds: defaultdict[str, float] = defaultdict(float)
    checking = {(each.node.name,) for each in program.checks}
    for step in program.steps:
        is_checked = step.nodes in checking and step.reads[0] in checked
        seconds["+".join(step.nodes)] += _nanoseconds(step.operation.worst_case, device, is_checked) / 1e9
    return seconds
