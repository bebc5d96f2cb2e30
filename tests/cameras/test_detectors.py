"""Frigate's detections in process, where the device and the garbage collector can be held up."""

import asyncio
import gc
import json
import threading
from contextlib import closing
from types import SimpleNamespace

import httpx2
import numpy as np
import pytest

from clserve.api.access import Access
from clserve.api.app import create_app
from clserve.api.frigate.endpoint import listen
from clserve.api.frigate.router import Message, Peer
from clserve.engine.service import Service
from clserve.settings import Settings
from tests.cameras.frigate_models import expected_rows, tensor_for
from tests.serving import wait_until

TENSOR = tensor_for("yolo")


class Camera:
    """It stands in for the socket."""

    def __init__(self, service, app):
        self.service, self.app, self.peer, self.replies = service, app, Peer(), []
        self.peer.connection = SimpleNamespace(send=self.replies.extend)

    async def _send(self, header, *rest):
        """Gives zeros where it gets no reply."""
        self.peer.messages += 1
        parts, listener = [memoryview(each) for each in (json.dumps(header).encode(), *rest)], self.app.state.frigate
        listener._receive(Message.of(self.peer, self.peer.messages, parts))
        await asyncio.wait(listener._tasks)
        return self.replies.pop() if self.replies else bytes(480)

    async def greet(self):
        assert json.loads(await self._send({"model_request": True, "model_name": "yolo"}))["model_loaded"]

    async def detect(self):
        header = {"shape": TENSOR.shape, "dtype": "float32", "model_type": "yologeneric"}
        return np.frombuffer(await self._send(header, TENSOR.tobytes()), np.float32).reshape(20, 6)


@pytest.fixture
def camera(camera_models, monkeypatch):
    monkeypatch.setattr("clserve.engine.engine._BRIEF_MS", 0)
    settings = Settings(models=[str(camera_models / "yolo.onnx")], zmq="tcp://127.0.0.1:0", max_queue=1)
    with closing(Service(settings)) as service:
        service.warm_up()
        with (endpoint := listen(settings, False)).listening:
            yield Camera(service, create_app(service, settings, Access(settings), None, endpoint))


def test_a_detection_is_not_in_the_queue_of_clients_with_no_key(camera, monkeypatch):
    release, service, start = threading.Event(), camera.service, camera.service.first.executor.start

    async def scenario():
        await camera.greet()
        monkeypatch.setattr(service.first.executor, "start", lambda *given: release.wait(60) and start(*given))
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(camera.app), base_url="http://localhost") as http:
            request, tasks = {"inputs": {"indices": [1]}, "params": {"depth": 2}}, []
            for work in (http.post("/v1/primitives/one_hot", json=request), camera.detect()):
                tasks.append(asyncio.create_task(work))
                while service.queue_depth < len(tasks) and not tasks[-1].done():
                    await asyncio.sleep(0.01)
            release.set()
            return await asyncio.gather(*tasks)

    reply, rows = asyncio.run(scenario())
    assert reply.status_code == 200
    np.testing.assert_allclose(rows, expected_rows("yolo", TENSOR), atol=2e-4)


@pytest.mark.parametrize("fault", ["abandoned", "internal"])
def test_a_frame_that_does_not_run_is_freed_without_the_garbage_collector(camera, monkeypatch, fault):
    service, run, causes = camera.service, camera.service.run, []

    def staged_bytes():
        return service.first.executor.memory.use()["host"].used_bytes

    def failing(*given):
        assert staged_bytes() >= TENSOR.nbytes
        camera.peer.connection = None if fault == "abandoned" else camera.peer.connection
        monkeypatch.setattr(service.first.executor, "start", lambda *_: 1 / 0)
        return run(*given)

    async def scenario():
        await camera.greet()
        monkeypatch.setattr(service, "run", failing)
        return await camera.detect()

    # pytest keeps each log record, and so its traceback.
    monkeypatch.setattr(camera.app.state.frigate._faults, "log", lambda cause, *_: causes.append(cause))
    gc.disable()
    try:
        assert not asyncio.run(scenario()).any()
        assert causes == [fault]
        wait_until(lambda: staged_bytes() == 0, 10)
    finally:
        gc.enable()


def test_a_greeting_that_fails_does_not_stop_its_detector(camera, monkeypatch):
    monkeypatch.setattr(camera.app.state.frigate._handshakes, "greet", lambda *given: 1 / 0)
    reply = asyncio.run(camera._send({"model_request": True, "model_name": "yolo"}))
    assert json.loads(reply) == {"model_available": True, "model_loaded": True}
