"""Attention in one launch, whose scores never reach memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

import numpy as np

from ...plan import DeviceTraits, Dispatch
from ...tensor import Array
from ..launch import Grid, ceiling, pack
from ..variant import WorstCase
from .operation import SingleKernel, in_halves
from .reduction import reduce
from .strided import Strided, row_fields

# As in attention.cl: the depth on a CPU, and on a GPU the local memory for each size of work-group.
_MAX_DEPTH, _LOCAL_BYTES = 256, {128: 20 * 2**10, 64: 15 * 2**10}


# Which queries give zeros instead of NaN: those whose every key is hidden, or all whose weights are NaN.
# In the order of attention_arguments.cl.
Guard = Literal["none", "hidden", "nan"]


def attend(scale: float, guard: Guard, queries: Array, keys: Array, values: Array, bias: Array | float = 0.0) -> Array:
    scores = queries @ keys * scale + bias
    weights = reduce(scores, "softmax", (-1,), 1.0)
    if guard == "none":
        return np.asarray(weights @ values)
    is_blank = np.isnan(weights) if guard == "nan" else np.isneginf(scores)
    return np.where(is_blank.all(-1, keepdims=True), 0, weights @ values)


def _group_size(device: DeviceTraits) -> int:
    """On a GPU, or 0 if none fits."""
    fitting = (size for size, needed in _LOCAL_BYTES.items() if needed <= device.local_memory_bytes)
    return next((size for size in fitting if size <= device.max_group_size), 0)


def can_attend(device: DeviceTraits, *depths: int) -> bool:
    return max(depths) <= _MAX_DEPTH and (device.kind == "cpu" or _group_size(device) > 0)


@dataclass(frozen=True)
class Attention(SingleKernel):
    """Its source is the queries. All have the same leading axes, and the keys are in columns."""

    name = "attention"
    keys: Strided
    values: Strided
    bias: Strided | None
    scale: float
    # The network is in float16, so the factors of its products may be rounded to halves.
    may_round: bool = False
    # Only with a bias.
    guard: Guard = "none"

    @property
    def reads(self) -> Sequence[Strided | None]:
        return self.source, self.keys, self.values, self.bias

    @property
    def float_reads(self) -> Sequence[Strided | None]:
        """A mask's numbers are beyond a half."""
        return self.source, self.keys, self.values, None

    def with_types(self, reads: Sequence[str], target: str) -> Self:
        keys, values = self.keys.of_type(reads[1]), self.values.of_type(reads[2])
        return replace(super().with_types(reads, target), keys=keys, values=values)

    @property
    def arithmetic(self) -> int:
        return 2 * (self.source.size + self.target.size) * self.keys.shape[-1]

    @property
    def worst_case(self) -> WorstCase:
        """A GPU's work-group goes through all the keys, and gains little if they are shallow."""
        scores = self.target.leading().size * self.keys.shape[-1]
        return self.traffic_and(0.02 * self.arithmetic + 0.5 * scores)._replace(
            gpu_core_nanoseconds=3 * scores, gpu_serial_nanoseconds=120 * self.keys.shape[-1]
        )

    @property
    def tiles(self) -> int:
        return self.target.leading(-2).size * ceiling(self.target.shape[-2], 16)

    def is_in_runs(self, tensor: Strided, count: int) -> bool:
        """Whether one of its factors can be read this many at a time along the depth."""
        if tensor is self.keys:
            tensor = tensor.transposed((*range(len(tensor.shape) - 2), -1, -2))
        return tensor.steps[-1] == 1 and tensor.shape[-1] % count == 0 and tensor.is_aligned(count)

    @property
    def arguments(self) -> bytes:
        tensors = self.source, self.keys, self.values, self.bias or self.target, self.target
        batch, accesses = row_fields(tensors, -2)
        (count, depth), (length, value_depth) = self.source.shape[-2:], self.values.shape[-2:]
        fields = [*batch, count, length, depth, value_depth, float(self.scale)]
        fields.append(1 + get_args(Guard).index(self.guard) if self.bias else 0)
        for access, tensor in zip(accesses, tensors, strict=True):
            fields += *access, tensor.steps[-1], tensor.is_half, self.is_in_runs(tensor, 4)
        return pack(*fields)

    def refusal(self, device: DeviceTraits) -> str | None:
        has_room = device.kind == "cpu" or _group_size(device)
        return None if has_room else f"it needs work-groups of 64, and {_LOCAL_BYTES[64]} bytes of local memory"

    def dispatch(self, device: DeviceTraits) -> Dispatch:
        (count, columns), size, constants = self.target.shape[-2:], _group_size(device) or 64, self.constants
        if device.kind == "gpu":
            constants |= {"WIDE": columns > 64, "AHEAD": device.has_tensor_cores}
        tiles = self.target.leading(-2).size * ceiling(count, size // 4) * ceiling(columns, 128)
        grid = Grid(ceiling(self.arithmetic, 2**20), tiles, size)
        return grid.dispatch("network/attention.cl", device, self.arguments, **constants)

    def small_cases(self) -> Iterator["Attention"]:
        reads = [each.dtype for each in (self.source, self.keys, self.values)]
        # With its own depths, and keys enough to go round any kernel's loop several times.
        own = _sample(70, 300, self.source.shape[-1], self.values.shape[-1], self.bias is not None)
        samples = (replace(each, may_round=self.may_round) for each in (own, *Attention.samples))
        yield from (each.with_types(reads, self.target.dtype) for each in samples)
        yield from in_halves(Attention.samples[:2]) if self.has_halves else ()

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        inputs = super().random_inputs(random)
        if self.bias and self.guard != "none" and (bias := inputs[3]) is not None:
            self.bias.within(bias)[..., 0, :] = -np.inf
        return inputs

    def define(self, *arrays: Array) -> Array:
        return attend(self.scale, self.guard, *arrays)


def _sample(count: int, length: int, depth: int, value_depth: int, is_biased: bool) -> Attention:
    heads_inside = 1, 0, 2
    return Attention(
        Strided.dense((2, count, depth), heads_inside),
        Strided.dense((2, count, value_depth), heads_inside),
        Strided.dense((2, depth, length), (2, 0, 1)),
        Strided.dense((2, length, value_depth), heads_inside),
        Strided.dense((count, length)).broadcast((2, count, length)) if is_biased else None,
        depth**-0.5,
    )


Attention.samples = (
    _sample(35, 150, 32, 24, False),
    _sample(3, 5, 7, 61, True),
    replace(_sample(17, 21, 64, 3, True), guard="nan"),
    replace(_sample(2, 9, 18, 5, True), guard="hidden"),
    replace(_sample(34, 70, 72, 72, True), guard="nan"),
    _sample(3, 18, 131, 137, False),
)
Attention.half_samples = in_halves([replace(each, may_round=True) for each in Attention.samples[:3]])[:3]
