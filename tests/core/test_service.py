"""The facade in process, with faults injected where it meets the driver."""

import asyncio
import threading
from contextlib import closing
from time import perf_counter

import httpx2
import numpy as np
import pyopencl as cl
import pytest

from service.api.access import Access
from service.api.app import create_app
from service.api.visit import Visit
from service.client.calls import request_of
from service.core.service import Service
from service.errors import Code, ServiceError
from service.runtime import engine, programs
from service.settings import Settings
from tests.serving import wait_until

DATA = np.arange(4000, dtype=np.int32)
REQUEST = {"inputs": {"indices": [1]}, "params": {"depth": 2}}
ONE_HOT_IN_V2 = {
    "inputs": [{"name": "indices", "datatype": "INT8", "shape": [1], "data": [1]}],
    "parameters": {"depth": 2},
}


@pytest.fixture
def service():
    with closing(Service(Settings(max_queue=9, max_kernels=2))) as service:
        service.warm_up()
        yield service


async def step_through(service, step, variant=None, timeout_ms=None, resident=False):
    options = {"variant": variant, "timeout_ms": timeout_ms}
    data = service.put("data", DATA.copy(), 60) if resident else DATA
    request = request_of({"data": data}, {"params": {"index": f"::{step}"}, "options": options})
    reading = service.catalogue.primitives.find("strided_slice").reader.read(request.text)
    outputs, report = await service.run(service.accept(reading, perf_counter()), request.arrays)
    assert (outputs["output"] == DATA[::step]).all()
    return report["kernels"][0]


def call(service, method, path, body=None):
    async def send():
        async with httpx2.AsyncClient(
            transport=httpx2.ASGITransport(create_app(service, service.settings, Access(service.settings))),
            base_url="http://test",
        ) as http:
            return await http.request(method, path, json=body)

    return asyncio.run(send())


def driver_error(code):
    return cl.RuntimeError(cl._cl._ErrorRecord("injected", code, "injected"))


def test_a_cold_service_is_live_but_not_ready():
    with closing(Service(Settings())) as service:
        assert call(service, "GET", "/health/live").status_code == 200
        for reply in (call(service, "GET", "/health/ready"), call(service, "POST", "/v1/primitives/one_hot", REQUEST)):
            assert (reply.status_code, reply.json()["code"], reply.headers["Retry-After"]) == (503, "starting", "1")


def test_concurrent_requests_share_one_build_and_the_cache_is_bounded(service):
    async def together():
        return await asyncio.gather(*(step_through(service, 2, "vector") for _ in range(8)))

    general = service.cache.counts.builds
    assert {kernel["cache"] for kernel in asyncio.run(together())} == {"miss"}
    assert service.cache.counts.builds == general + 1
    caches = [asyncio.run(step_through(service, step, "vector"))["cache"] for step in (3, 2, 4, 2, 3)]
    assert caches == ["miss", "hit", "miss", "hit", "miss"]
    assert len(service.cache) == general + 2
    assert asyncio.run(step_through(service, 2, "general"))["cache"] == "hit"


def test_the_kernel_that_was_used_longest_ago_goes_first_and_is_let_go(service):
    caches = [asyncio.run(step_through(service, step, "vector"))["cache"] for step in (2, 3, 2, 3, 2, 4, 2, 3)]
    assert caches == ["miss", "miss", "hit", "hit", "hit", "miss", "hit", "miss"]


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (
            lambda source: source.replace("int position = view->start;", "int position = view->start ^ 1;"),
            "differ from NumPy",
        ),
        (lambda source: source + "\n#error injected", "BUILD_PROGRAM_FAILURE"),
    ],
    ids=["miscompiled", "unbuildable"],
)
def test_a_faulty_variant_is_set_aside_and_another_serves(service, monkeypatch, caplog, damage, reason):
    source_of = programs.source_of
    monkeypatch.setattr(programs, "source_of", lambda spec: damage(source_of(spec)))

    def all_tried():
        assert asyncio.run(step_through(service, 2))["variant"] == "general"
        return not service.cache.building

    wait_until(all_tried)
    faults = call(service, "GET", "/health").json()["cache"]["set_aside"]
    assert faults
    assert all(reason in fault["reason"] and fault["kernel"] in caplog.text for fault in faults)
    with pytest.raises(ServiceError, match="failed its check"):
        asyncio.run(step_through(service, 2, "vector"))


