"""A tensor's values from JSON text, exactly, in pieces small enough that other threads keep running.

A fast parser reads each piece. Whatever it might have got wrong goes through `parse_scalar`, which decides.
"""

import json
import re
import struct
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
import orjson

from ..errors import Code, ServiceError, clipped, invalid
from ..scalars import float_format, integer_range, parse_scalar
from ..tensor import DTYPES, FLOAT_TYPES, MAX_RANK, Array, Shape, TensorSpec

_PIECE_BYTES = 2**17
_WHITESPACE = b" \t\r\n"
_INTEGER_CHARACTERS = b"0123456789-," + _WHITESPACE
_NUMBER_CHARACTERS = _INTEGER_CHARACTERS + b"+.eE"
_MAGNITUDE = np.uint64(2**63 - 1)
_VALUES_TO_X = bytes(byte if byte in b"[]," else ord("x") for byte in range(256))
_EMPTY = re.compile(rb"\[\s*+\]")
_NEGATIVE_ZERO = re.compile(rb"-0(?![.0-9eE])")


def _count_values(text: bytes) -> int:
    # NumPy counts several times as fast, once it has started.
    commas = text.count(b",") if len(text) < 8192 else np.count_nonzero(np.frombuffer(text, np.uint8) == ord(","))
    return 1 + int(commas)


