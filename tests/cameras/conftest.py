import pytest

from tests.cameras.frigate_models import MODELS
from tests.models import building
from tests.serving import running_server


@pytest.fixture(scope="session")
def camera_models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cameras")
    makers = {name: make for name, (make, _, _) in MODELS.items()}
    for name, make in (makers | {"kinds": building.classifier, "free": lambda: building.yolo("side")}).items():
        building.saved(make(), folder / f"{name}.onnx")
    (folder / "kinds.yaml").write_text("params: {preset: unit}")
    return folder


@pytest.fixture(scope="session")
def camera_server(camera_models, cache_folder):
    flags = "--zmq", "tcp://localhost:0", "--api-key", "key", "--default-model", "yolo.onnx", "--allow-model-upload"
    with running_server("--models", camera_models, "--max-binary-bytes", "4MiB", *flags) as server:
        yield server
