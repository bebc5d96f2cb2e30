"""The clients that Home Assistant uses, on trained DETR."""

from io import BytesIO

import pytest
from codeprojectai.core import CodeProjectAIObject
from deepstack.core import DeepstackException, DeepstackObject
from PIL import Image
from skimage import data

from tests.serving import running_server


def jpeg(photograph):
    Image.fromarray(photograph).save(file := BytesIO(), "JPEG", quality=95)
    return file.getvalue()


def assert_right(detector):
    cup = next(each for each in detector.detect(jpeg(data.coffee())) if each["label"] == "cup")
    assert [cup[edge] for edge in ("x_min", "y_min", "x_max", "y_max")] == pytest.approx([171, 18, 410, 288], abs=2)
    assert detector.detect(jpeg(data.chelsea()))[0]["label"] == "cat"


def test_deepstack_python(demo_folder):
    with running_server("--models", demo_folder, "--api-key", "key") as server:
        address = "127.0.0.1", int(server.url.rpartition(":")[2])
        assert_right(DeepstackObject(*address, "key", timeout=60))
        assert_right(DeepstackObject(*address, "key", timeout=60, custom_model="detr-resnet-50"))
        with pytest.raises(DeepstackException, match="401"):
            DeepstackObject(*address, "other").detect(jpeg(data.coffee()))


def test_codeproject_ai_api(demo_folder):
    with running_server("--models", demo_folder) as server:
        assert_right(CodeProjectAIObject("127.0.0.1", int(server.url.rpartition(":")[2]), timeout=60))
