"""HDR and wide gamuts, brought to the BT.709 and standard dynamic range of the photographs that networks learn from."""

from functools import cache

import numpy as np
from PIL.ImageFilter import Color3DLUT

from ..tensor import Array

# Primaries and transfer functions have the numbers of ITU-T H.273, as in FFmpeg.
BT709, BT2020 = 1, 9
_DCI_P3, _DISPLAY_P3 = 11, 12
_PQ, _HLG = 16, 18
# The x and y of red, green and blue. Those of standard definition are so near BT.709's that they count as it.
_PRIMARIES = {
    BT709: ((0.64, 0.33), (0.3, 0.6), (0.15, 0.06)),
    BT2020: ((0.708, 0.292), (0.17, 0.797), (0.131, 0.046)),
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


def _to_xyz(primaries: int) -> Array:
    columns = np.array([(x, y, 1 - x - y) for x, y in _PRIMARIES[primaries]]).T
    matrix: Array = columns * np.linalg.solve(columns, _D65)
    return matrix


def _light(signal: Array, transfer: int, luminance: Array) -> Array:
    """What a display emits, with white at 1. The formulae are those of BT.2100."""
    light: Array
    if transfer == _PQ:
        root = signal ** (32 / 2523)
        light = (
            10_000 / _WHITE_NITS * (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 299 / 16 * root)) ** (8192 / 1305)
        )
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
def table_to_bt709(primaries: int, transfer: int) -> Color3DLUT | None:
    """None where nothing would change."""
    primaries, is_hdr = primaries if primaries in _PRIMARIES else BT709, transfer in (_PQ, _HLG)
    if primaries == BT709 and not is_hdr:
        return None
    # Red changes fastest.
    signal = np.indices((_TABLE_SIDE,) * 3).reshape(3, -1)[::-1].T / (_TABLE_SIDE - 1)
    to_xyz = _to_xyz(primaries)
    light = np.maximum(_light(signal, transfer, to_xyz[1]) @ np.linalg.solve(_to_xyz(BT709), to_xyz).T, 0)
    light = _tone_mapped(light) if is_hdr else np.minimum(light, 1)
    return Color3DLUT(_TABLE_SIDE, (light ** (1 / _GAMMA)).astype(np.float32))
