"""Measures the most that a device can do, for a profile to be read against."""

from typing import NamedTuple

import numpy as np

from ..kernels.launch import Grid, pack
from ..plan import Launch, Plan
from ..runtime.context import DeviceContext
from ..runtime.executor import Executor
from ..tensor import TensorSpec

# As in peak.cl.
_SUMS = 12
# Disturbances only ever add time, so the best of these counts.
_RUNS = 12


class Peaks(NamedTuple):
    """For each millisecond."""

    bytes: float
    operations: float
    tensor_core_operations: float | None


def measure_peaks(context: DeviceContext) -> Peaks:
    device, executor = context.device.traits, Executor(context, 0)
    # Larger than any cache.
    spec = TensorSpec("float32", (min(2**28 if device.kind == "gpu" else 2**27, device.max_buffer_bytes // 2) // 4,))
    inputs = {"source": np.zeros(spec.shape, np.float32)}

    def each_ms(measures: int, count: int) -> tuple[float, int]:
        """With the work items that took part."""
        dispatch = Grid(device.compute_units, 2**20).dispatch("peak.cl", device, pack(count), MEASURES=measures)
        plan = Plan(
            {"source": spec, "target": spec}, (Launch(dispatch, ("source", "target")),) * _RUNS, ("source",), ()
        )
        executable = executor.load(plan, {dispatch.kernel: context.build(dispatch.kernel)})
        return min(executor.run(executable, inputs).span_ms), dispatch.global_size

    def operations(measures: int, count: int) -> float:
        ms, items = each_ms(measures, count)
        return 2 * _SUMS * count * items / ms

    return Peaks(
        2 * spec.nbytes / each_ms(0, spec.size // 4)[0],
        operations(1, 2**12 if device.kind == "gpu" else 2**22),
        operations(2, 2**16) if device.has_tensor_cores else None,
    )
