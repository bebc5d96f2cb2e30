import json

import pytest

from clserve import Client
from tests.models import building
from tests.serving import running_server

CROP_THEN_CLASSIFY = {
    "inputs": {"image": {"dtype": "uint8"}},
    "nodes": [
        {"name": "input", "primitive": "prepare_image", "inputs": {"image": "image"}, "params": {"input_size": 32}},
        {"name": "network", "model": "kinds", "inputs": {"input.1": "input"}},
        {
            "name": "first",
            "primitive": "strided_slice",
            "inputs": {"data": "network.head/logits.0"},
            "params": {"index": ":, :3"},
        },
    ],
    "outputs": {"first": "first"},
}


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, model in {
        "yolo": building.yolo(),
        "free": building.yolo("side"),
        "kinds": building.classifier(),
        "queries": building.detr(),
        "undescribed": building.detr(),
    }.items():
        building.saved(model, folder / f"{name}.onnx")
    (folder / "queries.yaml").write_text(
        "head: detr_detect\nlabels: [cat, dog, bird]\nparams: {score_threshold: 0.1}\n"
    )
    (folder / "kinds.yaml").write_text("params: {preset: imagenet}")
    (folder / "pipelines").mkdir()
    (folder / "pipelines" / "classify.json").write_text(json.dumps(CROP_THEN_CLASSIFY))
    return folder


@pytest.fixture(scope="session")
def model_server(folder, cache_folder):
    with running_server("--models", folder, "--pipelines", folder / "pipelines", "--api-key", "key") as server:
        server.http.headers["Authorization"] = "Bearer key"
        yield server


@pytest.fixture(scope="session")
def local(folder, cache_folder):
    with Client.local(models=folder, pipelines=folder / "pipelines") as client:
        yield client


@pytest.fixture(params=["local", "remote"])
def either(request):
    if request.param == "local":
        yield request.getfixturevalue("local")
    else:
        with Client(request.getfixturevalue("model_server").url, api_key="key") as client:
            yield client
