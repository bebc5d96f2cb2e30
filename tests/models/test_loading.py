"""Models that are loaded by their requests, and unloaded when they are idle."""

import asyncio
import json
import os
import re
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from benchmarks.frigate_client import FrigateClient
from clserve import Client
from clserve.engine.service import Service
from clserve.errors import ServiceError, SetupError
from clserve.graph.shipped import shipped_pipeline
from clserve.models.configurations import ModelFile
from clserve.models.model import ModelParts
from clserve.settings import ServiceSettings
from tests.models import building
from tests.models.test_many_predictions import jpeg
from tests.serving import raw_reply, raw_request, running_server, wait_until

ON_DEMAND = "--load", "on-demand"
ROW = {"inputs": {"x": [[1.0] * 4]}}
NAMED = {"inputs": {"x": {}}, "nodes": [{"name": "n", "model": "twice", "inputs": {"x": "x"}}], "outputs": {"y": "n.y"}}
CHOSEN = NAMED | {"params": {"which": None}, "nodes": [NAMED["nodes"][0] | {"model": "$which"}]}
INFER = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1] * 4}]}
TWOS = [2.0] * 4


def scaling(factor, width=4):
    build = building.Builder()
    return build.model({"y": build.MatMul(build.input("x", [1, width]), factor * np.eye(width, dtype=np.float32))})


def same_boxes():
    build = building.Builder()
    return build.model({"y": build.Mul(build.input("x", ["batch", "channels", "cells"]), np.float32(1))})


def head_through_a_model():
    """The shipped head of YOLO, behind a model that changes nothing."""
    head = shipped_pipeline("yolo_detect").model_dump(mode="json", exclude_unset=True, exclude={"example"})
    for node in head["nodes"]:
        node["inputs"] = {port: "same.y" if read == "head" else read for port, read in node["inputs"].items()}
    head["nodes"].append({"name": "same", "model": "same", "inputs": {"x": "head"}})
    return head


def states(server):
    return {each["name"]: each["state"] for each in server.http.get("/v1/models").json()["models"]}


def health(server):
    return server.http.get("/health").json()


def await_unloading(server):
    wait_until(lambda: set(states(server).values()) == {"unloaded"})
    wait_until(lambda: health(server)["memory"]["weight_bytes"] == 0, 20)


def output(reply):
    assert reply.status_code == 200, reply.text
    outputs = reply.json()["outputs"]
    return np.ravel((outputs[0] if isinstance(outputs, list) else outputs["y"])["data"]).tolist()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loading")
    for name, model in {"twice": scaling(2), "yolo": building.yolo(), "same": same_boxes()}.items():
        building.saved(model, folder / f"{name}.onnx")
    (folder / "pipelines").mkdir()
    for name, pipeline in {"named": NAMED, "chosen": CHOSEN, "through": head_through_a_model()}.items():
        (folder / "pipelines" / f"{name}.json").write_text(json.dumps(pipeline))
    return folder


@pytest.fixture(scope="module")
def forgetful(files, cache_folder):
    flags = (
        "--models",
        files,
        "--pipelines",
        files / "pipelines",
        "--default-model",
        "yolo",
        "--zmq",
        "tcp://localhost:0",
    )
    with running_server(*flags, *ON_DEMAND, "--idle-unload", "0.5") as server:
        yield server


@pytest.fixture(scope="module")
def expected(files):
    with Client.local(models=files / "yolo.onnx") as client:
        scores = [each["score"] for each in client.predict("yolo", jpeg(1), {"score_threshold": 0.01}).predictions]
    assert scores
    return pytest.approx(scores, abs=1e-4)


