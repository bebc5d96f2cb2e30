"""Requests that wait together run as one batch, and each still gets its own answer."""

import asyncio
import threading
from contextlib import closing, suppress
from dataclasses import replace
from time import perf_counter
from unittest.mock import patch

import numpy as np
import pytest

from clserve.engine.device_setup import open_contexts
from clserve.engine.predictions import Prediction
from clserve.engine.requests import NO_OPTIONS, Options, Request
from clserve.engine.service import Service
from clserve.errors import Code, ServiceError
from clserve.settings import ServiceSettings
from clserve.tensor import TensorSpec
from tests.models import building
from tests.models.building import Builder, assert_close


def small(spell, batch="batch"):
    build = Builder()
    return build.model({"y": spell(build, build.linear(build.input("x", [batch, 8]), 8, 8))})


def batch_length(build, value):
    return build.Cast(build.Gather(build.Shape(value), 0), to=1)


def pooling():
    build = Builder()
    pooled = build.GlobalAveragePool(build.conv(build.input("x", ["batch", 3, 32, 32]), 3, 7, 3, gain=9))
    return build.model({"logits": build.Flatten(pooled)}, {"task": "classify"})


MIXING = {
    "centred": lambda b, x: b.Sub(x, b.ReduceMean(x, [0])),
    "ranged": lambda b, x: b.DequantizeLinear(*b.DynamicQuantizeLinear(x, outputs=3)),
    "squeezed": lambda b, x: b.Squeeze(x),
    "spread": lambda b, x: b.Sub(x, b.normal(4, 8)),
    "interleaved": lambda b, x: b.Transpose(
        b.Reshape(
            b.Add(b.Reshape(b.Transpose(b.Reshape(x, [1, 2, 4]), perm=[1, 0, 2]), [2, 4]), b.normal(2, 4)), [2, 1, 4]
        ),
        perm=[1, 0, 2],
    ),
    "paired": lambda b, x: b.MatMul(x, b.Transpose(x)),
    "doubled": lambda b, x: b.Concat(x, x, axis=0),
}
# Each request must see a batch of one, whatever it runs with.
OF_ONE_ROW = {
    "scaled": lambda b, x: b.Div(x, batch_length(b, x)),
    "numbered": lambda b, x: b.Add(x, b.Unsqueeze(b.Range(0.0, batch_length(b, x), 1.0), [1])),
    "cut": lambda b, x: b.Slice(x, [0], b.Shape(x, end=1), [1]),
    "shifted": lambda b, x: b.Slice(x, b.Shape(x, end=1), b.Add(b.Shape(x, end=1), [2]), [1]),
    "expanded": lambda b, x: b.ReduceSum(b.Expand(b.Unsqueeze(x, [2]), b.Shape(x, end=1)), [2]),
}
# Their files fix the batch at one, in their inputs and in their constants.
FIXED = {
    "folded": lambda b, x: b.Softmax(b.Reshape(x, [1, 2, -1])),
    "with_token": lambda b, x: b.Concat(b.normal(1, 1, 8), b.Unsqueeze(x, [1]), axis=1),
    "heads_first": lambda b, x: b.Reshape(b.Softmax(b.Reshape(x, [2, 4])), [1, 8]),
    "as_in_attention": lambda b, x: b.Transpose(
        b.Reshape(b.linear(b.Reshape(b.Transpose(b.Reshape(x, [1, 2, 4]), perm=[1, 0, 2]), [2, 4]), 4, 4), [2, 1, 4]),
        perm=[1, 0, 2],
    ),
    "batch_second": lambda b, x: b.Transpose(
        b.Softmax(b.Reshape(b.Transpose(b.Reshape(x, [1, 2, 4]), perm=[1, 0, 2]), [2, 1, 2, 2])), perm=[1, 0, 2, 3]
    ),
}


@pytest.fixture(scope="module", params=["as it is", "with memory of its own"])
def service(request, tmp_path_factory, cache_folder):
    """The second kind of device has two threads and two queues."""

    def opened(*arguments):
        (context,), _ = open_contexts(*arguments)
        if request.param != "as it is":
            context.device = replace(context.device, traits=context.device.traits._replace(shares_host_memory=False))
        return [context], {}

    folder = tmp_path_factory.mktemp("batching")
    models = {"yolo": building.yolo("side"), "kinds": pooling(), "rows": small(lambda b, x: b.Relu(x))}
    models["chosen"] = small(lambda b, x: b.Gather(b.normal(200, 3), b.Cast(b.Mul(x, 9.0), to=7)))
    models |= {name: small(spell) for name, spell in (MIXING | OF_ONE_ROW).items()}
    models |= {name: small(spell, 1) for name, spell in FIXED.items()} | {"fixed_yolo": building.yolo()}
    for name, model in models.items():
        building.saved(model, folder / f"{name}.onnx")
    with (
        patch("clserve.engine.service.open_contexts", opened),
        closing(Service(ServiceSettings(models=[str(folder)]))) as service,
    ):
        yield service


