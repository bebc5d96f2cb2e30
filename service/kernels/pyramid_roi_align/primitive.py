"""pyramid_roi_align: pools each box from the level of a feature pyramid that suits its size."""

from collections.abc import Collection, Container, Iterator
from math import prod
from typing import Any, ClassVar

import numpy as np

from ...errors import Code, ServiceError, invalid
from ...tensor import INTEGER_TYPES, NUMBER_TYPES, Array, Shape, TensorSpec
from ..detection.values import boxes_shape, disagreement, require_bound
from ..launch import ceiling, padded
from ..primitive import (
    OUTPUT,
    Arrays,
    Input,
    Primitive,
    Sample,
    Specs,
    Step,
    Types,
    Workload,
    rows_of,
    specs_of,
    wrong_shape,
)
from .levels import MAX_LEVELS
from .operation import MAX_REQUEST_SAMPLES, Level, Pooling
from .parameters import PyramidRoiAlignParameters, level_rule
from .variants import ROI_VARIANTS

MAX_BOX_SAMPLES = 2**22
# Positions are float32, which counts whole pixels exactly up to here.
MAX_MAP_SIDE = 2**24

_MAP_NAMES = tuple(f"p{number}" for number in range(MAX_LEVELS))


def _map_names(specs: Container[str]) -> list[str]:
    names = [name for name in _MAP_NAMES if name in specs]
    if not names:
        raise invalid("inputs.p2", "At least one feature map, p0 to p7, is required.")
    for name in _MAP_NAMES[int(names[0][1]) : int(names[-1][1])]:
        if name not in specs:
            raise invalid(f"inputs.{name}", f"The maps must be an unbroken run, and {name} is missing.")
    return names


def _map_shapes(specs: Specs, names: list[str], layout: str) -> list[Shape]:
    """Each map's images, channels, height and width."""
    shapes: list[Shape] = []
    for name in names:
        dtype, shape = specs[name]
        if len(shape) != 4:
            raise wrong_shape(name, shape, f"it must have rank 4, as {layout}")
        shapes.append(tuple(shape[layout.index(axis)] for axis in "nchw"))
        if dtype != specs[names[0]].dtype or shapes[-1][:2] != shapes[0][:2]:
            raise disagreement(specs, name, names[0], f"as {layout} they must agree in type, images and channels")
        if not all(1 <= side <= MAX_MAP_SIDE for side in shapes[-1][2:]):
            raise wrong_shape(name, shape, f"its height and width must be from 1 to {MAX_MAP_SIDE}")
    return shapes


def _leading_shape(specs: Specs, images: int) -> Shape:
    """The output's axes that count boxes."""
    shape = boxes_shape(specs)
    if len(shape) not in (2, 3) or shape[-1] != 4:
        raise wrong_shape("boxes", shape, "it must be [R, 4] or [B, R, 4]")
    if "batch_indices" in specs:
        if len(shape) == 3 or specs["batch_indices"].shape != shape[:1]:
            given = f"batch_indices has shape {list(specs['batch_indices'].shape)} and boxes {list(shape)}"
            raise invalid("inputs.batch_indices", f"{given}, but they must be [R] and [R, 4].")
    elif len(shape) == 3 and shape[0] != images:
        raise invalid("inputs.boxes", f"boxes is for {shape[0]} images, but the maps hold {images}.")
    elif len(shape) == 2 and images != 1 and shape[0]:
        message = f"The maps hold {images} images, so boxes needs batch_indices or the shape [{images}, R, 4]."
        raise invalid("inputs.batch_indices", message)
    return shape[:-1]


