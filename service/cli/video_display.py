"""A decoded frame as a player shows it: in its colours, with its proportions, and the right way up."""

import math
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer, Type
from av.video.reformatter import Interpolation
from PIL import Image, ImageOps
from PIL.ImageFilter import Color3DLUT

from ..models.images import over_white
from ..tensor import Array
from .video_options import VideoError

# Matrices, primaries and transfer functions have the numbers of ITU-T H.273, as in FFmpeg.
_UNSPECIFIED = 2
_MATRICES = {1: "itu709", 4: "fcc", 5: "itu601", 6: "itu601", 7: "smpte240m", 9: "bt2020"}
# RGB, unspecified and reserved say nothing about YUV.
_NO_MATRIX = (0, _UNSPECIFIED, 3)
_FULL_RANGE = 2
# What the device can read, by FFmpeg's names and then by ours.
_DEVICE_FORMATS = {"yuv420p": "i420", "yuvj420p": "i420", "nv12": "nv12"}
_DEVICE_MATRICES = {"itu601": "bt601", "itu709": "bt709"}
_BT709, _BT2020 = 1, 9
_DCI_P3, _DISPLAY_P3 = 11, 12
_PQ, _HLG = 16, 18
# The x and y of red, green and blue. Those of standard definition are so near BT.709's that they count as it.
_PRIMARIES = {
    _BT709: ((0.64, 0.33), (0.3, 0.6), (0.15, 0.06)),
    _BT2020: ((0.708, 0.292), (0.17, 0.797), (0.131, 0.046)),
    **dict.fromkeys((_DCI_P3, _DISPLAY_P3), ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06))),
}
_D65 = np.array([0.3127, 0.329, 0.3583]) / 0.329
# BT.1886's.
_GAMMA = 2.4
# BT.2408's reference white, and the display on which HLG gives it.
_WHITE_NITS, _HLG_PEAK_NITS = 203, 1000
# As a share of white. Darker light is kept as it is.
_KNEE = 0.5
# The most that Pillow takes.
_TABLE_SIDE = 65
# With these, there is no HDR10 or HLG beneath Dolby's own colour space.
_DOLBY_VISION_ALONE = ("dvh1", "dvhe")
# The standard shapes are under 3. A damaged header could ask for gigabytes a frame.
_MOST_STRETCH = 10


def _to_xyz(primaries: int) -> Array:
    columns = np.array([(x, y, 1 - x - y) for x, y in _PRIMARIES[primaries]]).T
    matrix: Array = columns * np.linalg.solve(columns, _D65)
    return matrix


def _light(signal: Array, transfer: int, luminance: Array) -> Array:
    """What a display emits, with white at 1. The formulae are those of BT.2100."""
    light: Array
    if transfer == _PQ:
        root = signal ** (32 / 2523)
        ratio = np.maximum(root - 107 / 128, 0) / (2413 / 128 - 299 / 16 * root)
        light = 10_000 / _WHITE_NITS * ratio ** (8192 / 1305)
    elif transfer == _HLG:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        light = _HLG_PEAK_NITS / _WHITE_NITS * scene * (scene @ luminance)[:, None] ** 0.2
    else:
        light = signal**_GAMMA
    return light


def _tone_mapped(light: Array) -> Array:
    """Above the knee, Reinhard's curve. A pixel's channels are scaled together, which keeps its hue."""
    brightest = np.maximum(light.max(axis=1, keepdims=True), _KNEE)
    excess = (brightest - _KNEE) / (1 - _KNEE)
    mapped: Array = light * (_KNEE + (1 - _KNEE) * excess / (1 + excess)) / brightest
    return mapped


@cache
def _table_to_bt709(primaries: int, transfer: int) -> Color3DLUT | None:
    """Networks learn from photographs in BT.709 and standard dynamic range. None where nothing would change."""
    primaries, is_hdr = primaries if primaries in _PRIMARIES else _BT709, transfer in (_PQ, _HLG)
    if primaries == _BT709 and not is_hdr:
        return None
    # Red changes fastest.
    signal = np.indices((_TABLE_SIDE,) * 3).reshape(3, -1)[::-1].T / (_TABLE_SIDE - 1)
    to_xyz = _to_xyz(primaries)
    light = np.maximum(_light(signal, transfer, to_xyz[1]) @ np.linalg.solve(_to_xyz(_BT709), to_xyz).T, 0)
    light = _tone_mapped(light) if is_hdr else np.minimum(light, 1)
    return Color3DLUT(_TABLE_SIDE, (light ** (1 / _GAMMA)).astype(np.float32))


