"""strided_slice: NumPy's basic indexing, spelled NumPy's way or TensorFlow's."""

import re
from collections.abc import Collection, Iterator
from types import EllipsisType
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator, Field, Strict

from ..errors import clipped, invalid
from ..fields import Count, Integer, Whole
from ..tensor import MAX_RANK, Array, Shape, TensorSpec, random_bits
from .copy.variants import COPY_VARIANTS
from .copy.view import Axis, View, row_major_steps
from .primitive import Arrays, Input, Parameters, Primitive, Sample, Specs, Types, Views, Workload

MAX_ENTRIES = 32

Entry = int | slice | EllipsisType | None

_INTEGER = re.compile(r"([+-]?)\s*([0-9]{1,40})")
_NONE = ("None", "newaxis", "np.newaxis", "numpy.newaxis", "tf.newaxis")
# Word processors and chat programs put these in place of what was typed.
_TYPOGRAPHY = str.maketrans({"\N{HORIZONTAL ELLIPSIS}": "...", "\N{MINUS SIGN}": "-", "\N{EN DASH}": "-"})


def parse_index(text: str) -> list[Entry]:
    """NumPy's notation, parsed as text and never evaluated."""
    text = text.translate(_TYPOGRAPHY).strip()
    for opening, closing in ("[]", "()"):
        if text.startswith(opening) and text.endswith(closing):
            text = text[1:-1].strip()
    return [_entry(part.strip()) for part in text.removesuffix(",").split(",")] if text else []


def _entry(text: str) -> Entry:
    if text in ("...", "Ellipsis"):
        return ...
    if text in _NONE:
        return None
    parts = [part.strip() for part in text.split(":")]
    if not text or len(parts) > 3 or not all(part in ("", "None") or _INTEGER.fullmatch(part) for part in parts):
        message = f"The entry {clipped(text)!r} must be an integer, start:stop:step, None or an ellipsis."
        raise invalid("params.index", message)
    numbers = [int("".join(number.groups())) if (number := _INTEGER.fullmatch(part)) else None for part in parts]
    return numbers[0] if len(numbers) == 1 else slice(*numbers)


def _bits(mask: object) -> object:
    if not isinstance(mask, list | tuple):
        return mask
    if len(mask) > MAX_ENTRIES or any(bit not in (0, 1) for bit in mask):
        raise ValueError(f"should be an integer, or a list of at most {MAX_ENTRIES} zeros and ones")
    return sum(int(bit) << position for position, bit in enumerate(mask))


# YAML and command lines make a number of an index such as 0.
Index = Annotated[
    str, Field(max_length=2048), BeforeValidator(lambda index: str(index) if type(index) is int else index)
]
Bit = Annotated[int, Strict(), Field(ge=0, le=1), Whole]
Mask = Annotated[Count, BeforeValidator(_bits, json_schema_input_type=Count | list[Bit])]
Bounds = Annotated[tuple[Integer, ...], Field(max_length=MAX_ENTRIES)]


class StridedSliceParameters(Parameters):
    index: Index | None = Field(
        None, description="NumPy's notation, such as `..., ::2, None, 0`, instead of all the other parameters."
    )
    begin: Bounds | None = Field(None, description="Where each entry starts; a negative value counts from the end.")
    end: Bounds | None = Field(None, description="Where each entry stops, exclusive.")
    strides: Bounds | None = Field(None, description="Each entry's step. Ones by default.")
    begin_mask: Mask = Field(0, description="Entries that ignore `begin`.")
    end_mask: Mask = Field(0, description="Entries that ignore `end`.")
    ellipsis_mask: Mask = Field(0, description="The entry that stands for all axes not otherwise named.")
    new_axis_mask: Mask = Field(0, description="Entries that insert an axis of length 1.")
    shrink_axis_mask: Mask = Field(0, description="Entries that take the one element at `begin` and drop the axis.")

    def blame(self, name: str) -> str:
        return "params.index" if self.index is not None else f"params.{name}"

    def entries(self) -> list[Entry]:
        if self.index is None:
            return self._masked_entries()
        for name, field in type(self).model_fields.items():
            if name != "index" and getattr(self, name) != field.default:
                raise invalid(f"params.{name}", f"{name} cannot be given with index, which replaces it.")
        return parse_index(self.index)

    def _masked_entries(self) -> list[Entry]:
        if self.begin is None or self.end is None:
            name = "begin" if self.begin is None else "end"
            raise invalid(f"params.{name}", f"{name} is required unless index is given.")
        strides = (1,) * len(self.begin) if self.strides is None else self.strides
        for name, bounds in (("end", self.end), ("strides", strides)):
            if len(bounds) != len(self.begin):
                message = f"{name} has {len(bounds)} entries, but it must have as many as begin, {len(self.begin)}."
                raise invalid(f"params.{name}", message)
        if self.ellipsis_mask.bit_count() > 1:
            message = f"ellipsis_mask is {self.ellipsis_mask}, but only one bit may be set."
            raise invalid("params.ellipsis_mask", message)
        entries: list[Entry] = []
        for position, (begin, end, stride) in enumerate(zip(self.begin, self.end, strides, strict=True)):
            bit = 1 << position
            if self.ellipsis_mask & bit:
                entries.append(...)
            elif self.new_axis_mask & bit:
                entries.append(None)
            elif self.shrink_axis_mask & bit:
                if stride <= 0:
                    raise invalid("params.strides", f"Stride {stride} shrinks an axis, so it must be positive.")
                entries.append(begin)
            else:
                start, stop = None if self.begin_mask & bit else begin, None if self.end_mask & bit else end
                entries.append(slice(start, stop, stride))
        return entries


