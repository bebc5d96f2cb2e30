"""Detectors as their users export them, against ONNX Runtime and against their own libraries."""

import json
import os
import shutil
import warnings
from contextlib import closing

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from PIL import Image, ImageOps

from benchmarks.frigate_client import FrigateClient
from clserve import Client, ServiceError
from tests.cameras.test_frigate import endpoint_of
from tests.models.building import saved, scales_of
from tests.peers.test_ultralytics_predictions import require_same_objects
from tests.serving import running_server

with warnings.catch_warnings(action="ignore"):
    from benchmarks.peers.detectors import EXPORTS, GREY, ISOLATED, SIDE, ULTRALYTICS, scenes

os.environ.setdefault("YOLO_OFFLINE", "1")
import ultralytics

pytestmark = pytest.mark.filterwarnings("ignore")

SCENES = scenes()
IMAGENET = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])


def cases(names):
    """An environment of its own takes minutes to make."""
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in ISOLATED)) for name in names]


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def with_flattened_columns(model):
    """As paddle2onnx squeezes them, ONNX Runtime fails on an image with exactly one box."""
    gathered = {node.input[0] for node in model.graph.node if node.op_type == "Gather"}
    model.graph.initializer.append(numpy_helper.from_array(np.array([-1]), "flat"))
    for node in (each for each in model.graph.node if each.op_type == "Squeeze" and each.output[0] in gathered):
        if not (node.attribute or node.input[1:]):
            node.op_type = "Reshape"
            node.input.append("flat")
    return model


def reference_of(name, path, folder):
    """A file of halves is computed in float32 here, while ONNX Runtime rounds to halves between some of its layers."""
    if name.startswith("paddle"):
        return saved(with_flattened_columns(onnx.load(path)), folder / path.name)
    if "half" not in name:
        return path
    model = onnx.load(path)
    for tensor in (each for each in model.graph.initializer if each.data_type == onnx.TensorProto.FLOAT16):
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for target in (each for node in model.graph.node for each in node.attribute if each.name == "to"):
        target.i = onnx.TensorProto.FLOAT if target.i == onnx.TensorProto.FLOAT16 else target.i
    del model.graph.value_info[:]
    return saved(model, folder / path.name)


def inputs_for(name, session, scene):
    """The other images of a batch are mirrored or upside down."""
    ports = {each.name: each for each in session.get_inputs()}
    image = next(each for each in ports.values() if len(each.shape) == 4)
    if name.startswith("paddle"):
        pixels = np.asarray(Image.fromarray(scene).resize((SIDE, SIDE)))
    else:
        size = (SIDE, SIDE + 32 * ("dynamic" in name))
        pixels = np.asarray(ImageOps.pad(Image.fromarray(scene), size, color=(GREY,) * 3))
    if image.type != "tensor(uint8)":
        pixels = pixels.astype(np.float32) / 255
        pixels = (pixels - IMAGENET[0]) / IMAGENET[1] if name in ("paddle-picodet", "paddle-ppyolo") else pixels
    count = image.shape[0] if isinstance(image.shape[0], int) else 1
    images = np.stack([pixels, pixels[:, ::-1], pixels[::-1], pixels[::-1, ::-1]][:count]).transpose(0, 3, 1, 2)
    others = {"im_shape": np.float32([[SIDE, SIDE]]), "scale_factor": np.float32([np.divide(SIDE, scene.shape[:2])])}
    return {image.name: np.ascontiguousarray(images)} | {key: others[key] for key in others.keys() & ports.keys()}


def rows_of(name, outputs):
    """Each image's rows, and the column of their scores. None for a file with no suppression in it."""
    if name == "yolo-nas-batch":
        _, boxes, scores, classes = outputs
        return np.dstack([boxes, scores, classes]), 4
    if name in ISOLATED:
        return outputs[0][None], 5 if name == "yolo-nas-flat" else 1
    return (outputs[0], 4) if "nms" in name else None


def count_of(name, outputs):
    if found := rows_of(name, outputs):
        return int((found[0][0, :, found[1]] > 0).sum())
    return int((outputs[-1 if "auxiliary" in name else 0][0, 4:84].max(axis=0) > 0.25).sum())


