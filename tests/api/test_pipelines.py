import json

import numpy as np
import pytest

from clserve.api.schemas import Reply
from clserve.graph.shipped import SHIPPED
from tests.graph.graphs import node
from tests.graph.test_files import AS_YAML
from tests.harness import define
from tests.serving import decoded, running_server, tensor

IMAGE = np.arange(2 * 3 * 20 * 24, dtype=np.float32).reshape(2, 3, 20, 24)
CROP = node("crop", "strided_slice", "image", index="..., 8:-8, 8:-8")
STACK = node("stack", "reorg_yolo", "crop", stride="$stride", mode="focus")
PIPELINE = {
    "format": 1,
    "inputs": {"image": {"dtype": "float32", "shape": [-1, 3, -1, -1]}},
    "params": {"stride": 2},
    "nodes": [STACK, CROP],
    "outputs": {"output": "stack"},
}
REQUEST = {"pipeline": PIPELINE, "inputs": {"image": tensor(IMAGE)}}


def run(server, pipeline=None, **request):
    return server.http.post("/v1/run", json=REQUEST | {"pipeline": PIPELINE | (pipeline or {})} | request)


@pytest.mark.parametrize("stride", [None, 4])
def test_a_chain_is_one_launch_and_explain_says_so(server, stride):
    dead = node("dead", "cast", "crop", dtype="int8")
    reply = run(server, {"nodes": [STACK, dead, CROP]}, params={"stride": stride}, options={"explain": True})
    document, output = decoded(reply)
    Reply.model_validate(document, extra="forbid")
    assert (output == define("reorg_yolo", {"mode": "focus", "stride": stride}, {"data": IMAGE[..., 8:-8, 8:-8]})).all()
    assert [launch["node"] for launch in document["kernels"]] == ["crop+stack"]
    plan = document["plan"]
    assert (plan["launches"][0]["nodes"], plan["dropped"]) == (["crop", "stack"], ["dead"])
    assert (plan["intermediate_bytes"], plan["peak_bytes"]) == (0, IMAGE.nbytes + output.nbytes)


def with_node(*added, **changes):
    return {"nodes": [STACK | changes, CROP, *added]}


@pytest.mark.parametrize(
    ("pipeline", "changes", "field", "words"),
    [
        (
            {"nodes": [STACK, CROP | {"inputs": {"data": "stack"}}]},
            {},
            "pipeline.nodes.stack.inputs",
            "'stack' feeds 'crop'",
        ),
        (with_node(inputs={"data": "stack"}), {}, "pipeline.nodes.stack.inputs", "cycle"),
        (
            with_node(inputs={"data": "crap"}),
            {},
            "pipeline.nodes.stack.inputs.data",
            "Node 'stack': Unknown value 'crap'; did you mean 'crop'",
        ),
        (with_node(inputs={"data": "crop.out"}), {}, "pipeline.nodes.stack.inputs.data", "did you mean 'output'"),
        (with_node(inputs={"data": ["crop"]}), {}, "pipeline.nodes.stack.inputs.data", "one name"),
        (with_node(inputs={"data": 3}), {}, "pipeline.nodes.inputs.data", "Node 'stack'"),
        (with_node(inputs={}), {}, "pipeline.nodes.stack.inputs.data", "required"),
        (with_node(primitive="reorg"), {}, "pipeline.nodes.stack.primitive", "did you mean 'reorg_yolo'"),
        (with_node(params={"stride": "$step"}), {}, "pipeline.nodes.stack.params.stride", "'step'"),
        (with_node(params={"strides": "$stride"}), {}, "pipeline.nodes.stack.params.strides", "'stride'"),
        (with_node(params={}), {}, "pipeline.params.stride", "unused"),
        (with_node(name="a.b"), {}, "pipeline.nodes.name", "no dot"),
        (with_node(CROP), {}, "pipeline.nodes.crop", "already"),
        (
            with_node(node("c", "cast", "crop", dtype="int8"), node("j", "concat", ["crop", "c"])),
            {},
            "pipeline.nodes.j.inputs.data.1",
            "Node 'j': data.1 is int8",
        ),
        (with_node(node("dead", "reshape", "crop", shape=[7])), {}, "pipeline.nodes.dead.params.shape", "Node 'dead'"),
        ({"nodes": [CROP | {"name": f"n{number}"} for number in range(257)]}, {}, "pipeline.nodes", "at most 256"),
        ({"outputs": {"output": "stock"}}, {}, "pipeline.outputs.output", "'stack'"),
        ({"constants": {"k": {"dtype": "uint8", "data": [256]}}}, {}, "pipeline.constants.k", "range"),
        ({"inputs": {"image": {"optional": True}}}, {"inputs": {}}, "inputs.image", "Output 'output' needs"),
        ({}, {"params": {"stride": 3}}, "params.stride", "Node 'stack': The height and width"),
        ({}, {"params": {"strde": 3}}, "params.strde", "'stride'"),
        ({}, {"inputs": {}}, "inputs.image", "required"),
        ({}, {"inputs": {"img": [1]}}, "inputs.img", "'image'"),
        ({}, {"inputs": {"image": [1]}}, "inputs.image", "[-1, 3, -1, -1]"),
        ({}, {"inputs": {"image": {"dtype": "int8", "data": [1]}}}, "inputs.image", "takes float32"),
        ({}, {"options": {"variant": "general"}}, "options.variant", "single primitive"),
    ],
)
def test_refusals_name_the_node_and_the_cause(server, pipeline, changes, field, words):
    reply = run(server, pipeline, **changes)
    assert (reply.status_code, reply.json()["field"]) == (422, field), reply.text
    assert words in reply.json()["error"]


