import io
import json
import pickle
import socket

import numpy as np
import pytest

from clserve.tensor import DTYPES, TensorSpec, random_bits
from tests.serving import LENGTH_HEADER, decoded, running_server, wait_until

ARRAY = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def saved(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def put(server, name, content, **query):
    return server.http.put(f"/v1/tensors/{name}", content=content, params=query)


def get(server, name):
    return np.load(io.BytesIO(server.http.get(f"/v1/tensors/{name}").content))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 50, 70)])
def test_every_type_comes_back_bit_for_bit(server, dtype, shape):
    array = random_bits(TensorSpec(dtype, shape), np.random.default_rng(0))
    assert put(server, "t", saved(array)).json() == {"dtype": dtype, "shape": list(shape), "ref": "t"}
    assert server.http.get("/v1/tensors/t").content == saved(array)


PYTHON_2 = saved(ARRAY).replace(b"(2, 3, 4), }   ", b"(2L, 3L, 4L), }")


@pytest.mark.parametrize(
    "content",
    [
        *(saved(ARRAY, (major, 0)) for major in (1, 2, 3)),
        saved(np.asfortranarray(ARRAY)),
        saved(ARRAY.astype(">f4")),
        saved(np.asfortranarray(ARRAY.astype(">f4"))),
        PYTHON_2,
        json.dumps(ARRAY.tolist()).encode(),
        b"\xef\xbb\xbf" + json.dumps({"data": list(range(24)), "shape": [2, 3, 4], "dtype": "FP32"}).encode(),
    ],
    ids=["1.0", "2.0", "3.0", "fortran", "big-endian", "both", "python 2", "bare", "json"],
)
def test_every_way_of_saving_gives_the_same_tensor(server, content):
    for body in (content, (content[start : start + 5] for start in range(0, len(content), 5))):
        assert put(server, "t", body).status_code == 200
        assert server.http.get("/v1/tensors/t").content == saved(ARRAY)
    as_json = server.http.get("/v1/tensors/t", headers={"Accept": "application/json"}).json()
    assert as_json == {"dtype": "float32", "shape": [2, 3, 4], "data": list(range(24))}