def nesting_of(text: bytes, field: str) -> Shape:
    """The shape that the brackets give. Refuses ragged lists."""
    if not text.startswith(b"["):
        return ()
    if text.find(b"[", 1) < 0 and text.find(b"]") == len(text) - 1:
        return (0,) if _EMPTY.match(text) else (_count_values(text),)
    outline = text.translate(_VALUES_TO_X, _WHITESPACE)
    if outline.startswith(b"[" * (MAX_RANK + 1)):
        raise invalid(field, f"{field} is nested deeper than the limit of rank {MAX_RANK}.")
    skeleton = outline.translate(None, b"x")
    if skeleton.count(b"[") != skeleton.count(b"]") or b"x[" in outline or b"]x" in outline:
        raise ServiceError(Code.UNREADABLE, f"The body is not JSON: a bracket in {field} is out of place.", field)

    rank = len(outline[:MAX_RANK]) - len(outline[:MAX_RANK].lstrip(b"["))
    is_empty = outline[rank : rank + 1] == b"]"
    shape: list[int] = []
    expected = b""
    for level in range(1, rank + 1):
        # The first list of each level ends where that many brackets first close together.
        inside = skeleton.find(b"]" * level) + level - 1 - (rank - level + 1)
        count = max((inside + 1) // (len(expected) + 1), 1)
        expected = b"[" + (expected + b",") * (count - 1) + expected + b"]"
        shape.insert(0, 0 if is_empty and level == 1 else count)
    if skeleton != expected or (b"x" in outline if is_empty else b"[]" in outline):
        raise invalid(field, f"{field} is ragged: lists at the same depth must have the same length.")
    return tuple(shape)


def spec_of_values(text: bytes, dtype: str, shape: Shape | None, field: str) -> TensorSpec:
    nested = TensorSpec(dtype, nesting_of(text, field))
    spec = nested if shape is None else TensorSpec(dtype, shape)
    if nested.size != spec.size:
        message = f"{field} has {nested.size} values, but its shape {list(spec.shape)} needs {spec.size}."
        raise invalid(f"{field}.shape", message)
    # Brackets cannot show the dimensions that follow a 0.
    if len(nested.shape) > 1 and nested.shape != (spec.shape if spec.size else spec.shape[: len(nested.shape)]):
        message = f"{field} is nested as {list(nested.shape)}, but its shape is {list(spec.shape)}."
        raise invalid(f"{field}.shape", message)
    spec.require_within_limits(field, f"{field}.shape")
    return spec


def array_of(text: bytes, dtype: str, shape: Shape | None, field: str) -> Array:
    array = np.empty(spec_of_values(text, dtype, shape, field).shape, DTYPES[dtype])
    read_values(text, array, field)
    return array


def read_values(text: bytes, target: Array, field: str) -> None:
    """Fills `target`, whose size `nesting_of` has shown to be the text's."""
    dtype, flat = TensorSpec.of(target).dtype, target.reshape(-1)
    start = done = 0
    while done < flat.size:
        end = text.find(b",", start + _PIECE_BYTES)
        end = len(text) if end < 0 else end
        piece = text[start:end].replace(b"[", b" ").replace(b"]", b" ")
        values = flat[done : done + _count_values(piece)]
        read = _read_floats if dtype in FLOAT_TYPES else _read_integers
        if doubtful := read(piece, values, dtype):
            tokens = piece.split(b",")
            for index in doubtful:
                values[index] = _exact(tokens[index], dtype, done + index, field)
        start, done = end + 1, done + values.size


def _parse(piece: bytes, characters: bytes, count: int) -> list[int | float] | None:
    if piece.translate(None, characters):
        return None
    try:
        numbers: list[int | float] = orjson.loads(b"[" + piece + b"]")
    except orjson.JSONDecodeError:
        return None
    return numbers if len(numbers) == count else None


def _read_integers(piece: bytes, values: Array, dtype: str) -> Iterable[int]:
    """Fills in what is certain, and returns the positions of the rest."""
    if dtype == "bool":
        piece = piece.replace(b"true", b" 1 ").replace(b"false", b" 0 ")
    if numbers := _parse(piece, _INTEGER_CHARACTERS, values.size):
        # NumPy falls back on floats for integers that no one 64-bit type holds.
        integers = np.array(numbers)
        low, high = integer_range(dtype)
        if integers.dtype.kind in "iu" and low <= int(integers.min()) and int(integers.max()) <= high:
            values[:] = integers
            return ()
    return range(values.size)


class _Rounding(NamedTuple):
    """A float type, in terms of the bits of a double."""

    half: np.uint64
    dropped: np.uint64
    # Magnitudes from `least`, for `span` bit patterns, are normal, cannot overflow, and hold every integer.
    least: np.uint64
    span: np.uint64


@cache
def _rounding(dtype: str) -> _Rounding:
    precision, least_exponent, largest = float_format(dtype)
    least, limit = np.array([2.0 ** (least_exponent + precision - 1), min(2.0**precision, largest)]).view(np.uint64)
    unit = 1 << (53 - precision)
    return _Rounding(np.uint64(unit // 2), np.uint64(unit - 1), least, limit - least)


def _read_floats(piece: bytes, values: Array, dtype: str) -> Iterable[int]:
    numbers = _parse(piece, _NUMBER_CHARACTERS, values.size)
    if numbers is None:
        return range(values.size)
    bits = np.frombuffer(struct.pack(f"{len(numbers)}d", *numbers), np.uint64)
    half, dropped, least, span = _rounding(dtype)
    doubtful = (bits & _MAGNITUDE) - least >= span
    rounded = bits + half
    excess = rounded & dropped
    if half:
        # The decimal may lie to one side of what became a tie as a double.
        doubtful |= excess == 0
    rounded -= excess
    positions = doubtful.nonzero()[0]
    if positions.size:
        rounded[positions] = 0
        # Zeros are common and right, except that parsers take -0 for the integer 0.
        if not _NEGATIVE_ZERO.search(piece):
            positions = positions[bits[positions] != 0]
    values[:] = rounded.view(np.float64)
    found: list[int] = positions.tolist()
    return found


def _exact(raw: bytes, dtype: str, index: int, field: str) -> int | float:
    token = raw.strip(_WHITESPACE).decode(errors="replace")
    try:
        return parse_scalar(token, dtype)
    except ValueError as fault:
        if token.startswith('"') or _is_json(token):
            raise invalid(field, f"Element {index} of {field} is {fault}.") from None
        message = f"The body is not JSON: element {index} of {field} is {clipped(token)!r}."
        raise ServiceError(Code.UNREADABLE, message, field) from None


def _is_json(token: str) -> bool:
    try:
        json.loads(token, parse_int=str)
    except ValueError:
        return False
    return True
