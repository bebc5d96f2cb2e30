"""A tensor's values as JSON text, in pieces, such that reading them gives the same bits."""

from collections.abc import Iterator

import numpy as np
import orjson

from ..tensor import FLOAT_TYPES, Array, TensorSpec

PIECE_SIZE = 2**15
# The one float32 whose shortest decimal comes back as its neighbour when read as a double first, as clients do.
_MISREAD = b"7.038531e-26"
_NON_FINITE = {"nan": b'"NaN"', "inf": b'"Infinity"', "-inf": b'"-Infinity"'}


def write_values(array: Array) -> Iterator[bytes]:
    """What goes between the brackets of a flat list."""
    dtype, flat = TensorSpec.of(array).dtype, array.reshape(-1)
    for start in range(0, flat.size, PIECE_SIZE):
        piece = flat[start : start + PIECE_SIZE]
        if dtype in FLOAT_TYPES:
            text = _write_floats(piece, dtype)
        else:
            text = _dump(piece.view(np.uint8) != 0 if dtype == "bool" else piece)
        yield b"," + text if start else text


def _dump(values: Array) -> bytes:
    return orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]


def _write_floats(values: Array, dtype: str) -> bytes:
    text = _dump(values) if dtype == "float32" else None
    # Halves are written in full, since clients hold them in wider types.
    if text is None or (b"e" in text and _MISREAD in text):
        with np.errstate(invalid="ignore"):
            text = _dump(values.astype(np.float64, copy=False))
    if b"n" not in text:
        return text
    with np.errstate(invalid="ignore"):
        finite = np.isfinite(values)
    return text.replace(b"null", b"%b") % tuple(_NON_FINITE[repr(value)] for value in values[~finite].tolist())
