"""`clserve evaluate`.

The detectors made here find the same three objects in every photograph, so each figure can be worked out on paper.
COCO's AP is the mean of the best precision at or beyond each of 101 recalls, over the IoUs 0.5, 0.55, ..., 0.95.
"""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import ExifTags, Image
from pycocotools import mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from typer.testing import CliRunner

from clserve import Client, SetupError
from clserve.cli import app
from clserve.evaluation.classes import match_classes
from clserve.evaluation.formats import read_dataset
from tests.models import building
from tests.serving import running_server

WIDTH, HEIGHT = 128, 96
# As x, y, width and height in the photograph. The second dog is found only at a low threshold.
PERSON, DOG, FAINT_DOG = [16, 16, 32, 40], [64, 8, 40, 24], [64, 56, 40, 24]
FOUND = [(PERSON, 0, 0.9), (DOG, 4, 0.8), (FAINT_DOG, 4, 0.002)]
POINTS = [(24, 24), (40, 48)]
# The person in a.png overlaps the one found by 32 / 44, which passes five of the ten IoUs, and b.png has none.
# The dogs come in the order: miss, hit, hit, miss. So the best precision is 2/3 at every recall.
OBJECTS = {"a.png": [("person", [16, 16, 44, 40]), ("dog", FAINT_DOG)], "b.png": [("dog", DOG)]}
EXPECTED = {"images": 2, "map": (0.5 + 2 / 3) / 2, "map50": (1 + 2 / 3) / 2, "classes": {"person": 0.5, "dog": 2 / 3}}
NAMES = list(building.LABELS.values())
CLASSES = ["tench, Tinca tinca", "great white shark", "crane", "N/A", "N/A", "crane", "Café"]
# Where each class comes in the classifier's order, for a photograph of each colour.
RANKS = {"red": [1, 2, 3, 4, 7, 6, 5], "lime": [6, 1, 7, 3, 4, 2, 5], "blue": [5, 6, 7, 2, 3, 1, 4]}


def detector(folder, task):
    """A photograph is halved for its input of 64 by 64, and starts 8 rows down."""
    build, head = building.Builder(), np.zeros((4 + len(NAMES), 16))
    for column, ((x, y, width, height), number, score) in enumerate(FOUND):
        head[:4, column] = (x + width / 2) / 2, (y + height / 2) / 2 + 8, width / 2, height / 2
        head[4 + number, column] = score
    points = [value for x, y in POINTS for value in (x / 2, y / 2 + 8, 1)]
    rest = {"detect": [], "obb": [0], "segment": [1] * 32, "pose": points}[task]
    head = np.concatenate([head, np.tile(np.reshape(rest, (-1, 1)), 16)])
    zero = build.Mul(build.ReduceMean(build.input("images", [1, 3, 64, 64]), keepdims=0), 0.0)
    outputs = {"output0": build.Add(zero, head[None])}
    if task == "segment":
        # Each mask fills its box.
        outputs["output1"] = build.Add(zero, np.ones((1, 32, 16, 16)))
    metadata = {"task": task, "names": repr(building.LABELS), "imgsz": "[64, 64]", "kpt_shape": "[2, 3]"}
    return building.saved(build.model(outputs, metadata), folder / f"{task}.onnx")


def classifier(path, params=None, **description):
    """Its logits are so far apart that a softmax makes all but the first 0."""
    build = building.Builder()
    colour = build.Flatten(build.GlobalAveragePool(build.input("images", [1, 3, 8, 8])))
    building.saved(build.model({"logits": build.MatMul(colour, -200.0 * np.array([*RANKS.values()]))}), path)
    description |= {"head": "classify", "params": {"mean": 0, "std": 255} | (params or {})}
    path.with_suffix(".yaml").write_text(json.dumps(description))
    return path


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {task: detector(folder, task) for task in ("detect", "segment", "pose", "obb")} | {
        "classify": classifier(folder / "classify.onnx", labels=CLASSES)
    }


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode())
    return path


