"""The R-CNN stages, SSD and nms beside torchvision's own models, with random weights."""

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data
from torchvision import ops
from torchvision.models import detection
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import paste_masks_in_image

from benchmarks import scenes
from benchmarks.peers.networks import settled
from benchmarks.peers.numpy_tails import require_same
from clserve import Client

FRAME, RESIZED, ORIGINAL = (256, 320), [(256, 300), (201, 320)], [(512, 600), (402, 640)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def randomise(module, spreads):
    """Puts random numbers in place of the module's outputs, and returns the list that they will be in."""
    outputs = []

    def like(given, spread):
        if isinstance(given, list):
            # torchvision ranks proposals after a sigmoid, which makes ties of logits that differ in the last bits.
            sizes = [each.numel() for each in given]
            apart = (torch.randperm(sum(sizes)) / sum(sizes) - 0.5) * 4 * spread
            return [values.view_as(each) for values, each in zip(apart.split(sizes), given, strict=True)]
        return torch.randn_like(given) * spread

    def replace(_, __, given):
        outputs[:] = map(like, given, spreads)
        return tuple(outputs)

    module.register_forward_hook(replace)
    return outputs


def joined(results):
    columns = {"boxes": "boxes", "scores": "scores", "classes": "labels"}
    return {ours: torch.cat([each[theirs] for each in results]).numpy() for ours, theirs in columns.items()}


def test_faster_rcnn_from_its_pyramid_on(client):
    model = detection.fasterrcnn_resnet50_fpn(weights_backbone=None).eval()
    first, second = randomise(model.rpn.head, (1, 0.5)), randomise(model.roi_heads.box_predictor, (1.5, 2))
    pyramid = {str(level): torch.randn(2, 256, 64 >> level, 80 >> level) for level in range(5)}
    proposals, _ = model.rpn(ImageList(torch.zeros(2, 3, *FRAME), RESIZED), pyramid)
    results = model.transform.postprocess(model.roi_heads(pyramid, proposals, RESIZED)[0], RESIZED, ORIGINAL)

    inputs = {f"p{level + 2}": client.put(f"p{level + 2}", pyramid[str(level)]) for level in range(4)}
    for name, levels in zip(("objectness", "deltas"), first, strict=True):
        inputs |= {f"{name}{level}": tensor for level, tensor in enumerate(levels)}
    found = client.pipeline("rcnn_proposals", inputs | {"input_sizes": RESIZED}, {"input_size": FRAME})
    features = model.roi_heads.box_roi_pool(pyramid, proposals, RESIZED)
    require_same(found.outputs, {"boxes": torch.cat(proposals).numpy(), "features": features.numpy()})

    inputs = {"logits": second[0], "deltas": second[1], "input_sizes": RESIZED, "image_sizes": ORIGINAL}
    inputs |= {"proposals": found["boxes"], "batch_indices": found["batch_indices"]}
    require_same(client.pipeline("rcnn_detect", inputs).outputs, joined(results))


def test_mask_rcnns_pasting(client):
    name, inputs, _ = scenes.rcnn_masks()
    logits, boxes, classes = map(torch.from_numpy, inputs.values())
    pasted = paste_masks_in_image(logits[range(len(boxes)), classes, None].sigmoid(), boxes, (601, 643))
    require_same(
        client.pipeline(name, inputs, {"mask_size": [601, 643]}).outputs, {"masks": pasted[:, 0].numpy() > 0.5}
    )


def test_ssdlite(client):
    """torchvision clips before it suppresses, so the anchors are shrunk to keep every box inside."""
    model = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, score_thresh=0.2).eval()
    pyramid = [torch.zeros(1, 1, side, side) for side in (20, 10, 5, 3, 2, 1)]
    (anchors,) = model.anchor_generator(ImageList(torch.zeros(1, 3, 320, 320), [(320, 320)]), pyramid)
    anchors = anchors / 3 + 100
    raw = {"bbox_regression": torch.randn(1, len(anchors), 4) / 2, "cls_logits": torch.randn(1, len(anchors), 91) * 1.5}
    expected = joined(model.postprocess_detections(raw, [anchors], [(320, 320)]))
    params = {"activation": "softmax", "background": "first", "multi_label": True, "score_threshold": 0.2}
    params |= {"encoding": "deltas", "weights": [10, 10, 5, 5], "anchor_format": "corners", "normalized": False}
    params |= {"keypoints": 0, "iou_threshold": 0.55}
    inputs = {"regressors": raw["bbox_regression"], "scores": raw["cls_logits"], "anchors": anchors}
    assert len(expected["boxes"]) > 100
    require_same(client.pipeline("ssd_detect", inputs, params).outputs, expected)


