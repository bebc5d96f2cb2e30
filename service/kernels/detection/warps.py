"""The geometry of faces and of lines of text that are cut out straight, and their places on one sheet."""

from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike

from ...errors import Code, ServiceError
from ...tensor import Array, Shape

# In the order of warp_crops.cl. The first has a black border, and the second repeats the image's edge.
Method = Literal["opencv_linear", "opencv_cubic", "pillow_bicubic"]
LineMethod = Literal["opencv_cubic", "pillow_bicubic"]
# The fields of `Warp` in warp_crops.cl.
WARP_COLUMNS = 14

# Where ArcFace has the eyes, the nose and the corners of the mouth in a crop of 112 pixels, as x + iy.
_TEMPLATE = np.array(
    [38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j, 41.5493 + 92.3655j, 70.7299 + 92.2041j]
)
_TALL = 1.5
# Each size of sheet and each length of table needs a plan of its own.
_SHEETS = (*((side, side) for side in (256, 512, 1024, 2048, 4096, 8192)), (2048, 32768))
_TABLE_STEP = 256
_BEYOND_ANY_SHEET = 2**20


class Warps(NamedTuple):
    # [K, 3, 3]: from a crop's x, y and 1 to the image's. In both, pixels have their centres at whole numbers.
    matrices: Array
    # [K, 2]: heights and widths. They are 0 where the geometry is degenerate or not finite.
    sizes: Array
    method: Method

    def take(self, rows: slice | Array) -> "Warps":
        return Warps(self.matrices[rows], self.sizes[rows], self.method)


def _matrices(*entries: ArrayLike) -> Array:
    return np.stack(np.broadcast_arrays(*entries), axis=-1).reshape(-1, 3, 3)


def _sound(matrices: Array, sizes: Array, method: Method) -> Warps:
    is_sound = np.asarray(np.isfinite(matrices.astype(np.float32)).all(axis=(1, 2)) & (sizes >= 1).all(axis=1))
    sizes = np.where(is_sound[:, None], np.minimum(sizes, _BEYOND_ANY_SHEET), 0).astype(np.int64)
    return Warps(np.where(is_sound[:, None, None], matrices, 0), sizes, method)


@np.errstate(all="ignore")
def face_warps(keypoints: ArrayLike, side: int) -> Warps:
    """As InsightFace's norm_crop, from [K, 5, 2]. For a side that it does not take, the template is only scaled."""
    pairs = np.asarray(keypoints, np.float64).reshape(-1, len(_TEMPLATE), 2)
    points = pairs[..., 0] + 1j * pairs[..., 1]
    template = (_TEMPLATE + 8) * side / 128 if side % 112 and not side % 128 else _TEMPLATE * side / 112
    centres = points.mean(axis=1)
    spread = points - points[:, :1]
    spread -= spread.mean(axis=1, keepdims=True)
    # Umeyama's similarity with no mirroring is a least-squares fit of one complex factor. This is its inverse.
    factors = (np.abs(spread) ** 2).sum(axis=1) / (spread.conj() * (template - template.mean())).sum(axis=1)
    shifts = centres - factors * template.mean()
    matrices = _matrices(factors.real, -factors.imag, shifts.real, factors.imag, factors.real, shifts.imag, 0, 0, 1)
    return _sound(matrices, np.full((len(points), 2), side), "opencv_linear")


def _cross(first: Array, second: Array) -> Array:
    areas: Array = first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]
    return areas


def _from_unit_square(corners: Array) -> Array:
    """Heckbert's closed form of the perspective transform."""
    top_left, top_right, bottom_right, bottom_left = corners.swapaxes(0, 1)
    up, back = top_right - bottom_right, bottom_left - bottom_right
    skew = top_left - top_right - back
    x_depth, y_depth = _cross(skew, back) / _cross(up, back), _cross(up, skew) / _cross(up, back)
    across = top_right * (1 + x_depth[:, None]) - top_left
    down = bottom_left * (1 + y_depth[:, None]) - top_left
    return _matrices(*(each[:, axis] for axis in (0, 1) for each in (across, down, top_left)), x_depth, y_depth, 1)


@np.errstate(all="ignore")
def line_warps(corners: ArrayLike, method: LineMethod) -> Warps:
    """From [K, 4, 2], clockwise from the top left. A tall crop is turned a quarter anticlockwise."""
    # The libraries measure in float32, which decides how a length near a whole number is rounded down.
    points = np.asarray(corners, np.float32).reshape(-1, 4, 2)
    top, right, bottom, left = np.floor(np.linalg.norm(points - np.roll(points, -1, axis=1), axis=2)).T.astype(float)
    heights, widths = np.maximum(left, right), np.maximum(top, bottom)
    matrices = _from_unit_square(points.astype(np.float64)) @ _matrices(1 / widths, 0, 0, 0, 1 / heights, 0, 0, 0, 1)
    if method == "pillow_bicubic":
        # Its pixels have their centres at halves.
        matrices = _matrices(1, 0, -0.5, 0, 1, -0.5, 0, 0, 1) @ matrices @ _matrices(1, 0, 0.5, 0, 1, 0.5, 0, 0, 1)
    is_tall, sizes = heights >= _TALL * widths, np.stack([heights, widths], axis=1)
    matrices[is_tall] = matrices[is_tall] @ _matrices(0, -1, widths[is_tall] - 1, 1, 0, 0, 0, 0, 1)
    sizes[is_tall] = sizes[is_tall, ::-1]
    return _sound(matrices, sizes, method)


def _shelved(sizes: list[list[int]], sheet: Shape) -> list[tuple[int, int]] | None:
    """The top and the left of each crop, if all fit. The tallest come first."""
    corners, top, left, bottom = [], 0, 0, 0
    for height, width in sizes:
        if left + width > sheet[1]:
            top, left = bottom, 0
        corners.append((top, left))
        left, bottom = left + width, max(bottom, top + height)
        if bottom > sheet[0] or left > sheet[1]:
            return None
    return corners


def sheet_for(warps: Warps) -> tuple[Array, Array, Shape]:
    """warp_crops' `warps`; each crop's window, in the order given, for `placements_of`; and the `sheet_size`."""
    order = np.argsort(-warps.sizes[:, 0], kind="stable")[: np.count_nonzero(warps.sizes[:, 0])]
    sizes, pixels = warps.sizes[order].tolist(), int(warps.sizes.prod(axis=1).sum())
    for sheet in _SHEETS:
        if pixels <= sheet[0] * sheet[1] and (corners := _shelved(sizes, sheet)) is not None:
            break
    else:
        cause = f"The {len(order)} crops have {pixels} pixels, and do not fit on one sheet of {list(_SHEETS[-2])}."
        raise ServiceError(Code.TOO_LARGE, f"{cause} Send a smaller photograph, or lower max_detections.", "image")
    windows = np.zeros((len(warps.sizes), 4), np.int64)
    windows[order] = np.hstack([np.reshape(corners, (-1, 2)), warps.sizes[order]])
    table = np.zeros((_TABLE_STEP * max(-(-len(order) // _TABLE_STEP), 1), WARP_COLUMNS), np.float32)
    used, spare = table[: len(order)], table[len(order) :]
    used[:, :4], used[:, 4] = windows[order], get_args(Method).index(warps.method)
    used[:, 5:] = warps.matrices[order].reshape(-1, 9)
    spare[:, 0] = sheet[0]
    return table, windows, sheet