def _orientation(frame: av.VideoFrame) -> tuple[bool, float]:
    """Whether to flip it top to bottom, and then by how many degrees to turn it anticlockwise."""
    # `frame.side_data` would make a cycle, and keep the pixels until the garbage collector ran.
    matrix = SideDataContainer(frame).get(Type.DISPLAYMATRIX)  # type: ignore[call-arg]
    if matrix is None:
        return False, 0
    # It takes (x, y) to (ax + cy, bx + dy). FFmpeg has put its scale into the shape of the pixels.
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    # Its entries have 16 bits of fraction, so a right angle may be off by a thousandth of a degree.
    return a * d < b * c, round(-math.degrees(math.atan2(b, a)), 2)


def _colour_matrix(frame: av.VideoFrame) -> str:
    if frame.colorspace in _NO_MATRIX or frame.format.is_rgb:
        # As mpv guesses.
        return "itu709" if frame.width >= 1280 or frame.height > 576 else "itu601"
    if frame.colorspace not in _MATRICES:
        raise VideoError(
            f"Its colour matrix, number {frame.colorspace} of H.273, cannot be converted. "
            "Encode it with that of BT.601, BT.709 or BT.2020."
        )
    return _MATRICES[frame.colorspace]


def _is_full(frame: av.VideoFrame) -> bool:
    return frame.color_range == _FULL_RANGE or frame.format.name.startswith("yuvj")


class Display(NamedTuple):
    """What a stream says at a key frame, which holds until the next."""

    colour_matrix: str
    primaries: int
    transfer: int
    # A pixel's width over its height, before the picture is turned.
    pixel_shape: Fraction
    is_flipped: bool
    degrees: float

    @staticmethod
    def of(frame: av.VideoFrame, decoder: av.VideoCodecContext, pixel_shape: Fraction) -> "Display":
        if not 1 / _MOST_STRETCH <= pixel_shape <= _MOST_STRETCH:
            raise VideoError(f"It says that its pixels are {float(pixel_shape):g} times as wide as they are high.")
        if decoder.codec_tag in _DOLBY_VISION_ALONE:
            raise VideoError("It is Dolby Vision's profile 5, whose colours cannot be converted. Encode it as HDR10.")
        matrix, primaries = _colour_matrix(frame), decoder.color_primaries
        if primaries == _UNSPECIFIED:
            primaries = _BT2020 if matrix == "bt2020" else _BT709
        return Display(matrix, primaries, decoder.color_trc, pixel_shape, *_orientation(frame))

    def yuv_params(self, frame: av.VideoFrame) -> dict[str, str] | None:
        """Those with which the device makes this picture of the frame's own samples. None if it cannot."""
        form, matrix = _DEVICE_FORMATS.get(frame.format.name), _DEVICE_MATRICES.get(self.colour_matrix)
        is_moved = self.pixel_shape != 1 or self.is_flipped or self.degrees
        if not (form and matrix) or frame.width % 2 or frame.height % 2 or is_moved:
            return None
        if _table_to_bt709(self.primaries, self.transfer):
            return None
        return {"image_format": form, "color_matrix": matrix, "color_range": "full" if _is_full(frame) else "limited"}

    def pixels(self, frame: av.VideoFrame) -> Array:
        """In RGB."""
        # A side is only ever stretched, so that no detail is lost.
        width = max(frame.width, round(frame.width * self.pixel_shape))
        height = max(frame.height, round(frame.height / self.pixel_shape))
        has_alpha = frame.format.has_palette or any(each.is_alpha for each in frame.format.components)
        pixels = frame.reformat(
            width,
            height,
            "rgba" if has_alpha else "rgb24",
            src_colorspace=self.colour_matrix,
            src_color_range="JPEG" if _is_full(frame) else "MPEG",
            interpolation=Interpolation.BICUBIC | Interpolation.FULL_CHR_H_INT,
        ).to_ndarray()
        table = _table_to_bt709(self.primaries, self.transfer)
        if not (has_alpha or table or self.is_flipped or self.degrees):
            return np.ascontiguousarray(pixels)
        picture = Image.fromarray(pixels)
        picture = over_white(picture) if has_alpha else picture
        picture = picture.filter(table) if table else picture
        picture = ImageOps.flip(picture) if self.is_flipped else picture
        # At right angles, Pillow only moves pixels.
        return np.asarray(picture.rotate(self.degrees, Image.Resampling.BICUBIC, expand=True))
