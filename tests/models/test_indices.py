"""A bad index fails its own request, by every way in, and no other."""

import numpy as np
import pytest

from clserve import Client, ServiceError
from tests.devices.stand_ins import DISCRETE, pretend
from tests.models.building import Builder, answers, assert_close, saved
from tests.serving import running_server

TABLE = Builder().normal(10, 16)
GOOD, BAD = ({"tokens": np.array([[1, last]])} for last in (10, 11))


def embedding():
    """Its tokens are from 1 to 10, so zeros put an index out of range."""
    build = Builder()
    rows = build.Gather(TABLE, build.Sub(build.input("tokens", ["batch", 2], "int64"), 1))
    shifted = build.Gather(TABLE, build.Sub(build.Mul("tokens", 2), 11))
    outputs = {"rows": build.linear(build.Relu(build.linear(rows, 16, 16)), 16, 16), "shifted": shifted}
    return build.model(outputs | {"plain": build.Cast("tokens", to=1)})


def direct():
    build = Builder()
    return build.model({"rows": build.Gather(TABLE, build.input("ids", [1, 2], "int64"))})


def by_brightness():
    """A classifier whose index is in range only for a bright image."""
    build = Builder()
    level = build.ReduceMean(build.input("images", ["batch", 3, 8, 8]), [1, 2, 3], keepdims=0)
    index = build.Where(build.Greater(level, 0.5), 3, 12)
    return build.model({"logits": build.Gather(TABLE, index)}, {"task": "classify"})


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("indices")
    for make in (embedding, direct, by_brightness):
        saved(make(), folder / f"{make.__name__}.onnx")
    return folder


@pytest.fixture(scope="module")
def started(files, cache_folder):
    """That it starts shows that a warm-up on zeros refuses none of the models."""
    with running_server("--models", files, "--allow-model-upload") as server:
        yield server


@pytest.fixture(scope="module")
def remote(started):
    with Client(started.url) as client:
        yield client


def refusal_of(call, *arguments, **options):
    with pytest.raises(ServiceError) as refusal:
        call(*arguments, **options)
    assert refusal.value.status == 422
    return refusal.value


def test_no_run_is_touched_by_the_one_before(remote):
    refusal_of(remote.model, "embedding", {"tokens": np.zeros((1, 2), np.int64)})
    for _ in range(3):
        error = refusal_of(remote.model, "embedding", BAD)
        assert error.message == "Gather '/Gather.1/0' cannot run: the index 10 is outside the range from -10 to 9."
        assert_close(remote.model("embedding", GOOD).outputs, answers(embedding(), GOOD))


def test_an_upload_is_not_refused_for_what_zeros_do(started, remote):
    reply = started.http.put("/v1/models/uploaded", content=embedding().SerializeToString())
    assert reply.is_success, reply.text
    assert_close(remote.model("uploaded", GOOD).outputs, answers(embedding(), GOOD))


def test_a_stored_tensor_is_checked_and_nothing_is_kept(remote):
    old = remote.put("result", [1.0])
    error = refusal_of(remote.model, "direct", {"ids": remote.put("ids", BAD["tokens"])}, keep={"rows": "result"})
    assert error.field == "inputs.ids"
    assert remote.get(old).tolist() == [1.0]
    remote.model("direct", {"ids": remote.put("ids", [[0, -1]])}, keep={"rows": "result"})
    np.testing.assert_array_equal(remote.get("result"), TABLE[None, [0, -1]])


@pytest.mark.parametrize(("output", "node"), [("rows", "/Gather.1/0"), ("shifted", "/Gather.4/0"), ("plain", None)])
def test_some_of_the_outputs_are_checked_as_far_as_they_need(started, output, node):
    tokens = {"name": "tokens", "datatype": "INT64", "shape": [1, 2], "data": BAD["tokens"].reshape(-1).tolist()}
    reply = started.http.post("/v2/models/embedding/infer", json={"inputs": [tokens], "outputs": [{"name": output}]})
    if node:
        assert reply.is_client_error
        assert node in reply.json()["error"]
    else:
        assert reply.json()["outputs"][0]["data"] == [1, 11]


def test_a_prediction(remote):
    params = {"mean": 0, "std": 255}
    error = refusal_of(remote.predict, "by_brightness", np.zeros((8, 8, 3), np.uint8), params)
    assert (error.field, error.message[:7]) == (None, "Gather ")
    found = remote.predict("by_brightness", np.full((8, 8, 3), 255, np.uint8), params)
    assert found.predictions[0]["class"] == TABLE[3].argmax()


def test_a_pipeline_names_its_own_input(remote):
    nodes = [{"name": "look", "model": "direct", "inputs": {"ids": "words"}}]
    pipeline = {"inputs": {"words": {}}, "nodes": nodes, "outputs": {"rows": "look"}}
    error = refusal_of(remote.pipeline, pipeline, {"words": BAD["tokens"]})
    assert error.field == "inputs.words"
    assert error.message.startswith("Node 'look': words has a value at entry 1 that Gather '/Gather.0/0' cannot take")


def test_only_the_crops_in_use_are_checked(remote):
    cropping = {"input_size": 8, "mean": 0, "std": 255}
    nodes = [
        {
            "name": "kept",
            "primitive": "nms",
            "inputs": {"boxes": "all", "scores": "scores"},
            "params": {"score_threshold": 0.5},
        },
        {"name": "boxes", "primitive": "gather", "inputs": {"data": "all", "indices": "kept"}},
        {
            "name": "crops",
            "primitive": "prepare_image",
            "inputs": {"image": "image", "boxes": "boxes"},
            "params": cropping,
        },
        {"name": "kinds", "model": "by_brightness", "inputs": {"images": "crops"}},
    ]
    pipeline = {"inputs": {"image": {}, "all": {}, "scores": {}}, "nodes": nodes, "outputs": {"logits": "kinds"}}
    image = np.zeros((16, 64, 3), np.uint8)
    image[:, :32] = 255
    inputs = {"image": image, "all": np.float32([[left, 0, left + 12, 12] for left in (0, 16, 48)])}
    for scores in ([0.9, 0.8, 0], [0.9, 0, 0], [0, 0, 0]):
        # This leaves a dark crop in the last row, which is then not in use.
        error = refusal_of(remote.pipeline, pipeline, inputs | {"scores": [0.9, 0.8, 0.7]})
        assert error.field == "pipeline.nodes.kinds"
        found = remote.pipeline(pipeline, inputs | {"scores": np.float32(scores)})["logits"]
        np.testing.assert_array_equal(found, TABLE[[3] * np.count_nonzero(scores)])


@pytest.mark.parametrize("as_gpu", [False, True])
def test_in_float16(monkeypatch, context, files, as_gpu):
    if as_gpu:
        pretend(monkeypatch, context, DISCRETE)
    with Client.local(models=files / "embedding.onnx", precision="float16") as client:
        assert "index 10 " in refusal_of(client.model, "embedding", BAD).message
        found, expected = client.model("embedding", GOOD).outputs, answers(embedding(), GOOD)
    assert_close(found, expected, tolerance=5e-3)
    assert np.abs(found["rows"] - expected["rows"]).max() > 1e-5, "It did not run in float16."