def photograph(path, colour="red", size=(WIDTH, HEIGHT), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path, **options)


def coco(folder, objects=OBJECTS):
    """Writes the photographs. An object is its name, its box, and perhaps more fields."""
    names = dict.fromkeys(name for each in objects.values() for name, *_ in each)
    ids = {name: 3 + 7 * place for place, name in enumerate(names)}
    document = {"images": [], "annotations": [], "categories": [{"id": ids[name], "name": name} for name in ids]}
    for number, (file_name, own) in enumerate(objects.items(), 1):
        photograph(folder / file_name)
        document["images"].append({"id": number, "file_name": file_name, "width": WIDTH, "height": HEIGHT})
        for name, box, *more in own:
            annotation = {"id": len(document["annotations"]), "image_id": number, "category_id": ids[name], "bbox": box}
            document["annotations"].append(annotation | dict(*more))
    return document


def coco_file(folder, objects=OBJECTS):
    return write(folder / "instances.json", json.dumps(coco(folder, objects)))


def outline(box):
    x, y, width, height = box
    return [x, y, x + width, y, x + width, y + height, x, y + height]


def fractions(coordinates):
    return " ".join(str(value / (WIDTH, HEIGHT)[place % 2]) for place, value in enumerate(coordinates))


def box_row(name, box):
    x, y, width, height = box
    return f"{NAMES.index(name)} {fractions([x + width / 2, y + height / 2, width, height])}"


def polygon_row(name, box):
    return f"{NAMES.index(name)} {fractions(outline(box))}"


def ultralytics(root, keys="val: images/val", images="images/val", labels="labels/val", row=box_row):
    for name, own in OBJECTS.items():
        photograph(root / images / name)
        write((root / labels / name).with_suffix(".txt"), "".join(f"{row(*each)}\n" for each in own))
    return write(root / "data.yaml", f"names: {json.dumps(NAMES)}\n{keys}\n")


def run(*arguments):
    return CliRunner().invoke(app, ["evaluate", *map(str, arguments)], catch_exceptions=False)


def scores(*arguments, warning=None):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    assert warning in result.stderr if warning else not result.stderr
    return json.loads(result.stdout)


def refusal(*arguments):
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    return result.stderr


def about(expected):
    return {key: pytest.approx(value, abs=1e-12) for key, value in expected.items()}


def test_average_precision_of_a_coco_file(models, tmp_path):
    """Its first annotation has the id 0, its categories have gaps, and it has no area, iscrowd or info."""
    assert scores(models["detect"], coco_file(tmp_path)) == about(EXPECTED)


def test_the_table_keeps_names_as_text(models, tmp_path):
    name = "[red]\x1b[2Jdog"
    data = coco_file(tmp_path, {"a.png": [OBJECTS["a.png"][0], (name, DOG)]})
    result = run(models["detect"], data, "--param", f"labels={json.dumps([*NAMES[:4], name])}")
    assert result.stdout.splitlines() == [
        "Class              Box AP",
        "person              0.500",
        "[red]?[2Jdog        1.000",
        "",
        "mAP 0.50:0.95       0.750",
        "mAP 0.50            1.000",
        "Images                  1",
    ]


def test_a_name_that_the_output_cannot_encode(models, tmp_path):
    data, labels = coco_file(tmp_path, {"a.png": [("犬", DOG)]}), f"labels={json.dumps([*NAMES[:4], '犬'])}"
    runner, command = CliRunner("cp1252"), ["evaluate", str(models["detect"]), str(data), "--param", labels]
    assert runner.invoke(app, command).stdout.splitlines()[1].split() == ["?", "1.000"]
    assert json.loads(runner.invoke(app, [*command, "--json"]).stdout)["classes"] == about({"犬": 1})


