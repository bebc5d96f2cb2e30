"""Pipelines that are no detector's head: rearrangements of tensors, and primitives fixed for load tools."""

from .parts import Fields, example, node, passed, tensor


def _floats(*shape: int) -> Fields:
    return {"dtype": "float32", "shape": list(shape)}


def _fixed(primitive: str, name: str, inputs: Fields, **params: object) -> Fields:
    signature = "types, shapes" if len(inputs) > 1 else "type, shape"
    return {
        "summary": f"{primitive} with its {signature} and parameters fixed, for load tools.",
        "inputs": inputs,
        "nodes": [node(name, primitive, {port: port for port in inputs}, params)],
        "outputs": {"output": name},
    }


_REGIONS = {
    "boxes": _floats(100, 4) | {"description": "In an image of 256 by 256."},
    **{f"p{level}": _floats(1, 256, 256 >> level, 256 >> level) for level in range(2, 6)},
}

PIPELINES: dict[str, Fields] = {
    "crop_focus": {
        "summary": "Crops a batch of planar images and applies YOLOv5's Focus, in one launch.",
        "inputs": {"image": {"shape": [-1, 3, -1, -1]}},
        "params": {"crop": "..., 8:-8, 8:-8", "stride": 2},
        "nodes": [
            node("crop", "strided_slice", {"data": "image"}, {"index": "$crop"}),
            node("stack", "reorg_yolo", {"data": "crop"}, passed("stride", mode="focus")),
        ],
        "outputs": {"output": "stack"},
        "example": example(
            {"image": [[[[0, 1, 2], [3, 4, 5]], [[6, 7, 8], [9, 10, 11]], [[12, 13, 14], [15, 16, 17]]]]},
            crop="..., 1:",
        ),
    },
    "yolov2_passthrough": {
        "summary": "YOLOv2's passthrough: the fine map, reorganised, in front of the coarse map's channels.",
        "inputs": {"fine": tensor(4, "Such as [1, 64, 26, 26]."), "coarse": tensor(4, "Such as [1, 1024, 13, 13].")},
        "params": {"stride": 2, "mode": "darknet"},
        "nodes": [
            node("reorg", "reorg_yolo", {"data": "fine"}, passed("stride", "mode")),
            node("route", "concat", {"data": ["reorg", "coarse"]}, {"axis": 1}),
        ],
        "outputs": {"output": "route"},
        "example": example({"fine": _floats(1, 4, 2, 2) | {"data": [*range(16)]}, "coarse": [[[[16]], [[17]]]]}),
    },
    "one_hot_fixed": _fixed(
        "one_hot", "encode", {"indices": {"dtype": "int64", "shape": [1, 128, 128]}}, depth=21, axis=1
    ),
    "pyramid_roi_align_fixed": _fixed("pyramid_roi_align", "pool", _REGIONS, convention="torchvision", pool_size=7),
    "reorg_yolo_fixed": _fixed("reorg_yolo", "reorg", {"data": _floats(1, 64, 26, 26)}, stride=2, mode="darknet"),
    "strided_slice_fixed": _fixed("strided_slice", "halve", {"data": _floats(1, 84, 8400)}, index="..., ::2, ::2"),
}
