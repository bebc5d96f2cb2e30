"""ONNX Runtime's operators for attention, as ONNX's own."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from ..expressions import binary, cast, compared, filled, number_like, places, product, reshape, take, where
from ..layers import require
from ..values import Value
from .operator import ANY, Lengths, OnnxNode, operator
from .products import attention
from .quantised_products import dequantised_product

# What `_attended` reads from the node.
_ATTRIBUTES = ("num_heads", "mask_filter_value", "scale", "unidirectional")
_NO_CACHE = "it has a cache of past keys and values"


def _visible(mask: Value, batch: int, length: int, count: int) -> Value:
    """Which of `count` keys each of `length` queries may see, with an axis for the heads."""
    if mask.shape in ((batch, count), (batch, length, count)):
        rows = reshape(mask, (batch, 1, length if mask.rank == 3 else 1, count))
        return compared("less", number_like(rows, 0), rows)
    require(mask.shape in ((batch,), (2 * batch,)), f"its mask, {mask.spec}, is of a form that is not supported")
    # Where each row's keys end, and then perhaps where they start.
    ends, *starts = (
        reshape(take(mask, {0: range(first, first + batch)}), (batch, 1, 1, 1))
        for first in range(0, mask.shape[0], batch)
    )
    keys = cast(places(count, 3, 4), mask.spec.dtype)
    is_before = compared("less", keys, ends)
    return binary("minimum", is_before, compared("less_equal", starts[0], keys)) if starts else is_before


def _attended(node: OnnxNode, parts: Sequence[Value], mask: Value | None, bias: Value | None) -> Value:
    """The parts are the queries, the keys and the values. A hidden key's score is only lowered, by a finite amount."""
    given, (batch, length, _), count = node.attributes, parts[0].shape, parts[1].shape[-2]
    if mask:
        lowered = filled((), given.get("mask_filter_value", -10000))
        padding = where(_visible(mask, batch, length, count), filled((), 0), lowered)
        bias = binary("add", padding, bias) if bias else padding
    is_causal, heads = given.get("unidirectional", 0), given["num_heads"]
    require(not is_causal or length == count, f"it is unidirectional, with {length} queries for {count} keys")
    queries, keys, values = parts
    scale = given.get("scale") or None
    return attention(
        queries, keys, values, bias, is_causal=is_causal, kv_num_heads=heads, q_num_heads=heads, scale=scale
    )


def _apart(joined: Value, widths: Lengths = None) -> list[Value]:
    ends = list(accumulate(widths or [joined.shape[-1] // 3] * 3))
    require(len(ends) == 3 and ends[-1] == joined.shape[-1], f"{joined.spec} is not of queries, keys and values")
    return [take(joined, {joined.rank - 1: range(*each)}) for each in pairwise((0, *ends))]


@operator("com.microsoft.Attention", variables=ANY, do_rotary=(0,), past_present_share_buffer=(0,), also=_ATTRIBUTES)
def projected_attention(
    node: OnnxNode,
    source: Value,
    weights: Value,
    biases: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_length: Value | None = None,
    *,
    qkv_hidden_sizes: Lengths = None,
) -> Value:
    require(not (past or past_length), _NO_CACHE)
    joined = product(source, weights)
    joined = binary("add", joined, biases) if biases else joined
    return _attended(node, _apart(joined, qkv_hidden_sizes), mask, attention_bias)


@operator("com.microsoft.QAttention", variables=ANY, do_rotary=(0,), past_present_share_buffer=(0,), also=_ATTRIBUTES)
def quantised_attention(
    node: OnnxNode,
    source: Value,
    weights: Value,
    biases: Value,
    source_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    source_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
) -> Value:
    require(not past, _NO_CACHE)
    joined = dequantised_product(source, weights, source_scale, weight_scale, source_zero, weight_zero, biases)
    return _attended(node, _apart(joined), mask, None)


@operator("com.microsoft.MultiHeadAttention", variables=ANY, also=_ATTRIBUTES)
def multi_head_attention(
    node: OnnxNode,
    queries: Value,
    keys: Value | None = None,
    values: Value | None = None,
    biases: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    *cache: Value | None,
) -> Value:
    require(not any(cache), _NO_CACHE)
    if not (keys and values and queries.rank == 3):
        raise ValueError("its queries, keys and values are packed together, which is not supported")
    parts = [queries, keys, values]
    if biases:
        require(keys.rank == values.rank == 3, "it has a bias for keys and values that are split into heads")
        own = _apart(biases, [each.shape[-1] for each in parts])
        parts = [binary("add", *pair) for pair in zip(parts, own, strict=True)]
    return _attended(node, parts, mask, attention_bias)
