"""Exports with a fixed batch, a second head, or suppression of their own."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from clserve import Client, ServiceError
from tests.models import building, decoders
from tests.models.building import LABELS, Builder, answers, photograph, saved
from tests.models.test_recognition import advice_of

PHOTOGRAPH = photograph(96, 160)
YOLOV9 = {"stride": "32", "names": "{0: 'cat', 1: 'dog', 2: 'bird'}"}
INFER_CFG = """
draw_threshold: 0.4
label_list: [cat, dog]
Preprocess:
- {type: Resize, target_size: [32, 64], keep_ratio: false, interp: 2}
- {type: NormalizeImage, mean: [0.1, 0.2, 0.3], std: [0.5, 0.5, 0.25], is_scale: true}
- {type: Permute}
- {type: PadStride, stride: 32}
"""


def with_batch(count, declares_outputs=True):
    """A reshape holds the batch's length, as exporters write it."""
    model = building.yolo()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = count
    model.graph.initializer.append(helper.make_tensor("whole", TensorProto.INT64, [3], [count, 9, 80]))
    model.graph.node[-1].CopyFrom(helper.make_node("Reshape", [model.graph.node[-1].input[0], "whole"], ["output0"]))
    if declares_outputs:
        model.graph.output[0].CopyFrom(helper.make_tensor_value_info("output0", TensorProto.FLOAT, [count, 9, 80]))
    return model


def with_a_branch(model):
    """It reads the input, by the name that the file gives that."""
    read = helper.make_node("Identity", ["images"], ["read"])
    branch = helper.make_graph([read], "branch", [], [helper.make_empty_tensor_value_info("read")])
    for node in model.graph.node:
        node.input[:] = ["chosen" if name == "images" else name for name in node.input]
    model.graph.initializer.append(helper.make_tensor("true", TensorProto.BOOL, [], [True]))
    model.graph.node.insert(0, helper.make_node("If", ["true"], ["chosen"], then_branch=branch, else_branch=branch))
    return model


def with_two_heads(metadata):
    """The first has every box elsewhere."""
    model = decoders.yolov8()
    main = model.graph.node[-1].input[0]
    model.graph.initializer.append(helper.make_tensor("shift", TensorProto.FLOAT, [7, 1], [9, 9] + [0] * 5))
    model.graph.node[-1].CopyFrom(helper.make_node("Add", [main, "shift"], [model.graph.output[0].name]))
    model.graph.node.append(helper.make_node("Identity", [main], ["1234"]))
    model.graph.output.append(helper.make_tensor_value_info("1234", TensorProto.FLOAT, None))
    helper.set_model_props(model, metadata)
    return model


def padded_rows(count):
    """As many rows as a head that is not suppressed has channels, so that only the metadata tells them apart."""
    build, rows = Builder(), np.zeros((1, count, 6))
    rows[0, :2] = [[8, 16, 24, 40, 0.9, 1], [9, 16, 24, 40, 0.8, 1]]
    nothing = build.Mul(build.ReduceMax(build.input("images", [1, 3, 64, 64]), keepdims=0), 0.0)
    metadata = {"task": "detect", "names": repr(LABELS), "args": "{'batch': 1, 'nms': True}"}
    return build.model({"output0": build.Add(nothing, rows)}, metadata)


def suppressed(build, boxes, scores):
    """The boxes, the scores and the classes that are left, as columns."""
    kept = build.NonMaxSuppression(boxes, scores, [9], [0.5], [0.05])
    classes, places = (build.Gather(kept, column, axis=1) for column in (1, 2))
    best = build.Reshape(build.ReduceMax(scores, [1]), [-1, 1])
    classes = build.Cast(build.Unsqueeze(classes, [1]), to=TensorProto.FLOAT)
    return build.Gather(build.Squeeze(boxes, [0]), places), build.Gather(best, places), classes


