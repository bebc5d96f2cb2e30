"""The pixels that a network gets, beside those that its own library would give it, on photographs of random sizes."""

import json
import os
import zlib
from time import perf_counter

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from transformers.models.auto import image_processing_auto, modeling_auto

from clserve import Client, ServiceError
from clserve.engine.predictions import Prediction
from clserve.engine.requests import NO_OPTIONS, Request
from clserve.models.configurations import ModelFile
from clserve.models.model import ModelParts
from clserve.models.processors import preparation_of
from clserve.tensor import TensorSpec
from tests.models.building import Builder, saved

os.environ.setdefault("YOLO_OFFLINE", "1")
from ultralytics.data.augment import LetterBox, classify_transforms

pytestmark = pytest.mark.filterwarnings("ignore")

MODEL_TYPES = {
    model_type: min(classes.values(), key=len).removesuffix("Pil")
    for model_type in (
        *modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES,
        *modeling_auto.MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES,
    )
    if (classes := image_processing_auto.IMAGE_PROCESSOR_MAPPING_NAMES.get(model_type)) and model_type != "timm_wrapper"
}
CLASSES = sorted({*MODEL_TYPES.values()})
# The first resizes twice, and the others give their networks no image.
REFUSED = ("DonutImageProcessor", "ImageGPTImageProcessor", "Siglip2ImageProcessor")
ALWAYS_RIGHT = ("ViT", "DeiT", "Beit", "ConvNext", "CLIP", "Siglip", "MobileNetV", "MobileViT", "Detr", "RTDetr")
SQUARE, OBLONG = {"height": 70, "width": 70}, {"height": 61, "width": 90}
# Each is laid over a small size. Where the class itself refuses one, it is passed over.
CHANGES = [
    {},
    {"size": 67},
    {"size": [61, 90]},
    {"size": OBLONG, "resample": 2},
    {"resample": 1},
    {"size": {"shortest_edge": 71}, "resample": 3},
    {"size": {"shortest_edge": 64, "longest_edge": 97}},
    {"size": {"max_height": 75, "max_width": 100}},
    {"size": {"max_height": 75, "max_width": 100}, "do_center_crop": False, "do_pad": True, "pad_size": 104},
    {"size": 50, "do_center_crop": True, "crop_size": 40, "do_pad": True, "pad_size": {"height": 99, "width": 1400}},
    {"do_center_crop": True, "crop_size": {"height": 48, "width": 56}},
    {"do_center_crop": True, "crop_size": 101},
    {"do_center_crop": False},
    {"do_resize": False},
    {"do_resize": False, "do_center_crop": True, "crop_size": 45},
    {"do_rescale": False},
    {"do_normalize": False, "resample": 0},
    {"do_normalize": True, "image_mean": [0.1, 0.5, 0.7], "image_std": 0.3, "rescale_factor": 1 / 127.5},
    {"size": 45, "default_to_square": False},
]
OWN_CHANGES = {
    "ConvNext": [{"size": 384}, {"size": 65, "crop_pct": 0.95}],
    "CLIP": [{"use_square_size": True}],
    "Detr": [{"size": 60, "max_size": 80}, {"pad_and_return_pixel_mask": False, "pad_size": 1400}],
    "EfficientNet": [{"rescale_offset": True, "rescale_factor": 1 / 127.5}, {"include_top": False}],
    "MobileViT": [{"do_flip_channel_order": False}, {"do_flip_channels": True}, {"do_flip_channels": False}],
    "PoolFormer": [{"crop_pct": 0.8, "size": OBLONG}, {"crop_pct": 1.1}],
    "PPLCNet": [{"resize_short": 63, "size_divisor": 8}],
    "PPOCRV5ServerDet": [{"limit_side_len": 100}],
}


@pytest.fixture(scope="module")
def service(cache_folder):
    with Client.local() as client:
        yield client._backend._service