def together(service, work):
    """Each is a request and its inputs. They all wait, since the device's threads are kept busy until they do."""

    async def once():
        gate = threading.Event()
        busy = [service.on_device_thread(gate.wait, 0) for _ in range(service.first.executor.runs_at_once)]
        busy = list(map(asyncio.ensure_future, busy))
        await asyncio.sleep(0.05)
        runs = [
            asyncio.ensure_future(service.run(service.accept(each, perf_counter()), inputs)) for each, inputs in work
        ]
        await asyncio.sleep(0.05)
        gate.set()
        await asyncio.gather(*busy)
        return await asyncio.gather(*runs, return_exceptions=True)

    for request, inputs in work:
        call = service.accept(request._replace(options=NO_OPTIONS), perf_counter())
        with suppress(ServiceError):
            service.run_here(call, inputs)
        # However loaded the machine is.
        call.compilation.last_kernel_ms = 0
    asyncio.run(once())
    for request, _ in work:
        compilation = service.accept(request, perf_counter()).compilation
        for plan in list(compilation.batches.values()):
            plan.result()
        compilation.last_kernel_ms = 0
    return asyncio.run(once())


def raw(service, name, count, options=NO_OPTIONS):
    arrays = np.random.default_rng(count).standard_normal((count, 1, 8), np.float32)
    source = service.catalogue.models.find(name).source
    return [(Request(source, {}, options, {"x": TensorSpec.of(each)}), {"x": each}) for each in arrays]


def assert_as_alone(service, work, results):
    for (request, inputs), result in zip(work, results, strict=True):
        assert_close(result.outputs, service.run_here(service.accept(request, perf_counter()), inputs).outputs)


def test_tensors(service):
    results = together(service, work := raw(service, "rows", 5))
    assert max(each.report.get("batch", 1) for each in results) == 4
    assert_as_alone(service, work, results)


@pytest.mark.parametrize("faulty", [0, 2])
def test_an_index_out_of_range_fails_only_its_own_request(service, faulty):
    results = together(service, work := raw(service, "chosen", 4))
    assert max(each.report.get("batch", 1) for each in results) > 1
    assert_as_alone(service, work, results)
    work[faulty][1]["x"] *= 1e4
    results = together(service, work)
    assert "Gather" in results.pop(faulty).message
    del work[faulty]
    assert_as_alone(service, work, results)


def test_a_batch_that_could_outlast_the_kernel_timeout_is_not_run(service, monkeypatch):
    work = raw(service, "rows", 4)
    alone = service.accept(work[0][0], perf_counter()).compilation.worst_seconds
    monkeypatch.setattr(service.first, "kernel_timeout", 2.01 * alone)
    # Holding the device's threads, as `together` does, would count as a job that never ends.
    monkeypatch.setattr(service.first.queue, "busy_seconds", lambda: 0)
    try:
        results = together(service, work)
    finally:
        service.first.executables.clear()
    assert not any("batch" in each.report for each in results)
    assert_as_alone(service, work, results)


def test_a_lone_request_runs_alone(service):
    assert "batch" not in together(service, raw(service, "rows", 1))[0].report


def test_a_late_request_is_left_out(service):
    late, *others = together(service, raw(service, "rows", 1, Options(timeout_ms=1)) + raw(service, "rows", 4))
    assert isinstance(late, ServiceError)
    assert late.code == Code.DEADLINE
    assert max(each.report.get("batch", 1) for each in others) > 1


@pytest.mark.parametrize("name", MIXING)
def test_a_network_that_would_mix_requests_runs_them_alone(service, name):
    results = together(service, work := raw(service, name, 4))
    assert not any("batch" in each.report for each in results)
    assert_as_alone(service, work, results)


@pytest.mark.parametrize("name", [*OF_ONE_ROW, *FIXED])
def test_a_batch_gives_what_a_batch_of_one_would(service, name):
    results = together(service, work := raw(service, name, 4))
    assert any("batch" in each.report for each in results)
    assert_as_alone(service, work, results)


@pytest.mark.parametrize(
    ("name", "params", "batched"),
    [
        ("fixed_yolo", [{}] * 4, True),
        ("yolo", [{"input_size": 64}] * 4, True),
        ("yolo", [{"input_size": 64, "classes": [each], "score_threshold": 0.1} for each in (0, 4, 0, 4, 0, 4)], True),
        ("yolo", [{"input_size": 64, "score_threshold": each} for each in (0.2, 0.3, 0.4)], False),
        ("yolo", [{"input_size": 64, "max_detections": 1}] * 4, False),
        ("kinds", [{"top_k": each, "preset": "imagenet"} for each in (1, 2, 3, 4)], True),
    ],
)
def test_photographs_of_any_sizes(service, name, params, batched):
    random, work, predictions = np.random.default_rng(0), [], []
    for number, own in enumerate(params):
        image = random.integers(0, 256, (6, 8, 3), np.uint8).repeat(9 + number, 0).repeat(9 + number, 1)
        predictions.append(prediction := Prediction.of(service.catalogue.model(name), own, image.shape, True))
        work.append((prediction.request(TensorSpec.of(image)), {"image": image, **prediction.step.arrays}))
    results = together(service, work)
    assert any("batch" in each.report for each in results) == batched
    counts = []
    for prediction, (request, inputs), result in zip(predictions, work, results, strict=True):
        alone = service.run_here(service.accept(request, perf_counter()), inputs)
        found, expected = prediction.after(result), prediction.after(alone)
        assert found.get("limited") == expected.get("limited")
        counts.append(len(found["predictions"]))
        for one, other in zip(found["predictions"], expected["predictions"], strict=True):
            assert one["class"] == other["class"]
            assert one["score"] == pytest.approx(other["score"], abs=1e-4)
            assert one.get("box") == pytest.approx(other.get("box"), abs=1e-2)
    assert sum(counts) >= len(counts)