def test_describing_loads_nothing(forgetful):
    for path in "/v1/models", "/v1/models/yolo", "/v1/pipelines", "/openapi.json", "/v2/models/yolo/ready":
        assert forgetful.http.get(path).status_code == 200
    index = {each["name"]: each["state"] for each in forgetful.http.post("/v2/repository/index").json()}
    assert (index["yolo"], index["named"]) == ("UNAVAILABLE", "READY")
    assert set(states(forgetful).values()) == {"unloaded"}
    assert health(forgetful)["models"]["loads"] == 0
    assert 'clserve_models{state="unloaded"} 3.0' in forgetful.http.get("/metrics").text
    with Client(forgetful.url) as client:
        entry = client.describe_model("yolo")
    assert (entry["state"], entry["error"], entry["predict"]["task"]) == ("ready", None, "detect")
    assert forgetful.http.get("/v2/models/twice").json()["inputs"][0]["shape"] == [1, 4]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/models/twice", ROW),
        ("/v1/pipelines/named", ROW),
        ("/v1/pipelines/chosen", ROW | {"params": {"which": "twice"}}),
        ("/v1/run", ROW | {"pipeline": NAMED}),
        ("/v2/models/twice/infer", INFER),
        ("/v2/models/named/infer", INFER),
        ("/v2/models/chosen/infer", INFER | {"parameters": {"which": "twice"}}),
    ],
)
def test_each_route_of_tensors_loads_its_model_alone_and_keeps_nothing(forgetful, path, body):
    for _ in range(2):
        await_unloading(forgetful)
        loads = health(forgetful)["models"]["loads"]
        assert output(forgetful.http.post(path, json=body)) == TWOS
        assert health(forgetful)["models"]["loads"] == loads + 1


@pytest.mark.parametrize(("query", "count"), [("", 1), ("&head=through", 2)])
def test_a_prediction_loads_its_model_and_those_of_its_head(forgetful, expected, query, count):
    for _ in range(2):
        await_unloading(forgetful)
        loads = health(forgetful)["models"]["loads"]
        reply = forgetful.http.post(f"/v1/models/yolo/predict?score_threshold=0.01{query}", content=jpeg(1))
        assert reply.status_code == 200, reply.text
        assert [each["score"] for each in reply.json()["predictions"]] == expected
        assert health(forgetful)["models"]["loads"] == loads + count


def test_a_chain_loads_its_next_model_and_keeps_nothing(tmp_path):
    building.saved(building.yolo(), first := tmp_path / "first.onnx")
    building.saved(building.classifier(), tmp_path / "second.onnx")
    (tmp_path / "first.yaml").write_text("then: second\nparams: {score_threshold: 0.001, max_detections: 3}")
    (tmp_path / "second.yaml").write_text("params: {preset: imagenet}")
    with running_server("--models", first, *ON_DEMAND, "--idle-unload", "0.5") as server:
        replies = []
        for _ in range(2):
            replies.append(server.http.post("/v1/models/first/predict", content=jpeg(1)).json()["predictions"])
            await_unloading(server)
        assert health(server)["models"]["loads"] == 4
        (tmp_path / "second.onnx").unlink()
        assert "'second' cannot be loaded" in server.http.post("/v1/models/first/predict", content=jpeg(1)).text
    assert replies[0] == replies[1]
    assert [bool(each["predictions"]) for each in replies[0]] == [True] * 3


def test_requests_that_race_with_unloads_are_all_answered(files):
    with Client.local(models=files / "twice.onnx", load="on-demand", idle_unload=0.001) as client:

        def ask(number):
            for _ in range(12):
                time.sleep(np.random.default_rng().random() * 0.3)
                x = {"x": np.ones((1, 4), np.float32)}
                assert (client.model("twice", x) if number else client.pipeline(NAMED, x))["y"].tolist() == [TWOS]

        with ThreadPoolExecutor(3) as threads:
            list(threads.map(ask, range(3)))
        assert client.health()["models"]["unloads"] > 1


def test_camera_software_loads_its_model(forgetful, files, expected):
    await_unloading(forgetful)
    path = "/v1/vision/detection?min_confidence=0.01&max_detections=300"
    assert [
        each["confidence"] for each in forgetful.http.post(path, files={"image": jpeg(1)}).json()["predictions"]
    ] == expected
    assert forgetful.http.post("/v1/vision/custom/list").json()["models"] == ["yolo"]
    endpoint = re.search(r"Frigate on (tcp://[0-9.:]+[0-9])", forgetful.log.read_text())[1]
    frame = np.random.default_rng(0).random((1, 3, 64, 64), np.float32)
    with closing(FrigateClient(endpoint, files / "yolo.onnx", "yologeneric", 60_000)) as detector:
        first = detector.detect(frame)
        await_unloading(forgetful)
        loads = health(forgetful)["models"]["loads"]
        np.testing.assert_array_equal(detector.detect(frame), first)
        assert health(forgetful)["models"]["loads"] == loads + 1
    assert 'clserve_requests_total{primitive="model/yolo",status="503"}' not in forgetful.http.get("/metrics").text