def prepared(service, folder, sides=("height", "width"), metadata=None, params=None):
    """A function from a photograph to the input of a model in this folder, whose network only hands that on."""
    build = Builder()
    network = build.model({"logits": build.Flatten(build.input("pixel_values", [1, 3, *sides]))}, metadata)
    file = ModelFile(saved(network, folder / "model.onnx"), [folder])
    model = service.catalogue.model_of(ModelParts.read(file))
    params = {"head": "classify", "activation": "none", "labels": {}} | (params or {})

    def pixels_for(photograph):
        prediction = Prediction.of(model, params, photograph.shape, True)
        call = service.accept(prediction.request(TensorSpec.of(photograph)), perf_counter())
        size = prediction.step.params.get("input_size", model.predictor(params).processing.size)
        return service.run_here(call, {"image": photograph}).outputs["scores"].reshape(3, *size)

    return pixels_for, model.predictor(params).params


def photographs(seed, count, longest=420):
    """Noise, in which a pixel out of place is far more than one level wrong."""
    random = np.random.default_rng(zlib.crc32(repr(seed).encode()))
    return [random.integers(0, 256, (*random.integers(30, longest, 2), 3), np.uint8) for _ in range(count)]


def assert_within_a_level(ours, theirs, params, context):
    assert ours.shape == theirs.shape, context
    levels = np.abs(ours - np.asarray(theirs)) * np.reshape(params["std"], (-1, 1, 1))
    assert levels.max() < 1.01, (context, levels.max(), (levels > 1.01).mean())


def theirs_for(folder, photograph):
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    return processor(Image.fromarray(photograph), return_tensors="pt")["pixel_values"][0].float().numpy()


def compare(service, folder, said, count):
    """False if the library cannot do it either."""
    (folder / "preprocessor_config.json").write_text(json.dumps(said))
    try:
        cases = [(each, theirs_for(folder, each)) for each in photographs(said, count)]
    except (ValueError, TypeError, AttributeError):
        return False
    pixels_for, params = prepared(service, folder)
    for photograph, theirs in cases:
        assert_within_a_level(pixels_for(photograph), theirs, params, (said, photograph.shape))
    return True


def test_nine_classes_in_ten_are_implemented():
    assert len(CLASSES) >= 10 * len(REFUSED)


@pytest.mark.parametrize("name", REFUSED)
def test_a_class_that_is_not_implemented_is_refused_by_name(service, tmp_path, name):
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"image_processor_type": name}))
    with pytest.raises(ServiceError, match=f"the class {name} is not implemented"):
        prepared(service, tmp_path)


@pytest.mark.parametrize("name", [name for name in CLASSES if name not in REFUSED])
def test_each_class_with_its_defaults_and_with_each_key_changed(service, tmp_path, name):
    named = {"image_processor_type": name}
    assert compare(service, tmp_path, named, 2)
    getattr(transformers, name)().save_pretrained(tmp_path)
    assert compare(service, tmp_path, json.loads((tmp_path / "preprocessor_config.json").read_text()), 1)
    small = named | {"size": {"shortest_edge": 64} if name.startswith(("ConvNext", "TextNet")) else SQUARE}
    small |= {"crop_size": 80 if name.startswith("Perceiver") else 56}
    changes = CHANGES + OWN_CHANGES.get(name.removesuffix("ImageProcessor"), [])
    outcomes = []
    for change in changes:
        try:
            outcomes.append(compare(service, tmp_path, small | change, 3))
        except ServiceError as error:
            # ConvNeXt's own crop would be followed by a larger one.
            is_senseless = name.startswith("ConvNext") and change.get("crop_size") == 101
            assert is_senseless or not name.startswith(ALWAYS_RIGHT), (change, error)  # noqa: PT017
            assert any(key in error.message for key in change), (change, error)  # noqa: PT017
    assert sum(outcomes) >= len(changes) / 2


@pytest.mark.parametrize("model_type", [key for key, name in MODEL_TYPES.items() if name not in REFUSED])
def test_a_configuration_that_names_no_class_has_that_of_its_model(model_type):
    said = {"image_processor_type": MODEL_TYPES[model_type]}
    assert preparation_of({}, {"model_type": model_type}) == preparation_of(said, {})


