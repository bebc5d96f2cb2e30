"""The kinds of value that the detection primitives share, and the checks on them."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import BeforeValidator, Field, Strict

from ...errors import Code, ServiceError, invalid
from ...fields import Whole
from ...tensor import INTEGER_TYPES, Array, Shape, TensorSpec
from ..primitive import Input, Specs, wrong_shape

MAX_IMAGES = 4096
MAX_SIDE = 2**15

Real = Annotated[float, Strict(), Field(ge=-1e38, le=1e38)]
PositiveReal = Annotated[float, Strict(), Field(ge=1e-30, le=1e30)]
Channel = Annotated[int, Strict(), Field(ge=0, lt=2**31), Whole]
Side = Annotated[int, Strict(), Field(ge=1, le=MAX_SIDE), Whole]
ChannelShape = Annotated[tuple[Side, ...], Field(max_length=4)]
_Entry = TypeVar("_Entry")
Pair = Annotated[tuple[_Entry, ...], Field(min_length=2, max_length=2)]


def listed(times: int, schema: Any) -> BeforeValidator:
    """Takes one number for a list of `times`."""
    return BeforeValidator(lambda value: value if isinstance(value, list | tuple) else (value,) * times, schema)


# A height and a width.
Size = Annotated[Pair[Side], listed(2, Side | Pair[Side])]


class IndexSpec(TensorSpec):
    """Indices that count through `below` things, which lets later nodes size their outputs and catch a mismatch."""

    below: int
    # Of anchors: the cells in each level.
    cells: tuple[int, ...]

    @classmethod
    def bounded(cls, shape: tuple[int, ...], below: int, cells: tuple[int, ...] = ()) -> "IndexSpec":
        spec = cls("int64", shape)
        spec.below, spec.cells = below, cells
        return spec


def bound_of(spec: TensorSpec | None) -> int | None:
    return spec.below if isinstance(spec, IndexSpec) else None


def index_input(name: str, description: str, required: bool = False) -> Input:
    return Input(name, description, INTEGER_TYPES, required, "int64", (-1,))


def boxes_shape(specs: Specs) -> Shape:
    # A bare empty list cannot spell its second dimension.
    return (0, 4) if specs["boxes"].shape == (0,) else specs["boxes"].shape


def count_boxes(specs: Specs) -> int:
    if (shape := boxes_shape(specs))[1:] != (4,):
        raise wrong_shape("boxes", shape, "it must be [N, 4]")
    return shape[0]


def disagreement(specs: Specs, name: str, other: str, rule: str) -> ServiceError:
    return invalid(f"inputs.{name}", f"{name} is {specs[name]} and {other} is {specs[other]}, but {rule}.")


def require_rows(specs: Specs, rows: int, *names: str) -> None:
    for name in names:
        if name in specs and specs[name].shape != (rows,):
            raise wrong_shape(name, specs[name].shape, f"it must be [{rows}]")


def require_bound(specs: Specs, name: str, count: int, field: str, things: str) -> None:
    if (below := bound_of(specs.get(name))) not in (None, count):
        message = f"{field} has {count} {things}, but {name} refers to a tensor that has {below}."
        raise invalid(f"inputs.{field}", message)


def require_bearable(work: int, limit: int, what: str, field: str) -> None:
    """No kernel can be cancelled, so each primitive bounds how long one request can hold the device."""
    if work > limit:
        raise ServiceError(Code.TOO_LARGE, f"{what} is {work}, and the limit is {limit}.", field)


def require_inside(inputs: Mapping[str, Array], name: str, first: int, end: int) -> None:
    if (values := inputs.get(name)) is not None and (outside := (values < first) | (values >= end)).any():
        place = int(outside.argmax())
        rule = f"it must be from {first} to {end - 1}" if first < end else "there is nothing to choose from"
        message = f"Entry {place} of {name} is {values.flat[place]}, but {rule}."
        raise invalid(f"inputs.{name}", message)


def threshold_key(threshold: float | None) -> int:
    """As `score_key` in group.cl. With no threshold, only NaN fails."""
    if threshold is None:
        return 0
    bits = int((np.float32(threshold) + np.float32(0)).view(np.uint32))
    return bits ^ 0xFFFFFFFF if bits >> 31 else bits | 2**31


def above(scores: Array, threshold: float | None) -> Array:
    return ~np.isnan(scores) if threshold is None else scores > np.float32(threshold)


def exponential(values: Array) -> Array:
    """Cut off where float32 runs out, as in activations.cl."""
    inside = np.exp(np.clip(values, -87, 88).astype(np.float64)).astype(np.float32)
    return np.where(values > 88, np.float32(np.inf), np.where(values <= -87, np.float32(0), inside))


def sigmoid(values: Array) -> Array:
    shares: Array = 1 / (1 + exponential(-values))
    return shares


def sum_in_order(values: Array) -> Array:
    """Along the last axis, without NumPy's pairing, which rounds differently."""
    return np.cumsum(values, axis=-1)[..., -1]
