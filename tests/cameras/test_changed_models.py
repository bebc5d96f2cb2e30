"""Frigate's file changes under its name. The listener runs in process, on a clock that the tests move."""

import asyncio
import errno
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import httpx2
import numpy as np
import pytest

from benchmarks.frigate_client import FrigateClient
from clserve.api.access import Access
from clserve.api.app import create_app
from clserve.api.frigate import handshakes
from clserve.api.frigate.endpoint import listen
from clserve.engine.model_loader import NoRoomError
from clserve.engine.service import Service
from clserve.models import store
from clserve.settings import Settings
from tests.cameras.frigate_models import HEIGHT, MODELS, WIDTH, expected_rows, tensor_for
from tests.serving import wait_until

# They take the same tensor, so that the old model's answer could pass for the new one's.
OLD, NEW = "transposed", "objectness"
TENSOR = tensor_for(OLD)
PATIENT_MS = 60_000


def content_of(model):
    return MODELS[model][0]().SerializeToString() if model in MODELS else b"no model"


class Site(ExitStack):
    """A server, and Frigate's file."""

    def __init__(self, service, app, file):
        super().__init__()
        self.service, self.app, self.listener, self.file = service, app, app.state.frigate, file
        self.now, self.greetings, self.faults, self.loop = 1000, 0, [], asyncio.new_event_loop()
        log = self.listener._faults.log
        self.listener._faults.log = lambda *given: self.faults.append(given[1]) or log(*given)
        greet = self.listener._handshakes.greet

        def counted(*given):
            self.greetings += 1
            return greet(*given)

        self.listener._handshakes.greet = counted
        (thread := threading.Thread(target=self.loop.run_forever)).start()
        self.callback(self.loop.close)
        self.callback(thread.join)
        self.callback(self.loop.call_soon_threadsafe, self.loop.stop)
        self.callback(lambda: self.run(self.listener.stop()))
        self.loop.call_soon_threadsafe(self.listener.start)

    def run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    def put(self, model):
        async def request():
            async with httpx2.AsyncClient(transport=httpx2.ASGITransport(self.app)) as http:
                return await http.put("http://localhost/v1/models/mine", content=content_of(model))

        self.run(request()).raise_for_status()

    def detector(self, file=None):
        client = FrigateClient(self.listener._router.endpoint, file or self.file, "yologeneric", PATIENT_MS)
        return self.enter_context(closing(client))

    def detectors(self, count):
        with ThreadPoolExecutor(count) as threads:
            return list(threads.map(lambda _: self.detector(), range(count)))

    def change(self, model, seconds_later):
        self.file.write_bytes(content_of(model))
        self.now += seconds_later

    def asked_and_silent(self):
        """It has no file to send."""
        client = self.detector(self.file.parent / "absent" / self.file.name)
        assert not client.is_ready
        return client

    @property
    def model(self):
        return self.service.catalogue.model("mine")


@pytest.fixture
def site(camera_models, tmp_path, monkeypatch):
    """Frigate has sent the old file, and has stopped."""
    models = [str(camera_models / f"{OLD}.onnx")]
    settings = Settings(models=models, zmq="tcp://127.0.0.1:0", allow_model_upload=True, model_store=tmp_path / "store")
    with closing(Service(settings)) as service:
        service.warm_up()
        with Site(
            service,
            create_app(service, settings, Access(settings), None, listen(settings, False)),
            tmp_path / "mine.onnx",
        ) as site:
            monkeypatch.setattr(handshakes, "monotonic", lambda: site.now)
            # So that a slow machine does not have a second detector asked.
            for limit in ("_SENDING_SECONDS", "_GREETING_SECONDS", "_UPLOAD_SECONDS"):
                monkeypatch.setattr(handshakes, limit, 28)
            site.change(OLD, 0)
            site.detector().close()
            wait_until(lambda: not site.listener._router.peers)
            yield site


def assert_runs(model, *clients):
    for client in clients:
        np.testing.assert_allclose(client.detect(TENSOR), expected_rows(model, TENSOR), atol=2e-4)


def assert_unanswered(client):
    """It has then greeted again."""
    header = {"shape": [1, 3, HEIGHT, WIDTH], "dtype": "float32", "model_type": "yologeneric"}
    assert client.exchange(header, TENSOR.tobytes(), timeout_ms=1000) is None
    client.greet()


def test_the_same_file_is_asked_for_once_a_minute_and_not_loaded_again(site, monkeypatch):
    model = site.model
    monkeypatch.setattr(site.service.loader, "warm", lambda *given: pytest.fail("It was compiled again."))
    for seconds, uploads in (59, 0), (1, 1), (0, 0), (59, 0), (1, 1):
        site.now += seconds
        client = site.detector()
        assert client.uploads == uploads
        assert_runs(OLD, client)
    assert site.model is model


def test_detectors_that_restart_together_all_get_the_changed_file(site):
    site.change(NEW, 60)
    clients = site.detectors(12)
    assert sum(each.uploads for each in clients) == 1
    assert_runs(NEW, *clients)


def test_detectors_that_start_one_after_another_never_lose_a_frame(site):
    site.now += 60
    clients = site.detector(), site.detector()
    site.now += 600
    assert_runs(OLD, *clients)


