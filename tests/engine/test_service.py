"""The facade in process, with faults injected where it meets the driver."""

import asyncio
import gc
import logging
import threading
import weakref
from contextlib import closing
from time import perf_counter

import httpx2
import numpy as np
import pyopencl as cl
import pytest

from clserve.api.access import Access
from clserve.api.app import create_app
from clserve.api.request_context import RequestContext
from clserve.client.calls import Arguments
from clserve.client.local import request_of
from clserve.engine import compilation
from clserve.engine.service import Service
from clserve.errors import Code, ServiceError
from clserve.graph.format import PipelineDescription
from clserve.runtime import builder, cache, programs, run
from clserve.settings import Settings
from tests.serving import framed, wait_until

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
    source = service.catalogue.primitives.find("strided_slice").source
    request, arrays = request_of(source, Arguments({"data": data}, {"index": f"::{step}"}, options))
    outputs, report = await service.run(service.accept(request, perf_counter()), arrays)
    assert (outputs["output"] == DATA[::step]).all()
    return report["kernels"][0]


def call(service, method, path, body=None, **options):
    async def send():
        async with httpx2.AsyncClient(
            transport=httpx2.ASGITransport(create_app(service, service.settings, Access(service.settings))),
            base_url="http://test",
        ) as http:
            return await http.request(method, path, json=body, **options)

    return asyncio.run(send())


def driver_error(code):
    return cl.RuntimeError(cl._cl._ErrorRecord("injected", code, "injected"))


def test_a_cold_service_is_live_but_not_ready():
    with closing(Service(Settings(), is_server=True)) as service:
        assert call(service, "GET", "/health/live").status_code == 200
        for reply in (call(service, "GET", "/health/ready"), call(service, "POST", "/v1/primitives/one_hot", REQUEST)):
            assert (reply.status_code, reply.json()["code"], reply.headers["Retry-After"]) == (503, "starting", "1")


def test_concurrent_requests_share_one_build_and_the_cache_is_bounded(service):
    async def together():
        return await asyncio.gather(*(step_through(service, 2, "vector") for _ in range(8)))

    general = service.first.cache.counts.builds
    assert {kernel["cache"] for kernel in asyncio.run(together())} == {"miss"}
    assert service.first.cache.counts.builds == general + 1
    for step in (3, 4, 5):
        asyncio.run(step_through(service, step, "vector"))
    assert len(service.first.cache) == general + 2
    assert asyncio.run(step_through(service, 2, "general"))["cache"] == "hit"


def test_the_kernel_that_was_used_longest_ago_goes_first_and_is_let_go(service):
    def cache_for(step, length):
        """Each length is another executable, which needs the step's kernel from the cache."""
        source = service.catalogue.primitives.find("strided_slice").source
        request, arrays = request_of(
            source, Arguments({"data": DATA[:length]}, {"index": f"::{step}"}, {"variant": "vector"})
        )
        return service.run_here(service.accept(request, 0), arrays).report["kernels"][0]["cache"]

    caches = [cache_for(step, 3000 + 60 * turn) for turn, step in enumerate((2, 3, 2, 3, 2, 4, 2, 3))]
    assert caches == ["miss", "miss", "hit", "hit", "hit", "miss", "hit", "miss"]
    alive = [weakref.ref(each) for each in service.first.cache._programs.values()]
    cache_for(5, 3900)
    assert all(each() for each in alive), "An executable keeps the kernels that it uses."
    service.first.executables.clear()
    gc.collect()
    assert [each() is None for each in alive] == [True, False]


