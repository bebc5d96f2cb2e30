"""`clserve predict --export`, and `--resume` after an interruption."""

import csv
import json
import subprocess
import sys
from itertools import cycle
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from pycocotools.coco import COCO

from tests.cli.test_inputs import contents_of, predict, write_photographs
from tests.cli.test_video import write_video
from tests.models import building, embedders

NAMES = "000007.jpg", "8.png", "deep/000009.jpg"
PATHS = {"coco": "results.json", "csv": "results.csv", "yolo": "labels", "crops": "crops"}


def export_flags(folder, formats=PATHS):
    return [flag for name in formats for flag in ("--export", f"{name}={folder}/{PATHS[name]}")]


def rows_of(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def labelled(labels):
    model, names = building.yolo(), dict(zip(range(len(building.LABELS)), cycle(labels)))
    onnx.helper.set_model_props(model, {each.key: each.value for each in model.metadata_props} | {"names": repr(names)})
    return building.saved(model, Path("labelled.onnx"))


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_photographs(Path("photos"), NAMES)


def exported(model, *arguments, formats=PATHS):
    """Gives the lines of JSON."""
    result = predict(model, *arguments, "--json", *export_flags("out", formats))
    assert result.exit_code == 0, result.stderr
    return list(map(json.loads, result.stdout.splitlines()))


def annotations(images, categories, sides=(90, 120)):
    size = dict(zip(("height", "width"), sides, strict=True))
    truth = {
        "images": [{"id": number, "file_name": name, **size} for name, number in images.items()],
        "categories": [{"id": number, "name": name} for name, number in categories.items()],
    }
    Path("truth.json").write_text(json.dumps(truth | {"annotations": [], "info": {}}))
    return "truth.json"


def test_every_format_has_what_the_replies_have(model, photos):
    lines = exported(model, photos)
    found = [(line["file"], each) for line in lines for each in line["predictions"]]
    boxes = np.array([each["box"] for _, each in found])
    assert len(boxes) > 2 * len(NAMES)

    results = COCO(annotations(dict(zip(NAMES, (7, 8, 9), strict=True)), {})).loadRes("out/results.json").anns.values()
    np.testing.assert_allclose(
        [each["bbox"] for each in results], np.c_[boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], atol=0.01
    )
    expected = [(int(Path(file).stem), each["class"]) for file, each in found]
    assert [(each["image_id"], each["category_id"]) for each in results] == expected

    rows = rows_of("out/results.csv")
    assert [(row["file"], row["label"]) for row in rows] == [(file, each["label"]) for file, each in found]
    np.testing.assert_allclose(
        [[float(row[key]) for key in ("x1", "y1", "x2", "y2")] for row in rows], boxes, atol=0.01
    )

    labels = np.vstack([np.loadtxt(Path("out/labels", name).with_suffix(".txt"), ndmin=2) for name in NAMES])
    corners = np.c_[labels[:, 1:3] - labels[:, 3:] / 2, labels[:, 1:3] + labels[:, 3:] / 2]
    np.testing.assert_allclose(corners * [120, 90, 120, 90], boxes, atol=0.01)
    assert labels[:, 0].tolist() == [each["class"] for _, each in found]

    best = lines[-1]["predictions"][0]
    left, top, right, bottom = *np.floor(best["box"][:2]), *np.ceil(best["box"][2:])
    with Image.open(f"out/crops/{best['label']}/deep/000009_1.jpg") as crop:
        assert crop.size == (right - left, bottom - top)
    assert len(list(Path("out/crops").rglob("*.jpg"))) == (boxes[:, 2:] > boxes[:, :2]).all(axis=1).sum()


def test_an_image_with_nothing_in_it(model, photos):
    exported(model, photos, "--param", "score_threshold=1")
    assert (json.loads(Path("out/results.json").read_text()), rows_of("out/results.csv")) == ([], [])
    assert Path("out/labels/8.txt").read_text() == ""


def test_coco_takes_its_ids_from_annotations(photos):
    model = labelled(["cat", "dog"])
    truth = annotations(dict(zip(NAMES, (30, 20, 10), strict=True)), {"dog": 18, "cat": 17})
    lines = exported(model, photos, "--annotations", truth, formats=["coco"])
    results = COCO(truth).loadRes("out/results.json")
    for line, image in zip(lines, (30, 20, 10), strict=True):
        for own, read in zip(line["predictions"], results.imgToAnns[image], strict=True):
            assert results.cats[read["category_id"]]["name"] == own["label"]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-2+3", "@SUM(A1)", " =1", "\t=1", "\uff1d1+1"])
def test_what_starts_like_a_formula_stays_text(text):
    write_photographs(Path(), [name := f"{text}.jpg"])
    exported(labelled([text]), f"./{name}", formats=["csv"])
    assert {(row["file"], row["label"]) for row in rows_of("out/results.csv")} == {(f"'{name}", f"'{text}")}


@pytest.mark.parametrize(("label", "folder"), [("../../up", "_._.._up"), ("con", "_con"), ("..", "__")])
def test_a_label_is_no_path(photos, label, folder):
    exported(labelled([label]), photos, formats=["crops"])
    assert {each.name for each in Path("out/crops").iterdir() if each.is_dir()} == {folder}
    assert {each.name for each in Path().iterdir()} == {"photos", "out", "labelled.onnx"}


def test_a_tracked_video(model):
    lines = exported(model, write_video("door.mp4", 7), "--track", "--every", "3")
    assert [(each["frame"], each["seconds"]) for each in lines] == [(0, 0), (3, 0.3), (6, 0.6)]
    expected = [(line["frame"], each["track"]) for line in lines for each in line["predictions"]]
    assert [(int(row["frame"]), int(row["track"])) for row in rows_of("out/results.csv")] == expected
    assert {name for name in contents_of(Path("out/labels")) if name[0] != "."} == {
        f"door.mp4/00000{number}.txt" for number in (0, 3, 6)
    }


def test_a_second_run_leaves_no_crop_of_the_first(model, photos):
    exported(model, photos)
    exported(model, photos, "--param", "max_detections=1")
    assert len(list(Path("out/crops").rglob("*.jpg"))) == len(rows_of("out/results.csv")) == len(NAMES)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--export", "voc=out"], "Its formats are coco, yolo, csv, crops"),
        (["--export", "csv="], "needs a path"),
        (["--export", "csv=photos/8.png"], "which is an input"),
        (["--export", "csv=photos"], "takes a regular file"),
        (["--export", "yolo=photos/8.png"], "takes a folder"),
        (["--export", "crops=photos"], "a folder of its own"),
        (["--export", "csv=out", "--export", "coco=./out"], "twice"),
        (["--export", "csv=kept.csv", "--resume"], "the record of what it has, is gone"),
        (["--export", "csv=kept.csv", "--param", "nonsense=1"], "nonsense"),
        (["--resume"], "needs one of those"),
        (["--track"], "no input is one"),
    ],
)
def test_a_refusal_changes_nothing(model, photos, flags, cause):
    Path("kept.csv").write_text("a day's work")
    before, result = contents_of(Path()), predict(model, photos, *flags)
    assert result.exit_code != 0
    assert cause in result.stderr
    assert contents_of(Path()) == before


