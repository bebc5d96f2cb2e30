"""Masks, depth, mattes and pictures beside their own libraries', from the photograph to the result.

The weights are from a seed, and scaled so that the answers depend on the photograph.
"""

import numpy as np
import pytest
import torch
import torchvision
import transformers
from PIL import Image
from torch import nn
from torch.nn import functional
from torchvision.transforms import functional as transforms
from torchvision.transforms import v2
from transformers.models.depth_anything import modeling_depth_anything

from clserve import Client
from clserve.models.preparation import IMAGENET, sizing_of
from clserve.models.processors import preparation_of
from clserve.wire.masks import mask_of

pytestmark = pytest.mark.filterwarnings("ignore")

SIDES = [(203, 310), (150, 97), (40, 50)]


@pytest.fixture(autouse=True)
def seeded(cache_folder):
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def photograph(height, width):
    coarse = np.random.default_rng(height).integers(0, 256, (7, 9, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def conditioned(model):
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    return model.eval()


def served(folder, model, side, outputs, is_free=False, description=None):
    torch.onnx.export(
        model,
        (torch.zeros(1, 3, side, side),),
        path := folder / "model.onnx",
        input_names=["pixel_values"],
        output_names=outputs,
        dynamic_axes={"pixel_values": {2: "height", 3: "width"}} if is_free else None,
        dynamo=False,
    )
    if description:
        path.with_suffix(".yaml").write_text(description)
    return Client.local(models=path)


def published(folder, model, processor, side, output, is_free=False):
    model.config.architectures = [type(model).__name__]
    model.config.save_pretrained(folder)
    processor.save_pretrained(folder)
    return served(folder, model, side, [output], is_free)


def classes_of(found):
    return sum(each["class"] * mask_of(each["mask"]) for each in found.predictions)


def assert_same_classes(found, expected, logits):
    """Only a pixel whose two best logits are nearly equal may differ."""
    ours = classes_of(found)
    assert len(np.unique(expected)) >= 3
    differing = ours != expected
    logits = functional.interpolate(logits, expected.shape, mode="bilinear")[0].numpy()
    shortfall = logits.max(axis=0) - np.take_along_axis(logits, ours[None], axis=0)[0]
    print(f"agreement {1 - differing.mean():.6f}, shortfall {shortfall.max() / logits.std():.1e}")
    assert differing.mean() < 1e-4
    assert shortfall.max() < 1e-4 * logits.std()


def segformer():
    config = transformers.SegformerConfig(
        hidden_sizes=[8, 16, 24, 32],
        depths=[1] * 4,
        num_attention_heads=[1, 2, 2, 4],
        decoder_hidden_size=32,
        id2label={number: f"thing {number}" for number in range(11)},
    )
    return transformers.SegformerForSemanticSegmentation(config), transformers.SegformerImageProcessor(size=96), 96


def mobilenet_deeplab():
    config = transformers.MobileNetV2Config(depth_multiplier=0.25, output_stride=8, num_labels=21)
    processor = transformers.MobileNetV2ImageProcessor(size={"shortest_edge": 73}, crop_size=65)
    return calibrated(transformers.MobileNetV2ForSemanticSegmentation(config)), processor, 65


def calibrated(model):
    """With the statistics of some photographs in its batch normalisations."""
    for layer in conditioned(model).modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum, layer.eps = 1.0, 0.5
            layer.train()
    model(torch.stack([4 * transforms.to_tensor(photograph(60 + each, 65).resize((65, 65))) - 2 for each in range(6)]))
    return model.eval()


@pytest.mark.parametrize("build", [segformer, mobilenet_deeplab])
def test_the_segmentation_pipeline_of_transformers(tmp_path, build):
    model, processor, side = build()
    model = conditioned(model) if build is segformer else model
    theirs = transformers.pipeline("image-segmentation", model, image_processor=processor, device="cpu")
    with published(tmp_path, model, processor, side, "logits") as client:
        for sides in SIDES:
            found, masks = client.predict("model", image := photograph(*sides)), theirs(image)
            numbers = {label: number for number, label in model.config.id2label.items()}
            expected = sum(numbers[each["label"]] * (np.asarray(each["mask"]) > 0) for each in masks)
            logits = model(**processor(image, return_tensors="pt")).logits
            assert_same_classes(found, expected, logits)
            shares = functional.interpolate(logits.softmax(1), sides, mode="bilinear")[0].numpy()
            for each in found.predictions:
                assert each["label"] == model.config.id2label[each["class"]]
                assert each["score"] == pytest.approx(shares[each["class"]][mask_of(each["mask"])].mean(), abs=2e-3)


def test_the_deeplab_of_torchvision(tmp_path):
    segmentation = torchvision.models.segmentation
    model = calibrated(segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None, aux_loss=True))
    prepare = segmentation.DeepLabV3_MobileNet_V3_Large_Weights.DEFAULT.transforms(resize_size=64)
    # So that no class wins everywhere.
    model.classifier[-1].bias -= model(prepare(photograph(64, 97))[None])["out"].mean((0, 2, 3))
    description = f"task: semantic\nparams: {IMAGENET | {'sizing': {'mode': 'cover', 'size': 64}}}"
    with served(tmp_path, model, 64, ["out", "aux"], True, description) as client:
        logits = model(prepare(image := photograph(64, 97))[None])["out"]
        assert_same_classes(client.predict("model", image), logits[0].argmax(0).numpy(), logits)
        # Resized pixels may be a level from Pillow's. So are those that torchvision itself makes of a tensor.
        for sides in SIDES[:2]:
            image = photograph(*sides)
            expected, of_tensor = (
                functional.interpolate(model(prepare(each)[None])["out"], sides, mode="bilinear")[0].argmax(0).numpy()
                for each in (image, transforms.pil_to_tensor(image))
            )
            ours, theirs = (
                (each != expected).mean() for each in (classes_of(client.predict("model", image)), of_tensor)
            )
            print(f"agreement {1 - ours:.6f}, and between torchvision's two ways {1 - theirs:.6f}")
            assert ours <= theirs


_ENCODER = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2}
_NECK = {"neck_hidden_sizes": [8, 8, 16, 16], "fusion_hidden_size": 16}


