"""Operators on boxes, which the detection primitives do."""

from math import nan

from ...kernels.network.range_check import Domain
from ..expressions import binary, broadcast, cast, filled, join, number_like, places, reshape, scaled, take
from ..layers import require
from ..padding import Padding, require_apart
from ..typed_layers import Calling
from ..values import Precondition, Value, apply
from .operator import OnnxNode, operator
from .padded_operator import padded_operator, plain, require_known, source_operator

# Of boxes, times those that may be kept. With more, the time that a run is allowed for would be far from what it takes.
_MANY_PAIRS = 2**27


def pooling_params(node: OnnxNode) -> dict[str, object]:
    """Of a RoiAlign. Before opset 16, boxes were never shifted by half a pixel."""
    given = node.attributes
    is_aligned = node.opset >= 16 and given.get("coordinate_transformation_mode", "half_pixel") == "half_pixel"
    return {
        "convention": "detectron2" if is_aligned else "torchvision",
        "pool_size": [given.get("output_height", 1), given.get("output_width", 1)],
        "sampling_ratio": max(given.get("sampling_ratio", 0), 0),
    }


@operator(
    "RoiAlign",
    variables=3,
    coordinate_transformation_mode=("half_pixel", "output_half_pixel"),
    mode=("avg",),
    also=("output_height", "output_width", "sampling_ratio"),
)
def roi_align(
    node: OnnxNode, images: Value, boxes: Value, batch_indices: Value, *, spatial_scale: float = 1.0
) -> Value:
    names_an_image = Precondition(2, Domain((range(images.shape[0]),)))
    layer = Calling.of("pyramid_roi_align", pooling_params(node), "p0", "boxes", "batch_indices", needs=names_an_image)
    return apply(layer, images, scaled(boxes, spatial_scale), batch_indices)


@padded_operator("RoiAlign")
def padded_roi_align(padding: Padding, node: OnnxNode, images: Value, boxes: Value, batch_indices: Value) -> Value:
    (rows,) = padding.of(batch_indices)
    require_apart(images not in padding.lengths and padding.of(boxes) == (rows, None))
    padding.require_fitted([rows])
    # A large box in an unused row would take long.
    (pooled,) = plain(padding, node, images, *(padding.filled_past(each, [0], 0) for each in (boxes, batch_indices)))
    assert isinstance(pooled, Value)
    return padding.marked(pooled, [rows, *pooled.shape[1:]])


@source_operator("NonMaxSuppression", center_point_box=(0, 1))
def non_max_suppression(
    padding: Padding,
    node: OnnxNode,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    threshold: Value | None = None,
) -> Value:
    """Each class of each image is an image to `nms`, which then orders and limits the boxes as ONNX does."""
    require_known(padding, [most, overlap, threshold])
    images, classes, count = scores.shape
    require(boxes.shape == (images, count, 4), f"its boxes, {boxes.spec}, do not fit its scores, {scores.spec}")
    require(boxes.spec.dtype == scores.spec.dtype == "float32", "its boxes and scores must be floats")
    length, total = padding.of(scores)[2], scores.spec.size
    require_apart(padding.of(boxes) == (None, length, None) and padding.of(scores) == (None, None, length))
    kept_in_each = min(max(int(most.known.item()), 0), count) if most else 0
    if not (kept_in_each and total):
        return filled((0, 3), 0, "int64")
    if total * kept_in_each > _MANY_PAIRS:
        padding.require_fitted([length])
    one, other = (take(boxes, {2: range(first, first + 2)}) for first in (0, 2))
    if node.attributes.get("center_point_box"):
        corners = [binary(name, one, scaled(other, 0.5)) for name in ("subtract", "add")]
    else:
        corners = [binary(name, one, other) for name in ("minimum", "maximum")]
    rows = reshape(broadcast(reshape(join(corners, 2), (images, 1, count, 4)), (*scores.shape, 4)), (total, 4))
    groups = reshape(broadcast(places(images * classes, 0, 2), (images * classes, count)), (total,))
    params = {
        "max_detections": kept_in_each,
        "iou_threshold": overlap.known.item() if overlap else 0.0,
        "score_threshold": min(max(threshold.known.item(), -1e38), 1e38) if threshold else None,
    }
    layer = Calling.of("nms", params, "boxes", "scores", "batch_indices", counts_rows=True, images=images * classes)
    # A score of NaN is never kept.
    kept = apply(layer, rows, reshape(padding.filled_past(scores, [2], nan), (total,)), cast(groups, "int64"))
    shape, kept = [*padding.of(padding.counted(kept)), 1], reshape(kept, (*kept.shape, 1))
    columns = [filled(kept.shape, 0, "int64")] * 2 + [kept]
    if images * classes > 1:
        group = binary("divide", kept, number_like(kept, count))
        rules = [("divide", group, classes), ("modulo", group, classes), ("modulo", kept, count)]
        columns = [binary(name, value, number_like(value, number)) for name, value, number in rules]
    columns = [padding.marked(each, shape, limit) for each, limit in zip(columns, (None, None, length), strict=True)]
    return padding.joined(columns, 1)
