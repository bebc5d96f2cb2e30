"""Host memory for tensors: what a shared-memory device uses in place, and what any other copies fastest."""

import mmap
import weakref
from contextlib import suppress
from typing import cast

import numpy as np
import pyopencl as cl

from service.runtime.devices import Device
from service.runtime.pool import Pool
from service.tensor import DTYPES, Array, TensorSpec

_HUGE_PAGE_BYTES = 2**21


class Staging:
    def __init__(self, context: cl.Context, device: Device, idle_limit: int) -> None:
        self._context = context
        self._queue = cl.CommandQueue(context)
        self._lent: dict[int, tuple[object, int, Array]] = {}
        allocate = page_aligned if device.shares_host_memory else self._pinned
        self.pool: Pool[Array] = Pool(allocate, idle_limit, device.max_buffer_bytes)

    def _pinned(self, size: int) -> Array:
        buffer = cl.Buffer(self._context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, size)
        access = cast(cl.map_flags, cl.map_flags.READ | cl.map_flags.WRITE)
        mapped: Array = cl.enqueue_map_buffer(self._queue, buffer, access, 0, (size,), np.dtype(np.uint8))[0]
        return mapped

    def take(self, spec: TensorSpec, allocates: bool = True) -> Array:
        if size := spec.nbytes:
            return self._lend(self.pool.take(size, allocates), spec, size)
        return np.empty(spec.shape, DTYPES[spec.dtype])

    def take_idle(self, spec: TensorSpec) -> Array | None:
        """Only what needs no call to the driver."""
        size = spec.nbytes
        block = self.pool.take_idle(size)
        return None if block is None else self._lend(block, spec, size)

    def _lend(self, block: Array, spec: TensorSpec, size: int) -> Array:
        """The block returns when the last view of it dies, since ASGI never says when a socket has let go.

        NumPy makes every view refer to the first array that is not itself a view of one, hence the memoryview.
        """
        root = np.frombuffer(block.data, DTYPES[spec.dtype], spec.size)
        watcher = weakref.ref(root, self._take_back)
        self._lent[id(watcher)] = watcher, size, block
        return root.reshape(spec.shape)

    def _take_back(self, watcher: object) -> None:
        _, size, block = self._lent.pop(id(watcher))
        self.pool.give_back(size, block)


def page_aligned(size: int) -> Array:
    """Straight from the system, to which it then returns: malloc's heap would keep it, and break the memory budget."""
    try:
        pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(str(error)) from None
    if size >= _HUGE_PAGE_BYTES:
        with suppress(AttributeError, OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)
