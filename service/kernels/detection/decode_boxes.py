"""decode_boxes: from a detector's raw channels to corners in pixels, for just the anchors that are asked for."""

from collections.abc import Collection, Iterator
from itertools import chain
from typing import Any, ClassVar, get_args

import numpy as np

from ...errors import invalid
from ...tensor import NUMBER_TYPES, Array, Shape, TensorSpec
from ..launch import Grid, ceiling, pack, padded
from ..primitive import Arrays, Input, Sample, Specs, Types, rows_of, specs_of, wrong_shape
from ..variant import CACHE_MISS_NANOSECONDS, WorstCase
from .box_encodings import MAX_ANCHOR_SIZES, DecodeBoxesParameters, Encoding, Geometry, decode
from .head import MAX_LEVELS, Head, head_input, random_levels
from .operation import DetectionPrimitive, KernelCall
from .values import bound_of, index_input, require_bearable, require_inside, require_rows


def _resolve(params: DecodeBoxesParameters, specs: Specs) -> tuple[Geometry, int]:
    """With the number of rows."""
    head = Head.of(params, specs, "data")
    first, end = head.levels[0].name, params.first_channel + params.box_channels
    if end > head.channels or (params.only_boxes and end < head.channels):
        subject = f"As {params.layout}, {specs[first]} has {head.channels} channels for each anchor"
        raise invalid(f"inputs.{first}", f"{subject}, and {end} are needed.")
    head.require_source_of_indices(specs)
    if 1 < (boxes := _boxes_in(params, head)) < (classes := bound_of(specs.get("classes")) or 0):
        raise invalid(f"inputs.{first}", f"{first} has boxes for {boxes} classes, but the scores are for {classes}.")
    rows = specs["indices"].size if "indices" in specs else head.images * head.anchors
    require_rows(specs, rows, "indices", "classes")
    require_bearable(rows * params.box_channels, 2**30, "The number of boxes times their channels", "inputs.indices")
    anchors = specs.get("anchors")
    if anchors and (anchors.size or head.anchors) and anchors.shape not in ((head.anchors, 4), (1, head.anchors, 4)):
        raise wrong_shape("anchors", anchors.shape, f"for {specs[first]} it must be [{head.anchors}, 4]")
    return Geometry.of(params, head), rows


def _boxes_in(params: DecodeBoxesParameters, head: Head) -> int:
    """For each anchor. A lone one serves every class."""
    return (head.channels - params.first_channel) // 4


