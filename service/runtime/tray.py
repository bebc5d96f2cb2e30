"""Standing memory for small buffers.

A detection pipeline has a dozen of them, and allocating and fetching each by itself would take longer than its
kernels. Here intermediates have buffers that every plan reuses, and results lie side by side for one download.
"""

from collections import Counter
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pyopencl as cl

from service.plan import Plan
from service.runtime.staging import Staging
from service.tensor import Array, TensorSpec, viewed_as

_SCRATCH_BYTES = 2**20
_SCRATCH_BUFFERS = 16
_RESULT_BYTES = 2**18
_MAX_BOARDS = 64


class _Board(NamedTuple):
    """A buffer, cut once and for all: NVIDIA's driver crashes on releasing parts that overlap."""

    whole: cl.Buffer
    parts: list[cl.Buffer]


class Seating(NamedTuple):
    """Where one plan's buffers go."""

    buffers: dict[str, cl.Buffer | None]
    board: _Board | None
    # Views of the host's copy, which the next download overwrites: all that it takes, each count, and each other
    # result with the name of its count.
    copy: Array
    counts: list[tuple[str, Array]]
    results: list[tuple[str, Array, str | None]]
    # What has no place here, with its bytes.
    others: list[tuple[str, int]]
    # Of those, the outputs that are fetched whole, and all that is cut to its count afterwards.
    whole_outputs: list[str]
    trimmed: list[str]
    # Whether that takes the device again.
    waits_twice: bool
    # For each launch, the arguments that a second run must set again; None where the plan uses its kernel twice.
    changing: list[list[tuple[int, str]] | None]


class Tray:
    """For one in-order queue, whose runs do not overlap."""

    def __init__(self, context: cl.Context, alignment: int, staging: Staging, in_place: bool) -> None:
        self._in_place = in_place
        self._context = context
        self._alignment = alignment
        self._staging = staging
        # Room for the counts of the largest graph, whatever the alignment.
        self._result_bytes = max(_RESULT_BYTES, 256 * alignment)
        self._scratch: list[cl.Buffer] = []
        self._boards: dict[tuple[int, ...], _Board] = {}
        self._seatings: WeakKeyDictionary[Plan, Seating] = WeakKeyDictionary()

    @cached_property
    def _copy(self) -> Array:
        return self._staging.take(TensorSpec("uint8", (self._result_bytes,)))

    def _board(self, sizes: tuple[int, ...]) -> _Board:
        if sizes not in self._boards:
            if len(self._boards) >= _MAX_BOARDS:
                self._boards.clear()
                self._seatings.clear()
            whole = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, sum(sizes))
            self._boards[sizes] = _Board(whole, list(map(whole.get_sub_region, accumulate(sizes, initial=0), sizes)))
        return self._boards[sizes]

    def seating(self, plan: Plan) -> Seating:
        seating = self._seatings.get(plan)
        if seating is None:
            self._seatings[plan] = seating = self._seat(plan)
        return seating

    def _seat(self, plan: Plan) -> Seating:
        buffers: dict[str, cl.Buffer | None] = {}
        sizes: dict[str, int] = {}
        results, end = {}, 0
        # Only a plan with counts has many small buffers.
        written = plan.written if plan.counts else ()
        for name in sorted(written, key=lambda name: (name not in plan.counts, plan.buffers[name].nbytes)):
            spec = plan.buffers[name]
            if name in plan.kept or not spec.size:
                continue
            if name in plan.counts or name in plan.outputs:
                # Powers of two, so that plans of neighbouring shapes share a board.
                start, size = sum(sizes.values()), max(1 << (spec.nbytes - 1).bit_length(), self._alignment)
                if start + size <= self._result_bytes:
                    sizes[name], end = size, start + spec.nbytes
                    results[name] = viewed_as(self._copy[start:end], spec)
            elif spec.nbytes <= _SCRATCH_BYTES and len(buffers) < _SCRATCH_BUFFERS:
                if len(buffers) == len(self._scratch):
                    self._scratch.append(cl.Buffer(self._context, cl.mem_flags.READ_WRITE, _SCRATCH_BYTES))
                buffers[name] = self._scratch[len(buffers)]
        board = self._board(tuple(sizes.values())) if sizes else None
        buffers.update(zip(sizes, board.parts if board else (), strict=True))
        others = [(name, spec.nbytes) for name, spec in plan.buffers.items() if name not in buffers]
        trimmed = [name for name in plan.counted if name not in buffers]
        uses = Counter(launch.dispatch.kernel for launch in plan.launches)
        changing = [
            [(position, name) for position, name in enumerate(launch.buffers) if name and name not in buffers]
            if uses[launch.dispatch.kernel] == 1
            else None
            for launch in plan.launches
        ]
        return Seating(
            buffers,
            board,
            self._copy[:end] if end else np.empty(0, np.uint8),
            [(name, results[name]) for name in plan.counts],
            [(name, array, plan.counted.get(name)) for name, array in results.items() if name not in plan.counts],
            others,
            # A device with memory of its own sends only the rows in use, once their number is known.
            [name for name in plan.outputs if name not in buffers and (self._in_place or name not in trimmed)],
            trimmed,
            any(name in plan.kept or not self._in_place for name in trimmed),
            changing,
        )