def test_it_agrees_with_pycocotools(tmp_path):
    model, random = building.saved(building.yolo(), tmp_path / "yolo.onnx"), np.random.default_rng(0)
    images, annotations, results = [], [], []
    with Client.local(models=model) as client:
        for number in (30, 4, 200, 17, 9):
            # Some photographs are alike, so that their scores tie.
            pixels = building.photograph(90, 120, number % 2)
            Image.fromarray(pixels).save(tmp_path / f"{number}.png")
            images.append({"id": number, "file_name": f"{number}.png", "width": 120, "height": 90})
            for each in client.predict("yolo", pixels, {"score_threshold": 0.001}).predictions:
                left, top, right, bottom = each["box"]
                entry = {"image_id": number, "category_id": 90 - each["class"]}
                results.append(
                    entry | {"bbox": (box := [left, top, right - left, bottom - top]), "score": each["score"]}
                )
                if number != 17 and random.random() < 0.5:
                    entry |= {"id": len(annotations) + 1, "iscrowd": int(random.random() < 0.1), "area": 50}
                    annotations.append(entry | {"bbox": (box * random.uniform(0.9, 1.1, 4)).tolist()})
    categories = [{"id": 90 - number, "name": name} for number, name in building.LABELS.items()]
    document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    truth = COCO(data := write(tmp_path / "instances.json", json.dumps(document)))
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    found = scores(model, data)
    assert 0.05 < found["map"] < found["map50"] < 0.95
    assert [found["map"], found["map50"]] == evaluation.stats[:2].tolist()
    by_class = evaluation.eval["precision"][..., 0, -1].mean(axis=(0, 1))
    assert found["classes"] == about({name: ap for name, ap in zip(NAMES[::-1], by_class, strict=True) if ap >= 0})


@pytest.mark.parametrize(("first", "expected"), [([], 0.5), ([("dog", [60, 0, 60, 40], {"iscrowd": 1})], 1)])
def test_what_is_found_in_an_empty_image_is_wrong_but_not_in_a_crowd(models, tmp_path, first, expected):
    data = coco_file(tmp_path, {"a.png": first, "b.png": [("dog", DOG)]})
    assert scores(models["detect"], data)["classes"] == about({"dog": expected})


def test_the_threshold_is_low_unless_it_is_given(tmp_path):
    model, data = detector(tmp_path, "detect"), coco_file(tmp_path)
    write(model.with_suffix(".yaml"), "params: {score_threshold: {dog: 0.85}}")
    assert scores(model, data) == about(EXPECTED)
    # A miss and a hit: the precision is 1/2 at the 51 recalls up to 1/2.
    assert scores(model, data, "--param", "score_threshold=0.5")["classes"]["dog"] == pytest.approx(0.5 * 51 / 101)
    assert scores(model, data, "--param", "score_threshold=0.95")["map"] == 0
    found = scores(model, data, "--param", "max_detections=1", warning="max_detections cut the predictions short in 2")
    assert found["classes"] == about({"person": 0.5, "dog": 0})


def test_a_roboflow_export_from_windows(models, tmp_path):
    document = coco(tmp_path)
    document["categories"] += [{"id": 0, "name": "dog", "supercategory": "none"}, {"id": 1, "name": "my-pets"}]
    for each in document["images"]:
        each |= {"file_name": f"C:\\data\\{each['file_name']}", "id": f"image {each['id']}"}
    for each in document["annotations"]:
        each |= {"image_id": f"image {each['image_id']}", "id": "x", "category_id": str(each["category_id"])}
        each |= {"bbox": list(map(str, each["bbox"])), "segmentation": [], "iscrowd": False}
    write(tmp_path / "_annotations.coco.json", "\ufeff" + json.dumps(document, indent=1).replace("\n", "\r\n"))
    write(tmp_path / "notes.json", "{}")
    assert scores(models["detect"], tmp_path) == about(EXPECTED)


