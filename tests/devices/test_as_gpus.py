"""Whole jobs on the kernels that small GPUs get. `make test-drivers` runs this on each driver."""

import asyncio
from contextlib import closing

import numpy as np
import pyopencl as cl
import pytest

from clserve import Client
from clserve.client.calls import Arguments
from clserve.client.local import request_of
from clserve.engine.doctor import examine
from clserve.engine.service import Service
from clserve.engine.tuning_store import TuningStore
from clserve.errors import ServiceError
from clserve.runtime.context import DeviceContext
from clserve.runtime.replay import replay
from clserve.settings import ServiceSettings
from clserve.tensor import TensorSpec
from tests.devices.stand_ins import DISCRETE, INTEGRATED, MALI, pretend
from tests.models import building
from tests.models.building import answers, assert_close, saved
from tests.models.test_precision import inputs_for
from tests.serving import wait_until

GPUS = pytest.mark.parametrize("traits", [MALI, INTEGRATED], ids=["mali", "integrated"])


def faults(client):
    return client._backend._service.health()["cache"]["set_aside"]


@GPUS
@pytest.mark.parametrize("precision", ["model", "float16"])
def test_a_small_yolo_agrees_with_onnx_runtime(monkeypatch, context, tmp_path, traits, precision):
    pretend(monkeypatch, context, traits)
    inputs = inputs_for(model := building.yolo())
    with Client.local(models=saved(model, tmp_path / "yolo.onnx"), precision=precision) as client:
        found = client.model("yolo", inputs).outputs
        assert_close(found, answers(model, inputs), tolerance=1e-4 if precision == "model" else 0.02)
        assert faults(client) == []


@GPUS
def test_every_pipeline_gives_what_the_real_device_does(monkeypatch, context, traits):
    def outputs():
        with Client.local() as client:
            examples = {name: each["example"] for name, each in client.pipelines().items() if each["example"]}
            assert len(examples) > 25
            return {name: client.pipeline(name, arrays_of(each), each.get("params")) for name, each in examples.items()}

    def arrays_of(example):
        return {
            name: np.array(each["data"], each["dtype"]).reshape(each.get("shape", np.shape(each["data"])))
            if isinstance(each, dict)
            else each
            for name, each in example["inputs"].items()
        }

    expected = outputs()
    pretend(monkeypatch, context, traits)
    for name, result in outputs().items():
        assert_close(result.outputs, expected[name].outputs, name)


def limit_groups(monkeypatch, context, largest):
    """A roomy GPU, whose driver allows each kernel only smaller groups."""
    query = cl.Kernel.get_work_group_info

    def limited(kernel, what, device):
        is_limited = what == cl.kernel_work_group_info.WORK_GROUP_SIZE
        return largest if is_limited else query(kernel, what, device)

    monkeypatch.setattr(cl.Kernel, "get_work_group_info", limited)
    monkeypatch.setattr("clserve.runtime.devices.Device.checks_apart", False)
    monkeypatch.setattr("clserve.runtime.devices.Device.reports_kernel_limits", True)
    monkeypatch.setattr("clserve.runtime.checks.Passes.has", lambda *_: False)
    return pretend(monkeypatch, context, DISCRETE._replace(max_group_size=512, compute_units=3))


def test_a_kernel_that_may_not_have_the_largest_group_gets_a_smaller_one(monkeypatch, context):
    limit_groups(monkeypatch, context, 64)
    with Client.local() as client:
        inputs = {"boxes": [[0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]], "scores": [0.8, 0.9, 0.7]}
        assert client.primitive("nms", inputs)["indices"].tolist() == [1, 2]
        assert {each["reason"].split(", ")[1] for each in faults(client)} == {"and may have 64 here"}


def failures(findings):
    return {(each.operation, each.variant): each.faults for each in findings if each.faults}


@GPUS
def test_doctor_passes(monkeypatch, context, traits):
    small = DeviceContext(pretend(monkeypatch, context, traits), context.cache_folder)
    assert failures(examine(small, is_full=False)) == {}


@pytest.mark.parametrize("largest", [128, 64])
def test_doctor_passes_every_general_kernel_with_smaller_groups(monkeypatch, context, largest):
    limited = DeviceContext(limit_groups(monkeypatch, context, largest), context.cache_folder)
    monkeypatch.setattr(
        "clserve.engine.doctor._in_short", lambda every: [each for each in every if each.variant.general]
    )
    findings = list(examine(limited, is_full=False))
    assert failures(findings) == {}
    assert next(each for each in findings if each.operation == "attention").kernels


def test_no_buffer_is_larger_than_the_device_allows(monkeypatch, context, tmp_path):
    """Each activation and each layer's weights fit in one buffer, but no two of them do."""
    largest, sizes, allocate = 6 * 2**20, [], cl.Buffer

    def recorded(*arguments, **named):
        sizes.append((buffer := allocate(*arguments, **named)).size)
        return buffer

    pretend(monkeypatch, context, INTEGRATED._replace(max_buffer_bytes=largest))
    build = building.Builder()
    first = build.conv(build.input("x", ["batch", 4, 256, 256]), 4, 16)
    joined = build.Add(first, build.conv(build.Relu(build.conv(first, 16, 16)), 16, 16))
    pooled = build.Flatten(build.MaxPool(joined, kernel_shape=[32, 32], strides=[32, 32]))
    model = build.model({"y": build.linear(build.Relu(build.linear(pooled, 1024, 1024)), 1024, 1024)})
    inputs = {"x": build.normal(1, 4, 256, 256)}
    monkeypatch.setattr(cl, "Buffer", recorded)
    with Client.local(models=saved(model, tmp_path / "wide.onnx")) as client:
        assert_close(client.model("wide", inputs).outputs, answers(model, inputs))
        with pytest.raises(ServiceError, match=f"largest buffer is {largest}"):
            client.model("wide", {"x": build.normal(2, 4, 256, 256)})
    assert 4 * 2**20 <= max(sizes) <= largest