def test_a_classifier_has_rows_and_no_boxes(photos):
    model, flags = building.saved(building.classifier(), Path("kinds.onnx")), ("--param", "preset=imagenet")
    lines = exported(model, photos, *flags, formats=["csv"])
    assert len(rows_of("out/results.csv")) == sum(len(each["predictions"]) for each in lines) > 0
    assert "cannot hold what the task classify" in predict(model, photos, *flags, "--export", "yolo=labels").stderr


def test_a_resumed_run_does_only_what_is_new_or_failed_or_gone(model, photos):
    (photos / "bad.jpg").write_bytes(b"")
    assert predict(model, photos, *export_flags("out")).exit_code == 1
    write_photographs(photos, ["bad.jpg", "new.jpg"])
    Path("out/labels/8.txt").unlink()
    files = [each["file"] for each in exported(model, photos, "--resume")]
    assert files == ["photos/8.png", "photos/bad.jpg", "photos/new.jpg"]
    assert exported(model, photos.resolve(), "--resume") == []
    rows = [tuple(row.values()) for row in rows_of("out/results.csv")]
    assert len(set(rows)) == len(rows) == len(json.loads(Path("out/results.json").read_text()))
    other = predict(model, photos, *export_flags("out"), "--resume", "--param", "score_threshold=0.5")
    assert "its params was {}" in other.stderr


def killed_after(lines, model, *arguments):
    command = [sys.executable, "-m", "clserve", "predict", model, "--json", "--resume", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert all(process.stdout.readline() for _ in range(lines))
        process.kill()
    # It was still at work, since the lines that it had left to print do not fit in a pipe.
    assert process.returncode < 0


def test_a_run_that_is_killed_and_resumed_writes_the_same_files(model, photos, cpu, monkeypatch):
    """On a CPU, since a GPU's last digits depend on which photographs share a batch."""
    monkeypatch.setenv("CLSERVE_DEVICE", str(cpu.device))
    write_photographs(photos, [f"more/{number}.jpg" for number in range(60)])
    write_video(photos / "more/3.mp4", 20)
    write_video(photos / "more/z.mp4", 60)

    def flags(folder):
        return photos, "--track", "-o", f"{folder}/drawn", *export_flags(folder)

    assert predict(model, *flags("whole")).exit_code == 0
    for lines in (1, 30, 25):
        killed_after(lines, model, *flags("resumed"))
    assert "done by an earlier run" in predict(model, *flags("resumed"), "--resume").stderr
    whole, resumed = contents_of(Path("whole")), contents_of(Path("resumed"))
    assert whole.keys() == resumed.keys()
    assert [name for name in whole if whole[name] != resumed[name]] == []


@pytest.mark.parametrize("lost", [0, 1, 100])
def test_embeddings_are_resumed_from_wherever_they_were_cut_off(photos, lost):
    model = embedders.written(Path("clip"), embedders.clip(), embedders.clip_files())
    predict(model, photos, "-o", "whole/rows.npy")
    predict(model, photos / NAMES[0], photos / NAMES[1], "-o", "resumed/rows.npy")
    Path("resumed/rows.npy").write_bytes(
        (content := Path("resumed/rows.npy").read_bytes())[: max(len(content) - lost, 128)]
    )
    assert predict(model, photos, "-o", "resumed/rows.npy", "--resume").exit_code == 0
    assert Path("resumed/rows.txt").read_text() == Path("whole/rows.txt").read_text()
    np.testing.assert_allclose(np.load("resumed/rows.npy"), np.load("whole/rows.npy"), atol=1e-6)
