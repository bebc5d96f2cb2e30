"""Networks that are cut where a shape depends on the data, through the service and its routes."""

import asyncio
import gc
import json
import secrets
import subprocess
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from time import perf_counter

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

from clserve import Client, ServiceError
from clserve.api.request_context import RequestContext
from clserve.client.calls import Arguments
from clserve.client.local import request_of
from clserve.engine import calls, executables
from clserve.engine.service import Service
from clserve.errors import Code
from clserve.settings import Settings
from tests.engine.test_service import call
from tests.graph.test_varying_shapes import COUNTS, ROWS, inputs_with, model_of, rows
from tests.graph.varying_networks import looped
from tests.models.building import answers, assert_close, saved
from tests.oip.clients import address, inputs_of
from tests.serving import COMMAND, running_server, tensor, wait_until

SPREAD = np.linspace(1, 2, 1000, dtype=np.float32)


def backwards(b, x, keep):
    """Its outputs: one that needs the count, the same again, one with a count, and one from before the cut."""
    turned = b.Slice(kept := rows(b, x, keep), [-1], [-99], [0], [-1])
    return turned, turned, rows(b, turned, b.Greater(b.Gather(turned, 0, axis=1), 0.0)), b.ReduceSum(kept)


def counting_down(b, x):
    def body(_, __, left):
        return b.Greater(later := b.Sub(left, 1.0), 0.0), later

    return b.Loop("", True, x, body=looped(b, body, 1))


MODELS = {
    "backwards": model_of(backwards, inputs_with(ROWS)),
    "uncut": model_of(rows, inputs_with(ROWS)),
    "spread": model_of(
        lambda b, keep: b.Mul(b.Cast(b.Transpose(b.NonZero(keep)), to=1), SPREAD), {"keep": np.ones(3000, bool)}
    ),
    "counting": model_of(counting_down, {"x": np.array(1, np.float32)}),
    "reshaping": model_of(
        lambda b, x, shape: b.ArgMax(b.Reshape(x, shape)), {"x": SPREAD, "shape": np.array([10, 100])}
    ),
}
CHAIN = {
    "inputs": {"x": None, "keep": None, "boxes": None, "scores": None},
    "params": {"least": 0.5},
    "nodes": [
        {"name": "before", "primitive": "strided_slice", "inputs": {"data": "x"}, "params": {"index": ":, ::-1"}},
        {
            "name": "found",
            "primitive": "nms",
            "inputs": {"boxes": "boxes", "scores": "scores"},
            "params": {"max_detections": 2, "score_threshold": "$least"},
        },
        {"name": "first", "model": "backwards", "inputs": {"x": "before", "keep": "keep"}},
        {"name": "second", "model": "backwards", "inputs": {"x": "x", "keep": "keep"}},
        {"name": "both", "primitive": "concat", "inputs": {"data": ["first.y0", "second.y0"]}, "params": {"axis": 1}},
    ],
    "outputs": {"both": "both", "found": "found", "x": "x", "positive": "first.y2"},
}


def expected_for(count):
    return answers(MODELS["backwards"], inputs_with(count))


def marks(count):
    return {"keep": np.arange(3000) < count}


def arrays_of(result, names):
    return {name: result[name] for name in names}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cut")
    for name, model in MODELS.items():
        saved(model, folder / f"{name}.onnx")
    return folder


@pytest.fixture
def local(folder):
    with Client.local(models=folder) as client:
        yield client


@pytest.fixture
def service(local):
    return local._backend._service


@pytest.fixture(scope="module")
def served(folder):
    key = f"clserve_test_{secrets.token_hex(4)}"
    flags = "--allow-model-upload", "--shared-memory", f"/{key}", "--compress-replies", "offered"
    with running_server("--models", folder, *flags) as server:
        server.key = key
        yield server


@pytest.fixture
def remote(served):
    with Client(served.url, retries=0) as client:
        yield client


@pytest.fixture
def oip(served):
    with closing(triton.InferenceServerClient(address(served))) as client:
        yield client


def accepted(service, name, inputs, gone=bool, **options):
    request, arrays = request_of(service.catalogue.models.find(name).source, Arguments(inputs, {}, options))
    return service.accept(request, perf_counter(), gone=gone), arrays


def test_in_process_no_two_outputs_share_memory(local):
    for count in COUNTS:
        result = local.model("backwards", inputs_with(count))
        assert_close(arrays_of(result, expected := expected_for(count)), expected)
        assert not np.shares_memory(result["y0"], result["y1"])


@pytest.mark.parametrize("name", ["backwards", "uncut"])
def test_requests_at_the_same_time_each_get_their_own_answer(remote, name):
    counts = [*range(ROWS + 1)] * 4
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(lambda count: remote.model(name, inputs_with(count)), counts))
    for count, result in zip(counts, results, strict=True):
        assert_close(arrays_of(result, expected := answers(MODELS[name], inputs_with(count))), expected)