def test_a_restart_within_the_minute_costs_one_frame_when_it_ends(site):
    site.change(NEW, 30)
    first, second = site.detectors(2)
    site.now += 29
    assert_runs(OLD, first, second)
    site.now += 1
    assert_unanswered(first)
    site.now += 600
    assert_runs(NEW, first, second)
    assert (first.uploads, second.uploads) == (1, 0)


def test_one_detector_at_a_time_is_made_to_greet(site):
    site.change(NEW, 0)
    first, second = site.detectors(2)
    site.now += 60
    first.greet = first.close
    assert_unanswered(first)
    assert_runs(OLD, second)
    site.now += 50
    assert_unanswered(second)
    assert_runs(NEW, second)


def test_one_that_is_asked_and_leaves_hides_nothing(site):
    site.change(NEW, 60)
    silent, greetings = site.asked_and_silent(), site.greetings
    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(site.detector)
        wait_until(lambda: site.greetings > greetings)
        silent.close()
        assert_runs(NEW, waiting.result())
    assert not site.listener._handshakes._asked


@pytest.mark.parametrize("limit", ["_SENDING_SECONDS", "_GREETING_SECONDS"])
def test_one_that_is_asked_and_stays_silent_hides_nothing(site, monkeypatch, limit):
    site.change(NEW, 60)
    monkeypatch.setattr(handshakes, limit, 0)
    site.asked_and_silent()
    client = site.detector()
    wait_until(lambda: not site.listener._handshakes._loading)
    assert_runs(NEW, client)


def test_a_running_detector_whose_file_is_gone_keeps_its_model(site):
    site.now += 60
    # Frigate does not forget that it was ready when a later greeting fails.
    (client := site.asked_and_silent()).is_ready = True
    assert_runs(OLD, client, client)


def test_a_refused_file_is_not_stood_in_for(site):
    site.change("damaged", 0)
    early = site.detector()
    site.now += 60
    assert not any(each.is_ready for each in site.detectors(2))
    assert not early.detect(TENSOR).any()
    assert "changed file was refused" in site.faults[-1]
    site.change(OLD, 1)
    assert_runs(OLD, site.detector(), early)


def test_a_file_that_was_read_half_written_is_asked_for_again(site):
    site.change("damaged", 60)
    (client := site.detector()).is_ready = True
    site.change(NEW, 59)
    assert not client.detect(TENSOR).any()
    site.now += 1
    assert_unanswered(client)
    assert_runs(NEW, client)


def test_the_old_model_does_not_answer_while_the_new_one_loads(site, monkeypatch):
    started, release, prepare = threading.Event(), threading.Event(), site.service.loader.prepare

    def slow(file):
        started.set()
        release.wait(60)
        return prepare(file)

    monkeypatch.setattr(site.service.loader, "prepare", slow)
    monkeypatch.setattr(handshakes, "_UPLOAD_SECONDS", 0)
    monkeypatch.setattr(handshakes, "_GREETING_SECONDS", 0)
    site.change(NEW, 60)
    client = site.detector()
    try:
        # Until the file's digest has been taken, the server does not know that it has changed.
        assert started.wait(60)
        assert_unanswered(client)
    finally:
        release.set()
    wait_until(lambda: not site.listener._handshakes._loading)
    assert_runs(NEW, client)
    assert client.uploads == 1


@pytest.mark.parametrize("name", [f"{OLD}.onnx", "mine.onnx"], ids=["--models", "HTTP"])
def test_the_servers_own_model_is_neither_asked_for_nor_replaced(site, name):
    site.put(OLD)
    (file := site.file.with_name(name)).write_bytes(content_of(NEW))
    site.now += 60
    client = site.detector(file)
    site.now += 60
    assert_runs(OLD, client)
    assert client.uploads == 0
    assert json.loads(client.exchange({"model_data": True, "model_name": name}, content_of(NEW)))["model_loaded"]
    assert_runs(OLD, client)


def test_a_disk_that_is_full_for_a_while_does_not_stop_a_detector(site, monkeypatch):
    def fail(*given):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(handshakes, "_SECONDS_AFTER_FAILURE", 0)
    (file := site.file.with_name("other.onnx")).write_bytes(content_of(NEW))
    with monkeypatch.context() as patch:
        patch.setattr(store, "write_atomically", fail)
        client = site.detector(file)
    assert (client.is_ready, "No space left" in site.faults[-1]) == (True, True)
    assert_unanswered(client)
    assert_runs(NEW, client)


def test_the_same_file_mends_a_stored_copy_that_was_damaged(site):
    (entry := site.service.catalogue.models.find("mine")).file.path.write_bytes(b"damaged")
    site.service.loader.unload({entry}.__contains__, "the test says so")
    site.service.models.begin_loading(entry).result()
    assert entry.state == "failed"
    site.now += 60
    assert_runs(OLD, site.detector())


def test_the_same_file_is_not_refused_while_other_models_take_its_room(site, monkeypatch):
    def refuse(*given):
        raise NoRoomError("It does not fit.")

    site.service.loader.unload({entry := site.service.catalogue.models.find("mine")}.__contains__, "the test says so")
    monkeypatch.setattr(site.service.loader, "_require_room", refuse)
    site.service.models.begin_loading(entry).result()
    site.now += 60
    client = site.detector()
    assert (entry.state, client.uploads, client.is_ready) == ("failed", 1, True)
