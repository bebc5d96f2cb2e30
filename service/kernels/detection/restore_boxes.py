"""restore_boxes: undoes a letterbox, and clips."""

from collections.abc import Collection, Iterator
from math import prod
from typing import Annotated, Any, ClassVar, Literal, get_args

import numpy as np
from pydantic import Field

from ...errors import invalid
from ...fields import Flag, one_of
from ...tensor import NUMBER_TYPES, Array, TensorSpec
from ..launch import Grid, ceiling, pack
from ..primitive import (
    OUTPUT,
    Arrays,
    Input,
    Parameters,
    Sample,
    Specs,
    Step,
    Types,
    Views,
    rows_of,
    specs_of,
    wrong_shape,
)
from .letterbox import Letterbox, LetterboxName, fit
from .operation import DetectionPrimitive, KernelCall
from .values import Size, bound_of, boxes_shape, index_input, require_inside, require_rows

Clip = Literal["restored", "always", "never"]

# Sizes become float32, which counts whole pixels exactly up to here.
_MAX_SIDE = 2**24
_TABLES = ("image_sizes", "input_sizes")


class RestoreBoxesParameters(Parameters):
    input_size: Size | None = Field(None, description="The network's input: its side, or its height and width.")
    letterbox: Letterbox = Field("center", description="How each image was fitted into the input.")
    clip: Annotated[Clip, one_of("clip", get_args(Clip))] = Field(
        "restored", description="`restored` clips to `image_sizes` if given; `always` otherwise clips to the input."
    )
    normalized: Flag = Field(False, description="The boxes are fractions of the input, and not in its pixels.")
    rotated: Flag = Field(False, description="The boxes will be rotated afterwards, so `stretch` is refused.")

    def clips(self, inputs: Collection[str]) -> bool:
        return self.clip == "always" or (self.clip == "restored" and "image_sizes" in inputs)

    def changes_boxes(self, inputs: Collection[str]) -> bool:
        return "image_sizes" in inputs or self.clips(inputs) or self.normalized


def _table_input(name: str, description: str) -> Input:
    return Input(name, description, NUMBER_TYPES, required=False, bare_dtype="int64")


def _table_rows(specs: Specs, name: str) -> int:
    return specs[name].size // 2 if name in specs else 0


def _size_in(table: Array, image: int) -> tuple[int, ...] | None:
    rows = table.reshape(-1, 2)
    image = 0 if len(rows) == 1 else image
    if 0 <= image < len(rows) and ((rows[image] >= 1) & (rows[image] <= _MAX_SIDE)).all():
        return tuple(map(int, rows[image]))
    return None


