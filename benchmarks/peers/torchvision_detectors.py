"""torchvision's detectors as PyTorch modules, and exported whole, from the pixels to the masks.

    python -m benchmarks.peers.torchvision_detectors FOLDER [NAME ...]

No hub has their weights. So they are untrained, and conditioned so that `scenes` give no boxes, a few and many.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torchvision.models import detection
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from benchmarks.peers.detectors import GREY, scenes
from benchmarks.peers.networks import export_command, exported, letterboxed, settled

# The logit that a class must come within 3 of, to pass torchvision's threshold of 0.05.
_BACKGROUND = 9
_SMALL = {"min_size": 160, "max_size": 256}
_FEW_PROPOSALS = _SMALL | {"rpn_pre_nms_top_n_test": 150, "rpn_post_nms_top_n_test": 100, "box_detections_per_img": 30}


class Export(NamedTuple):
    module: Callable[[], torch.nn.Module]
    # With no batch, the module is given a list of one image.
    has_batch: bool = False
    # None leaves the height and width free.
    sides: tuple[int, int] | None = None
    # Of the places that a class could be found at in a vivid scene, the share that pass.
    passing: float = 0.05


def _small(kind, classes, **settings):
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None, norm_layer=torch.nn.BatchNorm2d)
    return kind(backbone, classes, **settings)


def _keypoint_rcnn():
    head = detection.keypoint_rcnn.KeypointRCNNHeads(256, (64, 64))
    predictor = detection.keypoint_rcnn.KeypointRCNNPredictor(64, 5)
    settings = {"keypoint_head": head, "keypoint_predictor": predictor, **_FEW_PROPOSALS}
    return _small(detection.KeypointRCNN, 6, **settings)


def _one_stage(kind, **settings):
    blocks = detection.retinanet.LastLevelP6P7(256, 256)
    backbone = resnet_fpn_backbone(
        backbone_name="resnet18",
        weights=None,
        norm_layer=torch.nn.BatchNorm2d,
        returned_layers=[2, 3, 4],
        extra_blocks=blocks,
    )
    return kind(backbone, 6, **_SMALL, **settings)


EXPORTS = {
    "faster-rcnn": Export(partial(_small, detection.FasterRCNN, 6, **_FEW_PROPOSALS), True, (192, 256), 0.1),
    "faster-rcnn-mobilenet": Export(
        partial(detection.fasterrcnn_mobilenet_v3_large_320_fpn, weights_backbone=None, rpn_score_thresh=0.0),
        passing=0.004,
    ),
    "mask-rcnn": Export(partial(_small, detection.MaskRCNN, 6, **_FEW_PROPOSALS), passing=0.1),
    "mask-rcnn-fixed": Export(partial(_small, detection.MaskRCNN, 6, **_FEW_PROPOSALS), True, (192, 192), 0.2),
    "keypoint-rcnn": Export(_keypoint_rcnn, True, passing=0.1),
    "retinanet": Export(partial(_one_stage, detection.RetinaNet), True, passing=0.002),
    "ssdlite-whole": Export(
        partial(detection.ssdlite320_mobilenet_v3_large, weights_backbone=None, num_classes=6, score_thresh=0.05),
        sides=(320, 320),
        passing=0.004,
    ),
    "fcos": Export(partial(_one_stage, detection.FCOS, nms_thresh=0.9, score_thresh=0.02), passing=0.05),
    "mask-rcnn-resnet50": Export(partial(detection.maskrcnn_resnet50_fpn, weights_backbone=None), passing=0.0004),
}


def pixels_of(scene):
    return torch.from_numpy(scene).permute(2, 0, 1).contiguous() / 255


def _vivid(name):
    scene, sides = scenes()["astronaut-1.5"], EXPORTS[name].sides
    return pixels_of(np.array(Image.fromarray(scene).resize(sides[::-1])) if sides else scene)


def _keep_signal(network):
    """The layers after the backbone start with weights so small that their outputs would be their biases."""
    for name, layer in network.named_modules():
        if not name.startswith("backbone") and isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            is_last = any(each in name for each in ("bbox_pred", "bbox_reg", "regression_head.module_list"))
            torch.nn.init.normal_(layer.weight, 0, (0.2 if is_last else 1.2) / layer.weight[0].numel() ** 0.5)


def _class_layers(network):
    if hasattr(network, "roi_heads"):
        return [network.roi_heads.box_predictor.cls_score]
    head = network.head.classification_head
    return [head.cls_logits] if hasattr(head, "cls_logits") else [each[-1] for each in head.module_list]


def _make_it_find_things(network, vivid, passing):
    """The logits are made to stay within bounds for a grey picture, and to spread with a picture's contrast."""
    layers, logits = _class_layers(network), {}
    classes = getattr(getattr(network, "head", None), "classification_head", None)
    hooks = [
        layer.register_forward_hook(lambda own, _, found: logits.setdefault(own, []).append(found)) for layer in layers
    ]

    def by_channel(image):
        logits.clear()
        network([image])
        return [torch.cat([each.transpose(0, 1).flatten(1) for each in logits[layer]], 1) for layer in layers]

    grey, found = by_channel(torch.full_like(vivid, GREY / 255)), by_channel(vivid)
    for hook in hooks:
        hook.remove()
    limits = [each.amax(1) for each in grey]
    excess = torch.cat([(each - limit[:, None]).flatten() for each, limit in zip(found, limits, strict=True)])
    # A steep gain magnifies rounding. FCOS needs one, since its centredness lowers every score.
    steepest = 13 if isinstance(network, detection.FCOS) else 4
    gain = 6 / float(excess.quantile(1 - passing).clamp(min=excess.max() / steepest))
    for layer, limit in zip(layers, limits, strict=True):
        layer.weight.mul_(gain)
        layer.bias.sub_(limit).mul_(gain)
        if isinstance(network, detection.RetinaNet | detection.FCOS):
            layer.bias.sub_(_BACKGROUND)
        else:
            backgrounds = slice(None, None, getattr(classes, "num_columns", len(limit)))
            layer.weight[backgrounds], layer.bias[backgrounds] = 0, _BACKGROUND


@torch.no_grad()
def module_of(name):
    torch.manual_seed(0)
    network = EXPORTS[name].module()
    settled(network.backbone, 256, images=lambda side: network.transform.normalize(letterboxed(side)[:8]))
    _keep_signal(network)
    _make_it_find_things(network.eval(), _vivid(name), EXPORTS[name].passing)
    return network


def export(name, path):
    network, (_, has_batch, sides, _) = module_of(name), EXPORTS[name]
    image = _vivid(name)[None]
    free = {2 - (not has_batch): "height", 3 - (not has_batch): "width"}
    torch.onnx.export(
        network,
        (image if has_batch else list(image),),
        path,
        input_names=["images"],
        dynamic_axes=None if sides else {"images": free},
        opset_version=11 if name == "faster-rcnn" else 17,
        dynamo=False,
    )


def file_of(name, folder):
    return exported(name, folder, partial(export, name))


if __name__ == "__main__":
    export_command(__doc__, EXPORTS, lambda name, folder, trained: file_of(name, folder))
