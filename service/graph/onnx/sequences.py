"""Operators on sequences of tensors, which planning sees through."""

from itertools import accumulate, pairwise

from ..expressions import axis_of, filled, join, reshape, take, without
from ..layers import require
from ..values import Value
from .operator import ANY, Tensors, integers, operator


def _place(tensors: Tensors, position: Value | None, spare: int = 0) -> int:
    """By default, the last."""
    place = len(tensors) - 1 + spare if position is None else integers(position)[0]
    require(-len(tensors) <= place < len(tensors) + spare, f"it names place {place} in a sequence of {len(tensors)}")
    return place + len(tensors) * (place < 0)


@operator("SequenceEmpty", "SequenceConstruct", variables=ANY, also=("dtype",))
def sequence_of(*values: Value) -> list[Tensors]:
    return [Tensors(values)]


@operator("SequenceInsert", variables=2)
def inserted(tensors: Tensors, value: Value, position: Value | None = None) -> list[Tensors]:
    place = _place(tensors, position, 1)
    return [Tensors((*tensors[:place], value, *tensors[place:]))]


@operator("SequenceErase")
def erased(tensors: Tensors, position: Value | None = None) -> list[Tensors]:
    place = _place(tensors, position)
    return [Tensors(tensors[:place] + tensors[place + 1 :])]


@operator("SequenceAt")
def member(tensors: Tensors, position: Value) -> Value:
    return tensors[_place(tensors, position)]


@operator("SequenceLength")
def length_of(tensors: Tensors) -> Value:
    return filled((), len(tensors), "int64")


@operator("ConcatFromSequence")
def concatenated(tensors: Tensors, *, axis: int, new_axis: int = 0) -> Value:
    require(tensors, "its sequence is empty")
    axis = axis_of(axis, tensors[0].rank + bool(new_axis))
    return join(
        [reshape(each, (*each.shape[:axis], *[1] * bool(new_axis), *each.shape[axis:])) for each in tensors], axis
    )


@operator("SplitToSequence")
def split_to_sequence(value: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensors]:
    length, sizes = value.shape[axis := axis_of(axis, value.rank)], integers(split) if split else [1]
    bounds = [*accumulate(sizes, initial=0)] if split and split.rank else [*range(0, length, sizes[0]), length]
    require(bounds[-1] == length and bounds == sorted(bounds), f"its parts do not make up {value.spec}")
    parts = (take(value, {axis: range(first, end)}) for first, end in pairwise(bounds))
    return [Tensors(each if split or keepdims else without(each, [axis]) for each in parts)]