def test_a_network_reaches_an_unfamiliar_gpu_in_short_jobs(monkeypatch, context, tmp_path):
    jobs, flush = [0], cl.CommandQueue.flush

    def counted(queue, launches, natives):
        jobs[-1] += len(launches)
        replay(queue, launches, natives)

    pretend(monkeypatch, context, INTEGRATED)
    monkeypatch.setattr("clserve.runtime.run.replay", counted)
    monkeypatch.setattr(cl.CommandQueue, "flush", lambda queue: (jobs.append(0), flush(queue)))
    inputs = inputs_for(model := building.yolo())
    with Client.local(models=saved(model, tmp_path / "yolo.onnx")) as client:
        assert_close(client.model("yolo", inputs).outputs, answers(model, inputs))
    assert sum(jobs) > 16
    assert max(jobs) == 8


def test_a_mapped_result_stays_its_own_while_later_runs_go_on(monkeypatch, context):
    pretend(monkeypatch, context, INTEGRATED)
    with Client.local() as client:
        given = [np.arange(2**17, dtype=np.int32) + number for number in range(4)]
        found = [client.primitive("strided_slice", {"data": each}, {"index": "::-1"})["output"] for each in given]
        for one, other in zip(found, given, strict=True):
            np.testing.assert_array_equal(one, other[::-1])
        pools = client._backend._service.first.executor.memory.use
        assert (pools()["device"].used_bytes >= 4 * given[0].nbytes, pools()["host"].used_bytes) == (True, 0)
        del found, one
        assert pools()["device"].used_bytes == 0


def test_a_staged_input_is_read_where_it_lies(monkeypatch, context):
    pretend(monkeypatch, context, INTEGRATED)

    async def reversed_by(service, given):
        source = service.catalogue.primitives.find("strided_slice").source
        call = service.accept(request_of(source, Arguments({"data": given}, {"index": "::-1"}, {}))[0], 0)
        np.copyto(staged := await service.first.stage(TensorSpec.of(given)), given)
        return await service.run(call, {"data": staged})

    with closing(Service(ServiceSettings())) as service:
        for number in range(3):
            given = np.arange(2**17, dtype=np.int32) + number
            outputs, report = asyncio.run(reversed_by(service, given))
            np.testing.assert_array_equal(outputs["output"], given[::-1])
            assert report["timing"]["upload_ms"] == 0
        wait_until(lambda: service.first.executor.memory.use()["host"].used_bytes == 0)
        assert service.first.executor.memory.use()["host"].idle_bytes < 3 * given.nbytes


@pytest.mark.usefixtures("specialising")
def test_an_unfamiliar_gpu_times_its_layers_and_keeps_the_winners(monkeypatch, context, tmp_path):
    pretend(monkeypatch, context, INTEGRATED)
    monkeypatch.setattr("clserve.engine.tuner._LAYER_CANDIDATES", 2)
    monkeypatch.setattr("clserve.engine.engine.TuningStore", lambda device, _: TuningStore(device, tmp_path))
    build = building.Builder()
    model = build.model({"y": build.conv(build.input("x", [1, 16, 24, 24]), 16, 16, 3)})
    inputs, path = inputs_for(model), saved(model, tmp_path / "layer.onnx")
    with Client.local(models=path) as client:

        def source():
            result = client.model("layer", inputs, explain=True)
            assert_close(result.outputs, answers(model, inputs))
            return {each["source"] for each in result.selection if each["chosen"]}

        wait_until(lambda: "measured" in source(), 60)
    with Client.local(models=path) as client:
        tuning = client._backend._service.health()["tuning"]
        assert (tuning["classes"], tuning["shipped_measurements"]) == (1, False)


@GPUS
@pytest.mark.parametrize("precision", ["model", "float16"])
def test_wide_layers_go_by_winograd_also_from_a_stored_plan(monkeypatch, context, tmp_path, traits, precision):
    pretend(monkeypatch, context, traits)
    build = building.Builder()
    first = build.Relu(build.conv(build.input("x", [1, 4, 22, 23]), 4, 128))
    second = build.Relu(build.Add(first, build.conv(first, 128, 128, 3)))
    model = build.model({"y": build.conv(second, 128, 8)})
    inputs, path = inputs_for(model), saved(model, tmp_path / "wide.onnx")
    for _ in range(2):
        with Client.local(models=path, precision=precision) as client:
            result = client.model("wide", inputs, explain=True)
            assert_close(result.outputs, answers(model, inputs), tolerance=1e-4 if precision == "model" else 0.005)
            halves = "HALVES=1" * (precision == "float16")
            assert f"winograd_target({halves})" in [each["kernel"] for each in result.plan["launches"]]
            assert faults(client) == []