@pytest.mark.parametrize("threshold", [0, 0.3, 0.5, 0.8])
def test_nms(client, threshold):
    inputs = scenes.nms_inputs(10_000)
    inputs["scores"] = inputs["scores"].round(2)
    expected = ops.nms(*map(torch.from_numpy, inputs.values()), threshold)
    np.testing.assert_array_equal(client.primitive("nms", inputs, {"iou_threshold": threshold})["indices"], expected)


class Backbone(torch.nn.Module):
    """The pyramid, and the proposal network's raw outputs."""

    def __init__(self, model):
        super().__init__()
        self.pyramid, self.head = model.backbone, model.rpn.head

    def forward(self, images):
        maps = list(self.pyramid(images).values())
        objectness, deltas = self.head(maps)
        return [*maps[:4], *objectness, *deltas]


def export_in_two_parts(model, folder):
    levels = [f"{kind}{level}" for kind in ("objectness", "deltas") for level in range(5)]
    torch.onnx.export(
        Backbone(model).eval(),
        (torch.zeros(1, 3, 256, 320),),
        folder / "rcnn_backbone.onnx",
        input_names=["images"],
        output_names=["p2", "p3", "p4", "p5", *levels],
        dynamic_axes={"images": {0: "batch", 2: "height", 3: "width"}},
        dynamo=False,
    )
    torch.onnx.export(
        torch.nn.Sequential(model.roi_heads.box_head, model.roi_heads.box_predictor).eval(),
        (torch.zeros(2, model.backbone.out_channels, 7, 7),),
        folder / "rcnn_box_head.onnx",
        input_names=["features"],
        output_names=["logits", "deltas"],
        dynamic_axes={"features": {0: "proposals"}},
        dynamo=False,
    )


@pytest.mark.filterwarnings("ignore")
def test_all_of_faster_rcnn_from_its_pixels(tmp_path):
    backbone = detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, norm_layer=torch.nn.BatchNorm2d
    )
    model = detection.FasterRCNN(settled(backbone, 256), 6, min_size=256, max_size=320, rpn_post_nms_top_n_test=200)
    export_in_two_parts(model.eval(), tmp_path)
    pictures = (Image.fromarray(each()).resize((400, 320)) for each in (data.astronaut, data.coffee))
    images = np.stack(list(pictures))
    expected = model(torch.from_numpy(images).permute(0, 3, 1, 2) / 255)
    params = {"backbone": "rcnn_backbone", "box_head": "rcnn_box_head", "input_size": [256, 320], "max_proposals": 200}
    with Client.local(models=tmp_path) as client:
        found = client.pipeline("faster_rcnn", {"image": images, "image_sizes": [[320, 400]] * 2}, params)
    assert len(found["boxes"]) == sum(len(each["boxes"]) for each in expected) > 100
    for image, theirs in enumerate(expected):
        ours = {name: array[found["batch_indices"] == image] for name, array in found.outputs.items()}
        apart = np.abs(theirs["boxes"].numpy()[:, None] - ours["boxes"]).max(axis=2)
        nearest = (apart + (theirs["labels"].numpy()[:, None] != ours["classes"])).argmin(axis=1)
        np.testing.assert_allclose(ours["boxes"][nearest], theirs["boxes"], atol=0.02)
        np.testing.assert_allclose(ours["scores"][nearest], theirs["scores"], atol=1e-4)
