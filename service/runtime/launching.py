"""Putting one launch on a queue."""

from collections.abc import Mapping
from typing import Any

import pyopencl as cl

from service.plan import Dispatch, Launch

Buffers = Mapping[str, cl.Buffer | None]

_START: Any = cl.profiling_info.START
_END: Any = cl.profiling_info.END


def bind(kernel: cl.Kernel, launch: Launch, buffers: Buffers) -> None:
    """The caller must be the only thread that uses `kernel`. A name without a buffer is an empty tensor."""
    for position, name in enumerate(launch.buffers):
        kernel.set_arg(position, buffers.get(name) if name else None)
    kernel.set_arg(len(launch.buffers), launch.dispatch.arguments)


def start(queue: cl.CommandQueue, kernel: cl.Kernel, dispatch: Dispatch) -> cl.Event:
    return cl.enqueue_nd_range_kernel(queue, kernel, (dispatch.global_size,), (dispatch.kernel.group_size,))


def enqueue(queue: cl.CommandQueue, kernel: cl.Kernel, launch: Launch, buffers: Buffers) -> cl.Event:
    bind(kernel, launch, buffers)
    return start(queue, kernel, launch.dispatch)


def durations_ms(events: list[Any]) -> list[float]:
    return [(event.get_profiling_info(_END) - event.get_profiling_info(_START)) / 1e6 for event in events]
