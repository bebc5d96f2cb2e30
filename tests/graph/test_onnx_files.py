"""Files that can be read, and one clear error for each that cannot."""

import numpy as np
import onnx
import pytest
from onnx import helper

from clserve import Client, ServiceError, SetupError
from clserve.compiler.network import Network
from clserve.graph.onnx.file import read_onnx
from tests.compiler.networks import layers_of
from tests.models import building
from tests.models.building import Builder, saved


def with_external_data(folder, location="weights.bin"):
    path = folder / "model.onnx"
    onnx.save(building.classifier(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_gives_the_same_weights(tmp_path):
    apart, whole = (
        read_onnx(path).weights
        for path in (with_external_data(tmp_path), saved(building.classifier(), tmp_path / "whole.onnx"))
    )
    assert all(np.array_equal(apart[name].array, whole[name].array) for name in whole)


@pytest.mark.parametrize("location", ["../weights.bin", "{folder}/weights.bin", "inner/../../weights.bin", ""])
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    (tmp_path / "inner").mkdir()
    path = with_external_data(tmp_path / "inner", location.format(folder=tmp_path))
    (tmp_path / "weights.bin").write_bytes((tmp_path / "inner" / "weights.bin").read_bytes())
    with pytest.raises(SetupError, match="outside its folder"):
        read_onnx(path)


def test_external_data_that_is_cut_short_or_missing_is_named(tmp_path):
    path, data = with_external_data(tmp_path), tmp_path / "weights.bin"
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(SetupError, match=r"weights\.bin.*cut short"):
        read_onnx(path)
    data.unlink()
    with pytest.raises(SetupError, match=r"weights\.bin.*missing"):
        read_onnx(path)


def test_a_file_cut_anywhere_or_of_another_kind_is_refused(tmp_path):
    whole, path = building.classifier().SerializeToString(), tmp_path / "model.onnx"
    for content in (
        b"<html>Not found</html>",
        b"PK\3\4" * 9,
        *(whole[:end] for end in (*range(0, len(whole), 97), len(whole) - 1)),
    ):
        path.write_bytes(content)
        with pytest.raises(SetupError, match=r"model\.onnx.*not an ONNX file"):
            read_onnx(path)


def test_damaged_files_are_read_or_refused_and_never_raise_anything_else(tmp_path):
    whole, random, outcomes = building.detr().SerializeToString(), np.random.default_rng(0), set()
    for _ in range(300):
        content = bytearray(whole)
        content[random.integers(2500)] = random.integers(128)
        (tmp_path / "test.onnx").write_bytes(content)
        try:
            layers_of(
                Network("test", read_onnx(tmp_path / "test.onnx")),
                {"pixel_values": np.zeros((1, 3, 48, 48), np.float32)},
            )
            outcomes.add(None)
        except (SetupError, ServiceError) as error:
            outcomes.add(type(error))
    assert outcomes == {None, SetupError, ServiceError}


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        (
            [("Add", ["x", "b"], "a"), ("Relu", ["a"], "b"), ("Relu", ["b"], "y")],
            "cycle: 'b' feeds 'a'|cycle: 'a' feeds 'b'",
        ),
        ([("Relu", ["nothing"], "y")], "nothing in it makes the value 'nothing'"),
        ([("Relu", ["x"], "y"), ("Neg", ["x"], "y")], "two things in it have the name 'y'"),
    ],
)
def test_a_graph_that_is_not_one(tmp_path, nodes, words):
    ports = [[helper.make_tensor_value_info(name, 1, [1])] for name in "xy"]
    graph = helper.make_graph(
        [helper.make_node(kind, inputs, [output]) for kind, inputs, output in nodes], "test", *ports
    )
    with pytest.raises(SetupError, match=words):
        read_onnx(saved(helper.make_model(graph), tmp_path / "model.onnx"))


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("best.pt", "yolo export model=.*best.pt format=onnx"),
        ("a.TFLITE", "tf2onnx.convert --tflite"),
        ("model.safetensors", "optimum-cli export onnx"),
    ],
)
def test_other_frameworks_files_get_the_command_that_exports_them(tmp_path, name, command):
    (tmp_path / name).write_bytes(b"weights")
    for given in (tmp_path / name, tmp_path):
        with pytest.raises(SetupError, match=command):
            Client.local(models=given)


def test_all_that_cannot_run_is_named_at_once(tmp_path):
    build = Builder()
    x = build.Resize(build.Hardmax(build.input("x", [1, 1, 4, 4])), "", [1.0, 1, 2, 2], mode="area")
    model = build.model(
        {
            "y": build.Relu(x, novelty=1),
            "z": build.MaxPool(x, kernel_shape=[1, 1], outputs=2)[1],
        }
    )
    with pytest.raises(SetupError) as refusal:
        Client.local(models=saved(model, tmp_path / "model.onnx"))
    for words in (
        "model.onnx",
        "Hardmax",
        "Resize with mode area",
        "Relu with the attribute novelty",
        "MaxPool with more than 1 output",
    ):
        assert words in str(refusal.value)


def test_a_model_that_does_not_fit_is_refused(tmp_path):
    path = saved(building.yolo("side"), tmp_path / "model.onnx")
    with pytest.raises(SetupError, match=r"model\.onnx does not fit.*--max-model-bytes is 1000"):
        Client.local(models=path, max_model_bytes=1000)
    with (
        Client.local(models=path, max_model_bytes="1MB") as client,
        pytest.raises(ServiceError, match="max-model-bytes") as refusal,
    ):
        client.model("model", {"images": np.zeros((1, 3, 512, 512), np.float32)})
    assert refusal.value.status == 413
