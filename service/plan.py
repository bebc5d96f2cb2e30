"""Plans: the plain data that passes from the compiler to the executor."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Literal, NamedTuple

import numpy as np

from .tensor import FLOAT_TYPES, Array, TensorSpec, as_bytes

DeviceKind = Literal["cpu", "gpu"]
KernelState = Literal["absent", "building", "built", "set aside"]

# Goes with buffers whose length depends on the data: their rows in use, and the sum of any of the bits below.
COUNT_SPEC = TensorSpec("uint32", (2,))
# As in group.cl. A capacity cut candidates; max_detections cut results; and the values show a mistake, in two ways.
TRUNCATED, LIMITED, WRONG_SCORES, WRONG_SIZES = 1, 2, 4, 8
# Fills the guards, and everything else before a guarded run, so that a byte left unwritten shows.
# As a float of any width it is huge, so no tolerance takes it for a zero, and a maximum keeps it as it would not a NaN.
POISON = 0x7B
# Names the arena in which small results lie side by side, for one download.
RESULTS = 0
# It has room for the counts of the largest graph, and for a few thousand boxes.
MAX_RESULT_BYTES = 2**18


class DeviceTraits(NamedTuple):
    """All that selection knows of a device."""

    kind: DeviceKind
    compute_units: int
    max_group_size: int
    local_memory_bytes: int
    max_buffer_bytes: int = 2**31
    # Whether its buffers are in the host's memory.
    shares_host_memory: bool = False
    # NVIDIA's, from Ampere on.
    has_tensor_cores: bool = False
    # False where it is only a part of global memory, as on Mali.
    has_local_memory: bool = True
    # With cl_khr_fp16.
    has_half_arithmetic: bool = False
    # A work item has 128 on Intel's GPUs and 64 on Mali, where it has 256 on NVIDIA's and AMD's.
    has_few_registers: bool = False
    # NVIDIA's Hopper, on which four warps multiply as one.
    has_warpgroups: bool = False
    # OpenCL's own, of whatever size the driver picks.
    has_sub_groups: bool = False
    # Intel's, of words and of shorts, by sub-groups of a size that the kernel states.
    has_block_reads: bool = False

    @property
    def is_familiar(self) -> bool:
        """Whether the shipped measurements were made on something like it. An H100's say nothing of a Mali."""
        return self.kind == "cpu" or self.has_tensor_cores


# For compiling only to check a graph, or to describe it: the least that OpenCL asks of a desktop's GPU.
ANY_DEVICE = DeviceTraits("gpu", 1, 256, 2**15)


class KernelSpec(NamedTuple):
    """One compiled kernel, and its key in the cache. Constants are integers, so no user's text reaches a compiler."""

    file: str
    entry: str
    constants: tuple[tuple[str, int], ...]
    # Part of the key because PoCL compiles a kernel anew for each work-group size.
    group_size: int
    # The kernels that a sequence runs, in order.
    parts: tuple["KernelSpec", ...] = ()

    def __str__(self) -> str:
        if self.parts:
            return f"{self.entry}({', '.join(map(str, self.parts))})"
        return f"{self.entry}({', '.join(f'{name}={value}' for name, value in self.constants)})"


class Dispatch(NamedTuple):
    """A kernel with its one-dimensional grid and the bytes of the struct that follows its buffers."""

    kernel: KernelSpec
    groups: int
    arguments: bytes
    # Its kernel loops over its work, and so gives the same result with any number of groups.
    takes_any_grid: bool = False

    @property
    def global_size(self) -> int:
        return self.groups * self.kernel.group_size


class Launch(NamedTuple):
    """A dispatch bound to a plan's buffers; None passes a null pointer."""

    dispatch: Dispatch
    buffers: tuple[str | None, ...]


class Constant(NamedTuple):
    """A tensor that stays on the device while any executable uses it, and is made only if it is not there."""

    # Equal keys promise equal values.
    key: bytes
    spec: TensorSpec
    make: Callable[[], Array]

    @classmethod
    def of(cls, array: Array) -> "Constant":
        array = np.asarray(array, order="C")
        return cls(sha256(as_bytes(array).data).digest(), TensorSpec.of(array), lambda: array)


class Place(NamedTuple):
    arena: int
    offset: int


@dataclass(frozen=True, eq=False)
class Plan:
    buffers: Mapping[str, TensorSpec]
    launches: tuple[Launch, ...]
    # The buffers that each run is given, those that come to the host, and those that stay on the device afterwards.
    inputs: Collection[str]
    outputs: Collection[str]
    kept: Collection[str] = ()
    # The buffers that hold counts, and for each output or kept buffer that has one, which.
    counts: Collection[str] = ()
    counted: Mapping[str, str] = field(default_factory=dict)
    constants: Mapping[str, Constant] = field(default_factory=dict)
    # The bytes in each arena, and the buffers that lie in one. Any other has memory of its own.
    arenas: Mapping[int, int] = field(default_factory=dict)
    places: Mapping[str, Place] = field(default_factory=dict)
    # Runs of launches that are each timed as one. Empty times every launch by itself.
    spans: tuple[range, ...] = ()
    # By the first of its launches, each sequence that does several of them, within one span.
    sequences: Mapping[int, Dispatch] = field(default_factory=dict)

    def queued(self) -> Iterator[tuple[range, Dispatch]]:
        """What the driver is given, with the launches that each does."""
        first = 0
        while first < len(self.launches):
            dispatch = self.sequences.get(first) or self.launches[first].dispatch
            yield (numbers := range(first, first + (len(dispatch.kernel.parts) or 1))), dispatch
            first = numbers.stop


@dataclass(frozen=True)
class Trial:
    """A plan with inputs and the answer that NumPy gives for them."""

    plan: Plan
    inputs: Mapping[str, Array]
    expected: Mapping[str, Array]
    # For floats, relative to 1 + |expected|. Zero asks for the same bits.
    tolerance: float

    @property
    def kernels(self) -> list[KernelSpec]:
        return list(dict.fromkeys(dispatch.kernel for _, dispatch in self.plan.queued()))

    def fault(self, outputs: Mapping[str, Array]) -> str | None:
        for name, expected in self.expected.items():
            found = outputs[name]
            if TensorSpec.of(found) != TensorSpec.of(expected):
                return f"{name} is {TensorSpec.of(found)} where NumPy gives {TensorSpec.of(expected)}"
            if self.tolerance and TensorSpec.of(found).dtype in FLOAT_TYPES:
                wrong = ~np.isclose(found, expected, self.tolerance, self.tolerance, equal_nan=True).reshape(-1)
            else:
                differing = as_bytes(found) != as_bytes(np.ascontiguousarray(expected))
                wrong = differing.reshape(-1, found.itemsize).any(axis=1) if differing.any() else differing
            if wrong.any():
                first = int(wrong.argmax())
                return (
                    f"{wrong.sum()} of {found.size} values differ from NumPy's; "
                    f"element {first} is {found.flat[first]}, not {expected.flat[first]}"
                )
        return None
