"""The same calls, on a server and in process."""

import asyncio
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from enum import Enum
from uuid import UUID

import numpy as np
import pytest

from clserve.client import AsyncClient, Client, Handle, ServiceError, SetupError
from clserve.tensor import DTYPES, TensorSpec, random_bits
from tests.graph.graphs import node, random_pipeline
from tests.serving import wait_until

ARRAY = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.fixture(scope="module", params=["remote", "local"])
def client(request, server):
    with Client(server.url) if request.param == "remote" else Client.local() as client:
        yield client


@pytest.mark.parametrize("dtype", DTYPES)
def test_arrays_go_and_come_back_bit_for_bit(client, dtype):
    for shape in ((), (0, 2), (5, 30_000)):
        array = random_bits(TensorSpec(dtype, shape), np.random.default_rng(0))
        for output in (
            client.primitive("reshape", {"data": array}, {"shape": shape})["output"],
            client.get(client.put("t", array)),
        ):
            assert (TensorSpec.of(output), output.tobytes()) == (TensorSpec.of(array), array.tobytes())
            assert output.flags.writeable
            assert not np.shares_memory(output, array)


@pytest.mark.parametrize(
    "form", [np.asfortranarray(ARRAY), ARRAY.astype(">f4"), ARRAY[::-1].copy()[::-1], ARRAY.tolist()]
)
def test_any_form_of_an_array(client, form):
    result = client.primitive("strided_slice", {"data": form}, {"begin": np.array([1]), "end": [np.int64(2)]})
    assert (result["output"].dtype, result["output"].tolist()) == (np.float32, ARRAY[1:].tolist())
    assert list(result.timing) == [
        f"{stage}_ms" for stage in ("decode", "queue", "compile", "upload", "kernel", "download", "total")
    ]


def test_numbers_that_a_fast_json_writer_would_lose(client):
    hot = client.primitive("one_hot", {"indices": [1]}, {"depth": 2, "on_value": np.nan, "off_value": -np.inf})
    np.testing.assert_array_equal(hot["output"], [[-np.inf, np.nan]])
    listed = client.primitive("reshape", {"data": [np.inf, np.float32("nan"), 0.1]}, {"shape": [3]})
    np.testing.assert_array_equal(listed["output"], np.float32([np.inf, np.nan, 0.1]))
    with pytest.raises(ServiceError, match=str(2**70)):
        client.primitive("one_hot", {"indices": [2**70]}, {"depth": 2})


@pytest.mark.parametrize("off_value", [0, np.nan])
def test_enums_and_uuids_count_as_their_values(client, off_value):
    params, name = {"depth": 2, "dtype": Enum("Type", {"HALF": "float16"}).HALF, "off_value": off_value}, UUID(int=7)
    kept = client.primitive("one_hot", {"indices": [1]}, params, keep={"output": name}).kept["output"]
    assert kept == Handle("float16", (1, 2), str(name))
    client.delete(kept)


def test_handles(client):
    mine = ARRAY.copy()
    handle = client.put("maps?#% 1", mine, ttl=50)
    kept = client.primitive("reshape", {"data": mine}, {"shape": [2, 3, 4]}, keep={"output": "copy"}).kept["output"]
    mine[...] = client.get(handle)[...] = 0
    assert (handle, client.tensors()["copy"]) == (Handle("float32", (2, 3, 4), "maps?#% 1"), kept)
    joined = client.primitive("concat", {"data": [handle, ARRAY, kept, ARRAY.tolist()]})["output"]
    assert (joined == np.tile(ARRAY, (4, 1, 1))).all()
    client.delete(handle)
    assert handle.ref not in client.tensors()


def test_pipelines(client):
    image = np.arange(3 * 20 * 20, dtype=np.int32).reshape(1, 3, 20, 20)
    result = client.pipeline("crop_focus", {"image": image}, explain=True)
    assert (result["output"][:, :3] == image[..., 8:-8:2, 8:-8:2]).all()
    assert len(result.plan["launches"]) == 1
    pipeline = {"inputs": {"x": {}}, "nodes": [node("t", "transpose", "x")], "outputs": {"a": "t", "b": "t", "c": "x"}}
    result = client.pipeline(pipeline, {"x": ARRAY}, keep={"b": "b"})
    assert result["a"].tolist() == client.get("b").tolist() == result["c"].T.tolist() == ARRAY.T.tolist()
    assert "crop_focus" in client.pipelines()