def test_a_request_that_could_outlast_the_time_out_is_refused_before_it_runs(service):
    def accept(source, inputs, params):
        return service.accept(request_of(source, Arguments(inputs, params, {}))[0], 0)

    def chain(length):
        nodes = [
            {"name": f"n{each}", "primitive": "nms", "inputs": {"boxes": "b", "scores": "s"}} for each in range(length)
        ]
        outputs = {node["name"]: node["name"] for node in nodes}
        return service.catalogue.inline(PipelineDescription(inputs={"b": {}, "s": {}}, nodes=nodes, outputs=outputs))

    service.bound(2**30, 120)
    crowd = {"b": np.zeros((100_000, 4), np.float32), "s": np.zeros(100_000, np.float32)}
    accept(chain(1), crowd, {})
    with pytest.raises(ServiceError, match=r"half of --kernel-timeout\. Its heaviest node is 'n0'") as refusal:
        accept(chain(50), crowd, {})
    assert refusal.value.status == 413

    # The request's own boxes are measured before it runs. Those on the device might each cover the map.
    align, boxes = service.catalogue.primitives.find("pyramid_roi_align").source, np.zeros((10**6, 4), np.float32)
    maps, params = {"p2": np.zeros((1, 1, 2048, 2048), np.float32)}, {"convention": "detectron2", "pool_size": 1}
    accept(align, {"boxes": boxes, **maps}, params)
    with pytest.raises(ServiceError, match=r"could hold the device.*Set sampling_ratio"):
        accept(align, {"boxes": service.put("boxes", boxes, 60), **maps}, params)

    # Each of these moves few bytes, but may miss the cache for every one.
    gathers = [
        {"name": f"n{each + 1}", "primitive": "gather", "inputs": {"data": f"n{each}", "indices": "i"}}
        for each in range(200)
    ]
    described = PipelineDescription(inputs={"n0": {}, "i": {}}, nodes=gathers, outputs={"last": "n200"})
    service.bound(2**30, 4 / service.first.device.traits.compute_units)
    with pytest.raises(ServiceError, match="could hold the device"):
        accept(
            service.catalogue.inline(described), {"n0": np.zeros(2**21, np.uint8), "i": np.zeros(2**21, np.int64)}, {}
        )