class RestoreBoxes(DetectionPrimitive[RestoreBoxesParameters]):
    name = "restore_boxes"
    summary = "Takes boxes or keypoints from the network's input back to their images, and clips them."
    inputs = (
        Input("boxes", "[K, 4], or keypoints as [K, P, 2], or with a score each as [K, P, 3].", NUMBER_TYPES),
        index_input("batch_indices", "[K]: each row's image."),
        _table_input("image_sizes", "[B, 2]: each image's height and width, or one pair for all."),
        _table_input("input_sizes", "[B, 2]: in place of `input_size`, where each image has its own."),
    )
    row_ports = ("boxes", "batch_indices")
    scalars = frozenset({"letterbox"})
    tolerance = 1e-6
    example: ClassVar[dict[str, Any]] = {
        "inputs": {"boxes": [[100, 160, 300, 520]], "image_sizes": [[720, 1280]]},
        "params": {"input_size": 640},
    }

    def check(self, params: RestoreBoxesParameters, dtypes: Types) -> str:
        if params.input_size is None and "input_sizes" not in dtypes and params.changes_boxes(dtypes):
            raise invalid("params.input_size", "input_size is required, unless the input input_sizes is given.")
        if params.rotated and params.letterbox == "stretch" and "image_sizes" in dtypes:
            raise invalid("params.letterbox", "letterbox cannot be stretch for rotated boxes, which that would skew.")
        return "float32"

    def infer(self, params: RestoreBoxesParameters, specs: Specs) -> TensorSpec:
        shape = boxes_shape(specs)
        if shape[1:] != (4,) and shape[2:] not in ((2,), (3,)):
            raise wrong_shape("boxes", shape, "it must be [K, 4], [K, P, 2] or [K, P, 3]")
        require_rows(specs, shape[0], "batch_indices")
        for name in filter(specs.__contains__, _TABLES):
            table, rows = specs[name].shape, _table_rows(specs, name)
            images = bound_of(specs["batch_indices"]) if "batch_indices" in specs else 1
            if table not in ((2,), (rows, 2)) or (rows != 1 and images not in (None, rows)):
                raise wrong_shape(name, table, f"it must be [{'B' if images is None else images}, 2]")
        return TensorSpec("float32", shape)

    def check_values(self, params: RestoreBoxesParameters, specs: Specs, inputs: Arrays) -> None:
        for name in _TABLES:
            for place, side in enumerate(inputs[name].reshape(-1).tolist() if name in inputs else ()):
                if not (1 <= side <= _MAX_SIDE and side == int(side)):
                    rule = f"it must be a whole number from 1 to {_MAX_SIDE}"
                    raise invalid(f"inputs.{name}", f"Image {place // 2} of {name} has a side of {side}, but {rule}.")
            if name in specs and _table_rows(specs, name) != 1:
                require_inside(inputs, "batch_indices", 0, _table_rows(specs, name))

    def lower(self, params: RestoreBoxesParameters, specs: Specs) -> list[Step] | Views:
        if specs["boxes"].dtype == "float32" and not params.changes_boxes(specs):
            return Views("boxes")
        return super().lower(params, specs)

    def calls(self, params: RestoreBoxesParameters, specs: Specs) -> list[KernelCall]:
        output = self.infer(params, specs)
        rows, has_scores = output.shape[0], output.shape[2:] == (3,)
        arguments = pack(
            rows,
            prod(output.shape[1:]) // (2 + has_scores),
            *(_table_rows(specs, name) for name in _TABLES),
            *params.input_size or (1, 1),
            get_args(LetterboxName).index(params.letterbox),
            params.clips(specs),
            has_scores,
            params.normalized,
        )
        reads = ["boxes", "batch_indices", *_TABLES, rows_of("boxes")]
        grid = Grid(ceiling(rows, 2**14), ceiling(rows, 64), 64)
        return [KernelCall("restore_boxes", reads, {OUTPUT: output}, grid, arguments)]

    def define(self, params: RestoreBoxesParameters, inputs: Arrays) -> Array:
        output = np.zeros(self.infer(params, specs_of(inputs)).shape, np.float32)
        images = inputs.get("batch_indices", np.zeros(len(output), int))
        for image in np.unique(images).tolist():
            frame = _size_in(inputs["input_sizes"], image) if "input_sizes" in inputs else params.input_size or (1, 1)
            size = _size_in(inputs["image_sizes"], image) if "image_sizes" in inputs else frame
            if frame and size:
                frame = (1, 1) if params.normalized and params.letterbox == "stretch" else frame
                padding, content = np.array(fit(size, frame, params.letterbox), np.float32)[::-1].T
                limit, unit = np.array([size, frame if params.normalized else (1, 1)], np.float32)[:, ::-1]
                rows = inputs["boxes"][images == image].astype(np.float32)
                points = rows.reshape(-1, 3 if output.shape[2:] == (3,) else 2)[:, :2]
                restored = (points * unit - padding) * (limit / content)
                points[...] = np.minimum(np.fmax(restored, 0), limit) if params.clips(inputs) else restored
                output[images == image] = rows
        return output

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        sizes = {
            "image_sizes": np.array([[481, 1000], [300, 77], [64, 96]]),
            "batch_indices": random.integers(0, 3, 70),
        }
        params: dict[str, Any]
        for shape, params, others in (
            ((70, 4), {"input_size": [64, 96]}, sizes),
            ((70, 3, 2), {"input_size": 80, "letterbox": "top_left", "clip": "never"}, sizes),
            ((70, 4), {"letterbox": "stretch"}, sizes | {"input_sizes": np.array([50, 90])}),
            ((70, 4), {"input_size": 50, "clip": "always"}, {}),
            ((70, 2, 3), {"input_size": 8, "normalized": True}, sizes),
        ):
            yield Sample(params, {"boxes": random.uniform(-9, 99, shape).astype(np.float32), **others})