def test_random_pipelines_again_and_again_with_resident_and_empty_inputs_and_kept_outputs(server):
    random = np.random.default_rng(9)
    with Client(server.url) as client:
        for _ in range(80):
            description, inputs, expected = random_pipeline(random, empties=True)
            keep = {name: name for name in expected if random.random() < 0.4}
            given = {
                name: client.put(name, array) if random.random() < 0.6 else array for name, array in inputs.items()
            }
            for _ in range(3):
                result = client.pipeline(description, given, keep=keep)
                for name, array in expected.items():
                    output = client.get(result.kept[name]) if name in keep else result[name]
                    assert (TensorSpec.of(output), output.tobytes()) == (TensorSpec.of(array), array.tobytes()), (
                        description
                    )


def test_rows_of_an_empty_cast_by_resident_indices_are_zeros_every_time(client):
    nodes = [
        {"name": "floats", "primitive": "cast", "inputs": {"data": "table"}, "params": {"dtype": "float32"}},
        {"name": "rows", "primitive": "gather", "inputs": {"data": "floats", "indices": "indices"}},
    ]
    pipeline = {"inputs": {"table": {}, "indices": {}}, "nodes": nodes, "outputs": {"rows": "rows"}}
    inputs = {"table": np.zeros((0, 4), np.int32), "indices": client.put("indices", np.array([0, 1]))}
    assert [client.pipeline(pipeline, inputs)["rows"].tolist() for _ in range(4)] == [[[0] * 4] * 2] * 4
    client.delete("indices")


def test_a_list_s_tensors_keep_their_order_in_whatever_forms_they_come(client):
    parts = [np.float32([1]), client.put("part", np.float32([2])), [3], *(np.float32([each]) for each in range(4, 13))]
    assert client.primitive("concat", {"data": parts})["output"].tolist() == list(range(1, 13))
    client.delete("part")


@pytest.mark.parametrize(
    ("call", "status", "field"),
    [
        (lambda client: client.primitive("one_hot", {"indices": [1]}, {"depth": -1}), 422, "params.depth"),
        (lambda client: client.primitive("one_hot", {"indices": [1]}, {"depth": 2**40}), 413, "params.depth"),
        (lambda client: client.primitive("onehot", {}), 404, None),
        (lambda client: client.primitive("transpose", {"data": ARRAY}, kep={}), 422, "options.kep"),
        (lambda client: client.primitive("transpose", {"data": ARRAY.astype(complex)}), 422, "inputs.data"),
        (lambda client: client.primitive("transpose", {"data": {"bytes": 4}}), 422, "inputs.data"),
        (lambda client: client.primitive("transpose", {"data": ARRAY}, timeout_ms=0), 504, "options.timeout_ms"),
        (lambda client: client.put("a/b", ARRAY), 422, "name"),
        (lambda client: client.get("absent"), 404, None),
    ],
)
def test_errors_are_exceptions(client, call, status, field):
    with pytest.raises(ServiceError) as refusal:
        call(client)
    error = pickle.loads(pickle.dumps(refusal.value))
    assert (error.status, error.field, str(error)) == (status, field, refusal.value.message)


def test_threads_share_a_client(client):
    def flipped(number):
        return client.primitive("strided_slice", {"data": ARRAY + number}, {"index": "::-1"})["output"]

    with ThreadPoolExecutor(8) as threads:
        assert all(
            (output == ARRAY[::-1] + number).all() for number, output in enumerate(threads.map(flipped, range(200)))
        )


@pytest.mark.parametrize("where", ["remote", "local"])
def test_the_asynchronous_client(server, where):
    async def scenario():
        async with AsyncClient(server.url, retries=0) if where == "remote" else AsyncClient.local() as client:
            handle = await client.put("t", ARRAY)
            calls = [client.primitive("strided_slice", {"data": handle}, {"index": row}) for row in (0, 1)]
            return [result["output"] for result in await asyncio.gather(*calls)]

    assert (np.stack(asyncio.run(scenario())) == ARRAY).all()


