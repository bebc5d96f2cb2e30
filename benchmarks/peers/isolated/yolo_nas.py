"""Exports YOLO-NAS with its own suppression. benchmarks/peers/detectors.py runs this, and says what it is given."""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from super_gradients.conversion import DetectionOutputFormatMode
from super_gradients.training import models
from super_gradients.training.processing import processing

CLASSES, THRESHOLD, OVERLAP = 80, 0.4, 0.7


@torch.no_grad()
def conditioned(images):
    torch.manual_seed(0)
    network = models.get("yolo_nas_s", num_classes=CLASSES)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.uniform_(module.weight, 0.4, 0.8)
            torch.nn.init.normal_(module.bias, 0.3, 0.2)
    last_layers = [module for name, module in network.named_modules() if name.endswith("cls_pred")]
    for layer in last_layers:
        layer.weight.mul_(2)
        layer.bias.normal_(0, 0.3)
    network.train()(images)
    (_, scores), _ = network.eval()(images)
    for layer in last_layers:
        layer.bias.add_(torch.tensor(THRESHOLD).logit() - scores.amax(dim=(1, 2)).quantile(0.9).logit())
    return network


def main(path, pictures, form):
    settling = torch.from_numpy(pictures.pop("settling"))
    network, sides = conditioned(settling), tuple(settling.shape[2:])
    steps = [
        processing.DetectionLongestMaxSizeRescale(sides),
        processing.DetectionCenterPadding(sides, pad_value=114),
        processing.StandardizeImage(255.0),
        processing.ImagePermute((2, 0, 1)),
    ]
    network.set_dataset_processing_params(
        list(map(str, range(CLASSES))), processing.ComposeProcessing(steps), iou=OVERLAP, conf=THRESHOLD
    )
    found = {}
    for name, picture in pictures.items():
        own = network.predict(picture, fuse_model=False, fp16=False, max_predictions=9999, nms_top_k=99999).prediction
        found[name] = np.column_stack([own.labels, own.confidence, own.bboxes_xyxy]).tolist()
    path.with_suffix(".json").write_text(json.dumps(found))
    # The library was written when this was PyTorch's only exporter.
    torch.onnx.export = partial(torch.onnx.export, dynamo=False)
    network.export(
        str(path),
        output_predictions_format=DetectionOutputFormatMode(form),
        max_predictions_per_image=20 if form == "flat" else 300,
        num_pre_nms_predictions=300,
        confidence_threshold=THRESHOLD,
        input_image_shape=sides,
        onnx_export_kwargs={"opset_version": 17},
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), dict(np.load(sys.argv[2])), sys.argv[3])