def depth_anything():
    backbone = transformers.Dinov2Config(
        **_ENCODER, image_size=70, patch_size=14, out_indices=[1, 2, 3, 4], reshape_hidden_states=False
    )
    config = transformers.DepthAnythingConfig(backbone_config=backbone, reassemble_hidden_size=32, **_NECK)
    processor = transformers.DPTImageProcessor(size=70, keep_aspect_ratio=True, ensure_multiple_of=14)
    return transformers.DepthAnythingForDepthEstimation(config), processor, 70, True


def dpt():
    config = transformers.DPTConfig(
        **_ENCODER, **_NECK, intermediate_size=64, image_size=64, backbone_out_indices=[0, 1, 2, 3]
    )
    return transformers.DPTForDepthEstimation(config), transformers.DPTImageProcessor(size=64, resample=2), 64, False


@pytest.mark.parametrize("build", [depth_anything, dpt])
def test_the_depth_pipeline_of_transformers(tmp_path, monkeypatch, build):
    model, processor, side, is_free = build()
    # Its head calls int on its sides, which would fix the traced output's size.
    monkeypatch.setattr(modeling_depth_anything, "int", lambda side: side, raising=False)
    last = [each for each in conditioned(model).modules() if isinstance(each, nn.Conv2d)][-1]
    last.weight.abs_()
    theirs = transformers.pipeline("depth-estimation", model, image_processor=processor, device="cpu")
    with published(tmp_path, model, processor, side, "predicted_depth", is_free) as client:
        for sides in SIDES:
            found, expected = client.predict("model", image := photograph(*sides)), theirs(image)
            (low, high), depth = found.range, expected["predicted_depth"].numpy()
            assert len(np.unique(expected["depth"])) > 100
            error = np.abs(low + found.picture / 65535 * (high - low) - depth).max() / np.ptp(depth)
            print(f"error {error:.1e} of the range")
            assert error < 1e-4


