"""One run of an executable: its uploads, launches and downloads, from when they are queued until they have ended."""

import os
from collections.abc import Mapping
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from ..plan import POISON, RESULTS
from ..tensor import DTYPES, Array, as_bytes
from .block import NOTHING, Block
from .executable import COUNTERS, Executable, Scalars, Slot
from .memory import Memory, SmallArenas
from .replay import replay

# A kept result that fills under half of a larger block than this moves to a block of its own size.
_LOOSE_BYTES = 2**16
_START: Any = cl.profiling_info.START
_END: Any = cl.profiling_info.END
_enqueue = cl.enqueue_nd_range_kernel


class GuardError(Exception):
    """A kernel wrote where it must not."""


class Outcome(NamedTuple):
    outputs: dict[str, Array]
    kept: dict[str, Block]
    # For each count, the rows in use and whether a capacity cut candidates.
    counts: dict[str, list[int]]
    span_ms: list[float]
    upload_ms: float
    download_ms: float


class Run:
    """It holds all the memory that its commands use, so it must be finished, not dropped."""

    def __init__(
        self, executable: Executable, queue: cl.CommandQueue, counters: Block, memory: Memory, submission: int
    ) -> None:
        """`submission` is the most launches of a network that the driver is left to gather into one job."""
        self._submission = submission
        self._executable = executable
        self.queue = queue
        self._memory = memory
        self._blocks: dict[Slot, Block] = {COUNTERS: counters} if executable.plan.sequences else {}
        self._arrays: dict[Slot, Array] = {}
        self._before: dict[Slot, Array] = {}
        # A transfer's event is kept until it ends, or its destructor would wait with the GIL held.
        self._uploads: list[cl.Event] = []
        self._spans: list[tuple[Any, Any]] = []
        self._downloads: list[cl.Event] = []
        self._pending: list[cl.Event] = []
        self._small: SmallArenas | None = None

    def start(self, inputs: Mapping[str, Array | Block], scalars: Scalars) -> None:
        executable, memory, blocks, arrays = self._executable, self._memory, self._blocks, self._arrays
        in_place, kept = memory.shared and executable.guard_bytes is None, executable.plan.kept
        for name, spec, slot, _, count in executable.large:
            # Otherwise only the rows in use are fetched, once their number is known.
            if (count is None or (in_place and name not in kept)) and not self._is_mapped(name):
                arrays[name] = array = memory.stage(spec)
                if in_place and name not in kept and slot in executable.scratch:
                    blocks[slot] = memory.wrap(array, writable=True)
        for slot, size in executable.scratch.items():
            if slot not in blocks:
                blocks[slot] = memory.reserve(size) if executable.guard_bytes is None else memory.allocate(size)
        if executable.has_small_arenas:
            self._small = memory.take_small_arenas()
            self._blocks = blocks = self._small.blocks | blocks
        if executable.guard_bytes is not None:
            self._poison(inputs)
        else:
            for name in executable.inputs:
                given = inputs[name]
                if isinstance(given, Block):
                    blocks[name] = given
                elif in_place and name not in kept:
                    blocks[name] = memory.wrap(given, writable=False)
                else:
                    blocks[name] = memory.reserve(given.nbytes)
                    self._upload(name, as_bytes(np.ascontiguousarray(given)))
        executable.bind(blocks, scalars)
        self._launch()
        if size := executable.result_bytes:
            assert self._small is not None
            arrays[RESULTS] = self._small.host[:size]
            self._download(arrays[RESULTS], RESULTS, 0)
        for name, _, slot, offset, _ in executable.large:
            if name in arrays:
                self._download(arrays[name], slot, offset)

    def _is_mapped(self, output: str) -> bool:
        executable = self._executable
        is_own = output in executable.scratch and output not in executable.plan.kept
        return self._memory.maps and is_own and executable.guard_bytes is None

    def _upload(self, slot: Slot, source: Array) -> None:
        event = cl.enqueue_copy(self.queue, self._buffer(slot), source, is_blocking=False)
        self._uploads.append(event)
        self._pending.append(event)

    def _download(self, array: Array, slot: Slot, offset: int) -> None:
        """Reading a buffer into its own host memory copies nothing; it is how OpenCL makes the contents current."""
        if array.size:
            source = self._buffer(slot)
            event = cl.enqueue_copy(self.queue, as_bytes(array), source, src_offset=offset, is_blocking=False)
            self._downloads.append(event)
            self._pending.append(event)

    def _block(self, slot: Slot) -> Block:
        return self._blocks.get(slot) or self._executable.constants.get(slot) or Block(NOTHING)

    def _buffer(self, slot: Slot) -> cl.Buffer:
        buffer = self._block(slot).memory.buffer
        assert buffer is not None
        return buffer

    def _launch(self) -> None:
        """A span's first and last launches are all that the device need time."""
        queue, launches = self.queue, self._executable.launches
        for span in self._executable.spans:
            first = last = _enqueue(queue, *launches[span.start])
            if len(span) > 1:
                self._pending.append(first)
                for start in range(span.start + 1, span.stop - 1, self._submission):
                    between = slice(start, min(start + self._submission, span.stop - 1))
                    replay(queue, launches[between], self._executable.natives[between])
                    if between.stop < span.stop - 1:
                        queue.flush()
                last = _enqueue(queue, *launches[span.stop - 1])
            self._spans.append((first, last))
            self._pending.append(last)

    def ends_within(self, seconds: float) -> bool:
        """Watches without sleeping, since being woken takes longer than a brief run does."""
        self.queue.flush()
        limit = perf_counter() + seconds
        while self._pending and self._pending[-1].command_execution_status > cl.command_execution_status.COMPLETE:
            if perf_counter() > limit:
                return False
            # The driver's thread may have been woken on this very core.
            os.sched_yield()
        return True

    def finish(self) -> Outcome:
        executable, arrays = self._executable, self._arrays
        self._wait()
        if executable.guard_bytes is not None:
            self._check_guards()
        counts, outputs = self._small_results()
        for name, spec, slot, offset, count in executable.large:
            if self._is_mapped(name):
                used = spec if count is None else spec.with_rows(counts[count][0])
                whole = self._memory.mapped(self.queue, self._blocks[slot], used)
                # A few rows must not hold on to room for hundreds.
                outputs[name] = whole.copy() if 2 * used.size < spec.size else whole
            elif count is None:
                outputs[name] = arrays[name]
            elif name in arrays:
                rows = arrays[name][: counts[count][0]]
                outputs[name] = rows.copy() if 2 * len(rows) < spec.shape[0] else rows
            else:
                outputs[name] = self._memory.stage(spec.with_rows(counts[count][0]))
                self._download(outputs[name], slot, offset)
        kept = {name: self._kept(name, counts) for name in executable.plan.kept} if executable.plan.kept else {}
        self._wait()
        if self._small:
            self._memory.small_arenas.append(self._small)
        spans = [
            (last.get_profiling_info(_END) - first.get_profiling_info(_START)) / 1e6 for first, last in self._spans
        ]
        return Outcome(outputs, kept, counts, spans, _total_ms(self._uploads), _total_ms(self._downloads))

    def _wait(self) -> None:
        """For every event, since NVIDIA's driver may have no times yet for one that is earlier than the last."""
        if self._pending:
            cl.wait_for_events(self._pending)
            self._pending.clear()

    def _small_results(self) -> tuple[dict[str, list[int]], dict[str, Array]]:
        executable, host = self._executable, self._small.host if self._small else None
        cached = executable.views
        if host is None or cached[0] is not host:
            views: Mapping[str, Array] = {
                name: np.ndarray(spec.shape, DTYPES[spec.dtype], self._arrays[slot], offset)
                for name, spec, slot, offset, _ in (*executable.counts, *executable.small)
            }
            executable.views = cached = host, views
        views = cached[1]
        counts = {each.name: views[each.name].tolist() for each in executable.counts}
        return counts, {
            name: (views[name][: counts[rows][0]] if rows else views[name]).copy()
            for name, _, _, _, rows in executable.small
        }

    def _kept(self, name: str, counts: Mapping[str, list[int]]) -> Block:
        block, plan = self._block(name), self._executable.plan
        capacity = plan.buffers[name]
        if name not in plan.counted or capacity.nbytes <= _LOOSE_BYTES:
            return block
        size = capacity.with_rows(counts[plan.counted[name]][0]).nbytes
        if 2 * size >= capacity.nbytes:
            return block
        tight = self._memory.reserve(size)
        if tight.memory.buffer:
            copied = cl.enqueue_copy(self.queue, tight.memory.buffer, self._buffer(name), byte_count=size)
            self._pending.append(copied)
        return tight

    def _poison(self, inputs: Mapping[str, Array | Block]) -> None:
        guard = self._executable.guard_bytes or 0
        for slot, size in self._executable.scratch.items():
            self._before[slot] = image = np.full(size, POISON, np.uint8)
            if isinstance(given := inputs.get(str(slot)), np.ndarray):
                image[guard : size - guard] = as_bytes(np.ascontiguousarray(given))
            self._upload(slot, image)

    def _check_guards(self) -> None:
        guard = self._executable.guard_bytes or 0
        for slot, before in self._before.items():
            after = np.empty_like(before)
            cl.enqueue_copy(self.queue, after, self._buffer(slot))
            changed = after != before
            if slot not in self._executable.inputs:
                changed[guard : len(changed) - guard] = False
            if changed.any():
                raise GuardError(f"byte {int(changed.argmax()) - guard} of {slot} was overwritten")
            if slot in self._executable.plan.counts:
                self._arrays[slot] = after


def _total_ms(events: list[Any]) -> float:
    total = 0
    for event in events:
        total += event.get_profiling_info(_END) - event.get_profiling_info(_START)
    return total / 1e6
