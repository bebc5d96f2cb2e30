"""A plan whose kernels are bound, so that running it is little more than a loop of launches."""

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyopencl as cl

from ..plan import RESULTS, Dispatch, KernelSpec, Launch, Plan
from ..tensor import Array, TensorSpec
from .block import Block
from .memory import STANDING_BYTES
from .programs import Program
from .replay import BoundLaunch, native

# An arena's number, or the name of a buffer that has memory of its own.
Slot = int | str
# By launch, what replaces the plan's own dispatch of the same kernel.
Scalars = Mapping[int, Dispatch]

NO_SCALARS: Scalars = {}
# What the parts of a sequence count with. Each queue has its own.
COUNTERS: Slot = -1
# Of `Offsets` in common.cl, whose last entry must be zero.
_MAX_BUFFERS = 15
_OFFSETS = struct.Struct(f"<{_MAX_BUFFERS}I4x")


class Result(NamedTuple):
    """A buffer that the host reads."""

    name: str
    spec: TensorSpec
    slot: Slot
    offset: int
    # The buffer that says how many rows are in use.
    rows: str | None


class Executable:
    """Only its executor touches it.

    With `guard_bytes`, every buffer has memory of its own, with that many bytes on each side that must not change.
    """

    def __init__(
        self,
        plan: Plan,
        programs: Mapping[KernelSpec, Program],
        constants: Mapping[Slot, Block],
        guard_bytes: int | None = None,
    ) -> None:
        self._owned: list[tuple[Program, cl.Kernel]] = []
        self.plan = plan
        self.guard_bytes = guard_bytes
        self.constants = constants
        guarded, guard = guard_bytes is not None, guard_bytes or 0
        self._places: dict[str, tuple[Slot, int]] = {
            name: (name, 0 if name in constants else guard) if guarded else plan.places.get(name, (name, 0))
            for name, spec in plan.buffers.items()
            if spec.size
        }
        self.inputs = [name for name in plan.inputs if name in self._places]
        # What each run borrows from the pools, with its bytes.
        self.scratch: dict[Slot, int] = dict(() if guarded else plan.arenas.items())
        for name, (slot, _) in self._places.items():
            if slot == name and name not in constants and (guarded or name not in plan.inputs):
                self.scratch[name] = plan.buffers[name].nbytes + 2 * guard
        self.result_bytes = self.scratch.get(RESULTS, 0)
        standing = [arena for arena, most in STANDING_BYTES.items() if self.scratch.get(arena, most + 1) <= most]
        self.has_small_arenas = bool(standing)
        self.scratch = {slot: size for slot, size in self.scratch.items() if slot not in standing}
        self.counts = [self._result(name) for name in plan.counts]
        results = [self._result(name) for name in plan.outputs]
        self.small = [each for each in results if each.slot == RESULTS]
        self.large = [each for each in results if each.slot != RESULTS]
        # Of the counts and the small results, in the memory that they were last downloaded to.
        self.views: tuple[Array | None, Mapping[str, Array]] = None, {}

        self.launches: list[BoundLaunch] = []
        self._uses: dict[Slot, list[tuple[cl.Kernel, int]]] = {}
        self._tables: list[cl.Buffer] = []
        # For each of the plan's launches, the one here that does it.
        self._numbers: list[int] = []
        for numbers, dispatch in plan.queued():
            self._numbers += [len(self.launches)] * len(numbers)
            kernel = self._kernel(programs[dispatch.kernel], dispatch, plan.launches[numbers.start : numbers.stop])
            self.launches.append((kernel, (dispatch.global_size,), (dispatch.kernel.group_size,)))
        spans = [range(self._numbers[span[0]], self._numbers[span[-1]] + 1) for span in plan.spans]
        self.spans = spans or [range(number, number + 1) for number in range(len(self.launches))]
        self.natives = list(map(native, self.launches))
        self._bound: dict[Slot, int] = {}
        self._scalars = NO_SCALARS
        self.bind(constants, NO_SCALARS)

    def _kernel(self, program: Program, dispatch: Dispatch, launches: Sequence[Launch]) -> cl.Kernel:
        """With its arguments, but for the buffers that `bind` gives it."""
        self._owned.append((program, kernel := program.kernel()))
        position, structs = 0, list[bytes]()
        for own, names in launches:
            offsets = [0] * _MAX_BUFFERS
            for place, name in enumerate(names):
                if name in self._places:
                    slot, offsets[place] = self._places[name]
                    self._uses.setdefault(slot, []).append((kernel, position + place))
                else:
                    kernel.set_arg(position + place, None)
            position += len(names)
            structs += own.arguments, _OFFSETS.pack(*offsets)
        if not dispatch.kernel.parts:
            kernel.set_arg(position, structs[0])
            kernel.set_arg(position + 1, structs[1])
            return kernel
        self._uses.setdefault(COUNTERS, []).append((kernel, position))
        table = b"".join([dispatch.arguments, *structs])
        if dispatch.kernel.group_size > 1:
            kernel.set_arg(position + 1, table)
        else:
            # A CPU's driver need not take so many bytes as an argument.
            flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
            self._tables.append(cl.Buffer(kernel.context, flags, hostbuf=table))
            kernel.set_arg(position + 1, self._tables[-1])
        return kernel

    def _result(self, name: str) -> Result:
        return Result(name, self.plan.buffers[name], *self._places.get(name, (name, 0)), self.plan.counted.get(name))

    def bind(self, blocks: Mapping[Slot, Block], scalars: Scalars) -> None:
        """Sets what differs from the last run, which is nothing when the pools hand back the same memory."""
        bound = self._bound
        for slot, block in blocks.items():
            memory = block.memory
            if bound.get(slot) != memory.serial:
                bound[slot] = 0
                for kernel, position in self._uses.get(slot, ()):
                    kernel.set_arg(position, memory.buffer)
                bound[slot] = memory.serial
        if scalars is not self._scalars:
            for number in {*scalars, *self._scalars}:
                own, names = self.plan.launches[number]
                dispatch, number = scalars.get(number, own), self._numbers[number]
                kernel, _, group = self.launches[number]
                assert dispatch.kernel == own.kernel
                kernel.set_arg(len(names), dispatch.arguments)
                self.launches[number] = kernel, (dispatch.global_size,), group
                self.natives[number] = native(self.launches[number])
            self._scalars = scalars

    def __del__(self) -> None:
        for program, kernel in self._owned:
            program.idle.append(kernel)
