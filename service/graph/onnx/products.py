"""Matrix products, sums of products by Einstein's notation, attention and rotary embeddings."""

from collections import Counter
from math import inf, prod
from typing import NamedTuple

from ..expressions import (
    binary,
    broadcast,
    chosen_along,
    compared,
    join,
    moved_last,
    number_like,
    places,
    product,
    reduction,
    reshape,
    scaled,
    take,
    transpose,
    unary,
    where,
)
from ..layers import Reducing, require
from ..values import Value, apply
from .operator import ANY, operator

operator("MatMul", variables=2)(product)


@operator("Gemm", variables=3)
def gemm(
    left: Value,
    right: Value,
    addend: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Value:
    require(right.rank == 2, f"its second input, {right.spec}, is not a matrix")
    left, right = (
        moved_last(each, each.rank - 2) if turned and each.rank > 1 else each
        for each, turned in ((left, transA), (right, transB))
    )
    result = scaled(product(left, right), alpha)
    return binary("add", result, scaled(addend, beta)) if addend and beta else result


class _Term(NamedTuple):
    value: Value
    # A label for each axis. Those of an ellipsis are digits, which count from its end.
    labels: str

    def lengths(self, labels: str) -> list[int]:
        return [self.value.shape[self.labels.index(label)] for label in labels]

    def ordered(self, labels: str) -> Value:
        return transpose(self.value, map(self.labels.index, labels))

    def summed(self, kept: str) -> "_Term":
        """Over every label but these."""
        labels = "".join(label for label in self.labels if label in kept)
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return _Term(reshape(reduction("sum", self.value, axes), self.lengths(labels)), labels) if axes else self


def _term(value: Value, subscripts: str) -> _Term:
    """With each repeated label made one, by taking the diagonal."""
    spare = value.rank - len(subscripts.replace("...", ""))
    labels = subscripts.replace("...", "76543210"[8 - spare :] if spare > 0 else "")
    require(len(labels) == value.rank, f"its equation does not fit {value.spec}")
    while repeated := [label for label in labels if labels.count(label) > 1]:
        axes = labels.index(repeated[0]), labels.rindex(repeated[0])
        *others, length, same = (turned := moved_last(value, *axes)).shape
        require(length == same, f"{value.spec} has no diagonal")
        value = take(reshape(turned, (*others, length**2)), {len(others): range(0, length**2, length + 1)})
        labels = "".join(label for axis, label in enumerate(labels) if axis not in axes) + repeated[0]
    return _Term(value, labels)


def _contracted(left: _Term, right: _Term, kept: str) -> _Term:
    left, right = left.summed(kept + right.labels), right.summed(kept + left.labels)
    shared = [label for label in left.labels if label in right.labels]
    batch, inner = ("".join(label for label in shared if (label in kept) == stays) for stays in (True, False))
    rows, columns = ("".join(label for label in each.labels if label not in shared) for each in (left, right))
    depths = [max(pair) if 0 not in pair else 0 for pair in zip(left.lengths(inner), right.lengths(inner), strict=True)]
    first = broadcast(left.ordered(batch + rows + inner), left.lengths(batch + rows) + depths)
    second = broadcast(right.ordered(batch + inner + columns), right.lengths(batch) + depths + right.lengths(columns))
    first = reshape(first, (*left.lengths(batch), prod(left.lengths(rows)), prod(depths)))
    second = reshape(second, (*right.lengths(batch), prod(depths), prod(right.lengths(columns))))
    sums = product(first, second) if inner else binary("multiply", first, second)
    shape = (*sums.shape[:-2], *left.lengths(rows), *right.lengths(columns))
    return _Term(reshape(sums, shape), batch + rows + columns)


@operator("Einsum", variables=ANY)
def einsum(*values: Value, equation: str) -> Value:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    letters = (given + wanted).replace("...", "").replace(",", "")
    require(len(equation) < 256 and all(map(str.isalpha, letters)), "its equation is not one of letters")
    terms = [_term(value, subscripts) for value, subscripts in zip(values, given.split(","), strict=True)]
    ellipsis = "".join(sorted({label for term in terms for label in term.labels if label.isdigit()}, reverse=True))
    if not arrow:
        wanted = "..." + "".join(sorted(label for label, count in Counter(letters).items() if count == 1))
    result, wanted = terms[0], wanted.replace("...", ellipsis)
    for place, term in enumerate(terms[1:], 2):
        result = _contracted(result, term, wanted + "".join(later.labels for later in terms[place:]))
    return result.summed(wanted).ordered(wanted)


def _heads(value: Value, count: int) -> Value:
    """As [batch, heads, length, depth]."""
    if value.rank == 4:
        return value
    batch, length, width = value.shape
    return transpose(reshape(value, (batch, length, count, width // count)), (0, 2, 1, 3))


def _like(given: Value, heads: Value) -> Value:
    """With the heads joined again, if they were given so."""
    batch, count, length, depth = heads.shape
    return heads if given.rank == 4 else reshape(transpose(heads, (0, 2, 1, 3)), (batch, length, count * depth))


@operator(
    "Attention",
    variables=4,
    left_window_size=(-1,),
    right_window_size=(-1,),
    softmax_precision=(1, 10, 16),
    also=("qk_matmul_output_mode",),
)
def attention(
    queries: Value,
    keys: Value,
    values: Value,
    mask: Value | None = None,
    *cache: Value | None,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
) -> Value:
    """`qk_matmul_output_mode` is of a later output, which is refused."""
    require(not any(cache), "it has a cache of past keys and values")
    batch, heads, length, depth = (split := _heads(queries, q_num_heads)).shape

    def for_each_head(value: Value) -> Value:
        _, own, *rest = (value := _heads(value, kv_num_heads)).shape
        copies = broadcast(reshape(value, (batch, own, 1, *rest)), (batch, own, heads // own, *rest))
        return reshape(copies, (batch, heads, *rest))

    scores = product(split, transpose(for_each_head(keys), (0, 1, 3, 2)))
    scores = scaled(scores, depth**-0.5 if scale is None else scale)
    if softcap:
        scores = scaled(unary("tanh", scaled(scores, 1 / softcap)), softcap)
    zero, hidden, count = number_like(scores, 0), number_like(scores, -inf), scores.shape[3]
    if mask:
        require(mask.shape[-1:] in ((count,), ()), f"its mask, {mask.spec}, is not for {count} keys")
        mask = where(mask, zero, hidden) if mask.spec.dtype == "bool" else mask
    if is_causal:
        mask = where(compared("less_equal", places(count, 1, 2), places(length, 0, 2)), mask or zero, hidden)
    weights = apply(Reducing("softmax", 3, 1.0), binary("add", scores, mask) if mask else scores)
    mixed = product(weights, for_each_head(values))
    if mask:
        # A query that may see no key gives zeros.
        mixed = where(compared("equal", reduction("max", mask, range(mask.rank)[-1:]), hidden), zero, mixed)
    return _like(queries, mixed)


@operator("RotaryEmbedding", variables=4, interleaved=(0, 1))
def rotary_embedding(
    value: Value,
    cosines: Value,
    sines: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    *leading, depth = (split := _heads(value, num_heads)).shape
    half, odd = divmod(width := rotary_embedding_dim or depth, 2)
    require(0 < width <= depth and not odd, f"it cannot turn {width} of a head's {depth} channels in pairs")

    def for_each_head(table: Value) -> Value:
        table = chosen_along(table, positions, 0) if positions else table
        require(table.rank == 3 and table.shape[2] == half, f"its angles, {table.spec}, are not for {half} pairs")
        return reshape(table, (table.shape[0], 1, *table.shape[1:]))

    cosines, sines, turning = for_each_head(cosines), for_each_head(sines), take(split, {3: range(width)})
    sides = (range(0, width, 2), range(1, width, 2)) if interleaved else (range(half), range(half, width))
    first, second = (take(turning, {3: each}) for each in sides)
    parts = [
        binary("subtract", binary("multiply", first, cosines), binary("multiply", second, sines)),
        binary("add", binary("multiply", first, sines), binary("multiply", second, cosines)),
    ]
    if interleaved:
        parts = [reshape(join([reshape(each, (*leading, half, 1)) for each in parts], 4), turning.shape)]
    turned = join([join(parts, 3), take(split, {3: range(width, depth)})], 3)
    require(turned.shape == split.shape, f"its angles, {cosines.spec}, do not fit {value.spec}")
    return _like(value, turned)
