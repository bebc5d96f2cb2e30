"""Frigate's share of the device, in process."""

import asyncio
import threading
from contextlib import closing
from time import perf_counter

import httpx2
import numpy as np

from clserve.api.access import Access
from clserve.api.app import create_app
from clserve.core.service import Service
from clserve.settings import Settings
from tests.cameras.frigate_models import expected_rows, tensor_for


def test_a_detection_is_not_in_the_queue_of_clients_with_no_key(camera_models, monkeypatch):
    settings = Settings(models=[str(camera_models / "yolo.onnx")], zmq="tcp://127.0.0.1:0", max_queue=1)
    release, tensor = threading.Event(), tensor_for("yolo")
    monkeypatch.setattr("clserve.core.service._BRIEF_MS", 0)

    async def detected(service):
        app, start = create_app(service, settings, Access(settings)), service.executor.start
        detectors, model = app.state.frigate._detectors, service.catalogue.model("yolo")
        await detectors.prepare(model)
        monkeypatch.setattr(service.executor, "start", lambda *given: release.wait(60) and start(*given))
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost") as http:
            request = {"inputs": {"indices": [1]}, "params": {"depth": 2}}
            tasks = []
            for work in (
                http.post("/v1/primitives/one_hot", json=request),
                detectors.detect(model, "yologeneric", tensor, perf_counter(), bool),
            ):
                tasks.append(asyncio.create_task(work))
                while service.queue_depth < len(tasks) and not tasks[-1].done():
                    await asyncio.sleep(0.01)
            release.set()
            reply, (rows, _) = await asyncio.gather(*tasks)
        await app.state.frigate.stop()
        return reply.status_code, rows

    with closing(Service(settings)) as service:
        service.warm_up()
        status, rows = asyncio.run(detected(service))
    assert status == 200
    np.testing.assert_allclose(rows, expected_rows("yolo", tensor), atol=2e-4)