@pytest.mark.parametrize(
    ("file", "images"),
    [
        ("annotations/instances_val2017.json", "val2017"),
        ("annotations/person_keypoints_val2017.json", "images/val2017"),
        ("annotations/instances_default.json", "images"),
        ("labels.json", "data"),
    ],
)
def test_where_the_images_of_a_coco_file_are_looked_for(tmp_path, file, images):
    data = write(tmp_path / file, json.dumps(coco(tmp_path / images)))
    photograph(tmp_path / "a.png")
    for given in (data, tmp_path):
        assert [each.path for each in read_dataset(given, None).images] == [tmp_path / images / n for n in OBJECTS]


def test_images_elsewhere_and_several_annotation_files(models, tmp_path):
    text = json.dumps(coco(tmp_path / "elsewhere"))
    data, other = write(tmp_path / "val.json", text), write(tmp_path / "train.json", text)
    assert "give it with --images" in refusal(models["detect"], data)
    assert f"Give one of them: {other}, {data}" in refusal(models["detect"], tmp_path)
    assert scores(models["detect"], data, "--images", tmp_path / "elsewhere") == about(EXPECTED)


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("images", {"id": 1}, "several images have the id '1'"),
        ("annotations", {"category_id": 4}, "category_id '4', which no category has"),
        ("annotations", {"bbox": [1, 2, -3, 4]}, r"annotations\[1\].bbox\[2\] is -3"),
        ("annotations", {"bbox": [1, 2, 3, 4, 0.5]}, r"annotations\[1\].bbox is a list of 5"),
        ("annotations", {"bbox": [1, 2, 3, float("nan")]}, r"annotations\[1\].bbox\[3\]"),
    ],
)
def test_a_faulty_coco_file_is_refused(tmp_path, key, change, message):
    (document := coco(tmp_path))[key][1] |= change
    with pytest.raises(SetupError, match=message):
        read_dataset(write(tmp_path / "instances.json", json.dumps(document)), None)


def test_annotations_of_unlisted_images_are_reported(models, tmp_path):
    (document := coco(tmp_path))["images"].pop()
    found = scores(models["detect"], write(tmp_path / "a.json", json.dumps(document)), warning="image_id '2'")
    assert found["classes"] == about({"person": 0.5, "dog": 0.5})


def test_what_is_no_dataset_is_refused(tmp_path):
    photograph(tmp_path / "photos/a.png")
    for data, message in (
        (tmp_path / "nothing", "does not exist"),
        (tmp_path / "photos", "no subfolders with images"),
        (tmp_path / "photos/a.png", "is not a COCO .json file"),
        (write(tmp_path / "results.json", "[]"), "is no COCO annotation file"),
        (write(tmp_path / "model.yaml", "head: classify"), "needs the key names"),
        (coco_file(tmp_path, {"a.png": []}), "no annotated objects"),
    ):
        assert message in refusal("unread.onnx", data)


def test_an_image_that_cannot_be_scored_is_named(models, tmp_path):
    data, path = coco_file(tmp_path), tmp_path / "b.png"
    path.unlink()
    assert f"Missing 1 of the 2 images: {path}" in refusal("unread.onnx", data)
    write(path, "\0")
    assert f"{path}: This is not an image" in refusal(models["detect"], data)
    photograph(path, size=(64, 48))
    assert f"{path} is 64x48 when upright, but was annotated at 128x96. Use the" in refusal(models["detect"], data)
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    photograph(path, format="JPEG", exif=exif)
    assert f"{path} is 96x128 when upright, but was annotated at 128x96. Its EXIF" in refusal(models["detect"], data)
    photograph(path, size=(HEIGHT, WIDTH), format="JPEG", exif=exif)
    assert scores(models["detect"], data) == about(EXPECTED)


