"""`predict` beside transformers' own pipelines, on trained models and five photographs."""

import shutil

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from skimage import data

from clserve import Client

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    """One is upright, and one is so wide that DETR's limit on the longer side applies."""
    folder = tmp_path_factory.mktemp("photographs")
    pictures = (
        data.coffee(),
        data.rocket(),
        data.chelsea(),
        data.astronaut()[:, 60:400],
        data.stereo_motorcycle()[0][90:450],
    )
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / f"{number}.{'png' if number == 1 else 'jpg'}", quality=95)
    return [str(path) for path in sorted(folder.iterdir())]


def test_resnet_50(photographs, tmp_path):
    theirs = transformers.pipeline("image-classification", "microsoft/resnet-50", device="cpu")
    torch.onnx.export(theirs.model, (torch.zeros(1, 3, 224, 224),), tmp_path / "model.onnx", dynamo=False)
    for name in ("config.json", "preprocessor_config.json"):
        shutil.copy(hf_hub_download("microsoft/resnet-50", name), tmp_path)
    with Client.local(models=tmp_path) as client:
        for path in photographs:
            found, expected = client.predict("model", path).predictions, theirs(path)
            assert [each["label"] for each in found] == [each["label"] for each in expected]
            np.testing.assert_allclose(*([each["score"] for each in both] for both in (found, expected)), atol=1e-4)


def test_detr(photographs, demo_folder):
    theirs = transformers.pipeline("object-detection", "facebook/detr-resnet-50", device="cpu")
    counts = []
    with Client.local(models=demo_folder) as client:
        for path in photographs:
            found = client.predict("detr-resnet-50", path).predictions
            expected = sorted(theirs(path), key=lambda each: -each["score"])
            assert [each["label"] for each in found] == [each["label"] for each in expected]
            counts.append(len(found))
            for ours, own in zip(found, expected, strict=True):
                assert ours["score"] == pytest.approx(own["score"], abs=1e-3)
                # The pipeline cuts the fractions off.
                np.testing.assert_allclose(ours["box"], [*own["box"].values()], atol=1.05)
    # The coffee has a cup, a table and one spoon.
    assert (counts[0], sum(map(bool, counts))) == (3, 4)