@pytest.mark.parametrize("mode", ["center", "squash", "border", None])
@pytest.mark.parametrize("share", [0.875, 0.95, 1.0, 1.15, None])
@pytest.mark.parametrize("sides", [(64, 64), (57, 90)])
def test_each_of_timms_modes(service, tmp_path, mode, share, sides):
    pretrained = {"input_size": [3, *sides], "crop_mode": mode, "crop_pct": share, "mean": [0.3, 0.5, 0.61]}
    pretrained |= {"interpolation": "bilinear"} if share == 0.95 else {"interpolation": "lanczos"} if share == 1 else {}
    wrapped = {"model_type": "timm_wrapper", "architectures": ["TimmWrapperForImageClassification"]} if share else {}
    config = {"architecture": "resnet18", "num_classes": 2, "pretrained_cfg": pretrained, **wrapped}
    (tmp_path / "config.json").write_text(json.dumps(config))
    for given in (sides, (72, 72)):
        pixels_for, params = prepared(service, tmp_path, given)
        transform = timm.data.create_transform(**timm.data.resolve_data_config({"input_size": (3, *given)}, pretrained))
        for photograph in photographs(config, 4):
            theirs = transform(Image.fromarray(photograph))
            assert_within_a_level(pixels_for(photograph), theirs, params, (given, photograph.shape))
    pixels_for, params = prepared(service, tmp_path)
    assert_within_a_level(pixels_for(photograph), theirs_for(tmp_path, photograph), params, "TimmWrapper")


@pytest.mark.parametrize("sides", [(64, 64), (48, 96), (96, 64)])
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_ultralytics_classifiers(service, tmp_path, sides, is_dynamic):
    metadata = {"task": "classify", "names": "{0: 'a'}", "imgsz": repr(list(sides)), "stride": "1"}
    pixels_for, params = prepared(service, tmp_path, ("height", "width") if is_dynamic else sides, metadata)
    for photograph in photographs(sides, 6):
        theirs = classify_transforms(list(sides))(Image.fromarray(photograph))
        assert_within_a_level(pixels_for(photograph), theirs, params, photograph.shape)


@pytest.mark.parametrize("sides", [(64, 64), (96, 160), (640, 640)])
@pytest.mark.parametrize("mode", ["letterbox", "stretch", "stride"])
def test_ultralytics_detectors(service, tmp_path, sides, mode):
    build = Builder()
    images = build.input("images", [1, 3, *(("height", "width") if mode == "stride" else sides)])
    metadata = {"task": "detect", "names": "{0: 'a'}", "imgsz": repr(list(sides)), "stride": "32"}
    file = saved(
        build.model({"output0": build.Reshape(build.conv(images, 3, 5), [1, 5, -1])}, metadata), tmp_path / "a.onnx"
    )
    model = service.catalogue.model_of(ModelParts.read(ModelFile(file, [])))
    given = {"letterbox": "stretch"} if mode == "stretch" else {}
    # In the last two, a resized side is half way between two whole numbers.
    halves = [np.resize(photographs(0, 1)[0], (*each, 3)) for each in ((147, 896), (303, 384))]
    for photograph in (*photographs((sides, mode), 6, 900), *halves):
        predictor, step = model.predictor_and_rest(given)[0], Prediction.of(model, given, photograph.shape, True).step
        (node, *_) = step.graph.graph(step.params, ["image"]).nodes
        params = node.params.model_dump(exclude={"sizing", "earlier_sizings"}) | {"layout": "nchw"}
        source = service.catalogue.primitives.find("prepare_image").source
        request = Request(source, params, NO_OPTIONS, {"image": TensorSpec.of(photograph)})
        (ours,) = service.run_here(service.accept(request, perf_counter()), {"image": photograph}).outputs["output"]
        theirs = LetterBox(sides, auto=mode == "stride", scale_fill=mode == "stretch")(image=photograph)
        theirs = torch.from_numpy(theirs).permute(2, 0, 1) / 255
        assert_within_a_level(ours, theirs, predictor.params, photograph.shape)
