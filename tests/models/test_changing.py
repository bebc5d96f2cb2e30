"""Uploading, replacing, deleting and reloading models on a running server."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from clserve import Client, ServiceError
from tests.models import building
from tests.models.building import Builder, photograph, saved
from tests.serving import running_server, wait_until

TWICE = {
    "inputs": {"x": None},
    "nodes": [
        {"name": "once", "model": "kept", "inputs": {"x": "x"}},
        {"name": "twice", "model": "kept", "inputs": {"x": "once"}},
    ],
    "outputs": {"y": "twice"},
}
ONES = {"x": np.ones((1, 64), np.float32)}


def scaling(gain, name="x"):
    """Two layers with weights, so that a mix of versions would show."""
    build = Builder()
    return build.model(
        {"y": build.MatMul(build.Relu(build.MatMul(build.input(name, [1, 64]), gain * np.eye(64))), gain * np.eye(64))}
    )


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("changing")
    saved(scaling(2), folder / "kept.onnx")
    (folder / "pipelines").mkdir()
    (folder / "pipelines" / "twice.json").write_text(json.dumps(TWICE))
    return folder


@pytest.fixture(scope="module")
def open_server(files, cache_folder):
    flags = "--allow-model-upload", "--allow-reload", "--max-model-bytes", "4MiB", "--max-binary-bytes", "30kB"
    with running_server("--models", files, "--pipelines", files / "pipelines", *flags) as server:
        yield server


@pytest.fixture
def remote(open_server):
    with Client(open_server.url, retries=0) as client:
        yield client


def put(server, name, model):
    return server.http.put(f"/v1/models/{name}", content=model.SerializeToString())


def weight_bytes(server):
    return server.http.get("/health").json()["memory"]["weight_bytes"]


def test_both_are_off_by_default(model_server):
    for reply in (put(model_server, "new", scaling(1)), model_server.http.delete("/v1/models/yolo")):
        assert (reply.status_code, "--allow-model-upload" in reply.json()["error"]) == (403, True)


def test_an_upload_serves_on_every_route_until_it_is_deleted(open_server, remote):
    before, http = weight_bytes(open_server), open_server.http
    form = {"model": ("a.onnx", building.yolo().SerializeToString()), "description": (None, "labels: [a, b, c, d, e]")}
    reply = http.put("/v1/models/new one", files=form)
    assert (reply.status_code, reply.json()["predict"]["task"]) == (200, "detect")
    found = remote.predict("new one", photograph(40, 50))
    assert ({each["label"] for each in found.predictions} <= set("abcde"), found.timing["compile_ms"]) == (True, 0)
    assert http.get("/v2/models/new one/ready").status_code == 200
    assert "/v1/models/new%20one" in http.get("/openapi.json").json()["paths"]
    assert (weight_bytes(open_server) > before, "new one" in http.get("/metrics").text) == (True, True)
    assert [http.delete("/v1/models/new one").status_code for _ in range(2)] == [204, 404]
    assert http.post("/v1/models/new one/predict", content=b"x").status_code == 404
    assert "new one" not in http.get("/metrics").text
    wait_until(lambda: weight_bytes(open_server) <= before, 20)


def test_replacing_under_load_loses_no_request_and_mixes_no_versions(open_server, remote):
    stop = threading.Event()

    def load(run):
        seen = []
        while not stop.is_set():
            seen.append(set(run()["y"].ravel().tolist()))
        return seen

    runs = (lambda: remote.model("kept", ONES), lambda: remote.pipeline("twice", ONES))
    with ThreadPoolExecutor(4) as threads:
        loads = [threads.submit(load, run) for run in runs * 2]
        try:
            for gain in (3, 5, 3, 5, 2):
                assert put(open_server, "kept", scaling(gain)).status_code == 200
                assert [run()["y"][0, 0] for run in runs] == [gain**2, gain**4]
        finally:
            stop.set()
    for power, each in zip((2, 4, 2, 4), loads, strict=True):
        assert all(values in [{gain**power} for gain in (2, 3, 5)] for values in each.result())


def external():
    model = scaling(1)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "kept.onnx")
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


def single(make):
    build = Builder()
    return build.model({"y": make(build, build.input("x", [1, 64]))}).SerializeToString()


GOOD = scaling(7).SerializeToString()
ALIASES = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("name", "body", "status", "words"),
    [
        ("kept", b"", 422, "empty"),
        ("kept", GOOD[:-999], 422, "cut short"),
        ("kept", external(), 422, "external data"),
        ("kept", single(lambda b, x: b.Hardmax(x)), 422, "Hardmax"),
        ("kept", single(lambda b, x: b.ReduceSum(b.Exp(b.Tile(x, [2**16, 1])), [0])), 413, "--max-model-bytes"),
        ("kept", single(lambda b, x: b.Add(x, b.ReduceSum(b.Range(0.0, 1e9, 1.0)))), 413, "constants"),
        ("kept", bytes(2**22 + 1), 413, "for a model"),
        ("kept", scaling(7, "other").SerializeToString(), 422, "pipeline 'twice'"),
        ("kept", {"model": GOOD, "description": b"head: ["}, 422, "description cannot be read"),
        ("kept", {"model": GOOD, "description": b"labels: labels.txt"}, 422, "list of names"),
        ("kept", {"model": GOOD, "description": ALIASES.encode()}, 422, "aliases"),
        ("kept", {"model": GOOD, "descripton": b""}, 422, "did you mean 'description'"),
        ("nms", GOOD, 422, "primitive"),
        ("twice", GOOD, 422, "pipeline"),
        ("a%0Ab", GOOD, 422, "printable"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refused_upload_leaves_the_old_one_serving(open_server, remote, name, body, status, words):
    reply = open_server.http.put(f"/v1/models/{name}", **{"files" if isinstance(body, dict) else "content": body})
    assert (reply.status_code, words in reply.json()["error"]) == (status, True), reply.text
    assert (remote.model("kept", ONES)["y"][0, 0], list(remote.models())) == (4, ["kept"])


def test_an_idle_model_makes_room_for_an_upload_and_comes_back(open_server, remote):
    large = single(lambda b, x: b.MatMul(x, b.normal(64, 9000)))
    assert [open_server.http.put(f"/v1/models/{name}", content=large).status_code for name in "aab"] == [200] * 3
    assert [remote.models()[name]["state"] for name in "ab"] == ["unloaded", "ready"]
    assert np.array_equal(remote.model("a", ONES)["y"], remote.model("b", ONES)["y"])
    assert [open_server.http.delete(f"/v1/models/{name}").status_code for name in "ab"] == [204, 204]


def test_load_and_unload_follow_the_folder(open_server, remote, files):
    def control(name, action):
        return open_server.http.post(f"/v2/repository/models/{name}/{action}")

    def states():
        return {each["name"]: each["state"] for each in open_server.http.post("/v2/repository/index").json()}

    saved(scaling(3), files / "later.onnx")
    assert (states()["later"], control("later", "load").status_code, states()["later"]) == ("UNAVAILABLE", 200, "READY")
    saved(scaling(4), files / "later.onnx")
    assert (control("later", "load").status_code, remote.model("later", ONES)["y"][0, 0]) == (200, 16)
    (files / "later.onnx").write_bytes(b"broken")
    refusal = control("later", "load")
    assert (refusal.status_code, str(files) in refusal.text, remote.model("later", ONES)["y"][0, 0]) == (422, False, 16)
    assert [control("later", "unload").status_code for _ in range(2)] == [200, 200]
    with pytest.raises(ServiceError, match="Unknown model"):
        remote.model("later", ONES)
    assert "pipeline 'twice'" in control("kept", "unload").json()["error"]


def test_a_parameter_may_name_a_pipelines_model(open_server, remote):
    pipeline = TWICE | {
        "params": {"second": None},
        "nodes": [TWICE["nodes"][0], TWICE["nodes"][1] | {"model": "$second"}],
    }
    assert put(open_server, "other", scaling(3)).status_code == 200
    assert [remote.pipeline(pipeline, ONES, {"second": name})["y"][0, 0] for name in ("kept", "other")] == [16, 36]
    for params, words in (({}, "is required"), ({"second": "othr"}, "did you mean 'other'")):
        with pytest.raises(ServiceError, match=words) as refusal:
            remote.pipeline(pipeline, ONES, params)
        assert refusal.value.field == "params.second"
    assert open_server.http.delete("/v1/models/other").status_code == 204
