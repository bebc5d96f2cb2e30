"""Uploads that outlive their server, and uploads that are given up."""

import errno
import json
import shutil
import socket
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import onnx
import pytest

from benchmarks.frigate_client import FrigateClient
from clserve import Client, ServiceError, SetupError
from clserve.models import store as store_module
from clserve.models.store import ModelStore
from tests.cameras.test_frigate import assert_right, endpoint_of
from tests.models import building
from tests.models.test_changing import ONES, TWICE, put, scaling
from tests.serving import raw_request, running_server, wait_until

RELEASED = Path(__file__).parents[1] / "releases" / "model_store_1"


@contextmanager
def uploading(store, *flags):
    with running_server("--allow-model-upload", "--model-store", store, *flags) as server:
        yield server


@pytest.fixture(scope="module")
def shared(tmp_path_factory, cache_folder):
    """It has a model, so that it starts without building every kernel."""
    folder = tmp_path_factory.mktemp("store")
    with uploading(folder / "store", "--models", building.saved(scaling(1), folder / "own.onnx")) as server:
        server.store = folder / "store"
        yield server


def gains(server):
    with Client(server.url, retries=0) as client:
        return {name: client.model(name, ONES)["y"][0, 0] ** 0.5 for name in client.models()}


def folders(store):
    return list((store / "files").iterdir())


def begin_upload(server, name, content, length=None):
    request = raw_request(f"/v1/models/{name}", content, {}).replace(b"POST", b"PUT", 1)
    (connection := server.connect()).sendall(request[:length])
    return connection


def test_what_was_answered_survives_a_kill_and_what_was_interrupted_leaves_no_trace(tmp_path):
    store, own = tmp_path / "store", building.saved(scaling(9), tmp_path / "own.onnx")
    with uploading(store, "--models", own) as server:
        for name, gain in [("a", 2), ("a", 3), ("A", 4), ("gone", 5), ("..é: *", 6), ("own", 7)]:
            assert put(server, name, scaling(gain)).status_code == 200
        assert server.http.delete("/v1/models/gone").status_code == 204
        before, count = gains(server), len(folders(store))
        with begin_upload(server, "a", scaling(8).SerializeToString(), -100):
            wait_until(lambda: len(folders(store)) > count)
            server.process.kill()
    assert before.items() >= {"a": 3, "A": 4, "own": 7}.items()
    with uploading(store, "--models", own) as server:
        assert {each["state"] for each in server.http.get("/v1/models").json()["models"]} == {"ready"}
        assert gains(server) == before | {"own": 9}
        assert len(folders(store)) == count


