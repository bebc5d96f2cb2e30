import json
import random as text_random
from decimal import Decimal, localcontext

import numpy as np
import pytest

from clserve.errors import Code, ServiceError
from clserve.tensor import DTYPES, FLOAT_TYPES, TensorSpec, random_bits
from clserve.wire.json_decoder import nesting_of, read_values
from clserve.wire.json_encoder import write_values


def read(text, dtype):
    text = text.encode() if isinstance(text, str) else text
    target = np.empty(nesting_of(text, "x"), DTYPES[dtype])
    read_values(text, target, "x")
    return target


def written(array):
    return b"[" + b"".join(write_values(array)) + b"]"


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("finite", [True, False])
def test_values_survive_a_round_trip_across_many_pieces(dtype, finite):
    array = random_bits(TensorSpec(dtype, (70_000,)), np.random.default_rng(0))
    if dtype in FLOAT_TYPES:
        with np.errstate(invalid="ignore"):
            array[np.isnan(array)] = np.nan
            array = array[np.isfinite(array)] if finite else array
    assert read(written(array), dtype).tobytes() == array.tobytes()


def test_replies_are_strict_json_that_keeps_nan_infinity_and_negative_zero():
    text = written(np.array([np.nan, np.inf, -0.0, -np.inf, 0.1], np.float32))
    assert text == b'["NaN","Infinity",-0.0,"-Infinity",0.1]'


def test_a_client_that_reads_doubles_gets_every_float32_back():
    array = np.array([7.038530691851209e-26, -7.038530691851209e-26, 1e-45, 3.4028235e38], np.float32)
    assert np.array(json.loads(written(array)), np.float32).tobytes() == array.tobytes()


@pytest.mark.parametrize(
    ("text", "dtype", "expected"),
    [
        ("[1.5, 0.1, 65504, 65519.9]", "float16", [1.5, 0.0999755859375, 65504, 65504]),
        (
            '[NaN, "NaN", Infinity, "-Infinity", -0, -0.0, 0, 1e-999]',
            "float32",
            [np.nan] * 2 + [np.inf, -np.inf, -0.0, -0.0, 0, 0],
        ),
        ("[-0, 0, 1e-0]", "float64", [-0.0, 0, 1]),
        ("[16777216, 16777217.0, 100000002004087730000]", "float32", [2**24, 2**24, 1e20]),
        ("[2.0, 1e2, -0, 2.50e1]", "int8", [2, 100, 0, 25]),
        ('[9007199254740993, "9007199254740993", 9007199254740993.0, -1]', "int64", [2**53 + 1] * 3 + [-1]),
        ("[18446744073709551615, 1]", "uint64", [2**64 - 1, 1]),
        ("[true, false, 1, 0, 1.0]", "bool", [True, False, True, False, True]),
        ("[\r\n [1,\t2] ,\r\n [ 3, 4 ]\r\n]", "uint8", [[1, 2], [3, 4]]),
        ("[[], [ ]]", "int8", [[], []]),
        ("5", "int8", 5),
    ],
)
def test_exact_readings(text, dtype, expected):
    array, wanted = read(text, dtype), np.array(expected, DTYPES[dtype])
    assert (array.shape, array.tobytes()) == (wanted.shape, wanted.tobytes())


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_decimals_beside_a_tie_round_to_the_nearer_value(dtype):
    """Reading a double first and then narrowing it would round each of these twice."""
    bits = f"u{DTYPES[dtype].itemsize}"
    largest = int(np.array(np.inf, DTYPES[dtype]).view(bits)) - 1
    lower = np.append(np.random.default_rng(0).integers(0, largest, 200), 0).astype(bits)
    tokens = []
    with localcontext(prec=200):
        for low, high in zip(lower.view(DTYPES[dtype]), (lower + 1).view(DTYPES[dtype]), strict=True):
            tie = (Decimal(float(low)) + Decimal(float(high))) / 2
            tokens += [f"{tie * (1 + Decimal(nudge)):.160e}" for nudge in ("-1e-30", "0", "1e-30")]
    found = read(f"[{','.join(tokens)}]", dtype).view(bits).reshape(-1, 3)
    assert (found == np.stack([lower, lower + lower % 2, lower + 1], axis=1)).all()


@pytest.mark.parametrize(
    ("text", "dtype", "words"),
    [
        ("[1, 256]", "uint8", "Element 1 of x is 256, which is outside"),
        ("[-1]", "uint64", "outside"),
        ("[18446744073709551616]", "uint64", "outside"),
        ("[-1, 9223372036854775808]", "int64", "outside"),
        ("[1e999999999]", "int64", "outside"),
        ("[1e9999999999999999999999]", "int64", "exponent"),
        ("[1.5]", "int64", "whole"),
        ("[1.00000000000000000001]", "int64", "whole"),
        ("[NaN]", "int32", "not a value"),
        ('["1"]', "int32", "not a value"),
        ('["1.5"]', "float32", "not a value"),
        ("[true]", "float32", "not a value"),
        ("[null]", "float64", "not a value"),
        ("[2]", "bool", "outside"),
        ("[70000]", "float16", "overflows"),
        ("[65520.0]", "float16", "overflows"),
        ("[3.5e38]", "float32", "overflows"),
        ("[1.7976931348623157e308]", "bfloat16", "overflows"),
        ("[1e999]", "float64", "overflows"),
        ("[" + "9" * 5000 + "]", "float64", "overflows"),
        ("[16777217]", "float32", "would round"),
        ("[9007199254740993]", "float64", "would round"),
        ("[[1, 2], [3]]", "int8", "ragged"),
        ("[[1], 2]", "int8", "ragged"),
        ("[[1], []]", "int8", "ragged"),
        ("[[], [1]]", "int8", "ragged"),
        ("[" * 9 + "]" * 9, "int8", "rank 8"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals(text, dtype, words):
    with pytest.raises(ServiceError, match=words) as refusal:
        read(text, dtype)
    assert (refusal.value.code, refusal.value.field) == (Code.INVALID, "x")
    assert len(refusal.value.message) < 200


def test_damaged_text_is_read_exactly_when_the_standard_parser_reads_it():
    random, accepted = text_random.Random(0), 0
    for _ in range(6000):
        shape = [random.randint(0, 3) for _ in range(random.randint(1, 3))]
        text = list(json.dumps(np.ones(shape, int).tolist()))
        for _ in range(random.randint(0, 2)):
            place = random.randint(1, len(text) - 1)
            text[place : min(place + random.randint(0, 1), len(text) - 1)] = random.choice(["", *"[],, 1-."])
        text = "".join(text)
        try:
            expected = np.array(json.loads(text), np.float64)
        except ValueError:
            with pytest.raises(ServiceError):
                read(text, "float64")
        else:
            accepted += 1
            assert np.array_equal(read(text, "float64"), expected), text
    assert 1000 < accepted < 5000
