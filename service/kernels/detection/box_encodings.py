"""The parameters of decode_boxes, and what each encoding means in NumPy."""

from math import log
from operator import mod
from typing import Annotated, Literal, NamedTuple, get_args

import numpy as np
from pydantic import Field, Strict

from ...errors import invalid
from ...fields import Flag, Whole, one_of
from ...tensor import Array
from ..launch import ceiling
from .head import MAX_LEVELS, Head, HeadParameters, Level
from .values import Channel, PositiveReal, Size, exponential, sigmoid, sum_in_order

MAX_ANCHOR_SIZES = 48

Encoding = Literal["corners", "center", "distances", "yolov5", "yolov3", "yolov2", "deltas", "offsets", "yolox"]
YOLO = ("yolov5", "yolov3", "yolov2")
RELATIVE = ("deltas", "offsets")
_YOLOX_STRIDES = (8.0, 16.0, 32.0)

_Numbers = Annotated[tuple[PositiveReal, ...], Field(min_length=2, max_length=2 * MAX_ANCHOR_SIZES)]


class DecodeBoxesParameters(HeadParameters):
    encoding: Annotated[Encoding, one_of("encoding", get_args(Encoding))] = Field(
        description="What an anchor's channels mean."
    )
    first_channel: Channel = Field(0, description="Where the box starts among an anchor's channels.")
    only_boxes: Flag = Field(False, description="Channels past the box's are refused, and not passed over.")
    activation: Annotated[Literal["none", "sigmoid"], one_of("activation", ("none", "sigmoid"))] | None = Field(
        None, description="By default `sigmoid` for the YOLO encodings. `none` where the network has applied it."
    )
    input_size: Size | None = Field(None, description="The network's input: its side, or its height and width.")
    normalized: Flag = Field(False, description="The network gives boxes as fractions of its input, and not in pixels.")
    require_fractions: Flag = Field(False, description="Refuses a request's own data if it is far outside 0 to 1.")
    strides: Annotated[tuple[PositiveReal, ...], Field(min_length=1, max_length=MAX_LEVELS)] | None = Field(
        None, description="Pixels in a cell, for each level. By default, the input's side over the grid's."
    )
    anchor_sizes: Annotated[tuple[_Numbers, ...], Field(min_length=1, max_length=MAX_LEVELS)] | None = Field(
        None, description="For each level, its anchors' widths and heights in turn."
    )
    anchor_format: Annotated[Literal["corners", "center"], one_of("format", ("corners", "center"))] = Field(
        "corners", description="Of the input `anchors`."
    )
    weights: Annotated[tuple[PositiveReal, ...], Field(min_length=4, max_length=4)] = Field(
        (1.0, 1.0, 1.0, 1.0), description="For `deltas` and `offsets`: what the four channels are divided by."
    )
    bins: Annotated[int, Strict(), Field(ge=1, le=256), Whole] = Field(
        16, description="For `distances`: channels for each side. With 1, the channel is the distance."
    )
    keypoints: Annotated[int, Strict(), Field(ge=0, le=1024), Whole] = Field(
        0, description="Points that follow the box's channels, encoded as its centre is."
    )
    order: Annotated[Literal["xy", "yx"], one_of("order", ("xy", "yx"))] = Field(
        "xy", description="`yx` where the channels, `weights` and `anchors` have y before x."
    )

    @property
    def activates(self) -> bool:
        return self.activation == "sigmoid" or (self.activation is None and self.encoding in YOLO)

    @property
    def box_channels(self) -> int:
        return 4 * self.bins if self.encoding == "distances" else 4 + 2 * self.keypoints

    @property
    def weight_pairs(self) -> Array:
        return np.array(self.weights, np.float32).reshape(2, 2)[:, :: -1 if self.order == "yx" else 1]

    def require_consistent(self, has_anchors: bool, has_classes: bool) -> None:
        """A setting that the encoding would pass over is a mistake that gives plausible boxes."""
        plain, relative = self.encoding in ("corners", "center"), self.encoding in RELATIVE
        takes_sizes = self.encoding in YOLO or (relative and not has_anchors)
        for field, given, allowed in (
            ("inputs.anchors", has_anchors, relative),
            ("inputs.classes", has_classes, (plain or relative) and not self.keypoints),
            ("params.activation", self.activates, plain or self.encoding in YOLO),
            ("params.anchor_sizes", self.anchor_sizes is not None, takes_sizes),
            ("params.strides", self.strides is not None, takes_sizes or self.encoding in ("distances", "yolox")),
            ("params.weights", self.weights != (1, 1, 1, 1), relative),
            ("params.keypoints", self.keypoints > 0, plain or relative),
            ("params.normalized", self.normalized, plain or has_anchors),
        ):
            if given and not allowed:
                raise invalid(field, f"{field} has no meaning for the encoding {self.encoding!r} with these inputs.")
        if takes_sizes and self.anchor_sizes is None:
            message = f"The encoding {self.encoding!r} needs anchor_sizes{' or the input anchors' * relative}."
            raise invalid("params.anchor_sizes", message)
        needs_strides = (takes_sizes or self.encoding == "distances") and self.strides is None
        if self.input_size is None and (self.normalized or needs_strides or self.encoding == "yolox"):
            raise invalid("params.input_size", "input_size is required, to give the boxes in pixels.")


