"""Runs plans, and times them by the device's own events."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from time import perf_counter
from typing import NamedTuple, TypeVar

import numpy as np
import pyopencl as cl

from service.errors import Code, ServiceError
from service.plan import Plan
from service.runtime.block import Block
from service.runtime.devices import Device
from service.runtime.launching import bind, durations_ms, start
from service.runtime.pool import Pool, PoolUse
from service.runtime.staging import Staging
from service.runtime.tray import Seating, Tray
from service.runtime.workbench import Kernel
from service.tensor import Array, TensorSpec, as_bytes, viewed_as

logger = logging.getLogger("clserve")

Value = TypeVar("Value")

_OUT_OF_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)
# A kept result that fills under half of a larger block than this moves to a block of its own size.
_LOOSE_BYTES = 2**16
_POLLING_SECONDS = 0.001


class _UnfinishedError(Exception):
    """Its traceback holds the memory of the commands that are still under way."""


class Run(NamedTuple):
    outputs: dict[str, Array]
    # Those of the kept buffers are among them.
    blocks: dict[str, Block]
    # For each count, the rows in use and whether a capacity cut candidates.
    counts: dict[str, list[int]]
    launch_ms: list[float]
    upload_ms: float
    download_ms: float


class Engine:
    """One thread at a time may run, keep or fetch: it owns the queue and the kernels. Any thread may stage."""

    def __init__(self, context: cl.Context, device: Device, pool_bytes: int) -> None:
        self._context = context
        self._in_place = device.shares_host_memory
        self._alignment = device.handle.mem_base_addr_align // 8
        self._queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self._buffers: Pool[cl.Buffer] = Pool(self._allocate, pool_bytes, device.max_buffer_bytes)
        self.staging = Staging(context, device, pool_bytes)
        self._tray = Tray(context, self._alignment, self.staging, self._in_place)
        self._last: tuple[Seating, Sequence[Kernel]] | None = None
        self._unfinished: _UnfinishedError | None = None
        self.can_run_briefly = hasattr(os, "sched_yield")
        self.lost = False

    def _allocate(self, size: int) -> cl.Buffer:
        return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)

    def memory(self) -> dict[str, PoolUse]:
        return {"host": self.staging.pool.use(), "device": self._buffers.use()}

    def bound_pools(self, in_flight: int, kept: Callable[[], int]) -> None:
        """Idle memory then counts against the budget too. What is kept on the device does not."""
        self._buffers.ceiling = lambda: in_flight + kept()
        self.staging.pool.ceiling = self._buffers.ceiling if self._in_place else lambda: in_flight

    def stage(self, spec: TensorSpec) -> Array:
        return self._with_recovery(lambda: self.staging.take(spec))

    def run(self, plan: Plan, kernels: Sequence[Kernel], inputs: Mapping[str, Array | Block]) -> Run:
        """There is a kernel for each launch."""
        return self._with_recovery(lambda: self._run(plan, self._tray.seating(plan), kernels, inputs, False))

    def run_briefly(self, plan: Plan, kernels: Sequence[Kernel], inputs: Mapping[str, Array | Block]) -> Run | None:
        """Never sleeps. None if the plan would, or failed or took too long; it must then be run the usual way."""
        if self._unfinished is None:
            try:
                seating = self._tray.seating(plan)
                return None if seating.waits_twice else self._run(plan, seating, kernels, inputs, True)
            except _UnfinishedError as error:
                self._unfinished = error
            except (cl.Error, MemoryError):
                pass
        return None

    def _poll(self, events: list[cl.Event]) -> None:
        self._queue.flush()
        limit = perf_counter() + _POLLING_SECONDS
        while (status := events[-1].command_execution_status) > cl.command_execution_status.COMPLETE:
            if perf_counter() > limit:
                raise _UnfinishedError
            # The driver's thread may have been woken on this very core.
            os.sched_yield()
        if status < 0:
            raise _UnfinishedError

    def keep(self, staged: Array) -> Block:
        """The caller gives up the array, which a device that shares the host's memory goes on using."""
        spec = TensorSpec.of(staged)
        if self._in_place and spec.size:
            return self._with_recovery(lambda: self._wrap(staged, writable=False))
        return self.run(Plan({"": spec}, (), (), {""}), (), {"": staged}).blocks[""]

    def fetch(self, block: Block, spec: TensorSpec) -> Array:
        """It may be the block's own memory, so the caller must not write to it."""
        if block.host is None:
            return self.run(Plan({"": spec}, (), {""}), (), {"": block}).outputs[""]
        host = as_bytes(block.host)[: spec.nbytes]
        self._with_recovery(lambda: self._download(block, host).wait())
        return viewed_as(host, spec)

    def _wait(self, events: list[cl.Event]) -> None:
        cl.wait_for_events(events)
        # The queue is in order, so whatever was left running has ended too.
        if self._unfinished:
            self._unfinished.with_traceback(None)
            self._unfinished = None

    def _run(
        self,
        plan: Plan,
        seating: Seating,
        kernels: Sequence[Kernel],
        inputs: Mapping[str, Array | Block],
        briefly: bool,
    ) -> Run:
        # Allocating takes a driver milliseconds, unless the memory is simply the host's.
        queue, allocates = self._queue, self._in_place or not briefly
        outputs: dict[str, Array] = {}
        blocks: dict[str, Block] = {}
        counts: dict[str, list[int]] = {}
        sources: list[tuple[cl.Buffer, Array]] = []
        # A transfer's event is kept until it ends, or its destructor would wait with the GIL held.
        uploads: list[cl.Event] = []
        downloads: list[cl.Event] = []
        try:
            for name in seating.whole_outputs:
                outputs[name] = self.staging.take(plan.buffers[name], allocates)
            for name, size in seating.others:
                given = inputs.get(name)
                if isinstance(given, Block):
                    blocks[name] = given
                elif not size:
                    blocks[name] = Block(None)
                elif self._in_place and name not in plan.kept and (given is not None or name in outputs):
                    blocks[name] = self._wrap(outputs[name] if given is None else given, writable=given is None)
                else:
                    blocks[name] = block = self._reserve(plan.buffers[name], allocates)
                    if given is not None and block.buffer:
                        sources.append((block.buffer, as_bytes(np.ascontiguousarray(given))))
            for buffer, source in sources:
                uploads.append(cl.enqueue_copy(queue, buffer, source, is_blocking=False))
            launches = self._launch(plan, kernels, seating, blocks)
            for name, array in outputs.items():
                if array.size:
                    downloads.append(self._download(blocks[name], array))
            if seating.board:
                downloads.append(cl.enqueue_copy(queue, seating.copy, seating.board.whole, is_blocking=False))
            if events := uploads + launches + downloads:
                (self._poll if briefly else self._wait)(events)
            for name, array in seating.counts:
                counts[name] = array.tolist()
            for name, array, count in seating.results:
                outputs[name] = (array[: counts[count][0]] if count else array).copy()
            if seating.trimmed:
                downloads += self._trim(plan, seating.trimmed, counts, blocks, outputs)
        except _UnfinishedError:
            raise
        except BaseException:
            # Commands still under way must not outlive the memory that they use.
            queue.finish()
            raise
        upload_ms = sum(durations_ms(uploads)) if uploads else 0.0
        download_ms = sum(durations_ms(downloads)) if downloads else 0.0
        return Run(outputs, blocks, counts, durations_ms(launches), upload_ms, download_ms)

    def _launch(
        self, plan: Plan, kernels: Sequence[Kernel], seating: Seating, blocks: Mapping[str, Block]
    ) -> list[cl.Event]:
        """Kernels keep their arguments, so a plan that is run twice in a row sets only those that change."""
        queue, last, self._last = self._queue, self._last, None
        repeats = last is not None and last[0] is seating and last[1] is kernels
        buffers, events = None, []
        for launch, kernel, changing in zip_longest(plan.launches, kernels, seating.changing if repeats else ()):
            if changing is None:
                buffers = buffers or seating.buffers | {name: block.buffer for name, block in blocks.items()}
                bind(kernel, launch, buffers)
            else:
                for position, name in changing:
                    kernel.set_arg(position, blocks[name].buffer)
            events.append(start(queue, kernel, launch.dispatch))
        self._last = seating, kernels
        return events

    def _trim(
        self,
        plan: Plan,
        names: list[str],
        counts: Mapping[str, list[int]],
        blocks: dict[str, Block],
        outputs: dict[str, Array],
    ) -> list[cl.Event]:
        """Cuts the results that have blocks of their own down to their rows. Returns the downloads that this took."""
        downloads = []
        for name in names:
            block, capacity, rows = blocks[name], plan.buffers[name], counts[plan.counted[name]][0]
            if name in outputs:
                outputs[name] = outputs[name][:rows]
            elif name in plan.outputs:
                outputs[name] = array = self.staging.take(capacity.with_rows(rows))
                downloads += [self._download(block, array)] if array.size else []
            if name in plan.kept and 2 * rows < capacity.shape[0] and capacity.nbytes > _LOOSE_BYTES:
                blocks[name] = self._copy(block, capacity.with_rows(rows))
        if downloads:
            cl.wait_for_events(downloads)
        return downloads

    def _copy(self, source: Block, spec: TensorSpec) -> Block:
        if not spec.size:
            return Block(None)
        target = self._reserve(spec)
        assert source.buffer is not None
        assert target.buffer is not None
        copied = cl.enqueue_copy(self._queue, target.buffer, source.buffer, byte_count=spec.nbytes)
        # The queue keeps a device's own memory safe until the copy ends; the host's may be refilled at once.
        if self._in_place:
            copied.wait()
        return target

    def _download(self, block: Block, array: Array) -> cl.Event:
        """Reading a buffer into its own host memory copies nothing; it is how OpenCL makes the contents current."""
        assert block.buffer is not None
        return cl.enqueue_copy(self._queue, as_bytes(array), block.buffer, is_blocking=False)

    def _reserve(self, spec: TensorSpec, allocates: bool = True) -> Block:
        if self._in_place:
            return self._wrap(self.staging.take(spec), writable=True)
        size = spec.nbytes
        buffer = self._buffers.take(size, allocates)
        return Block(buffer, None, partial(self._buffers.give_back, size, buffer))

    def _wrap(self, host: Array, writable: bool) -> Block:
        if not host.flags.c_contiguous or host.ctypes.data % self._alignment:
            given, host = host, self.staging.take(TensorSpec.of(host))
            host[...] = given
        access = cl.mem_flags.READ_WRITE if writable else cl.mem_flags.READ_ONLY
        return Block(cl.Buffer(self._context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=as_bytes(host)), host)

    def _with_recovery(self, work: Callable[[], Value]) -> Value:
        for _ in range(2):
            try:
                return work()
            except MemoryError:
                pass
            except cl.Error as error:
                if error.code not in _OUT_OF_MEMORY:
                    if self._responds():
                        raise
                    self.lost = True
                    logger.error("The device no longer responds, after: %s", error)
                    raise device_lost() from error
            self._buffers.empty()
            self.staging.pool.empty()
        raise ServiceError(Code.OVERLOADED, "There is no free memory for this request now; try again.")

    def _responds(self) -> bool:
        """OpenCL has no code for a lost device, so only new work tells it from a fault of ours."""
        try:
            sent, received = np.arange(16, dtype=np.uint8), np.zeros(16, np.uint8)
            buffer, queue = self._allocate(sent.nbytes), cl.CommandQueue(self._context)
            cl.enqueue_copy(queue, buffer, sent)
            cl.enqueue_copy(queue, received, buffer)
        except cl.Error:
            return False
        return bool((sent == received).all())


def device_lost() -> ServiceError:
    return ServiceError(Code.DEVICE_LOST, "The device is lost, and the server must be restarted.")