def test_a_class_that_the_model_lacks_is_refused_unless_others_are_chosen(models, tmp_path):
    model, data = models["detect"], coco_file(tmp_path, OBJECTS | {"c.png": [("bike", DOG)]})
    message = refusal(model, data)
    assert "no class named 'bike'. Its labels that the dataset lacks are 'bicycle'" in message
    assert message.endswith("""--param 'classes=["person", "dog"]'\n""")
    found = scores(model, data, "--param", 'classes=["person", "dog"]', warning="leaves out the dataset's 'bike'")
    assert (found["images"], found["classes"]) == (3, about({"person": 0.5, "dog": 0.5}))
    assert "no class named 'bike'" in refusal(model, data, "--param", "classes=person,bicycle")
    labels = write(tmp_path / "labels.txt", "Person\nbike\nlight\n7\nDOG\n")
    assert scores(model, data, "--param", f"labels={labels}")["classes"] == about(
        {"person": 0.5, "dog": 0.5, "bike": 0}
    )


def test_classes_that_a_description_drops_are_not_scored_as_missed(tmp_path):
    write((model := detector(tmp_path, "detect")).with_suffix(".yaml"), "params: {classes: [4]}")
    assert scores(model, coco_file(tmp_path), warning="leaves out the dataset's 'person'")["map"] == pytest.approx(
        2 / 3
    )


def test_a_detector_with_no_names_is_not_matched_by_position(tmp_path):
    model = building.saved(building.yolo(metadata=False), tmp_path / "bare.onnx")
    assert "its labels are class numbers" in refusal(model, ultralytics(tmp_path))
    named = scores(model, tmp_path / "data.yaml", "--param", f"labels={json.dumps(NAMES)}")["classes"]
    numbered = scores(model, write(tmp_path / "data.yaml", "nc: 5\nval: images/val"))["classes"]
    assert numbered == {"0": named["person"], "4": named["dog"]}


def test_a_detector_that_runs_only_with_parameters_needs_its_labels_among_them(tmp_path):
    onnx.helper.set_model_props(network := onnx.load(model := detector(tmp_path, "detect")), {})
    given = building.saved(network, model), coco_file(tmp_path), "--param", "head=yolo_detect"
    assert "Give --param labels=FILE too" in refusal(*given)
    assert scores(*given, "--param", f"labels={json.dumps(NAMES)}") == about(EXPECTED)


def test_a_model_of_the_wrong_task_is_refused(models, tmp_path):
    data = coco_file(tmp_path / "coco")
    photograph(tmp_path / "folders/dog/a.png")
    assert "the task of classify is classify" in refusal(models["classify"], data)
    assert "the task of detect is detect" in refusal(models["detect"], tmp_path / "folders")
    assert "rotated boxes" in refusal(models["obb"], data)


def test_masks(models, tmp_path):
    """The person's mask is 28 of the 32 columns found, which passes eight IoUs. The boxes are all exact."""
    pixels = np.zeros((HEIGHT, WIDTH), np.uint8, order="F")
    pixels[8:32, 64:104] = 1
    edges = np.flatnonzero(np.diff(np.roll(pixels, 48, axis=0).ravel("F"), prepend=1, append=1))
    objects = [
        ("person", PERSON, {"segmentation": [[1, 1, 2, 2], outline([16, 16, 28, 40])]}),
        ("dog", DOG, {"segmentation": {"size": [HEIGHT, WIDTH], "counts": mask.encode(pixels)["counts"].decode()}}),
        ("dog", FAINT_DOG, {"segmentation": {"size": [HEIGHT, WIDTH], "counts": np.diff(edges).tolist()}}),
    ]
    found = scores(models["segment"], data := coco_file(tmp_path, {"a.png": objects}))
    boxes = {"images": 1, "map": 1, "map50": 1, "classes": {"person": 1, "dog": 1}}
    assert found == about(boxes | {"mask_map": 0.9, "mask_map50": 1, "mask_classes": {"person": 0.8, "dog": 1}})
    assert "person              1.000       0.800" in run(models["segment"], data).stdout
    objects[1][2]["segmentation"]["size"] = [WIDTH, HEIGHT]
    assert "does not have the image's size" in refusal(models["segment"], coco_file(tmp_path, {"a.png": objects}))
    objects[1][2]["segmentation"] = [[]]
    found = scores(models["segment"], coco_file(tmp_path, {"a.png": objects}), warning="1 of the 3 objects have none")
    assert found == about(boxes)