def test_local_settings_are_checked():
    with pytest.raises(SetupError, match="did you mean 'pipelines'"):
        Client.local(pipeline="folder")
    with pytest.raises(SetupError, match="max_kernels"):
        Client.local(max_kernels=0)


def test_importing_the_client_loads_neither_opencl_nor_the_web_stack():
    program = "import sys, clserve; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "clserve.client.remote" in modules
    assert not {"pyopencl", "fastapi", "starlette", "pydantic"} & set(modules)


def test_the_client_works_beside_a_user_s_own_service_py(server, tmp_path):
    """The package's folder has that name in a checkout."""
    (tmp_path / "service.py").write_text("raise SystemExit('The wrong module was imported.')")
    (tmp_path / "program.py").write_text(
        "from clserve import Client\n"
        f"for client in Client({server.url!r}), Client.local(cache_dir='cache'):\n"
        "    print(client.primitive('one_hot', {'indices': [1]}, {'depth': 2})['output'].tolist())\n"
    )
    finished = subprocess.run([sys.executable, "program.py"], capture_output=True, text=True, cwd=tmp_path)
    assert finished.stdout == "[[0.0, 1.0]]\n" * 2, finished.stderr


def test_a_list_of_arrays_is_stacked_unless_the_input_is_variadic(client):
    assert (client.primitive("transpose", {"data": list(ARRAY)})["output"] == ARRAY.T).all()
    assert client.primitive("concat", {"data": list(ARRAY)})["output"].shape == (6, 4)
    with pytest.raises(ServiceError, match="one shape"):
        client.primitive("transpose", {"data": [ARRAY, ARRAY[0]]})


def test_outputs_never_share_memory(client):
    nodes = [node("turned", "transpose", "x")]
    result = client.pipeline(
        {"inputs": {"x": {}}, "nodes": nodes, "outputs": dict.fromkeys("ab", "turned")}, {"x": ARRAY}
    )
    result["a"][...] = 0
    assert (result["b"] == ARRAY.T).all()
    assert ("a" in result, "c" in result) == (True, False)


@pytest.mark.parametrize("order", [1, -1])
def test_a_bare_list_s_type_does_not_depend_on_the_order_of_nodes(client, order):
    hot = {"name": "hot", "primitive": "one_hot", "inputs": {"indices": "x"}, "params": {"depth": 2}}
    pipeline = {"inputs": {"x": {}}, "nodes": [node("y", "transpose", "x"), hot][::order], "outputs": {"y": "y"}}
    assert client.pipeline(pipeline, {"x": [0, 1]})["y"].dtype == np.int64


def test_a_local_client_that_is_dropped_leaves_no_thread(monkeypatch):
    monkeypatch.setenv("CLSERVE_PORT", "tcp://10.0.0.1:8000")
    before = set(threading.enumerate())
    Client.local().put("x", ARRAY)
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_a_closed_client_says_so(server):
    for client in (Client(server.url), Client.local()):
        client.close()
        client.close()
        with pytest.raises(RuntimeError, match="closed"):
            client.tensors()


def test_a_handle_is_refused_once_its_name_holds_another_shape(client):
    old = client.put("changing", ARRAY)
    client.put("changing", ARRAY[0])
    for use in (client.get, lambda handle: client.primitive("transpose", {"data": handle})):
        with pytest.raises(ServiceError, match=r"'changing' is now float32 \[3, 4\]"):
            use(old)


def test_a_path_is_no_array(client):
    with pytest.raises(ServiceError, match="a path or text, but it must be an array"):
        client.primitive("transpose", {"data": "photo.jpg"})


def test_other_things_in_the_wrong_place_are_named(client):
    for call, words in (
        (lambda: client.primitive("transpose", {"data": np.array(["a.jpg"])}), "a path or text"),
        (lambda: client.predict("any", ["a.jpg", "b.jpg"]), "one at a time"),
        (lambda: client.predict("any", None), "cv2.imread"),
        (lambda: client.primitive("transpose", ARRAY), "must be a dict"),
        (lambda: client.pipeline("nms", {}), "'nms' is a primitive, and not a pipeline"),
        (lambda: client.pipeline("yolo_detect", {"head": ARRAY}, {"image_sizes": 1}), "an input, and not a parameter"),
    ):
        with pytest.raises(ServiceError, match=words):
            call()
