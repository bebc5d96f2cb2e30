"""Exports torchvision's Faster R-CNN as the two networks that the pipeline faster_rcnn runs.

    pip install '.[peers]'
    python examples/faster_rcnn.py FOLDER [--weights FILE]
    clserve run faster_rcnn image=photo.jpg --draw photo.jpg --models FOLDER \\
        --param backbone=rcnn_backbone --param box_head=rcnn_box_head

Without --weights, torchvision fetches its own, which were trained on COCO.
"""

import argparse
from pathlib import Path

import torch
from torchvision.models import detection


class Backbone(torch.nn.Module):
    """The pyramid, and the proposal network's raw outputs."""

    def __init__(self, model: detection.FasterRCNN) -> None:
        super().__init__()
        self.pyramid, self.head = model.backbone, model.rpn.head

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        maps = list(self.pyramid(images).values())
        objectness, deltas = self.head(maps)
        return [*maps[:4], *objectness, *deltas]


def export(model: detection.FasterRCNN, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--weights", type=Path, help="a state dict of fasterrcnn_resnet50_fpn")
    options = parser.parse_args()
    if options.weights:
        weights = torch.load(options.weights, "cpu")
        classes = len(weights["roi_heads.box_predictor.cls_score.bias"])
        model = detection.fasterrcnn_resnet50_fpn(weights_backbone=None, num_classes=classes)
        # Trained files have frozen normalisations, which keep no count of batches.
        model.load_state_dict({**model.state_dict(), **weights})
    else:
        model = detection.fasterrcnn_resnet50_fpn(weights="DEFAULT")
    export(model, options.folder)


if __name__ == "__main__":
    main()