def _resolve(params: StridedSliceParameters, shape: Shape) -> tuple[int, list[Axis]]:
    """The first source element, and a length and a step for each axis of the output."""
    entries = params.entries()
    if entries.count(...) > 1:
        raise invalid("params.index", f"The index has {entries.count(...)} ellipses, but only one is allowed.")
    named = sum(isinstance(entry, int | slice) for entry in entries)
    if named > len(shape):
        raise invalid(params.blame("begin"), f"The slice indexes {named} axes, but data has only {len(shape)}.")
    if ... not in entries:
        entries.append(...)
    position = entries.index(...)
    entries[position : position + 1] = [slice(None)] * (len(shape) - named)

    start, axes = 0, []
    source_axes = enumerate(zip(shape, row_major_steps(shape), strict=True))
    for entry in entries:
        if entry is None:
            axes.append(Axis(1, 0))
            continue
        number, (length, step) = next(source_axes)
        if isinstance(entry, slice):
            if entry.step == 0:
                raise invalid(params.blame("strides"), f"The stride on axis {number} is 0, which is not allowed.")
            taken = range(length)[entry]
            start += taken.start * step
            axes.append(Axis(len(taken), taken.step * step))
        elif isinstance(entry, int):
            if not -length <= entry < length:
                raise invalid(params.blame("begin"), f"Index {entry} is outside axis {number}, of length {length}.")
            start += entry % length * step
    if len(axes) > MAX_RANK:
        raise invalid(params.blame("new_axis_mask"), f"The output has rank {len(axes)}, and the limit is {MAX_RANK}.")
    return start, axes


class StridedSlice(Primitive[StridedSliceParameters]):
    name = "strided_slice"
    summary = "Crops, steps through, flips, or adds and drops axes of a tensor."
    inputs = (Input("data", "The tensor to slice, of any type and of rank 0 to 8."),)
    variants = COPY_VARIANTS
    example: ClassVar[dict[str, Any]] = {
        "inputs": {"data": {"dtype": "int32", "shape": [2, 4], "data": [0, 1, 2, 3, 4, 5, 6, 7]}},
        "params": {"index": "..., ::-2"},
    }

    def check(self, params: StridedSliceParameters, dtypes: Types) -> str | None:
        params.entries()
        return dtypes["data"]

    def infer(self, params: StridedSliceParameters, specs: Specs) -> TensorSpec:
        _, axes = _resolve(params, specs["data"].shape)
        return TensorSpec(specs["data"].dtype, tuple(axis.length for axis in axes))

    def lower(self, params: StridedSliceParameters, specs: Specs) -> Views:
        return Views("data", (View.of(*_resolve(params, specs["data"].shape)),))

    def row_inputs(self, params: StridedSliceParameters, specs: Specs) -> Collection[str]:
        entries = params.entries()
        if sum(isinstance(entry, int | slice) for entry in entries) == len(specs["data"].shape):
            entries = [entry for entry in entries if entry is not ...]
        first = entries[0] if entries else ...
        whole = isinstance(first, slice) and not first.start and first.stop is None and first.step in (None, 1)
        return specs if whole or first is ... else ()

    def define(self, params: StridedSliceParameters, inputs: Arrays) -> Array:
        entries = params.entries()
        # With an ellipsis NumPy returns an array even at rank 0, so that no value passes through a scalar.
        return inputs["data"][tuple(entries if ... in entries else [*entries, ...])]

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        for dtype, shape, index in (
            ("uint8", (2, 21, 67, 3), "..., ::-1"),
            ("float16", (3, 50, 85), "..., 5:"),
            ("float32", (2, 3, 38, 90), "..., ::2, 1::2"),
            ("int64", (4, 9, 31), "-1:0:-1, None, 2, ::-3"),
        ):
            yield Sample({"index": index}, {"data": random_bits(TensorSpec(dtype, shape), random)})

    def workloads(self, batch: int) -> Iterator[Workload]:
        for shape, index in (
            ((3, 1024, 1024), "..., ::2, ::2"),
            ((25200, 85), "..., 5:"),
            ((720, 1280, 3), "..., ::-1"),
            ((25200, 86), "..., 5:"),
            ((3, 1024, 1024), "..., 7:-8, 7:-8"),
            ((100_000, 85), "..., :4"),
        ):
            for dtype, images in (("float32", 3), ("uint8", 12), ("float16", 6)):
                yield Workload({"index": index}, {"data": TensorSpec(dtype, (images * batch, *shape))})
