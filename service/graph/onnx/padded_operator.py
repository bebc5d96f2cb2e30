"""The table of operators that make lengths which depend on the data, or do more with one than pass it on.

Each takes the graph's `Padding` and the node before its inputs. It raises `MixedPlacesError` for what it cannot do at
a capacity. The counts are then read back, and the node is translated for their numbers.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..lengths import Entry, Length, capacity_of
from ..padding import MixedPlacesError, Padding, require_apart
from ..questions import Question, UnansweredError
from ..values import Value, constant
from .operator import ANY, OPERATORS, OnnxNode, Operator, Tensors

Results = Sequence[Value | Tensors]
Rule = Callable[..., Value | Results]

_MOST_READ_BACK = 4096


class PaddedOperator(NamedTuple):
    translate: Rule
    # Whether it serves inputs of fixed lengths too, since it makes a length itself.
    is_source: bool


PADDED_OPERATORS: dict[str, PaddedOperator] = {}


def padded_operator(*names: str) -> Callable[[Rule], Rule]:
    """For operators that are in the plain table too."""

    def register(translate: Rule) -> Rule:
        PADDED_OPERATORS.update(dict.fromkeys(names, PaddedOperator(translate, False)))
        return translate

    return register


def source_operator(
    name: str, *attributes: str, outputs: int = 1, **choices: Sequence[object]
) -> Callable[[Rule], Rule]:
    def register(translate: Rule) -> Rule:
        PADDED_OPERATORS[name] = PaddedOperator(translate, True)
        OPERATORS[name] = Operator(
            translate, ANY, outputs, choices, frozenset(), frozenset({*attributes, *choices}), True
        )
        return translate

    return register


def tensors_in(items: Sequence[Value | Tensors | None]) -> list[Value]:
    return [each for item in items if item is not None for each in (item if isinstance(item, Tensors) else [item])]


def require_known(padding: Padding, values: Sequence[Value | None]) -> None:
    """Has the elements of those that are no constants read back."""
    unknown = [each for each in values if each is not None and (not each.is_constant or each in padding.lengths)]
    if counts := list(padding.counts_in(unknown)):
        raise UnansweredError.for_counts("number", counts)
    if large := [each.spec for each in unknown if each.spec.size > _MOST_READ_BACK]:
        raise ValueError(f"planning must know its input of {large[0]}, which the network's inputs decide")
    if unknown:
        raise UnansweredError(Question("elements", each) for each in unknown)


def plain(padding: Padding, node: OnnxNode, *inputs: Value | Tensors | None) -> Results:
    """As if every length were fixed."""
    known, attributes = OPERATORS[node.operator], node.attributes
    if len(inputs) > known.variables:
        require_known(padding, [*tensors_in(inputs[known.variables :])])
    given = (node, *inputs) if known.takes_node else inputs
    found = known.translate(*given, **{name: attributes[name] for name in attributes.keys() & known.keywords})
    return [found] if isinstance(found, Value) else found


def followed(padding: Padding, node: OnnxNode, *inputs: Value | Tensors | None) -> list[Value]:
    """For an operator that only passes lengths on."""
    given, found = tensors_in(inputs), plain(padding, node, *inputs)
    results = [padding.followed(each, given) for each in tensors_in(found[: len(node.outputs)])]
    if any(each in padding.lengths for each in given):
        # One that has none was made from a capacity, as if that were the length.
        require_apart(all(each in padding.lengths for each in results))
    return results


def entries_in(padding: Padding, value: Value) -> list[Entry]:
    if (entries := padding.entries_of(value)) is None:
        require_known(padding, [value])
        raise MixedPlacesError
    return list(entries.flat)


def lengths_in(padding: Padding, value: Value) -> list[Entry]:
    """Its entries, in the form that axes have."""
    lengths = [padding.arithmetic.of_axis(each) for each in entries_in(padding, value)]
    require_apart(all(each is not None and not (isinstance(each, Length) and each.capacity < 2) for each in lengths))
    return [each for each in lengths if each is not None]


def at_capacity(entries: Sequence[Entry]) -> Value:
    return constant(np.array(list(map(capacity_of, entries)), np.int64))
