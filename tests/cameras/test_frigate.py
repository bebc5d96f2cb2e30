"""Frigate's zmq detector, through a client that behaves as Frigate does."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest

from benchmarks.frigate_client import FrigateClient
from tests.cameras.frigate_models import MODELS, expected_rows, tensor_for
from tests.models import building
from tests.serving import framed, raw_request, running_server, wait_until

KEY = {"Authorization": "Bearer key"}


def endpoint_of(server):
    """A server answers its readiness probe a moment before it listens for Frigate."""
    wait_until(lambda: "Listening for Frigate" in server.log.read_text())
    return re.search(r"Listening for Frigate on (\S+)\.", server.log.read_text())[1]


def metric(server, name):
    text = server.http.get("/metrics", headers=KEY).text
    return sum(float(line.rpartition(" ")[2]) for line in text.splitlines() if line.startswith(f"clserve_{name}"))


def faults(server, cause):
    return metric(server, f'frigate_faults_total{{cause="{cause}"}}')


def logged(server, *words):
    return wait_until(
        lambda: [line for line in server.lines() if all(each in line.get("message", "") for each in words)], 10
    )


@pytest.fixture
def connect(camera_server):
    with ExitStack() as stack:

        def connected(file, model_type="yologeneric", server=camera_server):
            return stack.enter_context(closing(FrigateClient(endpoint_of(server), Path(file), model_type, 60_000)))

        yield connected


def assert_right(client, name, seed=0):
    expected = expected_rows(name, tensor := tensor_for(name, seed))
    assert expected[1, 1] > 0.4
    np.testing.assert_allclose(client.detect(tensor), expected, atol=2e-4)


def test_every_model_type_at_once(connect, camera_server):
    clients = {name: connect(f"{name}.onnx", model_type) for name, (_, model_type, _) in MODELS.items()}
    assert all(client.is_ready and not client.uploads for client in clients.values())
    plans, answered = (
        metric(camera_server, "plans_cached"),
        metric(camera_server, 'requests_total{primitive="model/ssd"'),
    )
    with ThreadPoolExecutor(len(clients)) as threads:
        list(threads.map(lambda name: [assert_right(clients[name], name, seed) for seed in range(3)], clients))
    assert metric(camera_server, "plans_cached") == plans, "A first detection had to wait for a compiler."
    assert metric(camera_server, 'requests_total{primitive="model/ssd"') == answered + 3
    assert metric(camera_server, "frigate_detectors") >= len(clients)
    assert metric(camera_server, "admitted_bytes") == 0


@pytest.mark.parametrize("file", ["yolo", "yolo.ONNX"])
def test_the_suffix_is_optional(connect, file):
    assert_right(connect(file), "yolo")


def test_detectors_that_start_together_share_one_upload(connect, camera_server, tmp_path):
    file = building.saved(building.yolo(metadata=False), tmp_path / "0a1b.2c3d")
    with ThreadPoolExecutor(3) as threads:
        clients = list(threads.map(connect, [file] * 3))
    for client in clients:
        assert_right(client, "yolo")
    assert camera_server.http.get("/v1/models/0a1b.2c3d", headers=KEY).json()["predict"]["task"] == "detect"
    assert (connect(file).is_ready, connect(file).uploads) == (True, 0)
    assert camera_server.http.delete("/v1/models/0a1b.2c3d", headers=KEY).status_code == 204
    clients[0].timeout_ms, uploads = 200, clients[0].uploads
    assert clients[0].detect(tensor_for("yolo")) is None
    clients[0].timeout_ms = 60_000
    assert_right(clients[0], "yolo")
    assert clients[0].uploads == uploads + 1


@pytest.mark.parametrize(
    ("name", "cause"), [("bad.onnx", "not"), ("../up.onnx", "slash"), ("a\nb", "printable"), ("nms", "primitive")]
)
def test_a_refused_upload(connect, camera_server, name, cause):
    content = b"no model" if name == "bad.onnx" else building.yolo().SerializeToString()
    reply = connect("yolo").exchange({"model_data": True, "model_name": name}, content)
    assert json.loads(reply) == {"model_saved": False, "model_loaded": False}
    logged(camera_server, repr(name.removesuffix(".onnx")), "refused", cause)


@pytest.mark.parametrize(
    ("name", "model_type", "change", "cause", "setting"),
    [
        ("yolo", "yologeneric", lambda tensor: tensor.transpose(0, 2, 3, 1), "layout", "input_tensor: nchw"),
        ("ssd", "ssd", lambda tensor: tensor.transpose(1, 2, 0, 3), "layout", "input_tensor: nhwc"),
        ("grids", "yologeneric", lambda tensor: tensor[..., :64], "size", "`width: 96` and `height: 64`"),
        ("yolo", "yologeneric", lambda tensor: tensor.astype(np.uint8), "type", "`input_dtype: float` under"),
        ("yolonas", "yolonas", lambda tensor: tensor.astype(np.float32), "type", "input_dtype: int"),
        ("rfdetr", "rfdetr", lambda tensor: tensor * 255, "range", "`input_dtype: float`"),
        ("yolox", "yolox", lambda tensor: tensor / 255, "range", "input_dtype: float_denorm"),
        ("yolo", "ssd", np.asarray, "head", "model_type: yolo-generic"),
        ("yolox", "yologeneric", np.asarray, "head", "model_type: yolox"),
        ("dfine", "rfdetr", np.asarray, "head", "model_type: dfine"),
    ],
)
def test_a_wrong_setting_is_named_once(connect, camera_server, name, model_type, change, cause, setting):
    client, before = connect(name, model_type), faults(camera_server, cause)
    for _ in range(2):
        assert not client.detect(change(tensor_for(name))).any()
    assert faults(camera_server, cause) == before + 2
    assert len(logged(camera_server, repr(name), setting)) == 1


def test_a_black_frame_is_in_any_range(connect, camera_server):
    before = faults(camera_server, "range")
    connect("yolox", "yolox").detect(np.minimum(tensor_for("yolox") // 200, 1))
    assert faults(camera_server, "range") == before


def test_bad_messages_harm_no_other_peer(connect, camera_server):
    good, bad, before = connect("yolo"), connect("yolo"), faults(camera_server, "malformed")
    header = {"shape": [1, 3, 64, 64], "dtype": "float32", "model_type": "yologeneric"}
    changes = {"shape": [-1]}, {"shape": [2**62] * 4}, {"shape": "x"}, {"dtype": "object"}, {"model_type": "yolo"}, {}
    messages = [[b""], [b"\xff{"], [b"[]"], [b"[" * 4000], [b"{}", b"", b""], [b'{"model_request": true}']]
    messages += [[json.dumps(header).encode(), bytes(3 * 64 * 64 * 4), *[b"surplus"] * count] for count in (1, 3000)]
    messages += [[json.dumps(header | change).encode(), bytes(12)] for change in changes]
    for message in messages:
        bad.socket.send_multipart(message)
        assert bad.socket.poll(60_000)
        assert bad.socket.recv_multipart() == [bytes(480)]
    assert faults(camera_server, "malformed") == before + len(messages)
    assert bad.exchange(header, bytes(5 * 2**20), timeout_ms=300) is None
    assert_right(good, "yolo")
    assert faults(camera_server, "internal") == 0


def test_work_whose_sender_has_left_is_dropped(connect, camera_server):
    """It leaves while its new size is being compiled."""
    client, before = connect("free"), faults(camera_server, "abandoned")
    answered = metric(camera_server, runs := 'requests_total{primitive="model/free",status="200"')
    header = {"shape": [1, 3, 96, 96], "dtype": "float32", "model_type": "yologeneric"}
    client.socket.send_multipart([json.dumps(header).encode(), bytes(3 * 96 * 96 * 4)])
    client.socket.close(linger=10_000)
    wait_until(lambda: faults(camera_server, "abandoned") == before + 1)
    assert metric(camera_server, runs) == answered


def test_detectors_that_keep_giving_up_are_always_greeted(connect, camera_server):
    """Their descriptors go to others while their last messages are still to be read."""
    before = faults(camera_server, "not_greeted")

    def impatient(client):
        client.timeout_ms = 0
        for _ in range(150):
            client.detect(tensor_for("yolo"))
        return client.is_ready

    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(impatient, [connect("yolo") for _ in range(6)]))
    assert faults(camera_server, "not_greeted") == before


def test_an_upload_that_is_too_large_is_logged(connect, camera_server):
    client = connect("large.onnx")
    assert client.exchange({"model_data": True, "model_name": "large.onnx"}, bytes(5 * 2**20), timeout_ms=0) is None
    logged(camera_server, "'large'", "--max-binary-bytes")


def test_http_clients_with_no_key_do_not_shut_a_detector_out(connect, camera_models):
    flags = "--models", camera_models / "yolo.onnx", "--zmq", "tcp://localhost:0", "--max-jobs", "4", "--max-queue", "1"
    request = raw_request("/v1/primitives/one_hot", *framed({"indices": np.zeros(2**18, np.int32)}, {"depth": 1}))
    patience = "--max-wait", "600", "--transfer-timeout", "600"
    with running_server(*flags, *patience) as server, ExitStack() as stalled:
        client = connect("yolo", server=server)
        for _ in range(4):
            stalled.enter_context(server.connect()).sendall(request[:1000])

        def admitted_and_waiting():
            usage = server.http.get("/health").json()["admission"]
            return usage["jobs"], usage["waiting"]

        wait_until(lambda: sum(admitted_and_waiting()) == 4)
        assert admitted_and_waiting() == (3, 1)
        assert_right(client, "yolo")


def test_through_a_restart_with_no_uploads(connect, camera_models, tmp_path):
    flags = "--models", camera_models / "yolo.onnx", "--zmq", f"ipc://{tmp_path}/zmq"
    with running_server(*flags) as server:
        assert_right(client := connect("yolo", server=server), "yolo")
        assert not connect(camera_models / "ssd.onnx", "ssd", server).is_ready
        logged(server, "Unknown model 'ssd'", "--allow-model-upload", "`path`")
        assert faults(server, "unknown_model") == faults(server, "upload") == 1
        assert "another program is listening" in refusal(*flags)
        assert server.http.post("/v1/vision/detection", files={"image": b"?"}).status_code == 400, "The only detector."
    with running_server(*flags, ready=False) as server:
        client.timeout_ms = 1000
        wait_until(lambda: "Frigate" in server.log.read_text())
        assert client.detect(tensor_for("yolo")) is None
        client.timeout_ms = 60_000
        assert_right(client, "yolo")


def refusal(*flags):
    ended = subprocess.run(
        [sys.executable, "-m", "clserve", "serve", "--port", "0", *flags], capture_output=True, text=True, timeout=60
    )
    assert ended.returncode == 1
    return ended.stderr


def test_refusals_to_start(tmp_path):
    (tmp_path / "notes").write_text("kept")
    assert "--zmq-without-keys" in refusal("--zmq", "tcp://*:0", "--api-key", "key")
    assert "no socket" in refusal("--zmq", f"ipc://{tmp_path}/notes")
    assert (tmp_path / "notes").read_text() == "kept"
    assert "tcp://127.0.0.1:5555" in refusal("--zmq", "5555")
    assert "--default-model" in refusal("--default-model", "yolo")


def test_a_descriptions_own_normalisation_is_applied(connect, camera_server):
    form = {"model": MODELS["rfdetr"][0]().SerializeToString(), "description": "params: {mean: [10, 20, 30], std: 240}"}
    camera_server.http.put("/v1/models/normalised", files=form, headers=KEY).raise_for_status()
    client, tensor = connect("normalised", "rfdetr"), tensor_for("rfdetr")
    assert not client.detect(tensor).any()
    logged(camera_server, "'normalised'", "input_tensor: nhwc")
    pixels = np.rint(255 * tensor.transpose(0, 2, 3, 1)).astype(np.uint8, order="C")
    expected = expected_rows("rfdetr", ((pixels - [10, 20, 30]) / 240).transpose(0, 3, 1, 2).astype(np.float32))
    assert expected[1, 1] > 0.4
    np.testing.assert_allclose(client.detect(pixels), expected, atol=2e-4)