def test_limits_on_memory_are_checked_before_anything_runs(server):
    hot = {"name": "hot", "primitive": "one_hot", "inputs": {"indices": "image"}, "params": {"depth": 120_000}}
    pipeline = {"params": {}, "nodes": [hot, node("stack", "strided_slice", "hot", index="..., 0")]}
    reply = run(server, pipeline)
    assert (reply.status_code, "intermediate" in reply.json()["error"]) == (413, True)


def test_boxes_are_refused_from_the_request_and_give_zeros_from_a_node(server):
    def pooled(source, boxes):
        inputs, params = {"boxes": source, "p0": "map"}, {"convention": "torchvision", "pool_size": "$side"}
        nodes = [node("made", "strided_slice", "boxes", index="::-1")]
        nodes += [{"name": "pool", "primitive": "pyramid_roi_align", "inputs": inputs, "params": params}]
        pipeline = {"inputs": {"boxes": None}, "constants": {"map": [[[[5]]]]}, "params": {"side": 1}, "nodes": nodes}
        return run(server, pipeline | {"outputs": {"output": "pool"}}, inputs={"boxes": boxes})

    boxes = [[0, 0, 1, 1], [0, "NaN", 1, 1]]
    assert pooled("boxes", boxes).json()["field"] == "inputs.boxes"
    assert decoded(pooled("made", boxes))[1].reshape(-1).tolist() == [0, 5]
    assert decoded(pooled("made", {"dtype": "float32", "shape": [0, 4], "data": []}))[1].shape == (0, 1, 1, 1)


@pytest.mark.parametrize("name", [name for name in SHIPPED if not name.endswith(("_fixed", "faster_rcnn"))])
def test_a_shipped_pipeline_s_example_runs_by_name_and_as_a_copy(server, name):
    entry = server.http.get(f"/v1/pipelines/{name}").json()
    assert entry in server.http.get("/v1/pipelines").json()["pipelines"]
    operation = server.http.get("/openapi.json").json()["paths"][f"/v1/pipelines/{name}"]["post"]
    example = operation["requestBody"]["content"]["application/json"]["example"]
    named = server.http.post(f"/v1/pipelines/{name}", json=example)
    assert named.status_code == 200, named.text
    copied = server.http.post("/v1/run", json=example | {"pipeline": entry["pipeline"]})
    assert named.json()["outputs"] == copied.json()["outputs"]


def test_the_passthrough_is_darknet_s_reorg_and_then_the_coarse_map(server):
    example = server.http.get("/v1/pipelines/yolov2_passthrough").json()["example"]
    _, output = decoded(server.http.post("/v1/pipelines/yolov2_passthrough", json=example))
    assert output.reshape(-1).tolist() == [0, 2, 8, 10, 1, 3, 9, 11, 4, 6, 12, 14, 5, 7, 13, 15, 16, 17]


def test_a_folder_of_pipelines(tmp_path):
    (tmp_path / 'my "{rows}".yaml').write_text(AS_YAML)
    path = "/v1/pipelines/my%20%22%7Brows%7D%22"
    with running_server("--pipelines", tmp_path) as server:
        inputs = {"image": [[1, 2], [3, 4]]}
        assert decoded(server.http.post(path, json={"inputs": inputs}))[1].tolist() == [[3, 4], [np.float32(0.001), 2]]
        request = {"inputs": inputs | {"more": [[5, 6]]}, "params": {"rows": ":1"}}
        assert decoded(server.http.post(path, json=request))[1][:2].tolist() == [[1, 2], [5, 6]]
        schema = json.dumps(server.http.get("/openapi.json").json()["paths"][path])
        assert all(word in schema for word in ('"required": ["image"]', "NumPy's notation", '"default": "1:30"'))
        assert r'primitive="pipeline/my \"{rows}\"",status="200"} 2' in server.http.get("/metrics").text
        assert [server.http.request(method, "/v1/pipelines/mine").status_code for method in ("GET", "POST")] == [
            404
        ] * 2