def test_a_request_under_way_keeps_its_model(forgetful):
    await_unloading(forgetful)
    request = raw_request("/v1/models/twice", json.dumps(ROW).encode(), {"Content-Type": "application/json"})
    with forgetful.connect() as connection:
        connection.sendall(request[:-5])
        wait_until(lambda: states(forgetful)["twice"] == "ready")
        time.sleep(1.5)
        assert states(forgetful)["twice"] == "ready"
        connection.sendall(request[-5:])
        assert output(raw_reply(connection)) == TWOS


def test_one_load_serves_all_who_wait_and_holds_up_nobody_else(files, tmp_path):
    # Reading a pipe lasts until it has been written.
    os.mkfifo(slow := tmp_path / "slow.onnx")
    flags = "--models", slow, "--models", files / "twice.onnx", "--max-jobs", "2", *ON_DEMAND
    with running_server(*flags) as server, ThreadPoolExecutor(6) as threads:
        with server.connect() as leaving:
            leaving.sendall(raw_request("/v1/models/slow", json.dumps(ROW).encode(), {}))
            wait_until(lambda: states(server)["slow"] == "loading")
        replies = [threads.submit(server.http.post, "/v1/models/slow", json=ROW) for _ in range(6)]
        try:
            assert output(server.http.post("/v1/models/twice", json=ROW)) == TWOS
            assert server.http.get("/health/ready").status_code == 200
            assert not any(each.done() for each in replies)
        finally:
            slow.write_bytes(scaling(3).SerializeToString())
        assert [output(each.result()) for each in replies] == [[3.0] * 4] * 6
        assert health(server)["models"]["loads"] == 2


def test_a_bad_or_missing_file_fails_until_it_is_mended(tmp_path):
    (file := tmp_path / "mine.onnx").write_bytes(b"no model")
    with running_server("--models", tmp_path, *ON_DEMAND) as server:
        reply = server.http.post("/v1/models/mine", json=ROW)
        assert (reply.status_code, reply.json()["code"]) == (503, "model_failed")
        entry = server.http.get("/v1/models/mine").json()
        assert entry["state"] == "failed"
        assert "not an ONNX file" in entry["error"]
        assert entry["error"] in reply.text
        assert str(tmp_path) not in reply.text
        assert server.http.get("/v2/models/mine/ready").status_code == 503
        assert server.http.get("/health/ready").status_code == 503
        file.unlink()
        wait_until(lambda: "No such file" in server.http.post("/v1/models/mine", json=ROW).text)
        building.saved(scaling(2), file)
        wait_until(lambda: server.http.get("/v2/models/mine/ready").status_code == 200)
        assert server.http.get("/v1/models/mine").json()["error"] is None
        assert output(server.http.post("/v1/models/mine", json=ROW)) == TWOS


def resident_bytes(server):
    return 1024 * int(re.findall(r"VmRSS:\s*([0-9]+)", Path(f"/proc/{server.process.pid}/status").read_text())[0])


def test_an_unloaded_model_gives_its_memory_back(tmp_path):
    width, bare = 4096, None
    size, body = 4 * width**2, {"inputs": {"x": [[1.0] * width]}}
    building.saved(scaling(2, width), tmp_path / "large.onnx")
    stored = {"CLSERVE_MAX_PLAN_BYTES": "512MiB"}

    def unloaded_bytes(server, unloads):
        wait_until(lambda: health(server)["models"]["unloads"] >= unloads)
        report = health(server)
        assert (report["memory"]["weight_bytes"], report["models"]["bytes"], report["cache"]["plans"]) == (0, 0, 0)
        assert all(pool["idle_bytes"] == 0 for pool in report["memory"]["pools"].values())
        return resident_bytes(server)

    def await_kernels(server):
        """Those that are built in the background take memory too."""
        wait_until(lambda: (cache := health(server)["cache"])["kernels"] > 20 and not cache["building"])

    for load, unloads in ("on-demand", 0), ("start", 1):
        with running_server("--models", tmp_path, "--load", load, "--idle-unload", "2", environment=stored) as server:
            await_kernels(server)
            bare = bare or resident_bytes(server)
            assert unloaded_bytes(server, unloads) < bare + size / 2
            assert output(server.http.post("/v1/models/large", json=body)) == [2.0] * width
            assert resident_bytes(server) > bare + size
            assert min(health(server)["memory"]["weight_bytes"], health(server)["models"]["bytes"]) >= size
            assert unloaded_bytes(server, unloads + 1) < bare + size / 2


