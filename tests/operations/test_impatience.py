"""Requests whose clients give up."""

import asyncio
import threading
from collections import Counter
from contextlib import closing
from io import BytesIO

import pytest
from PIL import Image

from clserve import Client, ServiceError
from clserve.api import shedding
from clserve.api.shedding import LoadShedder, Turn
from clserve.engine.fair_queue import FairQueue
from clserve.errors import CLIENT_LEFT
from tests.models import building
from tests.serving import raw_request, running_server, wait_until

PATIENCE, SECONDS = 0.2, 30


class VirtualLoop(asyncio.SelectorEventLoop):
    """Its clock jumps to the next timer, so the outcome does not depend on the machine."""

    now = 0.0

    def __init__(self):
        super().__init__()
        self._selector.select = self._jump

    def _jump(self, timeout):
        self.now += timeout
        return []

    def time(self):
        return self.now


def answers_of(monkeypatch, patiences, seconds_each, runs_at_once=1, is_told=False):
    """For each client, which asks again as soon as it has an answer or has given up."""
    counts, shedder, device = Counter(), LoadShedder(1000), asyncio.Semaphore(runs_at_once)

    async def run():
        try:
            await asyncio.sleep(seconds_each)
        finally:
            device.release()

    async def ask(number, patience):
        await asyncio.sleep(number * 0.0007)
        is_lapsed = True
        while loop.now < SECONDS:
            turn, is_lapsed = Turn(loop.now, loop.now + patience if is_told else None, not is_lapsed), True
            try:
                async with asyncio.timeout(patience):
                    if not shedder.begins_at_once(turn):
                        await shedder.wait(turn)
                    await device.acquire()
                    await asyncio.shield(run())
                counts[number] += 1
                is_lapsed = False
            except (TimeoutError, ServiceError):
                pass
            shedder.end(turn, is_lapsed)

    async def everyone():
        await asyncio.gather(*map(ask, range(len(patiences)), patiences))
        await asyncio.sleep(1)

    with closing(loop := VirtualLoop()):
        monkeypatch.setattr(shedding, "perf_counter", loop.time)
        loop.run_until_complete(everyone())
    return [counts[number] for number in range(len(patiences))]


@pytest.mark.parametrize("is_told", [False, True])
@pytest.mark.parametrize(("seconds_each", "runs_at_once"), [(0.014, 1), (0.05, 1), (0.11, 1), (0.02, 4)])
def test_with_three_times_too_many_clients_the_device_answers_in_time_and_all_get_some(
    monkeypatch, seconds_each, runs_at_once, is_told
):
    clients = round(3 * PATIENCE / seconds_each * runs_at_once)
    counts = answers_of(monkeypatch, [PATIENCE] * clients, seconds_each, runs_at_once, is_told)
    assert sum(counts) > 0.85 * SECONDS / seconds_each * runs_at_once
    assert min(counts) > 0.4 * sum(counts) / clients


def test_a_patient_client_is_not_starved_by_the_others(monkeypatch):
    *others, patient = answers_of(monkeypatch, [PATIENCE] * 40 + [60], 0.014)
    assert patient >= sum(others) / len(others)


def test_work_that_has_started_is_awaited_and_the_rest_is_dropped():
    started, release, done = threading.Event(), threading.Event(), []

    async def scenario():
        works = lambda: started.set() or release.wait(60), lambda: done.append(1)
        running, waiting = (asyncio.create_task(queue.run(work, b"")) for work in works)
        await asyncio.to_thread(started.wait, 60)
        for task in (running, waiting):
            task.cancel(CLIENT_LEFT)
        assert (await asyncio.wait([running, waiting], timeout=0.2))[0] == {waiting}
        release.set()
        await asyncio.wait([running])

    with closing(queue := FairQueue("test")):
        asyncio.run(scenario())
    assert not done


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return building.saved(building.yolo(), tmp_path_factory.mktemp("impatience") / "yolo.onnx")


def test_a_photograph_that_waits_for_room_leaves_with_its_client(model):
    Image.new("RGB", (3000, 3000)).save(file := BytesIO(), "PNG")
    flags = "--models", model, "--memory-budget", "64MiB", "--max-wait", "600", "--transfer-timeout", "600"
    with running_server(*flags) as server, server.connect() as stalled:

        def usage():
            return server.http.get("/health").json()["admission"]

        stalled.sendall(raw_request("/v1/models/yolo/predict", bytes(10**7), {})[:1000])
        held = wait_until(lambda: usage()["bytes"])
        with server.connect() as leaving:
            leaving.sendall(raw_request("/v1/models/yolo/predict", file.getvalue(), {}))
            wait_until(lambda: usage()["waiting"])
        wait_until(lambda: (usage()["waiting"], usage()["bytes"]) == (0, held), 20)
        assert 'primitive="model/yolo",status="499"} 1' in server.http.get("/metrics").text


def test_predict_takes_a_timeout(model, tmp_path):
    Image.fromarray(frame := building.photograph()).save(file := BytesIO(), "JPEG")
    building.saved(building.yolo(), tmp_path / "hasty.onnx").with_suffix(".yaml").write_text("params: {timeout_ms: 0}")
    flags = [model, tmp_path]
    with running_server("--models", model, "--models", tmp_path) as server:
        for client in (Client(server.url, retries=0), Client.local(models=flags)):
            with client:
                for image in (frame, file.getvalue()):
                    assert client.predict("hasty", image, {"timeout_ms": 100_000}).predictions
                    for name, params in (("yolo", {"timeout_ms": 0}), ("hasty", {})):
                        with pytest.raises(ServiceError, match="deadline"):
                            client.predict(name, image, params)
                with pytest.raises(ServiceError, match=r"params\.timeout_ms"):
                    client.predict("yolo", frame, {"timeout_ms": "soon"})
