"""Frigate stops for good after one handshake that is not answered in 30 s."""

import json
import os
import socket
import subprocess
import threading
from contextlib import closing

from benchmarks.frigate_client import FrigateClient
from clserve.api.frigate import handshakes
from tests.cameras.frigate_models import tensor_for
from tests.cameras.test_changed_models import NEW, site  # noqa: F401
from tests.cameras.test_frigate import assert_right
from tests.serving import UNSPECIALISED, wait_until


def test_a_greeting_is_answered_while_the_server_reads_its_models(camera_models, tmp_path):
    """The model is a pipe, so the start takes as long as the test likes."""
    os.mkfifo(model := tmp_path / "yolo.onnx")
    command = [*UNSPECIALISED, "serve", "--port", "0", "--models", model, "--zmq", endpoint := f"ipc://{tmp_path}/zmq"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, env=os.environ | {"CLSERVE_DRAIN_DELAY": "0"}) as server:
        try:
            with closing(FrigateClient(endpoint, model, "yologeneric")) as client:
                assert client.detect(tensor_for("yolo")) is None
                assert (client.is_ready, client.uploads) == (True, 0)
                # As when the server before this one had asked for it.
                reply = client.exchange({"model_data": True, "model_name": model.name}, bytes(2**26 + 1))
                assert json.loads(reply) == {"model_saved": True, "model_loaded": True}
                model.write_bytes((camera_models / "yolo.onnx").read_bytes())
                wait_until(lambda: client.detect(tensor_for("yolo")) is not None)
                client.timeout_ms = 60_000
                assert_right(client, "yolo")
        finally:
            server.kill()


def test_a_file_that_is_slow_to_arrive_is_answered_before_it_has(site, monkeypatch):  # noqa: F811
    monkeypatch.setattr(handshakes, "_UPLOAD_SECONDS", 0.5)

    def message(header, flags):
        return b"\x01\0" + bytes([flags, len(text := json.dumps(header | {"model_name": "slow.onnx"}))]) + text.encode()

    def read_until(words):
        received = b""
        while words not in received:
            received += (piece := connection.recv(4096))
            assert piece

    with socket.create_connection(
        ("127.0.0.1", int(site.listener._router.endpoint.rpartition(":")[2])), 20
    ) as connection:
        connection.sendall(b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0"))
        connection.sendall(message({"model_request": True}, 0))
        read_until(b'"model_available":false')
        connection.sendall(message({"model_data": True}, 1) + b"\x02" + (10**6).to_bytes(8) + bytes(1000))
        read_until(b'"model_loaded":true')


def test_a_server_that_stops_answers_the_upload_that_it_was_loading(site, monkeypatch):  # noqa: F811
    started, release, clients = threading.Event(), threading.Event(), []
    monkeypatch.setattr(site.service.loader, "prepare", lambda file: started.set() or (release.wait(60) and None))
    site.change(NEW, 60)
    (thread := threading.Thread(target=lambda: clients.append(site.detector()))).start()
    assert started.wait(60)
    site.run(site.listener.stop())
    thread.join()
    release.set()
    assert clients[0].is_ready
    wait_until(lambda: not site.app.state.handlers.changes._tasks)
