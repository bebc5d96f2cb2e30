import json

import numpy as np
import pytest

from clserve.errors import Code, ServiceError
from clserve.wire.document import Splitter, parse_description, split_document
from clserve.wire.messages import Scatter, frame, write_json


def test_only_tensors_values_are_taken_out():
    body = rb"""{"params": {"data": [7], "index": "\"inputs\": {[", "inputs": {"a": [8]}},
        "inputs": {"data": {"shape": [2], "d\u0061ta" : [1, 2]}, "b": [[3], [4]] , "c": -5e0}}"""
    document = split_document(body)
    assert document.values == [b"[1, 2]", b"[[3], [4]]", b"-5e0"]
    assert parse_description(document) == {
        "params": json.loads(body)["params"],
        "inputs": {"data": {"shape": [2], "data": [0]}, "b": [1], "c": [2]},
    }


def test_a_variadic_input_s_tensors_are_taken_out_one_by_one():
    body = b'{"inputs": {"a": [[ [1], [2] ], {"data": [3]}, [], [[4]],[5] ], "b": [[6], [7]]}}'
    document = split_document(body, {b"a"})
    assert document.values == [b"[ [1], [2] ]", b"[3]", b"[]", b"[[4]]", b"[5]", b"[[6], [7]]"]
    assert parse_description(document) == {"inputs": {"a": [[0], {"data": [1]}, [2], [3], [4]], "b": [5]}}


def test_a_syntax_error_is_placed_in_the_original_text():
    body = b'{"inputs": {"a": [1, 2, 3, 4, 5, 6]}, "params": oops}'
    with pytest.raises(ServiceError, match=f"at character {body.index(b'oops')}"):
        parse_description(split_document(body))


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"[" * 100_000, Code.UNREADABLE),
        (b'{"a":' * 100_000, Code.UNREADABLE),
        (b'{"params": {"index": "' + b" " * 2**21 + b'"}}', Code.TOO_LARGE),
        (b'{"params": [' + b"[]," * 100_000 + b"0]}", Code.TOO_LARGE),
        (b'{"a": 1, "a": 2}', Code.UNREADABLE),
        (b'{"a": ' + b"1" * 5000 + b"}", Code.UNREADABLE),
        (b'{"a": 1e999}', Code.INVALID),
        (b'{"inputs": {"a": [1, 2}}', Code.UNREADABLE),
        (b'{"inputs": {"a": [[1], {"b": 2}]}}', Code.INVALID),
        (b'{"inputs": {"a": ["b:c"]}}', Code.INVALID),
        ('{"inputs": {}}'.encode("utf-16"), Code.UNREADABLE),
    ],
    ids=lambda value: str(value[:24]),
)
def test_refusals(body, code):
    with pytest.raises(ServiceError) as refusal:
        parse_description(split_document(body))
    assert refusal.value.code == code


TENSORS = {"a": np.arange(3, dtype=np.int16), "b": np.zeros((0, 2), np.bool), "c": np.array(1.5)}


def test_framed_tensors_start_at_multiples_of_64_and_scatter_back_from_any_chunks():
    parts = frame(TENSORS, {})
    body, json_length = b"".join(parts), len(parts[0])
    described = json.loads(body[:json_length])["outputs"]
    assert [(json_length + each["offset"]) % 64 for each in described.values()] == [0, 0, 0]
    assert len(body) == json_length + described["c"]["offset"] + 8
    for size in (1, 5, 64, 1000):
        arrays = {name: np.empty_like(array) for name, array in TENSORS.items()}
        scatter = Scatter([(described[name]["offset"], array) for name, array in arrays.items()])
        for start in range(json_length, len(body), size):
            scatter.feed(body[start : start + size])
        assert all(np.array_equal(arrays[name], TENSORS[name]) for name in TENSORS)


def test_several_tensors_in_json():
    assert json.loads(b"".join(write_json(TENSORS, {"device": "d"}))) == {
        "outputs": {
            "a": {"dtype": "int16", "shape": [3], "data": [0, 1, 2]},
            "b": {"dtype": "bool", "shape": [0, 2], "data": []},
            "c": {"dtype": "float64", "shape": [], "data": [1.5]},
        },
        "device": "d",
    }


def test_a_repeated_request_is_split_as_it_would_be_afresh():
    splitter = Splitter(split_document)
    requests = [b'{"inputs": {"x": %b}}', b'{"inputs": {"x": {"data": %b, "shape": [2]}}, "params": {"p": [1]}}']
    for request in requests:
        for values in (
            b"[1, 2]",
            b"[-3e9,4]",
            b"[]",
            b"[[1], [2]]",
            b'[1], "y": [2]',
            b"[1,2]",
            b"7",
            b"[NaN]",
            b"[0]",
        ):
            assert splitter(request % values) == split_document(request % values)