def _resolve(params: PyramidRoiAlignParameters, specs: Specs) -> tuple[Pooling, TensorSpec]:
    meta = specs.get("image_meta")
    convention = params.checked_convention(meta is not None)
    if meta is not None and (meta.size == 0 or max(meta.shape[-1:], default=0) < 6):
        raise wrong_shape("image_meta", meta.shape, "a row needs 6 entries")
    names = _map_names(specs)
    if convention == "matterport" and names != ["p2", "p3", "p4", "p5"]:
        (name, *_) = sorted({"p2", "p3", "p4", "p5"}.symmetric_difference(names))
        raise invalid(f"inputs.{name}", f"The matterport convention takes exactly p2 to p5, not {', '.join(names)}.")
    shapes = _map_shapes(specs, names, params.layout)
    strides = params.strides(convention, [int(name[1]) for name in names])
    images, channels = shapes[0][:2]
    leading = _leading_shape(specs, images)
    require_bound(specs, "batch_indices", images, names[0], "images")
    default_ratio = {"matterport": 1, "torchvision": 2}.get(convention, 0)
    pooling = Pooling(
        rule=level_rule(convention, strides),
        levels=tuple(Level(shape[2], shape[3], stride) for shape, stride in zip(shapes, strides, strict=True)),
        dtype=specs[names[0]].dtype,
        channels_last=params.layout == "nhwc",
        images=images,
        channels=channels,
        boxes=prod(leading),
        pool_height=params.pool_size[0],
        pool_width=params.pool_size[1],
        sampling_ratio=default_ratio if params.sampling_ratio is None else params.sampling_ratio,
        aligned=convention == "detectron2" if params.aligned is None else params.aligned,
        image_area=prod(params.image_size or (0,)),
        box_dtype=specs["boxes"].dtype,
        batch_dtype=specs["batch_indices"].dtype if "batch_indices" in specs else None,
        meta_dtype=None if meta is None else meta.dtype,
    )
    return pooling, TensorSpec(pooling.dtype, leading + pooling.output.shape[1:])


def _require_bounded_work(pooling: Pooling, samples_per_channel: float) -> None:
    # Kernels pool eight channels for the price of one.
    if (samples := samples_per_channel * 8 * ceiling(pooling.channels, 8)) > MAX_REQUEST_SAMPLES:
        message = f"The boxes take {samples:.0f} samples over all channels, and the limit is {MAX_REQUEST_SAMPLES}."
        raise ServiceError(Code.TOO_LARGE, message, "inputs.boxes")


def _check_boxes(params: PyramidRoiAlignParameters, specs: Specs, boxes: Array) -> None:
    with np.errstate(over="ignore", invalid="ignore"):
        finite = np.isfinite(boxes.astype(np.float32, copy=False))
    if not finite.all():
        raise invalid("inputs.boxes", f"Box {finite.argmin() // 4} has a coordinate that is not a finite float32.")
    adaptive_by_default = params.convention in ("detectron2", "openvino")
    if params.sampling_ratio == 0 or (params.sampling_ratio is None and adaptive_by_default):
        pooling, _ = _resolve(params, specs)
        _require_bounded_work(pooling, pooling.adaptive_samples(boxes))


def _reads(specs: Specs) -> tuple[str | None, ...]:
    optional = [name if name in specs else None for name in ("batch_indices", "image_meta")]
    return ("boxes", *optional, *padded(_map_names(specs), MAX_LEVELS, None), rows_of("boxes"))


