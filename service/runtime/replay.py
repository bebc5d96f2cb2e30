"""Queues launches that nobody waits for or times.

pyopencl asks the driver for an event with every launch. On NVIDIA's, that doubles what queueing one costs the host,
and at batch 1 the host is the limit. So these go straight to the OpenCL library.
"""

import ctypes
from collections.abc import Iterable
from typing import Any

import pyopencl as cl

from .library import KEEPING_THE_GIL

# A kernel that has its arguments, with its global and local sizes.
BoundLaunch = tuple[cl.Kernel, tuple[int], tuple[int]]
NativeLaunch = tuple[Any, Any, Any]

# The GIL would take longer to get back than a launch takes.
_enqueue = KEEPING_THE_GIL.clEnqueueNDRangeKernel


def _pointer(address: int) -> Any:
    """The form that ctypes passes with the least work."""
    return ctypes.byref(ctypes.c_char.from_address(address))


def native(launch: BoundLaunch) -> NativeLaunch:
    """It is valid for as long as the kernel lives."""
    kernel, (items,), (group,) = launch
    return _pointer(kernel.int_ptr), ctypes.byref(ctypes.c_size_t(items)), ctypes.byref(ctypes.c_size_t(group))


def replay(queue: cl.CommandQueue, launches: Iterable[BoundLaunch], natives: Iterable[NativeLaunch]) -> None:
    handle = _pointer(queue.int_ptr)
    for launch, (kernel, items, group) in zip(launches, natives, strict=True):
        if _enqueue(handle, kernel, 1, None, items, group, 0, None, None):
            # Nothing was queued. This meets the same fault, and raises pyopencl's error for it.
            cl.enqueue_nd_range_kernel(queue, *launch)