def archive():
    np.savez(file := io.BytesIO(), ARRAY)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        (saved(ARRAY)[:-1], 400, "truncated"),
        (saved(ARRAY)[:40], 400, "truncated"),
        (saved(ARRAY)[:3], 400, "truncated"),
        (saved(ARRAY) * 2, 400, "after its array"),
        (saved(np.array([{}])), 400, "pickled"),
        (pickle.dumps(ARRAY), 400, "pickle"),
        (archive(), 400, ".npz"),
        (saved(ARRAY).replace(b"NUMPY\1", b"NUMPY\4"), 400, "version 4.0"),
        (saved(ARRAY).replace(b"'shape': (", b"'shape': ["), 400, "damaged"),
        (saved(ARRAY).replace(b"(2, 3, 4)", b"(-6,  -4)"), 400, "impossible"),
        (saved(ARRAY).replace(b"4), }" + b" " * 12, b"4000000000000), }"), 413, "limit"),
        (saved(ARRAY.astype(np.complex64)), 422, "complex64"),
        (saved(np.zeros((1,) * 9)), 422, "rank 9"),
        (b"\x89PNG\r\n", 400, "neither"),
        (b"", 400, "neither"),
        (b'{"dtype": "uint8", "data": [256]}', 422, "range"),
        (b'{"data": [1]}', 422, "dtype is required"),
        (b'{"ref": "t"}', 422, "data is required"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_upload_is_refused_and_the_old_tensor_stays(server, content, status, words):
    put(server, "t", saved(ARRAY))
    for body in (content, iter([content])):
        reply = put(server, "t", body)
        assert (reply.status_code, words in reply.json()["error"]) == (status, True), reply.text
    assert (get(server, "t") == ARRAY).all()


@pytest.mark.parametrize(
    ("name", "query", "field"),
    [
        ("a/b", {}, "name"),
        ("a" * 129, {}, "name"),
        ("t", {"ttl": 0}, "ttl"),
        ("t", {"ttl": "nan"}, "ttl"),
        ("t", {"tll": 1}, "tll"),
    ],
)
def test_bad_names_and_times(server, name, query, field):
    assert put(server, name, b"[1]", **query).json()["field"] == field


def test_refs_and_keep(server):
    handle = put(server, "t", saved(ARRAY)).json()
    for binary in (False, True):
        reply = server.post(
            "strided_slice", {"data": handle}, {"index": "1"}, keep={"output": "größe 1"}, binary=binary
        )
        assert reply.json()["outputs"] == {"output": {"dtype": "float32", "shape": [3, 4], "ref": "größe 1"}}
    _, joined = decoded(server.post("concat", {"data": [{"ref": "größe 1"}, [[7] * 4]]}))
    assert joined.tolist() == [*ARRAY[1].tolist(), [7] * 4]
    assert server.post("transpose", {"data": handle | {"shape": [24]}}).json()["field"] == "inputs.data"
    assert server.post("transpose", {"data": handle}, keep={"out": "u"}).json()["field"] == "options.keep"

    assert [server.http.delete("/v1/tensors/t").status_code for _ in range(2)] == [204, 404]
    missing = server.post("transpose", {"data": handle})
    assert (missing.status_code, missing.json()["field"]) == (404, "inputs.data.ref")
    assert (get(server, "größe 1") == ARRAY[1]).all()


def test_a_reshape_of_a_tensor_outlives_it_and_an_output_may_replace_its_input(server):
    put(server, "t", saved(ARRAY))
    assert (
        server.post("reshape", {"data": {"ref": "t"}}, {"shape": [-1]}, keep={"output": "flat"}).json()["kernels"] == []
    )
    for _ in range(3):
        server.post("strided_slice", {"data": {"ref": "t"}}, {"index": "::-1"}, keep={"output": "t"})
    assert (get(server, "t") == ARRAY[::-1]).all()
    assert get(server, "flat").tolist() == list(range(24))


@pytest.mark.parametrize("change", ["PUT", "DELETE"])
def test_a_request_in_flight_keeps_the_values_that_it_started_with(server, change):
    put(server, "t", saved(ARRAY))
    parts = [{"ref": "t"}, {"dtype": "float32", "shape": ARRAY.shape, "bytes": ARRAY.nbytes}]
    # Long enough to be staged before all of it has come.
    text = json.dumps({"inputs": {"data": parts}, "options": {"keep": {"output": "both"}}}).encode().ljust(2**16)
    head = f"POST /v1/primitives/concat HTTP/1.1\r\nHost: x\r\nContent-Length: {len(text) + ARRAY.nbytes}\r\n"

    def used_bytes():
        return server.http.get("/health").json()["memory"]["pools"]["host"]["used_bytes"]

    before = used_bytes()
    with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))) as connection:
        connection.sendall(f"{head}{LENGTH_HEADER}: {len(text)}\r\n\r\n".encode() + text)
        wait_until(lambda: used_bytes() > before, 10)
        server.http.request(change, "/v1/tensors/t", content=saved(-ARRAY))
        # This would take the old tensor's memory, if that were free.
        put(server, "other", saved(-ARRAY))
        connection.sendall(ARRAY.tobytes())
        assert connection.recv(12) == b"HTTP/1.1 200"
    assert (get(server, "both") == np.concatenate([ARRAY, ARRAY])).all()


def test_a_full_store_loses_nothing_and_expiry_frees_it():
    with running_server("--max-store-bytes", "200", "--max-store-tensors", "3") as server:

        def names():
            return sorted(each["ref"] for each in server.http.get("/v1/tensors").json()["tensors"])

        assert [put(server, name, saved(ARRAY)).status_code for name in "abac"] == [200, 200, 200, 507]
        assert [put(server, name, b"[1]").status_code for name in "cd"] == [200, 507]
        refused = server.post("transpose", {"data": {"ref": "a"}}, keep={"output": "c"})
        assert (refused.status_code, refused.json()["code"], names()) == (507, "store_full", ["a", "b", "c"])
        assert get(server, "c").tolist() == [1]

        put(server, "a", saved(ARRAY), ttl=0.05)
        wait_until(lambda: "clserve_store_expired_total 1.0" in server.http.get("/metrics").text, 10)
        assert (names(), server.http.get("/v1/tensors/a").status_code) == (["b", "c"], 404)
        metrics = server.http.get("/metrics").text
        assert all(f"clserve_store_{line}.0" in metrics for line in ("bytes 100", "tensors 2", "refused_total 3"))


def test_a_wrong_method_is_told_all_the_right_ones(server):
    assert server.http.post("/v1/tensors/x").headers["Allow"] == "DELETE, GET, PUT"
