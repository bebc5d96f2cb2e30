"""Requests that work, against a real server."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from clserve.fields import validated
from clserve.kernels import PRIMITIVES
from clserve.tensor import DTYPES, TensorSpec, random_bits
from tests.serving import LENGTH_HEADER, decoded, framed, wait_until

STAGES = ["decode", "queue", "compile", "upload", "kernel", "download", "total"]


def test_a_reply_has_the_output_the_device_the_kernels_and_the_timing(server):
    reply = server.post("one_hot", {"indices": [0, 2, 1]}, {"depth": 3})
    document, _ = decoded(reply)
    assert list(document) == ["outputs", "device", "kernels", "timing"]
    assert document["outputs"] == {"output": {"dtype": "float32", "shape": [3, 3], "data": [1, 0, 0, 0, 0, 1, 0, 1, 0]}}
    assert document["device"] == server.http.get("/health").json()["device"]
    (kernel,) = document["kernels"]
    assert (kernel["node"], kernel["cache"]) == ("one_hot", "hit")
    assert kernel["ms"] == pytest.approx(document["timing"]["kernel_ms"], abs=1e-6)
    assert kernel["ms"] > 0
    assert list(document["timing"]) == [f"{stage}_ms" for stage in STAGES]
    header = {
        f"{stage}_ms": float(ms) for stage, ms in re.findall(r"(\w+);dur=([0-9.]+)", reply.headers["Server-Timing"])
    }
    assert header == pytest.approx(document["timing"], abs=1e-6)


@pytest.mark.parametrize("name", PRIMITIVES)
def test_samples_give_the_same_result_in_json_and_binary(server, name):
    primitive = PRIMITIVES[name]
    for params, inputs in primitive.samples(np.random.default_rng(0)):
        replies = server.post_binary(name, inputs, params), server.post(name, inputs, params)
        checked = validated(primitive.parameters, params)
        for output, expected in primitive.defined(checked, inputs).items():
            (_, binary), (_, text) = (decoded(reply, output) for reply in replies)
            tolerance = (
                primitive.tolerance_for(checked) if hasattr(primitive, "tolerance_for") else 2e-3 * ("roi" in name)
            )
            with np.errstate(invalid="ignore"):
                np.testing.assert_array_equal(text, binary)
                np.testing.assert_allclose(binary, expected, atol=tolerance)


@pytest.mark.parametrize("dtype", DTYPES)
def test_binary_keeps_every_bit_from_an_unaligned_offset(server, dtype):
    data = random_bits(TensorSpec(dtype, (5, 333)), np.random.default_rng(0))
    reply = server.send("strided_slice", *framed({"data": data}, {"index": "::-1"}, padding=3))
    assert decoded(reply)[1].tobytes() == data[::-1].tobytes()
    assert int(reply.headers[LENGTH_HEADER]) % 64 == 0


def test_the_reply_s_form_follows_the_request_s_unless_asked(server):
    data = {"data": np.array([np.nan, np.inf, -0.0], np.float32)}
    reply = server.post_binary("strided_slice", data, {"index": ":"}, binary=False)
    assert LENGTH_HEADER not in reply.headers
    assert '"data":["NaN","Infinity",-0.0]' in reply.text
    reply = server.post("strided_slice", data, {"index": ":"}, binary=True)
    assert reply.content.endswith(data["data"].tobytes())


def test_json_and_binary_tensors_mix_and_a_lone_one_needs_no_offset(server):
    inputs = {"p0": {"bytes": 36, "shape": [1, 1, 3, 3], "dtype": "FP32"}, "boxes": [[0, 0, 2, 2]]}
    text = json.dumps({"params": {"convention": "detectron2", "pool_size": 2}, "inputs": inputs}).encode()
    body = text + np.arange(1, 10, dtype=np.float32).tobytes()
    # An iterator makes the client send chunks, with no Content-Length.
    reply = server.send(
        "pyramid_roi_align", (body[at : at + 7] for at in range(0, len(body), 7)), {LENGTH_HEADER: str(len(text))}
    )
    assert decoded(reply)[1].tolist() == [[[[1, 2], [4, 5]]]]


def test_no_boxes_is_an_ordinary_request(server):
    inputs = {"boxes": np.zeros((0, 4), np.float32), "p2": np.ones((1, 5, 3, 3), np.float32)}
    params = {"convention": "torchvision", "pool_size": [2, 3]}
    for reply in (
        server.post("pyramid_roi_align", inputs, params),
        server.post("pyramid_roi_align", inputs | {"boxes": []}, params),
        server.post_binary("pyramid_roi_align", inputs, params),
    ):
        document, output = decoded(reply)
        assert (output.shape, document["kernels"]) == ((0, 5, 2, 3), [])


@pytest.mark.parametrize(
    "body",
    [
        '\ufeff{\r\n\t"inputs": {"indices": [1, 0]},\r\n\t"params": {"depth": 2}\r\n}\r\n',
        '{"inputs":{"indices":{"data":[1.0,0],"dtype":"Int32"}},"params":{"depth":2.0,"dtype":" FP32"},"options":null}',
        '{"inputs":{"indices":{"dtype":"uint8","shape":[2],"data":[1,0],"offset":null}},"params":{"depth":2,"axis":null}}',
    ],
)
def test_requests_as_people_and_serialisers_write_them(server, body):
    reply = server.send("one_hot", body.encode(), {"Content-Type": "application/x-www-form-urlencoded"})
    assert decoded(reply)[1].tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("indices", [1, {"dtype": "int8", "data": 1}, {"dtype": "int8", "shape": [], "data": [1]}])
def test_rank_zero(server, indices):
    assert decoded(server.post("one_hot", {"indices": indices}, {"depth": 2}))[1].tolist() == [0, 1]


def test_a_bare_list_s_type_never_depends_on_its_values(server):
    assert decoded(server.post("strided_slice", {"data": [[1, 2]]}, {"index": "0"}))[1].dtype == np.float32


def test_memoised_plans_tell_the_two_zeros_apart(server):
    for off in (0.0, -0.0):
        _, output = decoded(server.post("one_hot", {"indices": [5]}, {"depth": 1, "off_value": off}))
        assert np.signbit(output[0, 0]) == np.signbit(off)


def test_large_json_equals_binary_and_the_probes_answer_meanwhile(server):
    data = np.random.default_rng(0).standard_normal((1, 84, 8400)).astype(np.float32)
    halfway, resume = threading.Event(), threading.Event()
    body = json.dumps({"inputs": {"data": data.tolist()}, "params": {"index": ":, 4:"}}).encode()

    def slowly():
        yield body[:1_000_000]
        halfway.set()
        resume.wait(60)
        yield body[1_000_000:]

    with ThreadPoolExecutor() as threads:
        reply = threads.submit(server.send, "strided_slice", slowly())
        halfway.wait(60)
        assert server.http.get("/health/live").status_code == 200
        resume.set()
        assert decoded(reply.result())[1].tobytes() == data[:, 4:].tobytes()
    assert (
        decoded(server.post_binary("strided_slice", {"data": data}, {"index": ":, 4:"}))[1].tobytes()
        == data[:, 4:].tobytes()
    )


def test_concurrent_replies_hold_only_their_own_bytes(server):
    def round_trip(number):
        data = np.full(300_000 + number % 7, number, np.int32)
        return (decoded(server.post_binary("strided_slice", {"data": data}, {"index": "::-1"}))[1] == data).all()

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(round_trip, range(100)))


def test_a_new_kind_of_request_is_served_at_once_and_later_by_a_tuned_variant(server):
    def ask():
        data = np.arange(60_000, dtype=np.uint16).reshape(20, -1)
        document, output = decoded(
            server.post_binary("strided_slice", {"data": data}, {"index": ":, ::5"}, explain=True)
        )
        assert (output == data[:, ::5]).all()
        assert (document["kernels"][0]["cache"], document["timing"]["compile_ms"]) == ("hit", 0)
        (chosen,) = [entry for entry in document["selection"] if entry["chosen"]]
        assert chosen["variant"] == document["kernels"][0]["variant"]
        assert {"estimated_ms", "jit_constants", "global_size", "local_size"} <= chosen.keys()
        return chosen["variant"]

    assert ask() == "general"
    wait_until(lambda: ask() != "general", 300)


def test_a_forced_variant_waits_for_its_build_once(server):
    first, second = (
        decoded(server.post("strided_slice", {"data": list(range(70))}, {"index": "::-7"}, variant="vector"))[0]
        for _ in range(2)
    )
    assert [(each["kernels"][0]["variant"], each["kernels"][0]["cache"]) for each in (first, second)] == [
        ("vector", "miss"),
        ("vector", "hit"),
    ]
    assert first["timing"]["compile_ms"] > second["timing"]["compile_ms"] == 0


def test_request_ids_are_echoed_or_made(server):
    assert server.http.get("/nowhere", headers={"X-Request-ID": "job 7/a"}).headers["X-Request-ID"] == "job 7/a"
    made = {
        server.http.get("/health/live", headers=given).headers["X-Request-ID"]
        for given in ({}, {"X-Request-ID": "x" * 300})
    }
    assert [len(each) for each in made] == [32, 32]
