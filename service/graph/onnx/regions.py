"""Finds the stretches of a file that one primitive does: pooling boxes by level, and pasting masks in a loop.

Exporters spell those in many ways, so a stretch is known by what it gives for probes, which fold as constants do.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import permutations
from math import log2

import numpy as np

from ...errors import ServiceError
from ...kernels.detection.paste_patches import PastePatches, PastePatchesParameters
from ...kernels.pyramid_roi_align.levels import MAX_LEVELS, thresholds
from ...kernels.pyramid_roi_align.parameters import level_rule
from ...tensor import Array
from ..expressions import reshape, take, transpose
from ..layers import CHANNELS_FIRST, CHANNELS_LAST, require
from ..padding import Padding, require_apart
from ..typed_layers import Calling
from ..values import Value, apply, constant
from .boxes import pooling_params
from .file import OnnxFile, in_order
from .operator import OnnxNode, Tensors
from .padded_operator import source_operator

# The array that some nodes give as the named value, from constants. None if they cannot.
Evaluate = Callable[[Sequence[OnnxNode], Mapping[str, Value], str], Array | None]

# No file can name these, since `unsupported` sees it before they are put in.
_POOLING = "\0PyramidRoiAlign"
# Among a loop's attributes: which of its inputs are the patches, the boxes, the height and the width.
PASTING = "\0pasting"
_MOST_NODES = 600
_PROBE_SIZE = 19, 23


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


def _stretch(
    file: OnnxFile, last: OnnxNode, pools: Sequence[OnnxNode], variables: set[str]
) -> tuple[list[OnnxNode], str]:
    """The nodes back to the one value that they all follow from, which is empty if there is none."""
    nodes, needed, left, boxes, count = list[OnnxNode](), {*last.outputs}, len(pools), "", 0
    levels = {pool.outputs: level for level, pool in enumerate(pools)}
    for node in reversed(file.nodes):
        if needed.isdisjoint(node.outputs) or boxes in filter(None, node.outputs):
            continue
        own = _reporting(node, levels[node.outputs]) if node.outputs in levels else [node]
        nodes[:0], left = own, left - (node.outputs in levels)
        needed = (needed | {name for each in own for name in each.inputs}) - {
            name for each in own for name in each.outputs
        }
        if not (boxes or left) and len(open_ones := needed & variables) == 1:
            (boxes,) = open_ones
        if (count := count + 1) > 2 * _MOST_NODES:
            return [], ""
    return nodes, boxes


def _pooling(
    file: OnnxFile, last: OnnxNode, pools: Sequence[OnnxNode], variables: set[str], evaluate: Evaluate
) -> OnnxNode:
    """The node itself, unless the pools take each box from the level that their convention gives it."""
    params, strides = pooling_params(pools[0]), [1 / each.attributes.get("spatial_scale", 1.0) for each in pools]
    if any(pooling_params(each) != params for each in pools) or not all(
        each >= 1 and log2(each) % 1 == 0 for each in strides
    ):
        return last
    rule = level_rule("detectron2" if params["convention"] == "detectron2" else "torchvision", strides)
    areas = np.outer([1, *thresholds(rule)[: len(pools) - 1], 1e8], [0.9999, 1.0001, 1.7]).ravel()
    widths = np.sqrt(areas) * np.resize([1, 0.5, 4, 2], len(areas))
    probes = (np.stack([0 * areas, 0 * areas, widths, areas / widths], 1) + [-0.5, 0.25] * 2).astype(np.float32)
    nodes, boxes = _stretch(file, last, pools, variables)
    given = {f"\0level {level}": constant(np.float32(level)) for level in range(len(pools))} | {boxes: constant(probes)}
    found = evaluate(nodes, {**file.weights, **given}, last.outputs[0]) if boxes else None
    expected = np.column_stack([rule.positions((probes[:, 2:] - probes[:, :2]).prod(1)), 0 * areas, probes])
    if found is None or not np.array_equal(found, expected[:, :, None, None]):
        return last
    attributes = params | {"pyramid_scales": strides, "layout": "nhwc"}
    return OnnxNode(
        pools[0].name, _POOLING, last.opset, (boxes, *(each.inputs[0] for each in pools)), last.outputs, attributes
    )


def _pasting(loop: OnnxNode, evaluate: Evaluate) -> OnnxNode:
    """With the roles of its inputs, if it pastes each patch into its box, and adds that to its one result."""
    boxes = np.array([[2, 3, 17, 9], [-3, -2, 4, 25], [20, 15, 30, 21], [7, 6, 7, 6], [5, 4, 8, 6]])
    patches = np.random.default_rng(0).random((len(boxes), 1, 6, 7), np.float32)
    arrays = len(boxes), True, np.zeros((0, *_PROBE_SIZE), np.float32), patches, boxes, *_PROBE_SIZE
    if len(loop.inputs) != len(arrays) or len(loop.outputs) != 1 or len(loop.attributes["body"].nodes) > _MOST_NODES:
        return loop
    given = {str(place): constant(np.asarray(array)) for place, array in enumerate(arrays)}
    params = PastePatchesParameters(size=_PROBE_SIZE)
    expected = PastePatches().define(params, {"patches": patches[:, 0], "boxes": boxes})
    for order in permutations("3456"):
        found = evaluate([loop._replace(inputs=("0", "1", "2", *order), outputs=("found",))], given, "found")
        if found is not None and found.shape == expected.shape and np.allclose(found, expected, 0, 1e-5):
            return loop._replace(attributes={**loop.attributes, PASTING: [3 + order.index(role) for role in "3456"]})
    return loop


def pasted_at_once(padding: Padding, node: OnnxNode, inputs: Sequence[Value | Tensors | None]) -> list[Value] | None:
    """None unless the node is a loop that pastes all of its patches. Empty if that cannot be told yet."""
    if PASTING not in node.attributes:
        return None
    if len(values := [each for each in inputs if isinstance(each, Value)]) < len(inputs):
        return []
    (most, condition, earlier), (patches, boxes, *sides) = (
        values[:3],
        (values[each] for each in node.attributes[PASTING]),
    )
    if not all(each.is_constant and each.spec.size == 1 for each in (condition, *sides)) or not patches.spec.size:
        return None
    size, (rows, *_), count = [each.known.item() for each in sides], padding.shape_of(patches), padding.entries_of(most)
    is_whole = count is not None and [*count.flat] == [rows] and condition.known.item() and earlier.shape == (0, *size)
    fits = patches.rank == 4 and not any(padding.of(patches)[1:]) and padding.shape_of(boxes) == [rows, 4]
    if not (is_whole and fits and (patches.spec.dtype, boxes.spec.dtype) == ("float32", "int64")):
        return None
    padding.require_fitted(padding.of(boxes))
    first = reshape(take(patches, {1: range(1)}), (patches.shape[0], *patches.shape[2:]))
    pasted = apply(Calling.of("paste_patches", {"size": size}, "patches", "boxes"), first, boxes)
    return [padding.marked(pasted, [rows, *size])]


def with_regions(file: OnnxFile, evaluate: Evaluate) -> OnnxFile:
    """Of a file that has nothing unsupported."""
    if not any(node.operator in ("Loop", "RoiAlign") for node in file.nodes):
        return file
    makers, variables = {name: node for node in file.nodes for name in node.outputs}, set(file.inputs)
    for node in file.nodes:
        variables.update(filter(None, () if variables.isdisjoint(node.inputs) else node.outputs))
    inner = {node.inputs[0] for node in file.nodes if node.operator.startswith("Scatter") and node.inputs}

    def recognised(node: OnnxNode) -> OnnxNode:
        try:
            if node.operator == "Loop":
                return _pasting(node, evaluate)
            pools = _scattered_pools(node, makers) if inner.isdisjoint(node.outputs) else []
            return _pooling(file, node, pools, variables, evaluate) if len(pools) > 1 else node
        except (ServiceError, LookupError, TypeError, AttributeError, ArithmeticError):
            # Its attributes are wrong, which translating it will say.
            return node

    nodes, _ = in_order(list(map(recognised, file.nodes)), {*file.inputs, *file.weights}, file.outputs)
    return file._replace(nodes=nodes)
