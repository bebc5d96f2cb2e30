import pytest

from tests.models import building


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return building.saved(building.yolo(), tmp_path_factory.mktemp("model") / "yolo.onnx")
