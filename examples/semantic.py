"""Gives each pixel a class with torchvision's DeepLab, which this exports once.

    pip install '.[peers]'
    python examples/semantic.py PHOTOGRAPH [--untrained]

With --untrained nothing is downloaded, and the classes mean nothing.
"""

import json
import sys
from pathlib import Path

import torch
from torchvision.models import segmentation

from clserve import Client

IS_TRAINED = "--untrained" not in sys.argv
MODEL = Path(__file__).parent / "output" / ("deeplab.onnx" if IS_TRAINED else "untrained_deeplab.onnx")


def export() -> None:
    weights = segmentation.DeepLabV3_MobileNet_V3_Large_Weights.DEFAULT
    network = segmentation.deeplabv3_mobilenet_v3_large(
        weights=weights if IS_TRAINED else None, weights_backbone=None, aux_loss=True
    )
    MODEL.parent.mkdir(exist_ok=True)
    torch.onnx.export(
        network.eval(),
        (torch.zeros(1, 3, 520, 520),),
        MODEL,
        input_names=["image"],
        output_names=["out", "aux"],
        dynamic_axes={"image": {2: "height", 3: "width"}},
        dynamo=False,
    )
    params = {"preset": "imagenet", "sizing": {"mode": "cover", "size": 520}}
    description = {"task": "semantic", "labels": weights.meta["categories"], "params": params}
    MODEL.with_suffix(".yaml").write_text(json.dumps(description))


def main() -> None:
    if not MODEL.exists():
        export()
    with Client.local(models=MODEL) as client:
        found = client.predict(MODEL.stem, sys.argv[1])
    for each in found.predictions:
        print(f"{each['label']}: {each['score']:.2f}")
    found.draw().save(MODEL.with_name("semantic.png"))


if __name__ == "__main__":
    main()