def test_the_usual_store_is_for_one_port_and_only_for_a_server_that_allows_uploads(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    flags, data = (
        ("--port", port, "--models", building.saved(scaling(1), tmp_path / "own.onnx")),
        {"XDG_DATA_HOME": str(tmp_path)},
    )
    with running_server(*flags, "--allow-model-upload", environment=data) as server:
        put(server, "mine", scaling(2))
    assert len(folders(tmp_path / "clserve" / "models" / port)) == 1
    for more, expected in ((), {"own": 1}), (("--allow-model-upload",), {"own": 1, "mine": 2}):
        with running_server(*flags, *more, environment=data) as server:
            assert gains(server) == expected


def test_frigates_upload_survives_and_is_still_frigates(tmp_path):
    from tests.cameras.frigate_models import MODELS

    file, flags = building.saved(MODELS["yolo"][0](), tmp_path / "mine.onnx"), ("--zmq", "tcp://localhost:0")
    for uploads in (1, 0):
        with (
            uploading(
                tmp_path / "store", *flags, "--load", "on-demand", "--models", tmp_path / "absent.onnx"
            ) as server,
            closing(FrigateClient(endpoint_of(server), file, "yologeneric", 60_000)) as client,
        ):
            wait_until(lambda: server.http.get("/v1/models/mine").status_code == 200)
            client.greet()
            assert_right(client, "yolo")
            assert client.uploads == uploads
            server.process.kill()
    assert ModelStore(tmp_path / "store").models()[0].frigate_digest


def test_a_store_of_the_first_format_opens_whole(tmp_path):
    with running_server("--model-store", shutil.copytree(RELEASED, tmp_path / "store")) as server:
        assert gains(server) == {"Doubler é": 2, "from frigate": 3}


def test_a_later_format_is_refused_and_a_damaged_record_spoils_only_itself(tmp_path):
    store = ModelStore(shutil.copytree(RELEASED, tmp_path / "store"))
    (record := min(store.root.glob("models/*"))).write_text("{")
    store.clean()
    assert (len(store.models()), len(folders(store.root))) == (1, 2)
    record.write_text(json.dumps({"format": 2}))
    with pytest.raises(SetupError, match="later release"):
        store.models()


def stored(store):
    return [each.file.path.read_bytes() for each in store.models()]


def drafted(store, stack, content):
    ((folder := stack.enter_context(store.draft())) / "model.onnx").write_bytes(content)
    store.flush(folder)
    return folder


@pytest.mark.parametrize("step", ["iterdir", "read_bytes"])
def test_records_that_cannot_be_read_for_a_moment_lose_no_model(tmp_path, monkeypatch, step):
    def fail(path):
        raise OSError(errno.EMFILE, "Too many open files")

    store = ModelStore(tmp_path)
    with monkeypatch.context() as patch:
        with ExitStack() as stack:
            store.commit("a", drafted(store, stack, b"answered"), None)
            patch.setattr(Path, step, fail)
        store.clean()
        assert store.models() == []
    assert stored(store) == [b"answered"]


def test_a_draft_that_is_given_up_during_its_commit_leaves_a_whole_model(tmp_path, monkeypatch):
    store, write = ModelStore(tmp_path), store_module.write_atomically
    folder = drafted(store, stack := ExitStack(), b"first")
    giving_up = threading.Thread(target=stack.close)

    def write_slowly(*given):
        giving_up.start()
        giving_up.join(0.5)
        write(*given)

    with monkeypatch.context() as patch:
        patch.setattr(store_module, "write_atomically", write_slowly)
        store.commit("a", folder, None)
    giving_up.join()
    with ExitStack() as stack:
        folder = drafted(store, stack, b"given up before its commit")
    with pytest.raises(ServiceError):
        store.commit("a", folder, None)
    assert stored(store) == [b"first"]


def with_external_data(model, folder, location):
    (folder / location).parent.mkdir(exist_ok=True)
    onnx.save(model, folder / "mine.onnx", save_as_external_data=True, location=location, size_threshold=0)
    return (folder / "mine.onnx").read_bytes(), (folder / location).read_bytes()


@pytest.mark.parametrize("location", ["mine.onnx_data", "weights/all.bin"])
def test_an_upload_brings_its_external_data(shared, tmp_path, location):
    model, data = with_external_data(scaling(3), tmp_path, location)
    assert location in shared.http.put("/v1/models/mine", content=model).json()["error"]
    reply = shared.http.put("/v1/models/mine", files={"model": model, "files": (Path(location).name, data)})
    assert (reply.status_code, gains(shared)["mine"]) == (200, 3)
    assert shared.http.delete("/v1/models/mine").status_code == 204
    assert folders(shared.store) == []


@pytest.mark.parametrize(
    "files",
    [
        {"labels": ("coco.names", "{labels}"), "description": "params: {{preset: unit}}"},
        {
            "files": ("names.txt", "{labels}"),
            "description": '{{"labels": "names.txt", "head": "classify", "params": {{"preset": "unit"}}}}',
        },
        {
            "labels.txt": "{labels}",
            "config.json": '{{"pretrained_cfg": {{"input_size": [3, 32, 32]}}, "architecture": "x"}}',
        },
    ],
)
def test_an_upload_brings_its_labels_and_configuration(shared, files):
    model, names = building.classifier(), [f"kind {number}" for number in range(10)]
    parts = {field: (given if isinstance(given, tuple) else (field, given)) for field, given in files.items()}
    parts = {field: (name, text.format(labels="\n".join(names))) for field, (name, text) in parts.items()}
    reply = shared.http.put("/v1/models/kinds", files={"model": model.SerializeToString(), **parts})
    assert list(reply.json()["predict"].get("labels", {}).values()) == names, reply.text
    shared.http.delete("/v1/models/kinds")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"description": b"labels: /etc/hostname"}, "cannot have a file named"),
        ({"description": b"labels: ../../own.yaml", "labels": b"a"}, "cannot have a file named"),
        ({"description": b"labels: ~/.profile"}, "cannot have a file named"),
        ({"description": b"labels: model.onnx"}, "cannot have a file named"),
        ({"description": b"configuration: .."}, "no other folder"),
        ({"description": b"labels: [1, [2]]"}, "labels"),
        ({"files": ("../lables.txt", b"a")}, "does not read"),
        ({"labels": b"a", "labels.txt": b"b"}, "twice"),
    ],
)
def test_an_upload_reads_and_writes_only_its_own_folder(shared, files, cause):
    reply = shared.http.put("/v1/models/mine", files={"model": scaling(2).SerializeToString(), **files})
    assert (reply.status_code, cause in reply.text, str(shared.store) in reply.text) == (422, True, False), reply.text
    assert folders(shared.store) == []


