"""Numbers as JSON spells them, converted exactly or refused."""

import math
import re
from decimal import Decimal, InvalidOperation
from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

from .errors import clipped
from .tensor import DTYPES, FLOAT_TYPES

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?P<decimal>(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)")
_QUOTED_INTEGER = re.compile(r'"(-?[0-9]+)"')
_NON_FINITE = {spelling: float(name) for name in ("NaN", "Infinity", "-Infinity") for spelling in (name, f'"{name}"')}


class FloatFormat(NamedTuple):
    precision: int
    least_exponent: int
    largest: float


@cache
def float_format(dtype: str) -> FloatFormat:
    limits = ml_dtypes.finfo(DTYPES[dtype])  # type: ignore[no-untyped-call]
    return FloatFormat(limits.nmant + 1, limits.minexp - limits.nmant, float(limits.max))


@cache
def integer_range(dtype: str) -> tuple[int, int]:
    if dtype == "bool":
        return 0, 1
    limits = np.iinfo(DTYPES[dtype])
    return limits.min, limits.max


def parse_scalar(token: str, dtype: str) -> int | float:
    """The value of `dtype` that a JSON token denotes. A ValueError gives the token and the rule that it breaks."""
    try:
        return _parse_float(token, dtype) if dtype in FLOAT_TYPES else _parse_integer(token, dtype)
    except InvalidOperation:
        raise ValueError(f"{clipped(token)}, whose exponent is out of range") from None
    except ValueError as reason:
        raise ValueError(f"{clipped(token)}, which {reason}") from None


def _parse_integer(token: str, dtype: str) -> int:
    if dtype == "bool" and token in ("true", "false"):
        return int(token == "true")
    if dtype in ("int64", "uint64") and (quoted := _QUOTED_INTEGER.fullmatch(token)):
        token = quoted[1]
    elif not _NUMBER.fullmatch(token):
        raise ValueError(f"is not a value of {dtype}")
    value = Decimal(token)
    low, high = integer_range(dtype)
    if not low <= value <= high:
        raise ValueError(f"is outside {dtype}'s range of {low} to {high}")
    if value != int(value):
        raise ValueError(f"is not a whole number, as {dtype} needs")
    return int(value)


def _parse_float(token: str, dtype: str) -> float:
    if token in _NON_FINITE:
        return _NON_FINITE[token]
    number = _NUMBER.fullmatch(token)
    if not number:
        raise ValueError(f"is not a value of {dtype}")
    value = _nearest(token, float_format(dtype))
    if abs(value) > float_format(dtype).largest:
        raise ValueError(f"overflows {dtype}")
    # JavaScript and Go spell floats up to 1e21 without a point, so only what fits 64 bits counts as an integer.
    if not number["decimal"] and abs(value) <= 2**64 and int(token) != value:
        raise ValueError(f"is an integer that {dtype} would round")
    return value


def _nearest(token: str, target: FloatFormat) -> float:
    double = float(token)
    if target.precision == 53 or abs(double) > 2 * target.largest:
        return double
    exponent = max(math.frexp(double)[1] - target.precision, target.least_exponent)
    units = math.ldexp(double, -exponent)
    # Rounding to a double may land on a tie that the decimal itself is to one side of.
    if units % 1 == 0.5:
        units += 0.25 * int(Decimal(token).compare(Decimal(double)))
    return math.copysign(math.ldexp(round(units), exponent), double)