def test_keypoints(models, tmp_path):
    """The one labelled point is 24 pixels off. With sigmas of 1/2, OKS is exp(-24² / 2000) = 0.7498: five pass."""
    person = {"keypoints": [24, 48, 2, 0, 0, 0], "area": 1000}
    data = coco_file(tmp_path, {"a.png": [("person", PERSON, person), ("dog", DOG)]})
    found = scores(models["pose"], data)
    assert [found[key] for key in ("map", "keypoint_map", "keypoint_map50")] == pytest.approx([1, 0.5, 1])
    assert "dog                 1.000           -" in run(models["pose"], data).stdout
    person["keypoints"] += [0, 0, 0]
    data = coco_file(tmp_path, {"a.png": [("person", PERSON, person)]})
    assert "gives 2 keypoints, but the dataset has 3" in refusal(models["pose"], data)
    assert scores(models["pose"], coco_file(tmp_path), warning="Keypoints are not scored") == about(EXPECTED)


@pytest.mark.parametrize(
    ("depth", "points"), [(3, f"{fractions([24, 30])} 2 0 0 0"), (2, f"{fractions([24, 30])} -1 -1")]
)
def test_keypoint_rows(models, tmp_path, depth, points):
    """6 pixels off, in 0.53 of the box, with a sigma of 0.2: exp(-36 / (0.32 * 678.4)) = 0.847, so seven pass."""
    photograph(tmp_path / "images/a.png")
    write(tmp_path / "labels/a.txt", f"{box_row('person', PERSON)} {points}")
    keys = f"val: images\nnames: [person]\nkpt_shape: [2, {depth}]\nkpt_oks_sigmas: [0.2, 0.2]"
    found = scores(models["pose"], write(tmp_path / "data.yaml", keys))
    assert (found["map"], found["keypoint_map"]) == pytest.approx((1, 0.7))


def test_an_ultralytics_dataset_from_windows(models, tmp_path):
    data = ultralytics(tmp_path)
    names = "".join(f"  {number}: {name}\n" for number, name in building.LABELS.items())
    write(data, f"val: images\\val\nnames:\n{names}download: open({str(tmp_path / 'ran')!r}, 'w')\n")
    for path in (data, *tmp_path.glob("labels/val/*")):
        # A repeated row counts once.
        text = path.read_text() * (1 if path == data else 2)
        write(path, "\ufeff" + text.replace("\n", " \r\n\r\n"))
    write(tmp_path / "images/val/._a.png", "macOS's metadata")
    assert scores(models["detect"], data) == about(EXPECTED)
    (tmp_path / "images").rename(tmp_path / "moved")
    assert f"are not at {tmp_path / 'images/val'}" in refusal(models["detect"], data)
    assert not (tmp_path / "ran").exists()


def test_polygon_rows_give_boxes_and_masks(models, tmp_path):
    masks = {f"mask_{key}": EXPECTED[key] for key in ("map", "map50", "classes")}
    assert scores(models["segment"], ultralytics(tmp_path, row=polygon_row)) == about(EXPECTED | masks)


