"""Pooled memory: blocks for kernels, and staging, which is the host memory that a device reads fastest."""

import mmap
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any, NamedTuple, cast

import numpy as np
import pyopencl as cl

from ..plan import MAX_RESULT_BYTES, RESULTS
from ..tensor import DTYPES, Array, TensorSpec, as_bytes
from .block import NOTHING, Allocation, Block
from .context import DeviceContext
from .pool import Pool, PoolUse
from .scratch import make_way_in, scratch_bytes

_HUGE_PAGE_BYTES = 2**21
_FLAGS = cl.mem_flags
# Less is copied sooner than a driver unmaps it and maps it again.
_LEAST_HANDED_OVER = 2**18
# Of the host's memory, a pool keeps this much idle for good, which is enough for a camera that seldom sends.
_LASTING_BYTES = 2**27

# By arena: for results, and for the first of the others.
STANDING_BYTES = {RESULTS: MAX_RESULT_BYTES, RESULTS + 1: 2**22}
_MAX_STANDING = 4


class SmallArenas(NamedTuple):
    """What most pipelines need, ready as one. Borrowing each part from a pool would take as long as their kernels."""

    blocks: dict[int | str, Block]
    # For the download of the results.
    host: Array


class Memory:
    """For any thread."""

    def __init__(self, context: DeviceContext, idle_limit: int) -> None:
        traits = context.device.traits
        # A CPU works on the host's own pages. A GPU that shares the host's memory may still copy those, as Mali does,
        # so its buffers come from the driver, and are mapped.
        self.shared = traits.kind == "cpu"
        self.maps = traits.shares_host_memory and not self.shared
        self._context = context.handle
        self._alignment = context.device.handle.mem_base_addr_align // 8
        self._mapping_queue = cl.CommandQueue(context.handle)
        self._lent: dict[int, tuple[object, int, Allocation]] = {}
        on_host = self._pages if self.shared else self._pinned
        self._host = Pool(on_host, idle_limit, traits.max_buffer_bytes, _LASTING_BYTES)
        self._device = Pool(self._on_device, idle_limit, traits.max_buffer_bytes, _LASTING_BYTES if self.maps else inf)
        self._blocks = self._host if self.shared else self._device
        self.small_arenas: deque[SmallArenas] = deque(maxlen=_MAX_STANDING)

    def take_small_arenas(self) -> SmallArenas:
        """They go back by being added to `small_arenas`."""
        try:
            return self.small_arenas.pop()
        except IndexError:
            host = (self._pages if self.shared else self._pinned)(STANDING_BYTES[RESULTS]).host
            assert host is not None
            return SmallArenas({arena: self.allocate(size) for arena, size in STANDING_BYTES.items()}, host)

    def _pages(self, size: int) -> Allocation:
        return self._around(page_aligned(size), _FLAGS.READ_WRITE)

    def _pinned(self, size: int) -> Allocation:
        buffer = cl.Buffer(self._context, _FLAGS.READ_WRITE | _FLAGS.ALLOC_HOST_PTR, size)
        return Allocation(buffer, _map(self._mapping_queue, buffer, size))

    def _on_device(self, size: int) -> Allocation:
        return Allocation(cl.Buffer(self._context, _FLAGS.READ_WRITE | _FLAGS.ALLOC_HOST_PTR * self.maps, size))

    def _around(self, host: Array, access: int) -> Allocation:
        return Allocation(cl.Buffer(self._context, access | _FLAGS.USE_HOST_PTR, hostbuf=as_bytes(host)), host)

    def reserve(self, size: int) -> Block:
        if not size:
            return Block(NOTHING)
        memory = self._blocks.take(size)
        return Block(memory, partial(self._blocks.give_back, size, memory))

    def allocate(self, size: int) -> Block:
        """Apart from the pools and their budget."""
        return Block((self._pages if self.shared else self._on_device)(size))

    def wrap(self, host: Array, writable: bool) -> Block:
        """Where memory is shared: the array itself, or a copy if a kernel could not use it as it lies."""
        if not host.flags.c_contiguous or host.ctypes.data % self._alignment:
            given, host = host, self.stage(TensorSpec.of(host))
            host[...] = given
        return Block(self._around(host, _FLAGS.READ_WRITE if writable else _FLAGS.READ_ONLY))

    def stage(self, spec: TensorSpec) -> Array:
        if not (size := spec.nbytes):
            return np.empty(spec.shape, DTYPES[spec.dtype])
        memory = self._host.take(size)
        if memory.host is None and memory.buffer:
            try:
                memory.host = _map(self._mapping_queue, memory.buffer, memory.buffer.size)
            except cl.Error:
                self._host.give_back(size, memory)
                raise
        return self._lend(memory, spec, size)

    def stage_idle(self, spec: TensorSpec) -> Array | None:
        """Only what needs no call to the driver."""
        size = spec.nbytes
        memory = self._host.take_idle(size)
        if memory is not None and memory.host is None:
            self._host.give_back(size, memory)
            return None
        return None if memory is None else self._lend(memory, spec, size)

    def _lend(self, memory: Allocation, spec: TensorSpec, size: int) -> Array:
        """The memory returns when the last view of it dies, since ASGI never says when a socket has let go.

        NumPy makes every view refer to the first array that is not itself a view of one, hence the memoryview.
        """
        assert memory.host is not None
        root = np.frombuffer(memory.host.data, DTYPES[spec.dtype], spec.size)
        watcher = weakref.ref(root, self._take_back)
        self._lent[id(watcher)] = watcher, size, memory
        return root.reshape(spec.shape)

    def hand_over(self, array: Array) -> Array | Block:
        """Where buffers are mapped, a large staged array is unmapped for kernels, and must never be touched again."""
        watchers = weakref.getweakrefs(array.base) if self.maps and array.nbytes >= _LEAST_HANDED_OVER else []
        for _, size, memory in filter(None, map(self._lent.get, map(id, watchers))):
            if size == array.nbytes and array.flags.c_contiguous and memory.host is not None:
                mapping: Any = memory.host.base
                memory.host = None
                mapping.release(self._mapping_queue).wait()
                # The memory returns to its pool when the array dies, so the block holds that.
                return Block(memory, lambda: array)
        return array

    def mapped(self, queue: cl.CommandQueue, block: Block, spec: TensorSpec) -> Array:
        """The start of the block. It is unmapped when the last view dies, before anything later on that queue."""
        if not spec.size:
            return np.empty(spec.shape, DTYPES[spec.dtype])
        assert block.memory.buffer is not None
        mapping = _map(queue, block.memory.buffer, spec.nbytes)
        root = np.frombuffer(mapping.data, DTYPES[spec.dtype])
        weakref.finalize(root, _unmap, mapping.base, queue, block).atexit = False
        return root.reshape(spec.shape)

    def _take_back(self, watcher: object) -> None:
        _, size, memory = self._lent.pop(id(watcher))
        self._host.give_back(size, memory)

    def holds(self, block: Block) -> bool:
        """An empty block is on every device."""
        return block.memory.buffer is None or block.memory.buffer.context == self._context

    def use(self) -> dict[str, PoolUse]:
        return {"host": self._host.use(), "device": self._device.use()}

    def bound(self, in_flight: int, kept: Callable[[], int]) -> None:
        """Idle memory then counts against the budget too. What is kept on the device does not."""
        is_on_host = self.shared or self.maps
        self._host.ceiling = lambda: in_flight - scratch_bytes()
        self._blocks.ceiling = lambda: in_flight + kept() - scratch_bytes() * is_on_host
        make_way_in(self._host)
        make_way_in(self._blocks)

    def free_idle(self) -> None:
        self._host.empty()
        self._device.empty()


def _map(queue: cl.CommandQueue, buffer: cl.Buffer, size: int) -> Array:
    access = cast(cl.map_flags, cl.map_flags.READ | cl.map_flags.WRITE)
    mapping: Array = cl.enqueue_map_buffer(queue, buffer, access, 0, (size,), np.dtype(np.uint8))[0]
    return mapping


def _unmap(mapping: Any, queue: cl.CommandQueue, block: Block) -> None:
    """The block is held until now, so that nothing reuses it while it is mapped."""
    with suppress(cl.Error):
        mapping.release(queue)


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
