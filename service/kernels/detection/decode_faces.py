"""decode_faces: from the raw levels of SCRFD or YuNet to boxes and five points, in the pixels of their images."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, get_args

import numpy as np
from pydantic import Field

from ...errors import invalid
from ...fields import Flag, one_of
from ...tensor import FLOAT_TYPES, NUMBER_TYPES, Array, Shape, TensorSpec
from ..launch import Grid, ceiling, pack
from ..primitive import Arrays, Input, Parameters, Sample, Specs, Types, port_of, rows_of, specs_of, wrong_shape
from ..variant import CACHE_MISS_NANOSECONDS, WorstCase
from .operation import DetectionPrimitive, KernelCall
from .sizing import within_as_insightface
from .values import Size, exponential, index_input, require_bound, require_inside, require_rows

# In the order of decode_faces.cl.
FaceEncoding = Literal["scrfd", "yunet"]
STRIDES = (8, 16, 32)
ANCHORS_PER_CELL = {"scrfd": 2, "yunet": 1}
_POINTS = 5
_CHANNELS = {"boxes": 4, "keypoints": 2 * _POINTS}
_LEVELS = [f"{port}.{level}" for port in _CHANNELS for level in range(len(STRIDES))]
_MAX_SIDE = 2**24


class DecodeFacesParameters(Parameters):
    encoding: Annotated[FaceEncoding, one_of("encoding", get_args(FaceEncoding))] = Field(
        description="`scrfd` has distances and two anchors in a cell. `yunet` has a centre and the logarithm of a size."
    )
    input_size: Size = Field(description="The network's input: its side, or its height and width. Multiples of 32.")
    resized: Flag = Field(True, description="Each image was resized to fit the input's top left, and not only padded.")

    def anchors(self, stride: int) -> int:
        return ANCHORS_PER_CELL[self.encoding] * (self.input_size[0] // stride) * (self.input_size[1] // stride)


def _images(params: DecodeFacesParameters, specs: Specs) -> int:
    images = (*specs["boxes.0"].shape, 1)[0]
    for port, channels in _CHANNELS.items():
        if (levels := sum(port_of(name) == port for name in specs)) != len(STRIDES):
            raise invalid(f"inputs.{port}", f"{port} has {levels} levels, and needs one for each of {list(STRIDES)}.")
        for level, stride in enumerate(STRIDES):
            name, wanted = f"{port}.{level}", (images, params.anchors(stride), channels)
            if specs[name].shape != wanted:
                rule = (
                    f"at a stride of {stride} in an input_size of {list(params.input_size)} it must be {list(wanted)}"
                )
                raise wrong_shape(name, specs[name].shape, rule)
    if (sizes := specs.get("image_sizes")) and sizes.shape not in ((2,), (1, 2), (images, 2)):
        raise wrong_shape("image_sizes", sizes.shape, f"it must be [{images}, 2]")
    return images


def _gain(sides: Shape, frame: Shape) -> np.float32:
    if not all(1 <= side <= _MAX_SIDE for side in sides):
        return np.float32(0)
    return np.float32(sides[0]) / np.float32(max(within_as_insightface(sides, frame)[0], 1))


class DecodeFaces(DetectionPrimitive[DecodeFacesParameters]):
    name = "decode_faces"
    summary = "Turns the raw levels of SCRFD or YuNet into boxes and five keypoints, in the pixels of their images."
    inputs = (
        Input("boxes", "A list of [B, N, 4], for the strides 8, 16 and 32.", FLOAT_TYPES, variadic=True),
        Input("keypoints", "A list of [B, N, 10], for the same strides.", FLOAT_TYPES, variadic=True),
        index_input("indices", "[K]: the anchors to decode, as `select` gives them.", required=True),
        Input("image_sizes", "[B, 2]: each image's height and width, or one pair.", NUMBER_TYPES, False, "int64"),
    )
    outputs = ("boxes", "extents", "keypoints")
    row_ports = ("indices",)
    # A corner near 0 is the difference of two larger numbers, of which one is as exact as an exponential.
    tolerance = 1e-3
    example: ClassVar[dict[str, Any]] = {
        "inputs": {
            "boxes": [[[[0.5, 0.5, 0, 0]] * rows] for rows in (16, 4, 1)],
            "keypoints": [[[[0.5] * 10] * rows] for rows in (16, 4, 1)],
            "indices": [20],
        },
        "params": {"encoding": "yunet", "input_size": 32},
    }

    def check(self, params: DecodeFacesParameters, dtypes: Types) -> str:
        if any(side % STRIDES[-1] for side in params.input_size):
            message = f"input_size is {list(params.input_size)}, but its sides must be multiples of {STRIDES[-1]}."
            raise invalid("params.input_size", message)
        return "float32"

    def infer(self, params: DecodeFacesParameters, specs: Specs) -> Specs:
        require_bound(specs, "indices", _images(params, specs) * sum(map(params.anchors, STRIDES)), "boxes", "anchors")
        require_rows(specs, rows := specs["indices"].size, "indices")
        boxes = TensorSpec("float32", (rows, 4))
        return {"boxes": boxes, "extents": boxes, "keypoints": TensorSpec("float32", (rows, _POINTS, 2))}

    def check_values(self, params: DecodeFacesParameters, specs: Specs, inputs: Arrays) -> None:
        require_inside(inputs, "indices", 0, _images(params, specs) * sum(map(params.anchors, STRIDES)))
        require_inside(inputs, "image_sizes", 1, _MAX_SIDE + 1)

    def worst_case(self, params: DecodeFacesParameters, specs: Specs) -> WorstCase:
        return WorstCase((2 * CACHE_MISS_NANOSECONDS + 400) * specs["indices"].size)

    def calls(self, params: DecodeFacesParameters, specs: Specs) -> list[KernelCall]:
        rows, sizes = specs["indices"].size, specs["image_sizes"].size // 2 if "image_sizes" in specs else 0
        encoding = get_args(FaceEncoding).index(params.encoding)
        arguments = pack(rows, _images(params, specs), sizes, *params.input_size, encoding, params.resized)
        reads = [*_LEVELS, "indices", "image_sizes", rows_of("indices")]
        grid = Grid(ceiling(rows, 2**14), ceiling(rows, 64), 64)
        return [KernelCall("decode_faces", reads, self.infer(params, specs), grid, arguments)]

    def define(self, params: DecodeFacesParameters, inputs: Arrays) -> Arrays:
        images, (height, width) = _images(params, specs_of(inputs)), params.input_size
        kinds = ANCHORS_PER_CELL[params.encoding]
        grid = [
            (column, row, stride)
            for stride in STRIDES
            for row, column, _ in np.ndindex(height // stride, width // stride, kinds)
        ]
        gains = np.ones(images, np.float32)
        if params.resized and "image_sizes" in inputs:
            gains *= [
                _gain(each, params.input_size) for each in inputs["image_sizes"].astype(int).reshape(-1, 2).tolist()
            ]
        known = (inputs["indices"] >= 0) & (inputs["indices"] < images * len(grid))
        image, anchor = np.divmod(inputs["indices"][known].astype(np.int64), len(grid))
        sides, shifts = (
            np.concatenate([inputs[name] for name in names], axis=1)[image, anchor].astype(np.float32)
            for names in (_LEVELS[:3], _LEVELS[3:])
        )
        cells, strides = np.split(np.array(grid, np.float32)[anchor], [2], axis=1)
        corners = cells - sides[:, :2], cells + sides[:, 2:]
        if params.encoding == "yunet":
            centres, reaches = cells + sides[:, :2], 0.5 * exponential(sides[:, 2:])
            corners = centres - reaches, centres + reaches
        factors = strides * gains[image, None]
        outputs = {
            name: np.zeros(spec.shape, np.float32) for name, spec in self.infer(params, specs_of(inputs)).items()
        }
        outputs["boxes"][known] = outputs["extents"][known] = np.hstack(corners) * factors
        outputs["extents"][known, 2:] += params.encoding == "scrfd"
        outputs["keypoints"][known] = (cells[:, None] + shifts.reshape(-1, _POINTS, 2)) * factors[:, None]
        return outputs

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        for encoding, kinds in ANCHORS_PER_CELL.items():
            inputs: dict[str, Array] = {
                f"{port}.{level}": random.standard_normal((2, 6 * kinds * cells, channels), np.float32)
                for port, channels in _CHANNELS.items()
                for level, cells in enumerate((16, 4, 1))
            }
            inputs |= {"indices": random.integers(0, 252 * kinds, 70), "image_sizes": np.array([[90, 200], [300, 77]])}
            yield Sample({"encoding": encoding, "input_size": [64, 96]}, inputs)
