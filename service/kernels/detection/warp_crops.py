"""warp_crops: cuts turned and skewed crops out of one frame, each into its own window of a black sheet."""

from collections.abc import Iterator
from typing import Any, ClassVar, get_args

import numpy as np
from pydantic import Field

from ...tensor import Array, TensorSpec, random_bits
from ..launch import Grid, ceiling, pack
from ..primitive import OUTPUT, Arrays, Input, Sample, Specs, Types, wrong_shape
from ..variant import WorstCase
from .frames import FrameParameters
from .operation import DetectionPrimitive, KernelCall
from .prepare_photograph import PreparePhotograph
from .values import MAX_SIDE, Size
from .warps import WARP_COLUMNS, Method, face_warps, line_warps, sheet_for


class WarpCropsParameters(FrameParameters):
    sheet_size: Size = Field(description="As `sheet_for` gives it.")


def _blended(taps: list[Array], share: Array, method: Method) -> Array:
    """Of differences from the second tap, so that an even area keeps its level exactly."""
    before, own, after, last = taps
    if method == "opencv_linear":
        line: Array = own + share * (after - own)
        return line
    slope, rest = np.float32(-1 if method == "pillow_bicubic" else -0.75), 1 - share
    near = ((slope + 2) * rest - (slope + 3)) * rest * rest + 1
    curve: Array = own + (slope * share * rest * (rest * (before - own) + share * (last - own)) + near * (after - own))
    return curve


def _warped(image: Array, matrix: Array, height: int, width: int, method: Method) -> Array:
    rows, columns = np.indices((height, width, 1), np.float32)[:2]
    x, y, depth = (each[0] * columns + (each[1] * rows + each[2]) for each in matrix)
    limits = np.array(image.shape[:2], np.float32).reshape(2, 1, 1, 1)
    positions = np.minimum(np.fmax(np.stack([y, x]) / depth, -3), limits + 2)
    (top, left), (down, across) = np.floor(positions[..., 0]).astype(int), positions - np.floor(positions)
    # One pixel of border stands for all that is outside.
    framed = np.pad(image, ((1, 1), (1, 1), (0, 0)), "constant" if method == "opencv_linear" else "edge")
    lines = [(top + step).clip(0, len(framed) - 1) for step in range(4)]
    places = [(left + step).clip(0, framed.shape[1] - 1) for step in range(4)]
    levels = _blended([_blended([framed[y, x] for x in places], across, method) for y in lines], down, method)
    if method != "pillow_bicubic":
        return np.asarray(np.rint(levels.clip(0, 255)))
    is_inside = ((positions >= -0.5) & (positions < limits - 0.5)).all(axis=0)
    cut: Array = np.floor(levels.clip(0, 255)) * is_inside
    return cut


class WarpCrops(DetectionPrimitive[WarpCropsParameters]):
    name = "warp_crops"
    summary = "Cuts aligned faces or straightened lines out of a frame, in one launch."
    inputs = (
        *PreparePhotograph.inputs,
        Input("warps", "As `sheet_for` gives them, shelf after shelf.", ("float32",), shape=(-1, WARP_COLUMNS)),
    )
    size_field = "params.sheet_size"
    scalars = frozenset({"image_format", "color_matrix", "color_range"})
    # A device may divide less exactly than NumPy, which shows in whole levels.
    tolerance = 1.1
    example: ClassVar[dict[str, Any]] = {
        "inputs": {"image": [[[255, 0, 0], [0, 0, 255]]], "warps": [[0, 0, 1, 2, 0, -1, 0, 1, 0, 1, 0, 0, 0, 1]]},
        "params": {"sheet_size": 2},
    }

    def check(self, params: WarpCropsParameters, dtypes: Types) -> str:
        params.require_consistent()
        return "uint8"

    def infer(self, params: WarpCropsParameters, specs: Specs) -> TensorSpec:
        if params.sizes(specs["image"].shape)[0] != 1:
            raise wrong_shape("image", specs["image"].shape, f"it must be one frame in {params.image_format}")
        if (shape := specs["warps"].shape)[1:] != (WARP_COLUMNS,):
            raise wrong_shape("warps", shape, f"it must be [K, {WARP_COLUMNS}]")
        return TensorSpec("uint8", (*params.sheet_size, 3))

    def worst_case(self, params: WarpCropsParameters, specs: Specs) -> WorstCase:
        return WorstCase(15 * self.infer(params, specs).size)

    def calls(self, params: WarpCropsParameters, specs: Specs) -> list[KernelCall]:
        sheet, frames = self.infer(params, specs), params.frame_fields(specs["image"].shape)
        arguments = pack(*frames, params.image_format.startswith("bgr"), specs["warps"].shape[0], *params.sheet_size)
        grid = Grid(ceiling(sheet.size, 2**15), ceiling(sheet.size // 3, 256))
        return [KernelCall("warp_crops", ["image", "warps"], {OUTPUT: sheet}, grid, arguments)]

    def define(self, params: WarpCropsParameters, inputs: Arrays) -> Array:
        (image,), sheet = params.colours(inputs["image"]), np.zeros((*params.sheet_size, 3), np.uint8)
        for warp in inputs["warps"]:
            top, left, height, width, number = np.minimum(np.fmax(warp[:5], 0), MAX_SIDE).astype(int).tolist()
            window, method = sheet[top : top + height, left : left + width], get_args(Method)[min(number, 2)]
            window[...] = _warped(image, warp[5:].reshape(3, 3), len(window), window.shape[1], method)
        return sheet

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        # The second leaves the image, and the third is tall.
        lines = [[2, 3, 21, 1, 22, 9, 3, 10], [-4, 12, 33, 15, 32, 22, -5, 20], [9, 2, 14, 3, 12, 17, 7, 16]]
        corners = np.add(lines, random.uniform(0, 1, (3, 8)))
        faces = np.array([[8, 7, 18, 5, 14, 11, 11, 16, 19, 15]]) + random.uniform(-3, 3, (2, 10))
        for shape, image_format, warps in (
            ((20, 30, 3), "rgb", face_warps(faces, 14)),
            ((20, 30, 3), "bgr", line_warps(corners, "opencv_cubic")),
            ((30, 30), "nv12", line_warps(corners, "pillow_bicubic")),
        ):
            inputs = {"image": random_bits(TensorSpec("uint8", shape), random), "warps": sheet_for(warps)[0][:5]}
            yield Sample({"image_format": image_format, "sheet_size": [16, 75]}, inputs)
