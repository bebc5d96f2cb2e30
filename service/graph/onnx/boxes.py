"""Operators on boxes, which the detection primitives do."""

from ...kernels.network.range_check import Domain
from ..expressions import binary, broadcast, cast, filled, join, number_like, places, reshape, scaled, take
from ..layers import require
from ..typed_layers import Calling
from ..values import Precondition, Value, apply
from .operator import OnnxNode, operator


@operator("RoiAlign", variables=3, coordinate_transformation_mode=("half_pixel", "output_half_pixel"), mode=("avg",))
def roi_align(
    node: OnnxNode,
    images: Value,
    boxes: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    """Before opset 16, boxes were never shifted by half a pixel."""
    is_aligned = node.opset >= 16 and coordinate_transformation_mode == "half_pixel"
    params = {
        "convention": "detectron2" if is_aligned else "torchvision",
        "pool_size": [output_height, output_width],
        "sampling_ratio": max(sampling_ratio, 0),
    }
    names_an_image = Precondition(2, Domain((range(images.shape[0]),)))
    layer = Calling.of("pyramid_roi_align", params, "p0", "boxes", "batch_indices", needs=names_an_image)
    return apply(layer, images, scaled(boxes, spatial_scale), batch_indices)


@operator("NonMaxSuppression", variables=2, center_point_box=(0, 1))
def non_max_suppression(
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    """Each class of each image is an image to `nms`, which then orders and limits the boxes as ONNX does."""
    images, classes, count = scores.shape
    require(boxes.shape == (images, count, 4), f"its boxes, {boxes.spec}, do not fit its scores, {scores.spec}")
    require(boxes.spec.dtype == scores.spec.dtype == "float32", "its boxes and scores must be floats")
    one, other = (take(boxes, {2: range(first, first + 2)}) for first in (0, 2))
    if center_point_box:
        corners = [binary(name, one, scaled(other, 0.5)) for name in ("subtract", "add")]
    else:
        corners = [binary(name, one, other) for name in ("minimum", "maximum")]
    total = scores.spec.size
    rows = reshape(broadcast(reshape(join(corners, 2), (images, 1, count, 4)), (*scores.shape, 4)), (total, 4))
    groups = reshape(broadcast(places(images * classes, 0, 2), (images * classes, count)), (total,))
    params = {
        "max_detections": min(max(int(most.known.item()), 0), count) if most else 0,
        "iou_threshold": overlap.known.item() if overlap else 0.0,
        "score_threshold": min(max(threshold.known.item(), -1e38), 1e38) if threshold else None,
    }
    if not (params["max_detections"] and total):
        return filled((0, 3), 0, "int64")
    layer = Calling.of("nms", params, "boxes", "scores", "batch_indices", counts_rows=True, images=images * classes)
    kept = apply(layer, rows, reshape(scores, (total,)), cast(groups, "int64"))
    kept = reshape(kept, (*kept.shape, 1))
    group = binary("divide", kept, number_like(kept, count))
    columns = [("divide", group, classes), ("modulo", group, classes), ("modulo", kept, count)]
    return join([binary(name, value, number_like(value, number)) for name, value, number in columns], 1)
