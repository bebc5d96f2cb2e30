"""One service on two devices. SECOND_DEVICE names another driver's; without it, one device is opened twice."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from time import perf_counter
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pyopencl as cl
import pytest

from clserve import Client, ServiceError, SetupError
from clserve.engine.requests import NO_OPTIONS, Options, Request
from clserve.graph.nodes import SingleNode
from clserve.runtime.context import DeviceContext
from clserve.runtime.devices import matching_devices
from clserve.settings import DeviceSettings
from clserve.tensor import TensorSpec
from tests.compiler.networks import network_of, specs_of
from tests.graph.test_varying_shapes import inputs_with, model_of, rows
from tests.models import building

DATA = np.arange(24, dtype=np.float32).reshape(4, 6)
REVERSED = {"index": "::-1"}


@pytest.fixture(scope="module")
def both(context, tmp_path_factory):
    model = building.saved(building.yolo(), tmp_path_factory.mktemp("devices") / "yolo.onnx")
    if second := os.environ.get("SECOND_DEVICE"):
        client = Client.local([str(context.device.index), second], models=model)
    else:
        contexts = [DeviceContext(context.device, context.cache_folder) for _ in range(2)]
        contexts[1].handle = cl.Context([context.device.handle])
        with patch("clserve.engine.service.open_contexts", return_value=(contexts, {})):
            client = Client.local(models=model)
    with client:
        assert len(client._backend._service.engines) == 2
        client._backend._service.warm_up()
        yield client


@pytest.fixture
def service(both):
    return both._backend._service


def slicing(service, length):
    source = service.catalogue.primitives.find("strided_slice").source
    return Request(source, REVERSED, NO_OPTIONS, {"data": TensorSpec("float32", (length, 6))})


def test_work_goes_where_it_would_end_first(service):
    request = slicing(service, 11)
    for engine, ms in zip(service.engines, (10, 3), strict=True):
        engine.compiled(request).compilation.device_ms = ms
    calls = [service.accept(request, perf_counter()) for _ in range(8)]
    assert [service.engines.index(call.engine) for call in calls] == [1, 1, 1, 0, 1, 1, 1, 0]
    # Those that are dropped unrun, as when a client leaves, hold no place.
    del calls[:3], calls[1:4]
    assert [service.accept(request, 0).engine for _ in range(9)] == [service.engines[1]] * 9


def test_a_device_that_has_not_run_it_is_tried_once_the_other_is_busy(service):
    request = slicing(service, 12)
    service.engines[1].compiled(request).compilation.device_ms = 5
    calls = [service.accept(request, perf_counter()) for _ in range(2)]
    assert [call.engine for call in calls] == service.engines[::-1]


def test_a_busy_device_holds_nobody_up_and_both_give_the_same(both, service, monkeypatch):
    photograph, started, release = building.photograph(), threading.Event(), threading.Event()
    expected, busy = both.predict("yolo", photograph).predictions, []

    def held(engine, start):
        def run(*arguments):
            if not busy:
                busy.append(engine)
                started.set()
                assert release.wait(60)
            used.append(engine)
            return start(*arguments)

        return run

    used = []
    for engine in service.engines:
        monkeypatch.setattr(engine.executor, "start", held(engine, engine.executor.start))
        monkeypatch.setattr(engine.executables, "device_ms", lambda *_: 1)
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(both.predict, "yolo", photograph)
        assert started.wait(60)
        found = [both.predict("yolo", photograph)]
        release.set()
        found.append(waiting.result())
    assert set(used) == set(service.engines)
    for each in found:
        assert len(each.predictions) == len(expected) > 0
        np.testing.assert_allclose(
            [one["box"] for one in each.predictions], [one["box"] for one in expected], atol=0.01
        )


def test_stored_tensors_stay_with_their_device(both, service):
    first, second = service.engines

    def holder(name):
        (engine,) = (each for each in service.engines if each.holds(service.store.use(name).block))
        return engine

    uploaded, request = (
        both.put("uploaded", DATA),
        slicing(service, 4)._replace(options=Options(keep={"output": "large"})),
    )
    for engine, ms in (first, 1000), (second, 1):
        engine.compiled(request).compilation.device_ms = ms
    large = both.primitive("strided_slice", {"data": DATA}, REVERSED, keep={"output": "large"}).kept["output"]
    small = both.primitive("strided_slice", {"data": uploaded}, {"index": ":1"}, keep={"output": "small"}).kept[
        "output"
    ]
    assert list(map(holder, ("uploaded", "small", "large"))) == [first, first, second]
    joined = both.primitive("concat", {"data": [small, large]}, keep={"output": "joined"}).kept["output"]
    assert list(map(holder, ("small", "joined"))) == [first, second]
    np.testing.assert_array_equal(both.get(joined), np.concatenate([DATA[:1], DATA[::-1]]))


def test_a_request_that_is_too_large_for_one_device_goes_to_the_other(both, service, monkeypatch):
    for engine in service.engines:
        small = replace(engine.device, traits=engine.device.traits._replace(max_buffer_bytes=100))
        if engine is service.engines[1]:
            assert service.accept(slicing(service, 13), 0).engine is engine
        monkeypatch.setattr(engine.executables, "_device", small)
    with pytest.raises(ServiceError, match="largest buffer is 100"):
        service.accept(slicing(service, 14), 0)


def test_health_adds_the_devices_up(both):
    health = both.health()
    weights = [each["memory"]["weight_bytes"] for each in health["devices"]]
    assert (len(weights), health["memory"]["weight_bytes"]) == (2, sum(weights))
    assert min(weights) > 0


def test_one_lost_device_fails_liveness(service, monkeypatch):
    monkeypatch.setattr(service.engines[1].executor, "lost", True)
    with pytest.raises(ServiceError, match="lost"):
        service.require_live()


@pytest.mark.parametrize(
    ("given", "names"),
    [
        ("0, 1", ("0", "1")),
        ("Radeon (radeonsi, navi23) (rusticl, 22),cpu", ("Radeon (radeonsi, navi23) (rusticl, 22)", "cpu")),
    ],
)
def test_the_variable_has_commas_and_so_may_a_name(monkeypatch, given, names):
    monkeypatch.setenv("CLSERVE_DEVICE", given)
    assert DeviceSettings().device == names


def test_gpus_takes_each_gpu_once(context):
    def gpu(index, maker, driver):
        traits = context.device.traits._replace(kind="gpu")
        return replace(
            context.device, index=index, driver=driver, traits=traits, handle=SimpleNamespace(vendor_id=maker)
        )

    cpu = replace(context.device, traits=context.device.traits._replace(kind="cpu"))
    devices = [cpu, gpu(1, 1, "rusticl"), gpu(2, 1, "AMD"), gpu(3, 1, "AMD"), gpu(4, 2, "rusticl")]
    assert [each.index for each in matching_devices("gpus", devices)] == [2, 3, 4]
    with pytest.raises(SetupError, match="vendor's OpenCL driver"):
        matching_devices("gpus", [cpu])


def test_every_part_of_a_cut_network_runs_where_the_first_did(both, service, tmp_path):
    model = model_of(lambda b, x, keep: b.Softmax(rows(b, x, keep), axis=0), inputs := inputs_with(4))
    request = Request(SingleNode(network_of(model, tmp_path)), {}, NO_OPTIONS, specs_of(inputs))
    for engine in service.engines:
        before = [len(each.executables) for each in service.engines]
        found = service.run_here(service.accept(request._replace(engine=engine), perf_counter()), inputs).outputs
        building.assert_close(found, building.answers(model, inputs))
        added = [len(each.executables) - count for each, count in zip(service.engines, before, strict=True)]
        assert added == [2 * (each is engine) for each in service.engines]
