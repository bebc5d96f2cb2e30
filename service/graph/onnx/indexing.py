"""Operators that read or write where indices say."""

from math import prod

import numpy as np

from ...kernels.network.indexing import scatter
from ...kernels.network.range_check import Domain
from ..budget import spend
from ..expressions import (
    axis_of,
    broadcast,
    cast,
    chosen_along,
    elements_along,
    gathered,
    join,
    moved_last,
    places,
    reshape,
    take,
    where,
)
from ..layers import Joining, require, spliced
from ..typed_layers import Calling, Scattering
from ..values import Value, apply, constant, require_allowed
from .operator import operator

_SCATTERS = {"none": "copy", "add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


@operator("Gather", variables=2)
def gather(value: Value, indices: Value, *, axis: int = 0) -> Value:
    length = value.shape[axis := axis_of(axis, value.rank)]
    if indices.array is not None and 0 < indices.spec.size <= length:
        require_allowed(indices, Domain.of_indices((length,)))
        chosen = indices.array.reshape(-1).astype(np.int64) % length
        step = int(chosen[1] - chosen[0]) if len(chosen) > 1 else 1
        if step and (len(chosen) < 3 or (np.diff(chosen) == step).all()):
            taken = take(value, {axis: range(int(chosen[0]), int(chosen[-1]) + step, step)})
            return reshape(taken, spliced(value.shape, axis, *indices.shape))
    return chosen_along(value, indices, axis)


@operator("GatherElements", variables=2)
def gather_elements(value: Value, indices: Value, *, axis: int = 0) -> Value:
    return elements_along(value, indices, axis_of(axis, value.rank))


def _after_zero(indices: Value) -> Value | None:
    """Of one tuple that is joined from a constant 0 and other indices, those others."""
    if indices.layer != Joining(1) or indices.rank != 2 or indices.shape[0] != 1:
        return None
    first, *others = indices.inputs
    return join(others, 1) if others and first.is_constant and first.known.tolist() == [[0]] else None


@operator("GatherND", variables=2)
def gather_nd(value: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    end = batch_dims + indices.shape[-1]
    fits = 0 <= batch_dims < indices.rank and end <= value.rank
    fits &= indices.shape[:batch_dims] == value.shape[:batch_dims]
    require(fits, f"its indices, {indices.spec}, do not fit {value.spec}")
    if not batch_dims and value.shape[0] == 1 and (others := _after_zero(indices)):
        # PyTorch names the one row of a batch by its number. With that left out, requests can run as a batch.
        indices, batch_dims = others, 1
    batch, rest = prod(value.shape[:batch_dims]), prod(value.shape[end:])
    source = moved_last(value, *range(batch_dims, end))
    found = gathered(
        reshape(source, (batch, 1, rest, *value.shape[batch_dims:end])),
        reshape(indices, (batch, prod(indices.shape[batch_dims:-1]), 1, indices.shape[-1])),
    )
    return reshape(found, indices.shape[:-1] + value.shape[end:])


@operator("ScatterND", variables=3, reduction=_SCATTERS)
def scatter_nd(value: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    *leading, depth = indices.shape
    fits = depth <= value.rank and updates.shape == (*leading, *value.shape[depth:])
    require(fits, f"its indices, {indices.spec}, and its updates, {updates.spec}, do not fit {value.spec}")
    if not updates.spec.size:
        return value
    count, lengths, columns = prod(leading), value.shape[:depth] or (1,), prod(value.shape[depth:])
    tuples = cast(reshape(indices, (count, depth)), "int64") if depth else broadcast(places(1), (count, 1))
    rows = reshape(updates, (count, columns))
    if tuples.array is None or reduction != "none" or (value.is_constant and updates.is_constant):
        table = reshape(value, (*lengths, columns))
        return reshape(apply(Scattering(_SCATTERS[reduction]), table, tuples, rows), value.shape)
    # PyTorch exports assignment to a slice like this. As a gather, every row can be written at once.
    require_allowed(tuples, Domain.of_indices(lengths))
    spend(16 * (total := prod(lengths)))
    sources = scatter(np.arange(total).reshape(lengths), tuples.array, total + np.arange(count), "copy")
    both = join([reshape(value, (total, columns)), rows], 0)
    return reshape(chosen_along(both, constant(sources.reshape(-1)), 0), value.shape)


@operator("ScatterElements", variables=3, reduction=_SCATTERS)
def scatter_elements(value: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none") -> Value:
    require(indices.rank == value.rank, f"its indices, {indices.spec}, must have the rank of {value.spec}")
    parts = [broadcast(places(length, each, value.rank), indices.shape) for each, length in enumerate(indices.shape)]
    parts[axis_of(axis, value.rank)] = cast(indices, "int64")
    tuples = join([reshape(part, (*indices.shape, 1)) for part in parts], value.rank)
    return scatter_nd(value, tuples, updates, reduction=reduction)


@operator("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    off, on = values.known.reshape(2).tolist()
    given = {"depth": int(depth.known.item()), "axis": axis, "negative_indices": "wrap"}
    if (off, on) == (0, 1):
        return apply(Calling.of("one_hot", given | {"dtype": values.spec.dtype}, "indices"), indices)
    is_on = apply(Calling.of("one_hot", given | {"dtype": "bool"}, "indices"), indices)
    return where(is_on, constant(values.known.flat[1]), constant(values.known.flat[0]))