def _joined_levels(params: DecodeBoxesParameters) -> tuple[Level, ...]:
    """Those of YOLOX, which lie one after another in one tensor."""
    strides, (height, width) = params.strides or _YOLOX_STRIDES, params.input_size or (1, 1)
    if any(height % stride or width % stride for stride in strides):
        raise invalid("params.input_size", f"input_size must be a multiple of each of the strides, {list(strides)}.")
    return tuple(Level("", int(height // stride), int(width // stride), 1, 0) for stride in strides)


class Geometry(NamedTuple):
    """Pairs have x first."""

    head: Head
    # For each level, and for each kind of anchor in each level. Empty where the encoding has no grid.
    strides: list[tuple[float, float]]
    anchor_sizes: list[tuple[float, float]]
    frame: tuple[float, float]

    @classmethod
    def of(cls, params: DecodeBoxesParameters, head: Head) -> "Geometry":
        height, width = params.input_size or (1, 1)
        frame = (float(width), float(height)) if params.normalized else (1.0, 1.0)
        if params.encoding == "yolox":
            cells = sum(level.cells for level in _joined_levels(params))
            if len(head.levels) > 1 or head.kinds > 1 or head.anchors != cells:
                cause = f"As {params.layout}, {head.levels[0].name} has {head.anchors} anchors,"
                message = f"{cause} but this input_size and these strides give {cells}, in one tensor."
                raise invalid("params.input_size", message)
            return cls(head, [(stride, stride) for stride in params.strides or _YOLOX_STRIDES], [], frame)
        if params.encoding != "distances" and params.anchor_sizes is None:
            return cls(head, [], [], frame)
        levels = head.levels
        if not head.has_grid:
            message = f"The encoding {params.encoding!r} needs each level's height and width, in rank 4 or 5."
            raise invalid(f"inputs.{levels[0].name}", message)
        for field, entries in (("strides", params.strides), ("anchor_sizes", params.anchor_sizes)):
            if entries is not None and len(entries) != len(levels):
                raise invalid(f"params.{field}", f"{field} has {len(entries)} entries, for {len(levels)} levels.")
        strides = [(stride, stride) for stride in params.strides or ()] or [_stride(params, each) for each in levels]
        return cls(head, strides, _anchor_sizes(params, head), frame)


def _stride(params: DecodeBoxesParameters, level: Level) -> tuple[float, float]:
    """YOLO's cells are square, and torchvision rounds each axis down."""
    size, grid = params.input_size or (1, 1), (max(level.height, 1), max(level.width, 1))
    down, across = (side // cells for side, cells in zip(size, grid, strict=True))
    if not level.cells or (params.encoding in RELATIVE and down and across):
        return float(across), float(down)
    least = max(map(ceiling, size, grid))
    # Where the input is no multiple of the stride several may fit, and networks halve.
    for stride in (0 if any(map(mod, size, grid)) else least, 1 << (least - 1).bit_length(), least):
        if stride and tuple(ceiling(side, stride) for side in size) == grid:
            return float(stride), float(stride)
    message = f"input_size is {list(size)}, which no one stride divides into a grid of {list(grid)}."
    raise invalid("params.input_size", message)


def _anchor_sizes(params: DecodeBoxesParameters, head: Head) -> list[tuple[float, float]]:
    sizes: list[tuple[float, float]] = []
    for position, numbers in enumerate(params.anchor_sizes or ()):
        if len(numbers) != 2 * head.kinds:
            message = f"anchor_sizes has {len(numbers)} numbers for a level, whose cells have {head.kinds} anchors."
            raise invalid("params.anchor_sizes", message)
        if position and head.levels[position].cells > head.levels[position - 1].cells:
            raise invalid(f"inputs.{head.levels[position].name}", "The levels must go from the finest to the coarsest.")
        sizes += zip(numbers[::2], numbers[1::2], strict=True)
    if len(sizes) > MAX_ANCHOR_SIZES:
        raise invalid("params.anchor_sizes", f"There are {len(sizes)} sizes, and the limit is {MAX_ANCHOR_SIZES}.")
    return sizes


def _grid(geometry: Geometry) -> Array:
    """Each anchor's cell, stride and size, as [anchors, 3, 2]."""
    head, rows = geometry.head, []
    for position, (level, stride) in enumerate(zip(head.levels, geometry.strides, strict=True)):
        cells = np.indices((level.height, level.width)).reshape(2, -1)[::-1].T
        for kind in range(head.kinds):
            size = geometry.anchor_sizes[position * head.kinds + kind] if geometry.anchor_sizes else (1, 1)
            rows.append(np.stack(np.broadcast_arrays(cells, stride, size), axis=1))
    return np.concatenate(rows).astype(np.float32)


def decode(
    params: DecodeBoxesParameters, geometry: Geometry, values: Array, numbers: Array, anchors: Array | None
) -> tuple[Array, Array]:
    """Boxes and keypoints, from each row's `box_channels` and its anchor's number within the image."""
    encoding, swap = params.encoding, slice(None, None, -1 if params.order == "yx" else 1)
    if encoding == "distances" and params.bins > 1:
        bins = values.reshape(-1, 4, params.bins)
        shares = exponential(bins - bins.max(axis=2, keepdims=True))
        values = sum_in_order(shares * np.arange(params.bins, dtype=np.float32)) / sum_in_order(shares)
    pairs = values.reshape(len(values), -1, 2)[..., swap]
    active = sigmoid(pairs) if params.activates else pairs
    origin, unit = np.zeros_like(pairs[:, 0]), np.ones_like(pairs[:, 0])
    if encoding == "yolox":
        geometry = geometry._replace(head=geometry.head._replace(levels=_joined_levels(params)))
    if geometry.strides:
        cell, stride, unit = _grid(geometry)[numbers].swapaxes(0, 1)
        origin = cell * stride
    if anchors is not None:
        origin, unit = anchors.astype(np.float32).reshape(-1, 2, 2)[numbers][..., swap].swapaxes(0, 1)
        if params.anchor_format == "corners":
            unit = unit - origin
            origin = origin + 0.5 * unit
    points = active / params.weight_pairs[0] * unit[:, None] + origin[:, None]

    centre, size = active[:, 0], active[:, 1]
    if encoding == "yolov5":
        centre, size = (2 * centre - 0.5 + cell) * stride, 4 * size * size * unit
    elif encoding in (*YOLO, "yolox"):
        centre = (centre + cell) * stride
        size = exponential(pairs[:, 1]) * (unit if encoding == "yolov3" else unit * stride)
    elif encoding in RELATIVE:
        centre, size = points[:, 0], size / params.weight_pairs[1]
        size = (exponential(np.minimum(size, np.float32(log(1000 / 16)))) if encoding == "deltas" else size) * unit
    if encoding == "distances":
        corners = (cell + 0.5 - pairs[:, 0]) * stride, (cell + 0.5 + pairs[:, 1]) * stride
    else:
        corners = (centre, size) if encoding == "corners" else (centre - 0.5 * size, centre + 0.5 * size)
    frame = np.array(geometry.frame, np.float32)
    return np.hstack([corner * frame for corner in corners]), points[:, 2:] * frame