def paddle():
    """The first box has the means of the channels as its score, and the second is the whole of im_shape."""
    build = Builder()
    image, sides, scale = (
        build.input(name, ["batch", *shape])
        for name, shape in {"image": (3, 32, 64), "im_shape": (2,), "scale_factor": (2,)}.items()
    )
    level = build.Sigmoid(build.ReduceMean(build.Mul(image, np.reshape([1.0, 0.5, 0.25], (3, 1, 1))), [1, 2, 3]))
    scores = build.Add(build.Mul(build.Reshape(level, [1, 1, 1]), [[0.0, 0], [1, 0]]), [[0, 0.45], [0, 0]])
    whole = build.Mul(build.Gather(sides, [1, 0, 1, 0], axis=1), [0.0, 0, 1, 1])
    boxes = build.Div(build.Concat([[8.0, 4, 24, 20]], whole, axis=0), build.Gather(scale, [1, 0, 1, 0], axis=1))
    boxes, scores, classes = suppressed(build, build.Unsqueeze(boxes, [0]), scores)
    return build.model({"rows": build.Concat(classes, scores, boxes, axis=1)})


def yolo_nas(is_flat=True):
    """Its one box scores as its image is bright."""
    build = Builder()
    pixels = build.Cast(build.input("input", [1, 3, 64, 64], "uint8"), to=TensorProto.FLOAT)
    level = build.Reshape(build.Div(build.ReduceMin(pixels), 255.0), [1, 1, 1])
    boxes = build.Add(build.Mul(level, 0.0), [8.0, 16, 24, 40])
    boxes, scores, classes = suppressed(build, boxes, build.Mul(level, [[0.0], [1]]))
    if is_flat:
        rows = build.Concat(build.Mul(scores, 0.0), boxes, scores, classes, axis=1)
        return build.model({"graph2_flat_predictions": rows})
    count = build.Shape(boxes, end=1)

    def padded(column, *shape):
        return build.Reshape(build.Pad(column, build.Concat([0], build.Sub([4], count), axis=0), -1.0, [0]), shape)

    outputs = {"boxes": padded(boxes, 1, 4, 4), "scores": padded(scores, 1, 4), "classes": padded(classes, 1, 4)}
    outputs["classes"] = build.Cast(outputs["classes"], to=TensorProto.INT64)
    outputs = {f"graph2_pred_{name}": each for name, each in outputs.items()}
    return build.model({"graph2_num_predictions": build.Unsqueeze(count, [0])} | outputs)


@pytest.fixture(scope="module")
def models(tmp_path_factory, cache_folder):
    folder = tmp_path_factory.mktemp("exports")
    for name, model in {
        "one": building.yolo(),
        "four": with_batch(4),
        "branching": with_a_branch(with_batch(4)),
        "undeclared": with_batch(4, declares_outputs=False),
        "one head": decoders.yolov8(),
        "yolov9": with_two_heads(YOLOV9),
        "two heads": with_two_heads({}),
        "nine rows": padded_rows(9),
        "many rows": padded_rows(2000),
        "bare paddle": paddle(),
        "nas": yolo_nas(),
        "nas batch": yolo_nas(is_flat=False),
    }.items():
        saved(model, folder / f"{name}.onnx")
    configurations = {
        "paddle": INFER_CFG,
        "proportions": INFER_CFG.replace("keep_ratio: false", "keep_ratio: true"),
        "warped": INFER_CFG + "- {type: WarpAffine}",
    }
    for name, text in configurations.items():
        (folder / name).mkdir()
        saved(paddle(), folder / name / f"{name}.onnx").with_name("infer_cfg.yml").write_text(text)
    with Client.local(models=[folder, *(folder / name for name in configurations)]) as client:
        yield client


