"""Metadata, configuration, statistics and the repository."""

import json

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException, triton_to_np_dtype

from clserve.kernels import PRIMITIVES
from tests.graph.graphs import node
from tests.oip.clients import inputs_of

ARRAY = np.arange(6, dtype=np.float32)


def test_the_server(triton, open_triton):
    assert (triton.is_server_live(), triton.is_server_ready()) == (True, True)
    plain, opened = (set(each.get_server_metadata()["extensions"]) for each in (triton, open_triton))
    assert {"binary_tensor_data", "statistics"} <= plain == opened - {"system_shared_memory"} != opened
    with pytest.raises(InferenceServerException, match="cudasharedmemory extension, which is not supported"):
        triton.get_cuda_shared_memory_status()


def test_every_primitive_and_pipeline_is_described(triton, client):
    index = triton.get_model_repository_index()
    assert [each["name"] for each in index] == sorted([*PRIMITIVES, *client.pipelines()])
    for each in index:
        name = each["name"]
        assert (each["state"], triton.is_model_ready(name), triton.is_model_ready(name, "1")) == ("READY", True, True)
        metadata, config = triton.get_model_metadata(name), triton.get_model_config(name, "1")
        for side in ("input", "output"):
            described = [(each["name"], f"TYPE_{each['datatype']}", each["shape"]) for each in metadata[f"{side}s"]]
            assert described == [(each["name"], each["data_type"], each["dims"]) for each in config[side]]
    assert (triton.is_model_ready("one_hot", "2"), triton.is_model_ready("two_hot")) == (False, False)


def test_types_and_ranks_are_inferred(triton):
    config = triton.get_model_config("yolo_segment")
    assert [(each["data_type"], len(each["dims"]), each["optional"]) for each in config["input"][:2]] == [
        ("TYPE_FP32", 3, False),
        ("TYPE_FP32", 4, False),
    ]
    assert config["input"][2]["optional"]
    outputs = {each["name"]: (each["data_type"], each["dims"]) for each in config["output"]}
    assert (outputs["classes"], outputs["masks"]) == (("TYPE_INT64", [-1]), ("TYPE_BOOL", [-1] * 3))


@pytest.mark.parametrize("name", ["strided_slice", "reorg_yolo", "one_hot", "pyramid_roi_align"])
def test_a_load_tool_needs_only_the_metadata_of_a_fixed_model(triton, name):
    metadata = triton.get_model_metadata(f"{name}_fixed")
    arrays = {
        each["name"]: np.zeros(each["shape"], triton_to_np_dtype(each["datatype"])) for each in metadata["inputs"]
    }
    (output,) = triton.infer(f"{name}_fixed", inputs_of(arrays)).get_response()["outputs"]
    assert [{key: output[key] for key in ("name", "datatype", "shape")}] == metadata["outputs"]


def test_statistics_count_what_happens(triton):
    def statistics():
        return triton.get_inference_statistics("transpose", "1")["model_stats"][0]

    before = statistics()
    timings = [triton.infer("transpose", inputs_of({"data": ARRAY})).get_response()["parameters"] for _ in range(3)]
    with pytest.raises(InferenceServerException):
        triton.infer("transpose", inputs_of({"date": ARRAY}))
    after = statistics()
    grown = {
        key: {part: pair[part] - before["inference_stats"][key][part] for part in pair}
        for key, pair in after["inference_stats"].items()
    }
    assert (after["inference_count"] - before["inference_count"], grown["fail"]["count"]) == (3, 1)
    assert (after["last_inference"] > before["last_inference"], grown["fail"]["ns"] > 0) == (True, True)
    for key, stage in (("success", "total_ms"), ("compute_infer", "kernel_ms")):
        assert grown[key] == {"count": 3, "ns": pytest.approx(sum(each[stage] for each in timings) * 1e6, abs=2)}
    assert after in triton.get_inference_statistics()["model_stats"]


def test_loading_is_off_by_default(triton):
    for change in (triton.load_model, triton.unload_model):
        with pytest.raises(InferenceServerException, match=r"\[403\].*--allow-reload"):
            change("crop_focus")


def test_a_pipeline_is_loaded_changed_and_unloaded(open_server, open_triton):
    def write(index):
        pipeline = {"inputs": {"x": {}}, "nodes": [node("n", "strided_slice", "x", index=index)], "outputs": {"y": "n"}}
        (open_server.folder / "my model.json").write_text(json.dumps(pipeline))

    def answers():
        first = open_triton.infer("my model", inputs_of({"x": ARRAY})).as_numpy("y").tolist()
        second = open_server.http.post("/v1/pipelines/my model", json={"inputs": {"x": ARRAY.tolist()}})
        assert second.json()["outputs"]["y"]["data"] == first
        return first

    def state():
        listed = "/v1/pipelines/my%20model" in open_server.http.get("/openapi.json").json()["paths"]
        return {each["name"]: each["state"] for each in open_triton.get_model_repository_index()}["my model"], listed

    write(":1")
    assert state() == ("UNAVAILABLE", False)
    open_triton.load_model("my model")
    assert (answers(), state()) == ([0], ("READY", True))
    write(":2")
    assert answers() == [0]
    open_triton.load_model("my model")
    assert answers() == [0, 1]

    write("oops")
    with pytest.raises(InferenceServerException, match=r"file my model\.json is not valid: Node 'n'"):
        open_triton.load_model("my model")
    assert answers() == [0, 1]

    open_triton.unload_model("my model")
    assert (open_triton.is_model_ready("my model"), state()) == (False, ("UNAVAILABLE", False))
    assert open_server.http.post("/v1/pipelines/my model", json={}).status_code == 404
    assert "my model" not in open_server.http.post("/v2/repository/index", json={"ready": True}).text


def test_nothing_is_loaded_from_a_request_or_from_elsewhere(open_server, open_triton):
    for asking in ({"config": "{}"}, {"files": {"file:1/model.yaml": b"format: 1"}}):
        with pytest.raises(InferenceServerException, match="only from the server's files"):
            open_triton.load_model("crop_focus", **asking)
    (open_server.folder.parent / "outside.json").write_text('{"inputs": {"x": {}}, "nodes": [], "outputs": {"y": "x"}}')
    assert open_server.http.post("/v2/repository/models/..%2Foutside/load").status_code == 404
    open_triton.load_model("one_hot")
    with pytest.raises(InferenceServerException, match="is a primitive"):
        open_triton.unload_model("one_hot")