class DecodeBoxes(DetectionPrimitive[DecodeBoxesParameters]):
    name = "decode_boxes"
    summary = "Turns a detector's raw channels into boxes and keypoints: YOLO grids, distributions or anchor deltas."
    inputs = (
        head_input("data", "the encoded boxes"),
        index_input("indices", "[K]: the anchors to decode, as `select` gives them. By default, all."),
        index_input("classes", "[K]: where each class has four channels of its own, which to take."),
        Input("anchors", "[N, 4]: for `deltas` and `offsets`, the same in every image.", NUMBER_TYPES, required=False),
    )
    outputs = ("boxes", "keypoints")
    scalars = frozenset({"scale", "zero_point"})
    # A corner near 0 is the difference of two large numbers, each as exact as an exponential.
    tolerance = 1e-3
    example: ClassVar[dict[str, Any]] = {
        "inputs": {"data": [[[0.1, 0, 0, 0.5]]], "anchors": [[10, 10, 50, 30]]},
        "params": {"encoding": "deltas"},
    }

    def check(self, params: DecodeBoxesParameters, dtypes: Types) -> str:
        params.require_consistent("anchors" in dtypes, "classes" in dtypes)
        return "float32"

    def infer(self, params: DecodeBoxesParameters, specs: Specs) -> Specs:
        _, rows = _resolve(params, specs)
        return {
            "boxes": TensorSpec("float32", (rows, 4)),
            "keypoints": TensorSpec("float32", (rows, params.keypoints, 2)),
        }

    def row_inputs(self, params: DecodeBoxesParameters, specs: Specs) -> Collection[str]:
        return ("indices", "classes") if "indices" in specs else ()

    def check_values(self, params: DecodeBoxesParameters, specs: Specs, inputs: Arrays) -> None:
        if params.require_fractions and params.scale is None and (data := inputs.get("data.0")) is not None:
            finite = data[np.isfinite(data)]
            if (largest := float(np.abs(finite).max(initial=0))) > 2:
                cause = f"data.0 has a value of {largest:g}, but it must hold fractions of the input."
                advice = "For pixels use decoded_detect, and for an SSD's deltas ssd_detect."
                raise invalid("inputs.data.0", f"{cause} {advice}")
        if inputs.keys() & {"indices", "classes"}:
            head = Head.of(params, specs, "data")
            require_inside(inputs, "indices", 0, head.images * head.anchors)
            if (boxes := _boxes_in(params, head)) > 1:
                require_inside(inputs, "classes", 0, boxes)

    def worst_case(self, params: DecodeBoxesParameters, specs: Specs) -> WorstCase:
        _, rows = _resolve(params, specs)
        return WorstCase((CACHE_MISS_NANOSECONDS if "indices" in specs else 10) * rows * params.box_channels)

    def calls(self, params: DecodeBoxesParameters, specs: Specs) -> list[KernelCall]:
        (head, strides, anchor_sizes, frame), rows = _resolve(params, specs)
        arguments = head.packed() + pack(
            *chain(*padded(strides, MAX_LEVELS, (1.0, 1.0))),
            *chain(*padded(anchor_sizes, MAX_ANCHOR_SIZES, (1.0, 1.0))),
            *params.weight_pairs.reshape(-1).tolist(),
            *frame,
            *map(float, (params.input_size or (1, 1))[::-1]),
            rows,
            get_args(Encoding).index(params.encoding),
            params.first_channel,
            head.channels,
            params.bins,
            params.keypoints,
            params.activates,
            params.order == "yx",
            params.anchor_format == "corners",
        )
        classes = "classes" if _boxes_in(params, head) > 1 else None
        reads = [*head.reads, "indices", classes, "anchors", rows_of("indices")]
        grid = Grid(ceiling(rows * params.box_channels, 2**16), ceiling(rows, 64), 64)
        return [KernelCall("decode_boxes", reads, self.infer(params, specs), grid, arguments)]

    def define(self, params: DecodeBoxesParameters, inputs: Arrays) -> Arrays:
        specs = specs_of(inputs)
        geometry, rows = _resolve(params, specs)
        head = geometry.head
        indices, boxes = inputs.get("indices", np.arange(rows)), _boxes_in(params, head)
        labels = inputs["classes"] if "classes" in inputs and boxes > 1 else np.zeros(rows, int)
        known = (indices >= 0) & (indices < head.images * head.anchors)
        known &= (labels >= 0) & (labels < boxes)
        indices, labels = indices[known].astype(np.int64), labels[known].astype(np.int64)
        outputs = {name: np.zeros(spec.shape, np.float32) for name, spec in self.infer(params, specs).items()}
        if known.any():
            channels = params.first_channel + 4 * labels[:, None] + np.arange(params.box_channels)
            values = head.values(inputs)[indices[:, None], channels]
            decoded = decode(params, geometry, values, indices % head.anchors, inputs.get("anchors"))
            outputs["boxes"][known], outputs["keypoints"][known] = decoded
        return outputs

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        def sample(dtype: str, shapes: list[Shape], params: dict[str, Any], **others: Array) -> Sample:
            return Sample(params, random_levels(random, "data", dtype, *shapes) | others)

        anchors, chosen = random.uniform(0, 99, (9, 4)).astype(np.float32), random.integers(0, 9, 70)
        gridded = {"anchors_per_cell": 2, "input_size": [48, 32], "anchor_sizes": [[9, 14, 20, 7], [30, 31, 5, 8]]}
        planes: list[Shape] = [(2, 10, 6, 4), (2, 10, 3, 2)]
        yield sample(
            "float32", [(2, 6, 9)], {"encoding": "center", "normalized": True, "input_size": 9}, indices=chosen
        )
        yield sample("float16", [(9, 6)], {"encoding": "corners", "activation": "sigmoid", "keypoints": 1})
        yield sample("int8", planes, {"encoding": "distances", "bins": 2, "strides": [8, 16], "scale": 0.02})
        quantised = {"encoding": "yolov5", "layout": "nhwc", "scale": 0.02, "zero_point": 99}
        yield sample("uint8", [(2, 6, 4, 10), (2, 3, 2, 10)], gridded | quantised)
        for encoding in ("yolov3", "yolov2", "deltas"):
            yield sample("float32", planes, gridded | {"encoding": encoding})
        yield sample(
            "float32", [(2, 30, 7)], {"encoding": "yolox", "layout": "nhwc", "input_size": [32, 48], "strides": [8, 16]}
        )
        weighted = {"encoding": "deltas", "weights": [9, 8, 5, 4]}
        yield sample("float32", [(9, 12)], weighted, anchors=anchors, indices=chosen, classes=chosen % 3)
        linear = {"encoding": "offsets", "anchor_format": "center", "order": "yx", "keypoints": 2}
        yield sample("float32", [(2, 8, 9)], linear, anchors=anchors)
