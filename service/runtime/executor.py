"""Runs executables, whether to serve, to check a kernel or to time one."""

import logging
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from time import perf_counter
from typing import TypeVar
from weakref import WeakValueDictionary

import numpy as np
import pyopencl as cl

from ..errors import Code, ServiceError
from ..plan import Constant, KernelSpec, Plan, Trial
from ..tensor import Array, TensorSpec, as_bytes, viewed_as
from .block import Block
from .context import DeviceContext
from .executable import NO_SCALARS, Executable, Scalars, Slot
from .memory import Memory
from .programs import Program
from .replay import replay
from .run import GuardError, Outcome, Run

logger = logging.getLogger("clserve")

Value = TypeVar("Value")
Programs = Mapping[KernelSpec, Program]
Inputs = Mapping[str, Array | Block]

# A desktop's watchdog ends a job that holds the GPU for long, and a whole network on a small GPU might.
_LAUNCHES_IN_A_JOB = 8
_OUT_OF_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)


class Executor:
    """For any thread. Runs are queued one at a time, and each has memory of its own until it is finished.

    A device with memory of its own has several queues, so that one run's transfers overlap another's kernels.
    """

    def __init__(self, context: DeviceContext, pool_bytes: int = 0) -> None:
        self.context = context
        self.memory = Memory(context, pool_bytes)
        self.runs_at_once = 1 if context.device.traits.shares_host_memory else 2
        self._submission = sys.maxsize if context.device.traits.is_familiar else _LAUNCHES_IN_A_JOB
        timed = cl.command_queue_properties.PROFILING_ENABLE
        self._queues = [cl.CommandQueue(context.handle, properties=timed) for _ in range(self.runs_at_once)]
        # As in sequence.cl.
        size = 128 * (2 + context.device.traits.compute_units)
        self._counters = {queue: self.memory.allocate(size) for queue in self._queues}
        for counters in self._counters.values():
            self._write(counters, np.zeros(size, np.uint8))
        # A run takes the first queue only when no other is idle.
        self._idle_queues = deque(self._queues[1:])
        self._constants: WeakValueDictionary[bytes, Block] = WeakValueDictionary()
        self._queueing, self._loading = threading.Lock(), threading.Lock()
        self.guard_bytes = 1024
        self.lost = False

    def load(self, plan: Plan, programs: Programs, guarded: bool = False) -> Executable:
        def bound() -> Executable:
            needed = plan.constants.items()
            constants: dict[Slot, Block] = {name: self._constant(each) for name, each in needed if each.spec.size}
            return Executable(plan, programs, constants, self.guard_bytes if guarded else None)

        with self._loading:
            return self._with_recovery(bound)

    def _constant(self, constant: Constant) -> Block:
        block = self._constants.get(constant.key)
        if block is None:
            block = self.memory.allocate(constant.spec.nbytes)
            self._write(block, constant.make())
            self._constants[constant.key] = block
        return block

    def _write(self, block: Block, array: Array) -> None:
        if block.memory.buffer:
            # That a write blocks promises only that its source is free, and another queue may read this next.
            cl.enqueue_copy(self._queues[0], block.memory.buffer, as_bytes(np.ascontiguousarray(array))).wait()

    def constant_bytes(self) -> int:
        blocks = [reference() for reference in self._constants.valuerefs()]
        return sum(block.memory.buffer.size for block in blocks if block and block.memory.buffer)

    def start(self, executable: Executable, inputs: Inputs, scalars: Scalars = NO_SCALARS) -> Run:
        for _ in range(2):
            try:
                with self._queueing:
                    queue = self._idle_queues[-1] if self._idle_queues else self._queues[0]
                    run = Run(executable, queue, self._counters[queue], self.memory, self._submission)
                    run.start(inputs, scalars)
                    if run.queue is not self._queues[0]:
                        self._idle_queues.remove(run.queue)
                return run
            except BaseException as error:
                self._recover_from(error)
        raise _no_memory()

    def finish(self, run: Run) -> Outcome:
        try:
            return run.finish()
        except BaseException as error:
            self._recover_from(error)
        finally:
            if run.queue is not self._queues[0]:
                self._idle_queues.append(run.queue)
        raise _no_memory()

    def run(self, executable: Executable, inputs: Inputs, scalars: Scalars = NO_SCALARS) -> Outcome:
        return self.finish(self.start(executable, inputs, scalars))

    def fault(self, trial: Trial, programs: Programs) -> str | None:
        """What the kernels get wrong, if anything."""
        try:
            return trial.fault(self.run(self.load(trial.plan, programs, guarded=True), trial.inputs).outputs)
        except GuardError as error:
            return str(error)

    def time_ms(self, executable: Executable, inputs: Inputs, repeats: int) -> float:
        """Its launches alone: the mean of a batch run back to back, after one run that warms the caches.

        By the host's clock, since stamping each launch with the device's adds microseconds to it.
        """
        run = self.start(executable, inputs)
        self.finish(run)
        with self._queueing:
            started = perf_counter()
            replay(run.queue, executable.launches * repeats, executable.natives * repeats)
            run.queue.finish()
            return (perf_counter() - started) * 1e3 / repeats

    def stage(self, spec: TensorSpec) -> Array:
        return self._with_recovery(lambda: self.memory.stage(spec))

    def keep(self, staged: Array) -> Block:
        """The caller gives up the array, which a device that shares the host's memory goes on using."""

        def kept() -> Block:
            if self.memory.shared and staged.size:
                return self.memory.wrap(staged, writable=False)
            block = self.memory.reserve(staged.nbytes)
            self._write(block, staged)
            return block

        return self._with_recovery(kept)

    def fetch(self, block: Block, spec: TensorSpec) -> Array:
        """It may be the block's own memory, so the caller must not write to it."""

        def fetched() -> Array:
            buffer, host = block.memory.buffer, block.memory.host
            array = self.memory.stage(spec) if host is None else viewed_as(as_bytes(host)[: spec.nbytes], spec)
            if buffer and array.size:
                cl.enqueue_copy(self._queues[0], as_bytes(array), buffer)
            return array

        return self._with_recovery(fetched)

    def _with_recovery(self, work: Callable[[], Value]) -> Value:
        for _ in range(2):
            try:
                return work()
            except (MemoryError, cl.Error) as error:
                self._recover_from(error)
        raise _no_memory()

    def _recover_from(self, error: BaseException) -> None:
        """Raises it again, unless it was for want of memory, of which there may now be more."""
        if isinstance(error, cl.Error) and error.code not in _OUT_OF_MEMORY and not self._responds():
            self.lost = True
            logger.error("The device no longer responds, after: %s", error)
            raise device_lost() from error
        # Commands still under way must not outlive the memory that they use.
        for queue in self._queues:
            with suppress(cl.Error):
                queue.finish()
        if not (isinstance(error, MemoryError) or (isinstance(error, cl.Error) and error.code in _OUT_OF_MEMORY)):
            raise error
        self.memory.free_idle()

    def _responds(self) -> bool:
        """OpenCL has no code for a lost device, so only new work tells it from a fault of ours."""
        try:
            sent, received = np.arange(16, dtype=np.uint8), np.zeros(16, np.uint8)
            buffer = cl.Buffer(self.context.handle, cl.mem_flags.READ_WRITE, sent.nbytes)
            queue = cl.CommandQueue(self.context.handle)
            cl.enqueue_copy(queue, buffer, sent)
            cl.enqueue_copy(queue, received, buffer)
        except cl.Error:
            return False
        return bool((sent == received).all())


def _no_memory() -> ServiceError:
    return ServiceError(Code.OVERLOADED, "There is no free memory for this request now; try again.")


def device_lost() -> ServiceError:
    return ServiceError(Code.DEVICE_LOST, "The device is lost, and the server must be restarted.")