@pytest.mark.parametrize("count", [0, 4])
def test_inputs_and_outputs_that_stay_on_the_device(remote, count):
    inputs = {name: remote.put(name, array) for name, array in inputs_with(count).items()}
    result, expected = remote.model("backwards", inputs, keep={"y0": "a", "y2": "b", "y3": "c"}), expected_for(count)
    remote.model("backwards", inputs_with(ROWS))
    found = {name: result[name] if name == "y1" else remote.get(result.kept[name]) for name in expected}
    assert_close(found, expected)
    with pytest.raises(ServiceError, match="y9"):
        remote.model("backwards", inputs, keep={"y9": "a"})


def test_a_profile_and_an_explanation_have_every_part(served):
    inputs = {name: tensor(np.nan_to_num(each)) for name, each in inputs_with(4).items()}
    body = {"inputs": inputs, "options": {"profile": True, "explain": True}}
    reply = served.http.post("/v1/models/backwards", json=body).json()
    launches = reply["plan"]["launches"]
    assert len(reply["kernels"]) == len(launches)
    assert sum("nonzero_list" in each["kernel"] for each in launches) == 2
    assert max(each["launch"] for each in reply["selection"]) == len(launches) - 1
    assert reply["timing"]["kernel_ms"] == pytest.approx(sum(each["ms"] for each in reply["kernels"]))


@pytest.mark.parametrize(("binary", "coding"), [(True, None), (False, None), (True, "gzip"), (False, "deflate")])
def test_the_open_inference_protocol(oip, binary, coding):
    for count, names in (0, ["y0", "y2"]), (4, ["y3"]), (4, ["y1", "y2", "y3"]):
        outputs = [triton.InferRequestedOutput(name, binary) for name in names]
        inputs = inputs_of(inputs_with(count))
        reply = oip.infer("backwards", inputs, outputs=outputs, response_compression_algorithm=coding)
        assert_close({name: reply.as_numpy(name) for name in names}, arrays_of(expected_for(count), names))


def test_shared_memory_needs_room_for_what_is_found(served, oip):
    (path := Path("/dev/shm", served.key)).write_bytes(bytes(64))
    try:
        oip.register_system_shared_memory("region", f"/{served.key}", 64)
        (output := triton.InferRequestedOutput("y0")).set_shared_memory("region", 64)
        oip.infer("backwards", inputs_of(inputs_with(4)), outputs=[output])
        assert path.read_bytes() == expected_for(4)["y0"].tobytes()
        with pytest.raises(InferenceServerException, match="80"):
            oip.infer("backwards", inputs_of(inputs_with(5)), outputs=[output])
    finally:
        oip.unregister_system_shared_memory()
        path.unlink()


def test_a_pipeline_has_nodes_before_between_and_after_the_cuts(remote):
    boxes = np.arange(3, dtype=np.float32)[:, None] * 9 + np.float32([0, 0, 1, 1])
    for count, least, found in (4, 0.5, [2]), (4, 0.1, [2, 1]), (0, 0.95, []), (ROWS, 0.5, [2]):
        inputs = inputs_with(count)
        first = answers(MODELS["backwards"], inputs | {"x": inputs["x"][:, ::-1]})
        both = np.concatenate([first["y0"], expected_for(count)["y0"]], 1)
        expected = {"both": both, "found": np.int64(found), "x": inputs["x"], "positive": first["y2"]}
        given = inputs | {"boxes": boxes, "scores": np.float32([0, 0.3, 0.9])}
        assert_close(arrays_of(remote.pipeline(CHAIN, given, {"least": least}), expected), expected)


def test_counted_rows_cannot_feed_it(remote):
    nodes = [
        {"name": "first", "model": "uncut", "inputs": {"x": "x", "keep": "keep"}},
        {"name": "column", "primitive": "strided_slice", "inputs": {"data": "first"}, "params": {"index": ":, 0"}},
        {"name": "truths", "primitive": "cast", "inputs": {"data": "column"}, "params": {"dtype": "bool"}},
        {"name": "second", "model": "backwards", "inputs": {"x": "first", "keep": "truths"}},
    ]
    described = {"inputs": {"x": None, "keep": None}, "nodes": nodes, "outputs": {"y": "second.y0"}}
    with pytest.raises(ServiceError, match=r"Node 'second'.*Compress"):
        remote.pipeline(described, inputs_with(4))


def test_a_request_in_a_loop_outlives_its_model(served, remote):
    assert served.http.put("/v1/models/doomed", content=MODELS["counting"].SerializeToString()).is_success

    def plans():
        return remote.health()["cache"]["plans"]

    before = plans()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(remote.model, "doomed", {"x": np.array(200, np.float32)})
        wait_until(lambda: plans() > before + 2)
        assert served.http.delete("/v1/models/doomed").is_success
        assert running.result()["y0"] == 0
    assert plans() < before


def test_a_shape_that_a_request_gives_is_checked(remote):
    assert remote.model("reshaping", {"x": SPREAD, "shape": np.array([250, -1])})["y0"].tolist() == [[249] * 4]
    with pytest.raises(ServiceError, match=r"Reshape.*cannot run") as refusal:
        remote.model("reshaping", {"x": SPREAD, "shape": np.array([7, 7])})
    assert refusal.value.status == 422