@pytest.mark.parametrize("keeps_proportions", [True, False])
def test_the_sizes_of_dpt(keeps_proportions):
    # Stretched to a side half way between two multiples, transformers goes either way by the noise of its floats.
    size = {"height": 75, "width": 91 if keeps_proportions else 93}
    said = {"size": size, "keep_aspect_ratio": keeps_proportions, "ensure_multiple_of": 14}
    sizing = sizing_of(preparation_of(said, {"model_type": "depth_anything"})[0])
    processor = transformers.DPTImageProcessor(**said)
    for sides in np.random.default_rng(0).integers(30, 200, (200, 2)).tolist():
        theirs = processor(Image.new("RGB", sides[::-1]), return_tensors="pt")["pixel_values"]
        assert sizing.input_size_for(tuple(sides)) == theirs.shape[2:]


def test_a_photograph_of_twelve_megapixels(tmp_path):
    model, image = conditioned(nn.Conv2d(3, 3, 4, 4)), photograph(3000, 4001)
    description = "task: semantic\nparams: {preset: inception, resize: torchvision_bilinear}"
    with served(tmp_path, model, 64, ["logits"], description=description) as client:
        found = client.predict("model", image)
    logits = model(v2.functional.resize(transforms.pil_to_tensor(image), [64, 64])[None] / 127.5 - 1)
    expected = functional.interpolate(logits, (3000, 4001), mode="bilinear")[0].numpy().argmax(axis=0)
    assert_same_classes(found, expected, logits)
    shares = functional.interpolate(logits.softmax(1), expected.shape, mode="bilinear")[0].numpy()
    for each in found.predictions:
        assert each["score"] == pytest.approx(shares[each["class"]][expected == each["class"]].mean(), abs=1e-4)


def assert_within_rounding(picture, expected):
    expected = 255 * expected.clamp(0, 1).numpy()
    assert picture.shape == expected.shape
    assert expected.std() > 10
    print(f"error {np.abs(picture - expected).max():.3f} levels")
    assert np.abs(picture - expected).max() < 0.55


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_a_background_remover(tmp_path, interpolation, align_corners):
    layers = nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 1, 3, 1, 1), nn.Sigmoid(), nn.Upsample(scale_factor=2)
    model = conditioned(nn.Sequential(*layers))
    layers[2].weight.mul_(4)
    params = {"interpolation": interpolation, "align_corners": align_corners, "resize": "torchvision_bilinear"}
    with served(tmp_path, model, 64, ["alpha"], description="task: matte\nparams: {preset: inception}") as client:
        for sides in SIDES:
            image = photograph(*sides)
            alpha = model(v2.functional.resize(transforms.pil_to_tensor(image), [64, 64])[None] / 127.5 - 1)
            expected = functional.interpolate(alpha, sides, mode=interpolation, align_corners=align_corners)
            assert_within_rounding(client.predict("model", image, params).picture, expected[0, 0])


@pytest.mark.parametrize("is_free", [True, False])
def test_an_upscaler_on_the_whole_picture(tmp_path, is_free):
    """Its six layers see six pixels to each side, which is what the usual overlap of pieces of 64 allows."""
    body = [each for _ in range(4) for each in (nn.Conv2d(12, 12, 3, 1, 1), nn.PReLU(12))]
    layers = nn.Conv2d(3, 12, 3, 1, 1), *body, nn.Conv2d(12, 48, 3, 1, 1), nn.PixelShuffle(4)
    model = conditioned(nn.Sequential(*layers))
    layers[-2].bias.fill_(0.5)
    with served(tmp_path, model, 64, ["larger"], is_free, "task: image\nparams: {preset: unit}") as client:
        for sides in SIDES if is_free else SIDES[:2]:
            expected = model(transforms.to_tensor(image := photograph(*sides))[None])[0]
            assert_within_rounding(client.predict("model", image).picture, expected.permute(1, 2, 0))


def test_swin2sr(tmp_path):
    config = transformers.Swin2SRConfig(embed_dim=12, depths=[1], num_heads=[2], image_size=32, upscale=2)
    model, processor = (
        conditioned(transformers.Swin2SRForImageSuperResolution(config)),
        transformers.Swin2SRImageProcessor(),
    )
    with published(tmp_path, model, processor, 32, "reconstruction") as client:
        # Its processor pads both to the size of the export.
        for height, width in ((27, 31), (24, 24)):
            whole = model(**processor(image := photograph(height, width), return_tensors="pt")).reconstruction[0]
            expected = whole[:, : 2 * height, : 2 * width].permute(1, 2, 0)
            assert_within_rounding(client.predict("model", image).picture, expected)
