"""Where a file pools each box from one level of a pyramid, with a RoiAlign for each level."""

from collections.abc import Mapping
from math import log2

import numpy as np

from ...kernels.pyramid_roi_align.levels import MAX_LEVELS, thresholds
from ...kernels.pyramid_roi_align.parameters import level_rule
from ..expressions import take, transpose
from ..layers import CHANNELS_FIRST, CHANNELS_LAST, require
from ..padding import Padding, require_apart
from ..typed_layers import Calling
from ..values import Value, apply
from .boxes import pooling_params
from .operator import OnnxNode
from .padded_operator import source_operator
from .probing import Prober

# No file can name it, since `unsupported` sees a file before this is put in.
_POOLING = "\0PyramidRoiAlign"


@source_operator(_POOLING)
def pool_by_level(padding: Padding, node: OnnxNode, boxes: Value, *maps: Value) -> Value:
    require(boxes.shape[1:] == (4,), f"its boxes, {boxes.spec}, must be rows of four")
    rows, columns = padding.of(boxes)
    require_apart(not (columns or padding.involves(maps)))
    padding.require_fitted([rows])
    layer = Calling.of("pyramid_roi_align", dict(node.attributes), "boxes", *(f"p{each}" for each in range(len(maps))))
    images = (transpose(take(each, {0: range(1)}), CHANNELS_LAST) for each in maps)
    pooled = transpose(apply(layer, padding.filled_past(boxes, [0], 0), *images), CHANNELS_FIRST)
    return padding.marked(pooled, [rows, *pooled.shape[1:]]) if rows else pooled


def _scattered_pools(node: OnnxNode, makers: Mapping[str, OnnxNode]) -> list[OnnxNode]:
    """The RoiAligns whose results this node and those like it before it put in their places, from the first."""
    pools: list[OnnxNode] = []
    scatter: OnnxNode | None = node
    while scatter and scatter.operator in ("ScatterElements", "ScatterND") and len(scatter.inputs) == 3:
        pool = makers.get(scatter.inputs[2])
        pool = makers.get(pool.inputs[0]) if pool and pool.operator == "Cast" and pool.inputs else pool
        if not (pool and pool.operator == "RoiAlign" and len(pool.inputs) == 3) or len(pools) == MAX_LEVELS:
            return []
        pools.insert(0, pool)
        scatter = makers.get(scatter.inputs[0])
    return pools


def _reporting(pool: OnnxNode, level: int) -> list[OnnxNode]:
    """In a pool's place: nodes that give the level, the image and the box that it was asked for, as six channels."""

    def node(operator: str, *inputs: str, output: str = "", **attributes: object) -> OnnxNode:
        return OnnxNode(pool.name, operator, pool.opset, inputs, (output or f"\0{level} {operator}",), attributes)

    image = node("Cast", pool.inputs[2], to=1)
    column = node("Unsqueeze", *image.outputs, axes=[1])
    levels = node("Add", *column.outputs, f"\0level {level}")
    joined = node("Concat", *levels.outputs, *column.outputs, pool.inputs[1], axis=1)
    return [image, column, levels, joined, node("Unsqueeze", *joined.outputs, output=pool.outputs[0], axes=[2, 3])]


def pooling_by_level(prober: Prober, last: OnnxNode) -> OnnxNode:
    """The node itself, unless it ends a stretch that takes each box from the level that its convention gives it."""
    if len(pools := _scattered_pools(last, prober.makers)) < 2:
        return last
    params, strides = pooling_params(pools[0]), [1 / each.attributes.get("spatial_scale", 1.0) for each in pools]
    if any(pooling_params(each) != params for each in pools) or not all(
        each >= 1 and log2(each) % 1 == 0 for each in strides
    ):
        return last
    rule = level_rule("detectron2" if params["convention"] == "detectron2" else "torchvision", strides)
    areas = np.outer([1, *thresholds(rule)[: len(pools) - 1], 1e8], [0.9999, 1.0001, 1.7]).ravel()
    widths = np.sqrt(areas) * np.resize([1, 0.5, 4, 2], len(areas))
    probes = (np.stack([0 * areas, 0 * areas, widths, areas / widths], 1) + [-0.5, 0.25] * 2).astype(np.float32)
    boxes = prober.only_source(last, [each.inputs[0] for each in pools], [each.outputs[0] for each in pools])
    levels = {f"\0level {level}": np.array(level, np.float32) for level in range(len(pools))}
    reporting = [node for level, pool in enumerate(pools) for node in _reporting(pool, level)]
    found = prober.result(last.outputs[0], levels | {boxes: probes}, reporting) if boxes else None
    expected = np.column_stack([rule.positions((probes[:, 2:] - probes[:, :2]).prod(1)), 0 * areas, probes])
    if found is None or not np.array_equal(found, expected[:, :, None, None]):
        return last
    attributes = params | {"pyramid_scales": strides, "layout": "nhwc"}
    return OnnxNode(
        pools[0].name, _POOLING, last.opset, (boxes, *(each.inputs[0] for each in pools)), last.outputs, attributes
    )