def test_an_upload_leaves_the_device_and_comes_back():
    with running_server("--allow-model-upload", "--idle-unload", "0.5", "--max-model-bytes", "400kB") as server:
        content, body = scaling(2, 256).SerializeToString(), {"inputs": {"x": [[1.0] * 256]}}
        assert server.http.put("/v1/models/mine", content=content).json()["state"] == "ready"
        await_unloading(server)
        assert output(server.http.post("/v1/models/mine", json=body)) == [2.0] * 256
        await_unloading(server)
        assert server.http.delete("/v1/models/mine").status_code == 204


def test_the_longest_idle_model_makes_room_but_none_that_is_in_use(tmp_path):
    for name in "abc":
        building.saved(scaling(2, 256), tmp_path / f"{name}.onnx")
    with closing(
        Service(ServiceSettings(models=[str(tmp_path)], load="on-demand", max_model_bytes=600_000))
    ) as service:
        models, entries = service.models, service.catalogue.models.entries
        for name in "abac":
            with models.using(name):
                pass
        assert [each.state for each in entries.values()] == ["ready", "unloaded", "ready"]
        with models.using("a"), models.using("c"), pytest.raises(ServiceError, match="--max-model-bytes is 600000"):
            models.lease().model_here("b")
        assert [each.state for each in entries.values()] == ["ready", "failed", "ready"]


def test_in_process(files, expected):
    with Client.local(models=files, pipelines=files / "pipelines", load="on-demand", idle_unload=0.2) as client:
        x = {"x": np.ones((1, 4), np.float32)}
        for _ in range(2):
            assert {each["state"] for each in client.models().values()} == {"unloaded"}
            assert client.pipeline(NAMED, x)["y"].tolist() == client.pipeline("named", x)["y"].tolist() == [TWOS]
            found = client.predict("yolo", jpeg(1), {"score_threshold": 0.01, "head": "through"})
            assert [each["score"] for each in found.predictions] == expected
            with client._backend._service.models.using("twice") as model:
                network = weakref.ref(model.network)
                client.pipeline(NAMED, x)
            del model
            wait_until(lambda: not client.health()["models"]["states"]["ready"])
            wait_until(lambda: network() is None and not client.health()["memory"]["weight_bytes"], 20)  # noqa: B023


def test_a_registered_model_is_unlisted_and_has_its_own_idle_time(files):
    reads, fetched = [], threading.Event()

    def read():
        reads.append(threading.current_thread())
        if len(reads) == 1:
            raise SetupError("The hub cannot be reached.")
        assert fetched.wait(60)
        return ModelParts.read(ModelFile(files / "twice.onnx", []))

    async def use():
        async with service.models.using(entry) as model:
            return model.network.outputs

    async def one_leaves():
        leaving, staying = asyncio.create_task(use()), asyncio.create_task(use())
        await asyncio.sleep(0.1)
        leaving.cancel()
        await asyncio.sleep(0.1)
        fetched.set()
        return await staying

    with closing(Service(ServiceSettings(models=[str(files / "yolo.onnx")]))) as service:
        entry = service.models.register("immich/clip", read, idle_seconds=0.3)
        assert service.models.register("immich/clip", read) is entry
        with pytest.raises(ServiceError, match="The hub cannot be reached"):
            asyncio.run(use())
        wait_until(lambda: time.monotonic() > entry.next_try)
        assert asyncio.run(one_leaves()) == ("y",)
        assert len(reads) == 2
        assert threading.current_thread() not in reads
        assert list(service.catalogue.models.entries) == list(service.catalogue.networks) == ["yolo"]
        wait_until(lambda: entry.state == "unloaded", 20)
        assert service.catalogue.models.find("yolo").state == "ready"