def test_a_passing_fault_does_not_set_a_kernel_aside_for_good(service, monkeypatch):
    def full_disk(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(cache, "RETRY_SECONDS", 0.05)
    with monkeypatch.context() as failing:
        failing.setattr(builder.Builder, "build", full_disk)
        with pytest.raises(ServiceError, match="failed its check"):
            asyncio.run(step_through(service, 2, "vector"))
        assert asyncio.run(step_through(service, 2))["variant"] == "general"
        assert "No space" in service.health()["cache"]["set_aside"][0]["reason"]
    wait_until(lambda: asyncio.run(step_through(service, 2))["variant"] != "general")
    wait_until(lambda: "set aside" not in map(service.first.cache.state, service.first.cache.faults()))
    assert asyncio.run(step_through(service, 2, "vector"))["variant"] == "vector"
    assert "copy_vector" not in str(service.health()["cache"]["set_aside"])


def test_a_new_threshold_needs_no_new_executable(service, monkeypatch):
    head = np.zeros((1, 6, 9), np.float32)
    head[0, :5, :3] = [[10, 12, 90], [10, 10, 90], [8, 8, 8], [8, 8, 8], [0.9, 0.6, 0.3]]
    source = service.catalogue.pipelines.find("yolo_detect").source

    def found(**params):
        request, arrays = request_of(source, Arguments({"head": head}, params, {}))
        return len(service.run_here(service.accept(request, 0), arrays).outputs["scores"])

    assert found(score_threshold=0.7) == 1
    monkeypatch.setattr(compilation, "lower", None)
    settings = [{}, {"iou_threshold": 0.9}, {"score_threshold": 0.7}, {"score_threshold": 0.5, "iou_threshold": 1}, {}]
    assert [found(**params) for params in settings] == [2, 3, 1, 2, 2]
    with pytest.raises(ServiceError) as refusal:
        found(iou_threshold=2)
    assert (refusal.value.field, service.health()["cache"]["plans"]) == ("params.iou_threshold", 1)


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
        return not service.first.cache.building

    wait_until(all_tried)
    faults = call(service, "GET", "/health").json()["cache"]["set_aside"]
    assert faults
    assert all(reason in fault["reason"] and fault["kernel"] in caplog.text for fault in faults)
    with pytest.raises(ServiceError, match="failed its check"):
        asyncio.run(step_through(service, 2, "vector"))


def test_while_the_device_is_busy_the_loop_runs_deadlines_pass_and_the_queue_fills(service, monkeypatch):
    release, runs, start = threading.Event(), [], service.first.executor.start

    def held(*arguments):
        runs.append(release.wait(60))
        return start(*arguments)

    monkeypatch.setattr(service.first.executor, "start", held)
    monkeypatch.setattr("clserve.engine.engine._BRIEF_MS", 0)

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


def test_a_heavy_job_that_follows_a_brief_one_runs_once_and_leaves_the_loop_free(service, monkeypatch):
    threads, enqueue = [], run._enqueue
    monkeypatch.setattr(run, "_enqueue", lambda *given: threads.append(threading.current_thread()) or enqueue(*given))
    monkeypatch.setattr("clserve.engine.engine._BRIEF_MS", 1e9)
    for _ in range(2):
        asyncio.run(step_through(service, 2, "general"))
    assert [thread is threading.main_thread() for thread in threads] == [False, True]

    async def held_up():
        gate = cl.UserEvent(service.first.executor.context.handle)
        for queue in service.first.executor._queues:
            cl.enqueue_barrier(queue, [gate])
        job = asyncio.create_task(step_through(service, 2, "general"))
        await asyncio.sleep(0.05)
        assert not job.done()
        gate.set_status(0)
        await job

    threads.clear()
    asyncio.run(held_up())
    assert len(threads) == 1
    wait_until(lambda: service.first.executor.memory.use()["host"].used_bytes == 0, 5)


def test_both_protocols_count_a_client_that_has_gone_as_that(service, monkeypatch):
    monkeypatch.setattr(RequestContext, "gone", lambda context: True)
    for path, body in (("/v1/primitives/one_hot", REQUEST), ("/v2/models/one_hot/infer", ONE_HOT_IN_V2)):
        assert call(service, "POST", path, body).status_code == 499


def test_a_request_that_meets_a_bug_is_freed_without_the_garbage_collector(service, monkeypatch):
    def failing(*arguments):
        staged.append(service.first.executor.memory.use()["host"].used_bytes)
        raise ZeroDivisionError

    staged, (body, headers) = [], framed({"indices": np.zeros(2**18, np.int32)}, {"depth": 1})
    monkeypatch.setattr(service.first.executor, "start", failing)
    # pytest keeps each log record, and so its traceback.
    monkeypatch.setattr(logging.getLogger("clserve"), "disabled", True)
    gc.disable()
    try:
        assert call(service, "POST", "/v1/primitives/one_hot", content=body, headers=headers).status_code == 500
        assert staged[0] >= 2**20
        wait_until(lambda: service.first.executor.memory.use()["host"].used_bytes == 0, 10)
    finally:
        gc.enable()


def test_driver_errors(service, monkeypatch):
    start, errors = run._enqueue, []

    def failing(*arguments, **keywords):
        if errors:
            raise driver_error(errors.pop())
        return start(*arguments)

    def status_after(*codes):
        errors[:] = codes
        reply = call(service, "POST", "/v1/primitives/one_hot", REQUEST)
        return reply.status_code, reply.json().get("code"), call(service, "GET", "/health/live").status_code

    monkeypatch.setattr("clserve.engine.engine._BRIEF_MS", 0)
    # A kernel that is being checked would meet the errors first.
    assert status_after() == (200, None, 200)
    wait_until(lambda: not service.first.cache.building)
    monkeypatch.setattr(run, "_enqueue", failing)
    no_memory = cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE
    assert status_after(no_memory) == (200, None, 200)
    assert status_after(no_memory, no_memory) == (503, "overloaded", 200)
    assert status_after(cl.status_code.INVALID_ARG_SIZE) == (500, "internal_error", 200)
    wait_until(lambda: not service.first.cache.building)
    monkeypatch.setattr(cl, "enqueue_copy", failing)
    assert status_after(*[cl.status_code.OUT_OF_RESOURCES] * 2) == (503, "device_lost", 503)