@pytest.mark.parametrize(
    ("keys", "images", "labels"),
    [
        ("val: ../valid/images", "valid/images", "valid/labels"),
        ("path: inner\nval: [images/val, images]", "inner/images/val", "inner/labels/val"),
        ("path: other\nval: images", "../datasets/other/images", "../datasets/other/labels"),
        ("path: /content/pets\nvalidation: images", "images/deep/images/er", "images/deep/labels/er"),
        ("val: together", "together", "together"),
        ("val: lists/val.txt", "lists/images", "lists/labels"),
    ],
)
def test_where_the_images_of_a_data_yaml_are(tmp_path, monkeypatch, keys, images, labels):
    monkeypatch.chdir(tmp_path)
    (root := tmp_path / "pets").mkdir()
    write(root / "lists/val.txt", "\ufeff./images/a.png\r\n\r\npets\\lists\\images\\b.png\r\n")
    dataset = read_dataset(ultralytics(root, keys, images, labels), None)
    assert [(each.path, [own.label for own in each.annotations]) for each in dataset.images] == [
        ((root / images / name).resolve(), [label for label, _ in own]) for name, own in OBJECTS.items()
    ]


def test_a_data_yaml_with_two_meanings_or_a_lost_image_is_refused(tmp_path, monkeypatch):
    data = ultralytics(tmp_path / "pets", "path: .\nval: images/val")
    monkeypatch.chdir(ultralytics(tmp_path / "other").parent)
    assert "val could mean" in refusal("unread.onnx", data)
    assert read_dataset(data, tmp_path / "other/images/val").images[0].path == tmp_path / "other/images/val/a.png"
    write(tmp_path / "val.txt", "./images/val/a.png\n./images/val/c.png")
    assert f"images: {tmp_path / 'images/val/c.png'}" in refusal("unread.onnx", ultralytics(tmp_path, "val: val.txt"))


def test_an_image_with_no_label_file_has_no_objects(models, tmp_path):
    data = ultralytics(tmp_path)
    photograph(tmp_path / "images/val/0.png")
    found = scores(models["detect"], data, warning="1 of the 3 images count as having no objects")
    # The person is now the second of three, and the dogs the third and fifth of six.
    assert (found["images"], found["classes"]) == (3, about({"person": 0.25, "dog": 0.4}))
    write(tmp_path / "labels/val/lost.txt", "")
    assert "lost.txt" in read_dataset(data, None).warnings[1]
    (tmp_path / "labels").rename(tmp_path / "annotations")
    assert f"would be {tmp_path / 'labels/val/0.txt'}" in refusal(models["detect"], data)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("5 0.5 0.5 0.1 0.1", "has the class 5"),
        ("0 64 48 10 10", "outside 0 to 1"),
        ("0 0.5 0.5 nan 0.1", "outside 0 to 1"),
        ("0 0,5 0,5 0,1 0,1", "a point for decimals"),
        ("0 0.5 0.5 0.1 0.1 0.9", "neither a class and a box"),
        ("0 0.5 0.5 0.1 0.1 0.5 0.5 2", "need the key kpt_shape"),
    ],
)
def test_a_faulty_row_is_named(tmp_path, row, message):
    data = ultralytics(tmp_path)
    write(tmp_path / "labels/val/b.txt", f"\n{row}")
    with pytest.raises(SetupError, match=rf"Line 2 of .*b\.txt.*{message}"):
        read_dataset(data, None)


def class_folders(root, names=("tench", "Great_White_Shark", "cafe\u0301")):
    """The right class comes 1st, 6th and 5th for the tench; 2nd and 1st for the shark; and 4th for the café."""
    files = ["a.png", "b.PNG", "2024/June/a.png", "a.png", "b.bmp", "a.png"]
    colours = ["red", "lime", "blue", "red", "lime", "blue"]
    for place, name, colour in zip([0, 0, 0, 1, 1, 2], files, colours, strict=True):
        photograph(root / names[place] / name, colour)
    for name in (f"{names[0]}/._a.png", f"{names[0]}/.thumbnails/a.png", f"{names[0]}/Thumbs.db", "empty/notes.json"):
        write(root / name, "no image")
    return root


ACCURACY = {"images": 6, "top1": 2 / 6, "top5": 5 / 6}


