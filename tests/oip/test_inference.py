"""Triton's own client against a live server, beside /v1."""

import asyncio
import json

import numpy as np
import pytest
import tritonclient.http.aio
from tritonclient.http import InferRequestedOutput
from tritonclient.utils import InferenceServerException

from benchmarks import scenes
from clserve.kernels import PRIMITIVES
from clserve.tensor import DTYPES, FLOAT_TYPES, TensorSpec, random_bits
from tests.oip.clients import address, assert_same_bits, inputs_of
from tests.serving import listed

ARRAY = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
REVERSE = {"index": "::-1"}


def as_scalars(params):
    return {name: json.dumps(each) if isinstance(each, list | tuple) else each for name, each in params.items()}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 0), (3, 20_001)])
def test_every_type_in_binary_and_json(triton, client, dtype, shape):
    array, params = random_bits(TensorSpec(dtype, shape), np.random.default_rng(0)), {"index": "None, ..."}
    expected = client.primitive("strided_slice", {"data": array}, params)["output"]
    assert_same_bits(
        triton.infer("strided_slice", inputs_of({"data": array}), parameters=params).as_numpy("output"), expected
    )

    if dtype in FLOAT_TYPES:
        # JSON has one NaN. Triton's client sends no bfloat16 in it, and reads only finite ones.
        with np.errstate(invalid="ignore"):
            array[np.isnan(array)] = np.nan
            array[~np.isfinite(array) & (dtype == "bfloat16")] = 0
    inputs, outputs = inputs_of({"data": array}, dtype == "bfloat16"), [InferRequestedOutput("output", False)]
    result = triton.infer("strided_slice", inputs, outputs=outputs, parameters=params)
    assert "data" in result.get_output("output")
    assert_same_bits(result.as_numpy("output"), array[None])


@pytest.mark.parametrize("name", PRIMITIVES)
def test_every_primitive_is_a_model(triton, client, name):
    for params, inputs in PRIMITIVES[name].samples(np.random.default_rng(0)):
        result = triton.infer(name, inputs_of(inputs), parameters=as_scalars(params))
        for output, expected in client.primitive(name, listed(inputs), params).outputs.items():
            assert_same_bits(result.as_numpy(output), expected)


@pytest.mark.parametrize("more", [{}, {"score_threshold": 1}])
def test_a_detection_pipeline_with_json_and_binary_mixed_both_ways(triton, client, more):
    name, inputs, params = scenes.yolo_segment(2)
    inputs, params = {"image_sizes": np.array([[99, 81]]), **inputs}, params | {"mask_size": [99, 81]} | more
    forms = {"classes": True, "scores": False, "masks": True, "boxes": True}
    outputs = [InferRequestedOutput(*each) for each in forms.items()]
    result = triton.infer(name, inputs_of(inputs, ["head", "prototypes"]), "1", outputs, parameters=as_scalars(params))
    assert {each["name"]: "data" not in each for each in result.get_response()["outputs"]} == forms
    expected = client.pipeline(name, inputs, params)
    for output in forms:
        assert_same_bits(result.as_numpy(output), expected[output])


def test_outputs_that_are_not_asked_for_are_not_made(triton):
    name, inputs, _ = scenes.yolo_segment()
    huge = {"mask_size": 2000}
    with pytest.raises(InferenceServerException, match="limit"):
        triton.infer(name, inputs_of(inputs), parameters=huge)
    result = triton.infer(name, inputs_of(inputs), outputs=[InferRequestedOutput("boxes")], parameters=huge)
    assert [each["name"] for each in result.get_response()["outputs"]] == ["boxes"]


def test_the_reply_has_its_own_id_flat_timing_and_what_was_truncated(triton):
    name, inputs, _ = scenes.yolo()
    for identifier in ("first", "second", 'a "quoted" ünicode one', ""):
        reply = triton.infer(
            name, inputs_of(inputs), request_id=identifier, parameters={"max_candidates": 5}
        ).get_response()
        assert (reply["model_name"], reply["model_version"], reply.get("id", "")) == (name, "1", identifier)
    assert 0 < reply["parameters"]["kernel_ms"] < reply["parameters"]["total_ms"]
    assert reply["parameters"]["truncated"] == '["candidates"]'
    assert all(isinstance(value, str | float) for value in reply["parameters"].values())


def test_text_that_looks_like_a_list_stays_text_where_text_is_wanted(triton):
    for parameters in ({"index": "[1]"}, {"begin": " [1]", "end": [2], "shrink_axis_mask": "[1]"}):
        result = triton.infer("strided_slice", inputs_of({"data": ARRAY}), parameters=parameters)
        assert_same_bits(result.as_numpy("output"), ARRAY[1])


@pytest.mark.parametrize("coding", ["gzip", "deflate"])
@pytest.mark.parametrize("binary", [True, False])
def test_compression_both_ways(triton, coding, binary):
    array = np.random.default_rng(0).integers(0, 9, (7, 40_000)).astype(np.float32)
    result = triton.infer(
        "strided_slice",
        inputs_of({"data": array}, binary),
        outputs=[InferRequestedOutput("output", binary)],
        parameters=REVERSE,
        request_compression_algorithm=coding,
        response_compression_algorithm=coding,
    )
    assert_same_bits(result.as_numpy("output"), array[::-1])


def test_requests_in_flight_together(server, triton):
    pending = [
        triton.async_infer("strided_slice", inputs_of({"data": ARRAY + n}), parameters=REVERSE) for n in range(8)
    ]

    async def with_asyncio():
        async with tritonclient.http.aio.InferenceServerClient(address(server)) as client:
            calls = (
                client.infer("strided_slice", inputs_of({"data": ARRAY + n}), parameters=REVERSE) for n in range(8)
            )
            return await asyncio.gather(*calls)

    for results in ([each.get_result() for each in pending], asyncio.run(with_asyncio())):
        for number, result in enumerate(results):
            assert_same_bits(result.as_numpy("output"), ARRAY[::-1] + number)


def test_timeout_is_in_microseconds(triton):
    for timeout in (0, 60_000_000, 2**63):
        triton.infer("strided_slice", inputs_of({"data": ARRAY}), parameters=REVERSE, timeout=timeout)
    with pytest.raises(InferenceServerException, match="deadline") as late:
        triton.infer("strided_slice", inputs_of({"data": ARRAY}), parameters=REVERSE, timeout=1)
    assert late.value.status() == "504"


@pytest.mark.parametrize(
    "asking", [{"sequence_id": 7}, {"priority": 1}, {"outputs": [InferRequestedOutput("output", class_count=2)]}]
)
def test_an_extension_that_is_lacking_is_refused(triton, asking):
    with pytest.raises(InferenceServerException, match="extension of Triton's that is not supported"):
        triton.infer("strided_slice", inputs_of({"data": ARRAY}), parameters=REVERSE, **asking)
