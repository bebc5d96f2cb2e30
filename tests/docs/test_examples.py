import json
import shutil

import pytest
from PIL import Image

from tests.cli import test_evaluate as datasets
from tests.cli.test_video import write_video
from tests.docs.pages import PAGES, ROOT, Reader, blocks
from tests.models import building
from tests.serving import running_server


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """What the examples assume that their reader has."""
    folder, model = tmp_path_factory.mktemp("files"), building.yolo("side")
    next(each for each in model.metadata_props if each.key == "imgsz").value = "[640, 640]"
    for name in ("yolo11n", "yolov9t", "mine"):
        building.saved(model, folder / f"{name}.onnx")
    (folder / "photos").mkdir()
    for name in ("bus.jpg", "photos/first.jpg"):
        Image.fromarray(building.photograph()).save(folder / name)
    write_video(folder / "drive.mp4", 3)
    annotations = datasets.coco(folder / "coco/val2017")
    datasets.write(folder / "coco/annotations/instances_val2017.json", json.dumps(annotations))
    datasets.ultralytics(folder / "pets")
    datasets.classifier(folder / "classifier.onnx", labels=datasets.CLASSES)
    datasets.class_folders(folder / "animals")
    return folder


@pytest.fixture(scope="session")
def usual_server(files, cache_folder):
    with running_server("--models", files / "yolo11n.onnx") as server:
        yield server


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(language in ("sh", "python") for language, _ in blocks(page))],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_the_examples_work(page, files, usual_server, tmp_path):
    with Reader(shutil.copytree(files, tmp_path / "work"), usual_server) as reader:
        for language, text in blocks(page):
            # It needs an environment of its own, in which tests.oip.other_clients runs it.
            if "from kserve" not in text:
                reader.follow(language, text)
