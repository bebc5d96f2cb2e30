"""The half that both kinds of mask share: resizing each one's small grid into its box."""

import numpy as np

from ...tensor import Array, Shape, TensorSpec
from ..launch import Grid, ceiling, divisor, pack
from ..primitive import OUTPUT, Specs, rows_of
from ..variant import WorstCase
from .letterbox import Span, resample
from .operation import KernelCall

PACKED = "Eight pixels in each `uint8` along a row, as `numpy.packbits` gives them, and not one `bool` each."

# Of `Placement` in masks.cl.
_PLACEMENT_WORDS = 10


def masks_spec(rows: int, size: Shape, packed: bool) -> TensorSpec:
    height, width = size
    spec = TensorSpec("uint8", (rows, height, ceiling(width, 8))) if packed else TensorSpec("bool", (rows, *size))
    spec.require_within_limits(f"Lower max_detections, or set packed. The room for {rows} masks")
    return spec


def scratch_specs(rows: int, grid: Shape) -> Specs:
    return {"grids": TensorSpec("float32", (rows, *grid)), "placements": TensorSpec("uint32", (rows, _PLACEMENT_WORDS))}


def worst_painting(output: TensorSpec, earlier_nanoseconds: float = 0) -> WorstCase:
    """Every box covers its whole mask. A GPU gains less on this than on other work."""
    pixels = output.size * (8 if output.dtype == "uint8" else 1)
    return WorstCase(earlier_nanoseconds + 0.3 * pixels, gpu_core_nanoseconds=earlier_nanoseconds + 1.5 * pixels)


def paint_call(output: TensorSpec, grid: Shape, threshold: float) -> KernelCall:
    rows, height, row_bytes = output.shape
    divisors = *divisor(row_bytes), *divisor(height), *divisor(ceiling(row_bytes, 64))
    arguments = pack(*divisors, rows, output.dtype == "uint8", *grid[::-1], threshold)
    reads = ["grids", "placements", rows_of("boxes")]
    return KernelCall("mask_paint", reads, {OUTPUT: output}, Grid(rows, ceiling(output.nbytes, 4096)), arguments)


def paint(mask: Array, grid: Array, down: Span, across: Span, threshold: float) -> None:
    """In NumPy."""
    if down.first < down.end and across.first < across.end:
        mask[down.first : down.end, across.first : across.end] = resample(grid, down, across) > np.float32(threshold)