class PyramidRoiAlign(Primitive[PyramidRoiAlignParameters]):
    name = "pyramid_roi_align"
    summary = "Pools each box to a fixed size from the level of a feature pyramid that suits it."
    inputs = (
        Input("boxes", "[R, 4] or [B, R, 4], in the convention's coordinates.", NUMBER_TYPES),
        *(
            Input(name, f"The feature map of stride {2**number}.", ("float32", "float16"), False, shape=(-1,) * 4)
            for number, name in enumerate(_MAP_NAMES)
        ),
        Input("image_meta", "Mask R-CNN's row, with the input size at 4 and 5.", NUMBER_TYPES, required=False),
        Input("batch_indices", "[R]: each box's image.", INTEGER_TYPES, required=False, bare_dtype="int64"),
    )
    size_field = "params.pool_size"
    variants = ROI_VARIANTS
    example: ClassVar[dict[str, Any]] = {
        "inputs": {
            "boxes": [[0, 0, 8, 8]],
            "p2": {"dtype": "float32", "shape": [1, 1, 3, 3], "data": [1, 2, 3, 4, 5, 6, 7, 8, 9]},
        },
        "params": {"convention": "torchvision", "pool_size": 2},
    }

    def check(self, params: PyramidRoiAlignParameters, dtypes: Types) -> str | None:
        params.checked_convention("image_meta" in dtypes)
        return dtypes[_map_names(dtypes)[0]]

    def infer(self, params: PyramidRoiAlignParameters, specs: Specs) -> TensorSpec:
        pooling, output = _resolve(params, specs)
        if pooling.boxes and not pooling.images:
            raise invalid("inputs.boxes", f"There are {pooling.boxes} boxes, but the maps hold no image.")
        if (samples := pooling.cells * pooling.sampling_ratio**2) > MAX_BOX_SAMPLES:
            message = f"Each box takes {samples} samples, and the limit is {MAX_BOX_SAMPLES}."
            raise ServiceError(Code.TOO_LARGE, message, "params.sampling_ratio")
        _require_bounded_work(pooling, pooling.boxes * samples)
        return output

    def lower(self, params: PyramidRoiAlignParameters, specs: Specs) -> list[Step]:
        return [Step(_resolve(params, specs)[0], self.variants, _reads(specs), (OUTPUT,))]

    def row_inputs(self, params: PyramidRoiAlignParameters, specs: Specs) -> Collection[str]:
        return ("boxes", "batch_indices") if len(specs["boxes"].shape) == 2 else ()

    def define(self, params: PyramidRoiAlignParameters, inputs: Arrays) -> Array:
        specs = specs_of(inputs)
        pooling, output = _resolve(params, specs)
        return pooling.evaluate([inputs.get(name or "") for name in _reads(specs)]).reshape(output.shape)

    def check_values(self, params: PyramidRoiAlignParameters, specs: Specs, inputs: Arrays) -> None:
        if (boxes := inputs.get("boxes")) is not None:
            _check_boxes(params, specs, boxes)
        if (indices := inputs.get("batch_indices")) is not None:
            images = specs[_map_names(specs)[0]].shape[0]
            if (outside := (indices < 0) | (indices >= images)).any():
                number = int(outside.argmax())
                message = f"Box {number} has batch index {indices[number]}, but the maps hold {images} images."
                raise invalid("inputs.batch_indices", message)
        if (meta := inputs.get("image_meta")) is not None:
            size = tuple(meta.reshape(-1)[4:6].astype(np.float64).tolist())
            if not all(0 < side < 2**31 for side in size):
                message = f"image_meta gives the input size {list(size)} at entries 4 and 5, but it must be positive."
                raise invalid("inputs.image_meta", message)
            if params.image_size not in (None, size):
                message = f"image_size is {list(params.image_size or ())}, but image_meta gives {list(size)}."
                raise invalid("params.image_size", message)

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        for dtype, channels, params in (
            ("float32", 11, {"convention": "torchvision"}),
            ("float32", 20, {"convention": "torchvision", "pool_size": [4, 3]}),
            ("float16", 9, {"convention": "matterport", "image_size": [448, 640], "pool_size": [3, 5]}),
            ("float32", 72, {"convention": "detectron2", "layout": "nhwc", "pool_size": 2}),
            ("float16", 5, {"convention": "openvino", "layout": "nhwc", "pool_size": 3, "sampling_ratio": 2}),
        ):
            corners = random.uniform(-0.05, 0.4, (6, 2))
            boxes = np.hstack([corners, corners + np.geomspace(0.04, 1.2, 6)[:, None]])
            inputs = {"boxes": (boxes * (1 if "image_size" in params else 500)).astype(np.float32)}
            for number in range(2, 6):
                sides = (160 >> number, 224 >> number)
                shape = (1, *sides, channels) if "layout" in params else (1, channels, *sides)
                inputs[f"p{number}"] = random.standard_normal(shape).astype(dtype)
            yield Sample(params, inputs)

    def workloads(self, batch: int) -> Iterator[Workload]:
        """One image's pyramid fills any device, so `batch` is not used."""
        for dtype, convention, boxes, pool_size in (
            ("float32", "torchvision", 1000, 7),
            ("float32", "torchvision", 100, 14),
            ("float32", "torchvision", 300, 7),
            ("float32", "detectron2", 1000, 7),
            ("float16", "torchvision", 1000, 7),
        ):
            for layout in ("nchw", "nhwc"):
                specs = {"boxes": TensorSpec("float32", (boxes, 4))}
                for number in range(2, 6):
                    lengths = {"n": 1, "c": 256, "h": 800 >> number, "w": 1344 >> number}
                    specs[f"p{number}"] = TensorSpec(dtype, tuple(lengths[axis] for axis in layout))
                yield Workload({"convention": convention, "pool_size": pool_size, "layout": layout}, specs)