def test_a_store_that_cannot_be_written_refuses_the_upload(tmp_path):
    (tmp_path / "file").touch()
    with uploading(
        tmp_path / "file" / "store", "--models", building.saved(scaling(1), tmp_path / "own.onnx")
    ) as server:
        reply = put(server, "own", scaling(2))
        assert (reply.status_code, "--model-store" in reply.text, gains(server)) == (507, True, {"own": 1})


def slow_model():
    """Planning it takes many seconds."""
    build = building.Builder()
    value = build.input("x", [1, 64])
    for _ in range(15_000):
        value = build.Softmax(build.Add(value, build.ReduceSum(value)))
    return build.model({"y": value}).SerializeToString()


def test_a_slow_upload_holds_up_no_removal_and_ends_with_its_client_or_its_server(tmp_path):
    with uploading(
        store := tmp_path / "store", "--models", building.saved(scaling(1), tmp_path / "own.onnx")
    ) as server:
        with begin_upload(server, "slow", content := slow_model()):
            wait_until(lambda: list(store.glob("files/*/model.onnx")))
            time.sleep(0.5)
            assert server.http.delete("/v1/models/own").status_code == 204
            assert folders(store)
        wait_until(lambda: "was cancelled" in server.log.read_text() and not folders(store))
        with begin_upload(server, "slow", content) as connection:
            wait_until(lambda: list(store.glob("files/*/model.onnx")))
            server.process.terminate()
            assert (b" 503 " in connection.recv(4096), server.process.wait(60)) == (True, 0)
    assert ModelStore(store).models() == []


def test_a_pipeline_may_name_a_stored_model_and_one_that_is_withdrawn_can_be_deleted(tmp_path):
    (tmp_path / "twice.json").write_text(json.dumps(TWICE).replace("kept", "from frigate"))
    store = shutil.copytree(RELEASED, tmp_path / "store")
    with uploading(store, "--pipelines", tmp_path, "--allow-reload") as server, Client(server.url) as client:
        assert client.pipeline("twice", ONES)["y"][0, 0] == 81
        assert server.http.post("/v2/repository/models/Doubler é/unload").status_code == 200
        assert [server.http.delete("/v1/models/Doubler é").status_code for _ in range(2)] == [204, 404]
        assert len(folders(store)) == 1