def test_inspect_finds_no_fault_in_a_network_whose_shapes_it_cannot_guess(folder):
    done = subprocess.run([*COMMAND, "inspect", folder / "reshaping.onnx"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "int64" in done.stdout
    assert "cannot run" not in done.stdout


def alone(folder, model, **inputs):
    """Saves a pipeline of fixed shapes that only runs the model."""
    described = {
        "inputs": {name: {"dtype": each.dtype.name, "shape": each.shape} for name, each in inputs.items()},
        "nodes": [{"name": "only", "model": model, "inputs": {name: name for name in inputs}}],
        "outputs": {"y": "only"},
    }
    (folder / f"only_{model}.json").write_text(json.dumps(described))


def test_a_pipeline_is_neither_refused_nor_described_by_a_guess(folder, tmp_path):
    alone(tmp_path, "reshaping", **(inputs := {"x": SPREAD, "shape": np.array([500, 2])}))
    alone(tmp_path, "spread", **marks(0))
    with Client.local(models=folder, pipelines=tmp_path) as client:
        assert client.pipeline("only_reshaping", inputs)["y"].tolist() == [[499, 499]]
        pipelines = client._backend._service.catalogue.pipelines
        assert pipelines.find("only_reshaping").signature.outputs.keys() == {"y"}
        assert pipelines.find("only_spread").signature.outputs == {"y": ("float32", (-1, -1))}


def test_many_counts_share_few_plans(local, service):
    before = len(service.first.executables)
    for count in range(1, 97):
        found = local.model("spread", marks(count))["y0"]
        np.testing.assert_array_equal(found, np.arange(count, dtype=np.float32)[:, None] * SPREAD)
    # For 2, 4, 6, 8, 12, 16, 24, 32, 48, 64 and 96, and the first part.
    assert len(service.first.executables) - before <= 12


def test_the_plans_of_exact_counts_and_of_iterations_are_bounded_and_push_out_no_others(folder, monkeypatch):
    monkeypatch.setattr(executables, "_CAPACITY", 160)
    with Client.local(models=folder) as client:
        service = client._backend._service
        first = accepted(service, "spread", marks(3))[0].compilation
        assert client.model("counting", {"x": np.array(60, np.float32)})["y0"] == 0
        for length in (each for each in range(1, 1001) if 1000 % each == 0):
            client.model("reshaping", {"x": SPREAD, "shape": np.array([length, -1])})
        assert len(service.first.executables) <= 2 * 160 // 8
        assert accepted(service, "spread", marks(3))[0].compilation is first


@pytest.mark.parametrize("is_on_loop", [False, True])
@pytest.mark.parametrize("cause", ["left", "deadline"])
def test_a_loop_stops_once_nobody_wants_its_answer(service, monkeypatch, cause, is_on_loop):
    runs, start = [], service.first.executor.start
    monkeypatch.setattr(service.first.executor, "start", lambda *given: runs.append(1) or start(*given))
    if cause == "deadline":
        monkeypatch.setattr(calls, "perf_counter", lambda: perf_counter() + 1e7 * (len(runs) >= 5))
    inputs = {"x": np.array(900, np.float32)}
    given = accepted(service, "counting", inputs, lambda: cause == "left" and len(runs) >= 5, timeout_ms=1e9)
    with pytest.raises(ServiceError, match=cause) as refusal:
        asyncio.run(service.run(*given)) if is_on_loop else service.run_here(*given)
    assert (refusal.value.code, len(runs)) == (Code.DEADLINE, 5)


def test_each_part_is_admitted_for_its_own_memory(folder, monkeypatch):
    sizes, hold = [], RequestContext.hold
    monkeypatch.setattr(RequestContext, "hold", lambda self, size, *more: sizes.append(size) or hold(self, size, *more))
    body = {"inputs": {"keep": tensor(marks(200)["keep"])}, "options": {"binary": True}}
    with closing(Service(Settings(models=[str(folder / "spread.onnx")]))) as service:
        service.warm_up()
        assert call(service, "POST", "/v1/models/spread", body).status_code == 200
    assert sizes[0] < 200 * SPREAD.nbytes <= sizes[-1]


def test_a_part_that_is_too_large_is_refused(folder):
    with Client.local(models=folder, max_output_bytes=2**20) as client:
        assert client.model("spread", marks(200))["y0"].shape == (200, 1000)
        with pytest.raises(ServiceError, match="the limit is 1048576"):
            client.model("spread", marks(300))


def test_a_model_that_is_retired_between_parts_still_answers_and_leaves_no_plan(service, monkeypatch):
    engine, network = service.first, service.catalogue.networks["counting"]
    plans, accept = [], engine.accept

    def retiring(*given):
        if len(plans) == 3:
            engine.executables.retire(network)
        found = accept(*given)
        plans.append(weakref.ref(found.compilation))
        return found

    monkeypatch.setattr(engine, "accept", retiring)
    assert service.run_here(*accepted(service, "counting", {"x": np.array(6, np.float32)})).outputs["y0"] == 0
    gc.collect()
    assert [each() for each in plans] == [None] * 7