def has_few(counts):
    return any(0 < count < 12 for count in counts)


def require_none_few_and_many(counts):
    assert (min(counts), has_few(counts), max(counts) >= 20) == (0, True, True), counts


def until_few_are_found(scenes, counts):
    """The scenes, and then the fullest of them with its contrast bisected. The caller appends each one's count.

    An untrained network may go from no boxes to many within one step of the scenes' contrast.
    """
    yield from (scenes := list(scenes))
    fullest, low, high = scenes[np.argmax(counts)].astype(np.float32), 0, 1
    while not has_few(counts) and high - low > 1e-3:
        contrast = (low + high) / 2
        yield np.uint8(GREY + contrast * (fullest - GREY))
        low, high = (low, contrast) if counts[-1] else (contrast, high)


def assert_same_rows(found, expected, score):
    """Rounding may swap two rows whose scores are nearly level. A column holds one kind of value."""
    np.testing.assert_allclose(found[:, score], expected[:, score], atol=2e-4)
    if len(expected):
        scales = np.maximum(np.abs(expected).max(axis=0), 1)
        apart = np.abs((found[:, None] - expected) / scales).max(axis=2)
        assert max(apart.min(axis=0).max(), apart.min(axis=1).max()) < 2e-4


@pytest.mark.parametrize("name", cases(EXPORTS))
def test_agreement(zoo_file, tmp_path, name):
    session, counts = session_of(reference_of(name, zoo_file(name), tmp_path)), []
    with Client.local(models=zoo_file(name)) as client:
        for scene in until_few_are_found(SCENES.values(), counts):
            expected = session.run(None, inputs := inputs_for(name, session, scene))
            found = list(client.model(name, inputs).outputs.values())
            assert [(each.dtype, each.shape) for each in found] == [(each.dtype, each.shape) for each in expected]
            others = list(zip(found, expected, strict=True))
            if rows := rows_of(name, expected):
                for own, theirs in zip(rows_of(name, found)[0], rows[0], strict=True):
                    assert_same_rows(own, theirs, rows[1])
                others = others[:1] if name == "yolo-nas-batch" else others[1:]
            for own, theirs in others:
                scales = scales_of(theirs)
                if theirs.ndim > 2:
                    scales = np.maximum(scales.max(axis=2, keepdims=True), 1e-2)
                assert (np.abs(own - theirs) <= 2e-4 * scales).all()
            counts.append(count_of(name, expected))
    require_none_few_and_many(counts)


@pytest.mark.parametrize("name", ULTRALYTICS)
def test_the_objects_that_ultralytics_finds(zoo_file, tmp_path, name):
    """Its own predictor must be given a whole batch."""
    model, counts = ultralytics.YOLO(str(reference_of(name, zoo_file(name), tmp_path))), []
    copies = ULTRALYTICS[name][1].get("batch", 1)
    with Client.local(models=zoo_file(name)) as client:
        for scene in until_few_are_found(SCENES.values(), counts):
            images = [np.ascontiguousarray(scene[..., ::-1])] * copies
            theirs = model.predict(images, iou=0.45, retina_masks=True, imgsz=SIDE, device="cpu", verbose=False)[0]
            counts.append(len(ours := client.predict(name, scene).predictions))
            if ours or len(theirs):
                require_same_objects(ours, theirs)
    require_none_few_and_many(counts)


def test_yolov9_predicts_with_its_main_head(zoo_file):
    """The zoo's yolov9t has the weights of that head."""
    with Client.local(models=[zoo_file("yolov9t"), zoo_file("yolov9t-auxiliary")]) as client:
        expected, found = (client.predict(name, SCENES["astronaut-1.5"]) for name in ("yolov9t", "yolov9t-auxiliary"))
    assert len(expected.predictions) > 5
    np.testing.assert_allclose(table_of(found.predictions), table_of(expected.predictions), atol=1e-2)


def table_of(predictions):
    return np.reshape([[each["class"], each["score"], *each["box"]] for each in predictions], (-1, 6))


def own_findings(path):
    return {key: np.reshape(rows, (-1, 6)) for key, rows in json.loads(path.with_suffix(".json").read_text()).items()}


