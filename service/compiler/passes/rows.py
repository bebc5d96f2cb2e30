"""Makes one launch of the pads, rolls, crops and windows that only move whole tokens, as Swin's do."""

from math import prod
from typing import NamedTuple

import numpy as np

from ...graph.budget import can_spare
from ...graph.expressions import reshape
from ...graph.fused_layers import Rearranging
from ...graph.layers import Convolving, Joining, Reducing, Reshaping, Slicing, Transposing
from ...graph.values import Layer, LayerGraph, Readers, Value, apply, constant
from ...kernels.network.strided import Strided
from ...tensor import Array
from .views import keeps_rows


class _Moved(NamedTuple):
    # The value whose rows these are.
    root: Value
    layout: Strided
    # What the moves would take as they are.
    launches: int


def _has_dense_rows(value: Value) -> bool:
    if isinstance(layer := value.layer, Reducing):
        return layer.mode == "layer_norm" and layer.axis == value.rank - 1 > 0
    return isinstance(layer, Convolving) and layer.window is None


def _is_zero(value: Value) -> bool:
    return (
        value.array is not None
        and not value.array[tuple(slice(None if step else 1) for step in value.array.strides)].any()
    )


def _moved(value: Value, known: dict[Value, _Moved]) -> _Moved | None:
    layer, source = value.layer, known.get(value.inputs[0])
    if isinstance(layer, Reshaping | Transposing | Slicing) and source and keeps_rows(value):
        layout = layer.view(source.layout)
        return _Moved(source.root, layout or value.layout(), source.launches + (layout is None))
    if not isinstance(layer, Joining) or layer.axis == value.rank - 1:
        return None
    parts = [known[each] for each in value.inputs if each in known]
    if len({each.root for each in parts}) != 1 or not all(each in known or _is_zero(each) for each in value.inputs):
        return None
    return _Moved(parts[0].root, value.layout(), max(each.launches for each in parts) + 1)


def _tables(known: dict[Value, _Moved], roots: set[Value]) -> dict[Value, Array]:
    """For each value that has the rows of one of these: which row is where, with a last axis of length 1."""
    tables: dict[Value, Array] = {}
    for value in (each for each, moved in known.items() if moved.root in roots):
        shape = (*value.shape[:-1], 1)
        if value in roots:
            tables[value] = np.arange(prod(shape), dtype=np.int32).reshape(shape)
        elif isinstance(value.layer, Reshaping):
            tables[value] = tables[value.inputs[0]].reshape(shape)
        elif value.layer:
            parts = (
                tables[each] if each in tables else np.full((*each.shape[:-1], 1), -1, np.int32)
                for each in value.inputs
            )
            tables[value] = value.layer.define(*parts)
    return tables


def rearrange_rows(graph: LayerGraph) -> LayerGraph:
    known: dict[Value, _Moved] = {}
    # Those that something reads other than to move their rows again.
    ends = set(graph.outputs.values())
    for value in graph.layers():
        if moved := _moved(value, known):
            known[value] = moved
            continue
        ends.update(value.inputs)
        if _has_dense_rows(value):
            known[value] = _Moved(value, value.layout(), 0)
    by_root: dict[Value, list[Value]] = {}
    for value in (each for each in known if each in ends):
        by_root.setdefault(known[value].root, []).append(value)

    def can_come_last(root: Value) -> bool:
        """A linear layer that comes after the move can still take a residual."""
        return root.layer == Convolving(None) and len(by_root[root]) == 1

    chosen = {end for root, own in by_root.items() for end in own if known[end].launches > (not can_come_last(root))}
    roots = {known[end].root for end in chosen}
    if not chosen or not can_spare(
        sum(16 * prod(each.shape[:-1]) for each, moved in known.items() if moved.root in roots)
    ):
        return graph
    tables, new = _tables(known, roots), dict[Value, Value]()

    def rule(original: Value, value: Value, readers: Readers) -> Value | None:
        new[original] = value
        if original not in chosen:
            return None
        source, table = new[root := known[original].root], tables[original].reshape(-1)
        comes_last = can_come_last(root) and table.min() >= 0 and table.size <= prod(root.shape[:-1])
        rows = source.inputs[0] if comes_last else source
        moved = apply(Rearranging(), reshape(rows, (prod(rows.shape[:-1]), rows.shape[-1])), constant(table))
        moved.name = value.name
        moved = reshape(moved, (*value.shape[:-1], rows.shape[-1]))
        if comes_last:
            moved = apply(Convolving(None), moved, *source.inputs[1:])
            moved.name = source.name
        return moved

    return graph.rewritten_by_original(Layer, rule)