def test_accuracy_whatever_the_description_limits(tmp_path):
    model = classifier(tmp_path / "fish.onnx", {"top_k": 1, "score_threshold": 0.5}, labels=CLASSES)
    assert scores(model, data := class_folders(tmp_path / "val")) == ACCURACY
    assert " ".join(run(model, data).stdout.split()) == "Top-1 accuracy 0.333 Top-5 accuracy 0.833 Images 6"


def test_classes_with_one_label_are_one_class(models, tmp_path):
    photograph(tmp_path / "crane/third.png", "red")
    photograph(tmp_path / "crane/first.png", "blue")
    found = scores(models["classify"], tmp_path, warning="classes 2, 5 have one label")
    assert found == {"images": 2, "top1": 0.5, "top5": 1}


def test_chosen_classes_are_ranked_among_themselves(models, tmp_path):
    """Of these two, the tench comes first for red and blue."""
    chosen = "--param", "classes=[0, 1]"
    found = scores(models["classify"], class_folders(tmp_path), *chosen, warning="leaves out the dataset's 'cafe")
    assert found == {"images": 5, "top1": 3 / 5, "top5": 1}


def test_a_classifier_with_no_names(tmp_path):
    model = classifier(tmp_path / "bare.onnx")
    assert scores(model, class_folders(tmp_path / "numbers", "016")) == ACCURACY
    assert "no class named '7'" in refusal(model, class_folders(tmp_path / "from one", "127"))
    assert "its labels are class numbers" in refusal(model, class_folders(tmp_path / "names"))


def test_wordnet_ids_need_labels(models, tmp_path):
    ids = [f"n0144076{number}" for number in range(7)]
    data = class_folders(tmp_path / "val", [ids[0], ids[1], ids[6]])
    assert "These are WordNet ids. Give --param labels=FILE" in refusal(models["classify"], data)
    labels = write(tmp_path / "ids.txt", "\n".join(ids))
    assert scores(models["classify"], data, "--param", f"labels={labels}") == ACCURACY


def test_the_closest_spelling_decides():
    labels = ["Cardigan, Cardigan Welsh corgi", "cardigan", "missile", "projectile, missile", "a, pup", "b, pup"]
    labels = dict(enumerate(labels))
    names = ["Cardigan", "cardigan", "MISSILE", "projectile"]
    assert match_classes(names, labels, None).names == dict(enumerate(names))
    assert match_classes(["cardigan-welsh_corgi"], labels, None).names == {0: "cardigan-welsh_corgi"}
    with pytest.raises(SetupError, match="'pup' could be any of the model's labels 'a, pup', 'b, pup'"):
        match_classes(["pup"], labels, None)
    with pytest.raises(SetupError, match="'missile' and 'Missile' are both"):
        match_classes(["missile", "Missile"], labels, None)


def test_only_boxes_need_the_extra(models, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycocotools", None)
    monkeypatch.delitem(sys.modules, "clserve.evaluation.average_precision", raising=False)
    assert "pip install 'clserve[evaluate]'" in refusal(models["detect"], coco_file(tmp_path / "coco"))
    assert scores(models["classify"], class_folders(tmp_path / "val")) == ACCURACY


def test_a_server_gives_the_same_figures_and_a_terminal_gets_progress(models, tmp_path):
    with running_server("--models", models["detect"], "--models", models["classify"], "--api-key", "secret") as server:
        remote, data = ("--url", server.url, "--api-key", "secret"), coco_file(tmp_path / "coco")
        assert scores("classify", class_folders(tmp_path / "val"), *remote) == ACCURACY
        assert "did you mean 'detect'" in refusal("detekt", data, *remote)
        screen, terminal = os.openpty()
        command = [sys.executable, "-m", "clserve", "evaluate", "detect", data, "--json", *remote]
        environment = os.environ | {"TERM": "xterm"}
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=environment, timeout=120)
    os.close(terminal)
    with open(screen, "rb", buffering=0) as shown:
        assert b"Evaluating" in shown.read(2**16)
    assert json.loads(done.stdout) == about(EXPECTED)