def are_among(rows, others, score, pixels):
    """An untrained network's box may be thousands of pixels wide, and its rounding grows with that."""
    sides = np.abs(rows[:, None, 2:]).max(axis=2, keepdims=True, initial=0)
    limits = [0.5, score, *[pixels] * 4] + 2e-4 * sides * [0, 0, 1, 1, 1, 1]
    return (np.abs(rows[:, None] - others) < limits).all(axis=2).any(axis=1)


@pytest.mark.parametrize("name", cases(name for name in ISOLATED if name.startswith("paddle")))
def test_the_objects_that_paddle_finds(zoo_file, name):
    counts = []
    with Client.local(models=zoo_file(name)) as client:
        assert client.predict(name, SCENES["astronaut-1.5"]).predictions[0]["label"].isalpha()
        for key, theirs in own_findings(zoo_file(name)).items():
            ours = table_of(client.predict(name, SCENES[key], {"score_threshold": 0}).predictions)
            assert len(ours) == len(theirs), key
            assert are_among(theirs, ours, 5e-3, 0.1).all(), key
            counts.append(len(ours))
    require_none_few_and_many(counts)


@pytest.mark.slow
def test_a_photograph_is_resized_as_paddle_does(zoo_file):
    noise = np.random.default_rng(0).integers(0, 256, (301, 97, 3), np.uint8)
    with Client.local(models=zoo_file("paddle-ppyoloe")) as client:
        stated = client.models()["paddle-ppyoloe"]["predict"]["params"]
        params = {name: stated[name] for name in ("input_size", "resize", "mean", "std")}
        found = client.primitive("prepare_image", {"image": noise}, params | {"letterbox": "stretch", "layout": "nhwc"})
    expected = cv2.resize(noise, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
    np.testing.assert_allclose(255 * found["output"][0], expected, atol=1.001)


@pytest.mark.parametrize("name", cases(["yolo-nas-flat", "yolo-nas-batch"]))
def test_the_objects_that_super_gradients_finds(zoo_file, name):
    """An export keeps only so many, and those of the first classes."""
    counts, most = [], 20 if name == "yolo-nas-flat" else 300
    with Client.local(models=zoo_file(name)) as client:
        with pytest.raises(ServiceError, match=r"Add `params: {letterbox: center}`"):
            client.predict(name, SCENES["astronaut-1"])
        for key, theirs in own_findings(zoo_file(name)).items():
            ours = table_of(client.predict(name, SCENES[key], {"letterbox": "center"}).predictions)
            # It undoes one gain on both axes, though the shorter side was rounded to whole pixels.
            exact = np.multiply(sides := SCENES[key].shape[1::-1], SIDE / max(sides))
            theirs[:, 2:] = (theirs[:, 2:] * np.tile(exact / exact.round(), 2)).clip(0, sides * 2)
            assert len(ours) == min(len(theirs), most), key
            assert are_among(ours, theirs, 1e-3, 0.1).all(), key
            counts.append(len(ours))
    require_none_few_and_many(counts)


@pytest.mark.slow
def test_yolo_nas_through_frigates_protocol(zoo_file, cache_folder, tmp_path):
    """Frigate uploads the file, as it does to a server that has no models."""
    session, counts = session_of(path := zoo_file("yolo-nas-flat")), []
    flags = "--zmq", "tcp://localhost:0", "--allow-model-upload"
    file = shutil.copy(path, tmp_path / "yolo_nas_s.onnx")
    with running_server(*flags) as server, closing(FrigateClient(endpoint_of(server), file, "yolonas", 120_000)) as own:
        for scene in until_few_are_found(SCENES.values(), counts):
            (rows,) = session.run(None, inputs := inputs_for("yolo-nas-flat", session, scene))
            rows, expected = rows[np.argsort(-rows[:, 5], kind="stable")], np.zeros((20, 6))
            expected[: len(rows)] = rows[:, [6, 5, 2, 1, 4, 3]] / [1, 1, *[SIDE] * 4]
            # Frigate's rows are shares of the frame.
            expected[:, 2:] = expected[:, 2:].clip(0, 1)
            assert_same_rows(own.detect(inputs["input"]), expected, 1)
            counts.append(len(rows))
    require_none_few_and_many(counts)