def test_while_the_device_is_busy_the_loop_runs_deadlines_pass_and_the_queue_fills(service, monkeypatch):
    release, runs, run = threading.Event(), [], service.engine.run

    def held(*arguments):
        runs.append(release.wait(60))
        return run(*arguments)

    monkeypatch.setattr(service.engine, "run", held)
    monkeypatch.setattr(service.engine, "can_run_briefly", False)

    async def scenario():
        waiting = [asyncio.create_task(step_through(service, 2, "general")) for _ in range(8)]
        await asyncio.sleep(0)
        with pytest.raises(ServiceError) as late:
            await step_through(service, 2, "general", 10)
        waiting.append(asyncio.create_task(step_through(service, 2, "general", 100_000)))
        await asyncio.sleep(0)
        with pytest.raises(ServiceError) as full:
            await step_through(service, 2, "general")
        release.set()
        await asyncio.gather(*waiting)
        return late.value.code, full.value.code

    assert asyncio.run(scenario()) == (Code.DEADLINE, Code.OVERLOADED)
    assert runs == [True] * 9


def test_a_brief_job_runs_on_the_loop_and_one_that_overstays_moves_to_the_lane(service, monkeypatch):
    threads, start = [], engine.start
    monkeypatch.setattr(engine, "start", lambda *given: threads.append(threading.current_thread()) or start(*given))
    monkeypatch.setattr(service.engine, "can_run_briefly", True)
    monkeypatch.setattr("service.core.service._BRIEF_MS", 1e9)

    def on_the_loop():
        threads.clear()
        asyncio.run(step_through(service, 2, "general"))
        return [thread is threading.main_thread() for thread in threads]

    monkeypatch.setattr(engine, "_POLLING_SECONDS", 60)
    assert (on_the_loop(), on_the_loop()) == ([False], [True])

    # The same plan says nothing of a call that transfers other tensors.
    threads.clear()
    asyncio.run(step_through(service, 2, "general", resident=True))
    assert (threads == [threading.main_thread()], on_the_loop()) == (False, [False])

    gate = cl.UserEvent(service.engine._context)
    cl.enqueue_barrier(service.engine._queue, [gate])
    monkeypatch.setattr(engine, "_POLLING_SECONDS", 0.001)
    opener = threading.Thread(target=lambda: wait_until(lambda: len(threads) == 2) and gate.set_status(0))
    opener.start()
    assert on_the_loop() == [True, False]
    opener.join()
    service.store.delete("data")
    wait_until(lambda: service.engine.memory()["host"].used_bytes == 0, 5)


def test_both_protocols_count_a_client_that_has_gone_as_that(service, monkeypatch):
    monkeypatch.setattr(Visit, "gone", lambda visit: True)
    for path, body in (("/v1/primitives/one_hot", REQUEST), ("/v2/models/one_hot/infer", ONE_HOT_IN_V2)):
        assert call(service, "POST", path, body).status_code == 499


def test_driver_errors(service, monkeypatch):
    start, errors = engine.start, []

    def failing(*arguments, **keywords):
        if errors:
            raise driver_error(errors.pop())
        return start(*arguments)

    def status_after(*codes):
        errors[:] = codes
        reply = call(service, "POST", "/v1/primitives/one_hot", REQUEST)
        return reply.status_code, reply.json().get("code"), call(service, "GET", "/health/live").status_code

    monkeypatch.setattr(service.engine, "can_run_briefly", False)
    monkeypatch.setattr(engine, "start", failing)
    no_memory = cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE
    assert status_after(no_memory) == (200, None, 200)
    assert status_after(no_memory, no_memory) == (503, "overloaded", 200)
    assert status_after(cl.status_code.INVALID_ARG_SIZE) == (500, "internal_error", 200)
    wait_until(lambda: not service.cache.building)
    monkeypatch.setattr(cl, "enqueue_copy", failing)
    assert status_after(*[cl.status_code.OUT_OF_RESOURCES] * 2) == (503, "device_lost", 503)