def assert_as_the_plain_export(client, name, plain, params=None):
    expected, found = (client.predict(*each).predictions for each in [(plain, PHOTOGRAPH), (name, PHOTOGRAPH, params)])
    assert len(found) == len(expected) > 2
    for own, other in zip(found, expected, strict=True):
        assert own["class"] == other["class"]
        np.testing.assert_allclose([own["score"], *own["box"]], [other["score"], *other["box"]], atol=1e-3)


@pytest.mark.parametrize(("name", "plain"), [("four", "one"), ("branching", "one"), ("yolov9", "one head")])
def test_it_finds_what_the_plain_export_finds(models, name, plain):
    assert_as_the_plain_export(models, name, plain)


def test_a_fixed_batch_still_runs_whole_on_tensors(models):
    inputs = {"images": np.random.default_rng(0).random((4, 3, 64, 64), np.float32)}
    building.assert_close(models.model("four", inputs).outputs, answers(with_batch(4), inputs))


def test_outputs_that_may_not_be_one_for_each_image_are_refused(models):
    with pytest.raises(ServiceError, match="takes 4 images at once"):
        models.predict("undeclared", PHOTOGRAPH)


def test_nothing_shows_which_of_two_bare_heads_predicts(models):
    assert_as_the_plain_export(models, "two heads", "one head", advice_of(models, "two heads"))


@pytest.mark.parametrize("name", ["nine rows", "many rows"])
def test_what_an_export_has_suppressed_is_not_suppressed_again(models, name):
    found = models.predict(name, photograph(128, 128)).predictions
    assert [(each["label"], each["box"]) for each in found] == [("bicycle", [left, 32, 48, 80]) for left in (16, 18)]


def test_paddle_is_prepared_as_its_file_states_and_told_its_scale(models):
    colour = np.array([250, 200, 90])
    found = models.predict("paddle", np.full((96, 160, 3), colour, np.uint8)).predictions
    level = np.mean((colour / 255 - [0.1, 0.2, 0.3]) / [0.5, 0.5, 0.25] * [1, 0.5, 0.25])
    assert [each["label"] for each in found] == ["dog", "cat"]
    assert [each["score"] for each in found] == pytest.approx([1 / (1 + np.exp(-level)), 0.45], abs=1e-5)
    np.testing.assert_allclose([each["box"] for each in found], [[20, 12, 60, 60], [0, 0, 160, 96]], atol=1e-3)
    assert [each["label"] for each in models.predict("paddle", PHOTOGRAPH, {"classes": "cat"}).predictions] == ["cat"]


@pytest.mark.parametrize(
    ("name", "cause"), [("bare paddle", "no infer_cfg.yml"), ("proportions", "keep_ratio"), ("warped", "WarpAffine")]
)
def test_paddle_is_refused_until_its_preparation_is_stated(models, name, cause):
    with pytest.raises(ServiceError, match=cause):
        models.predict(name, PHOTOGRAPH)
    params = {"mean": 0, "std": 255} if name == "warped" else advice_of(models, name)
    np.testing.assert_allclose(models.predict(name, PHOTOGRAPH, params).predictions[0]["box"], [20, 12, 60, 60], 1e-5)


def test_paddleocrs_file_of_the_same_name_is_not_read(tmp_path, cache_folder):
    saved(decoders.yolov8(), tmp_path / "other.onnx").with_name("inference.yml").write_text("PreProcess: [")
    with Client.local(models=tmp_path) as client:
        assert client.predict("other", PHOTOGRAPH).predictions


@pytest.mark.parametrize("name", ["nas", "nas batch"])
def test_yolo_nas_needs_only_its_letterbox(models, name):
    params = advice_of(models, name)
    assert params == {"letterbox": "center"}
    (found,) = models.predict(name, np.full((96, 128, 3), 255, np.uint8), params).predictions
    assert (found["class"], found["score"], found["box"]) == (1, pytest.approx(114 / 255), [16, 16, 48, 64])
    assert models.predict(name, np.zeros((96, 128, 3), np.uint8), params).predictions == []
