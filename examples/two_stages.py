"""A detector feeds a classifier, in the one pipeline that two_stages/detect_then_classify.yaml describes.

    make demo && pip install '.[peers]'
    python examples/two_stages.py [PHOTOGRAPH]

The detector is the demo's DETR. The classifier is timm/resnet18.a1_in1k (Apache 2.0), which this exports once.
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageOps

from clserve import Client

HERE = Path(__file__).parent
DETECTOR, CLASSIFIER = HERE / "output/detr/detr-resnet-50.onnx", HERE / "output/resnet18.onnx"


def main() -> None:
    if not CLASSIFIER.exists():
        torch.onnx.export(
            timm.create_model("resnet18.a1_in1k", pretrained=True).eval(),
            (torch.zeros(2, 3, 224, 224),),
            CLASSIFIER,
            input_names=["images"],
            dynamic_axes={"images": {0: "crops"}},
            dynamo=False,
        )
    path = sys.argv[1] if len(sys.argv) > 1 else DETECTOR.with_name("coffee.jpg")
    image = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
    with Client.local(models=[DETECTOR, CLASSIFIER], pipelines=HERE / "two_stages") as client:
        found = client.pipeline("detect_then_classify", {"image": image, "image_sizes": [image.shape[:2]]})
        labels = client.models()[DETECTOR.stem]["predict"]["labels"]
    kinds = timm.data.ImageNetInfo()
    for box, number, logits in zip(found["boxes"], found["classes"], found["logits"], strict=True):
        print(f"{labels[str(number)]} at {box.round().tolist()}: {kinds.index_to_description(int(logits.argmax()))}")


if __name__ == "__main__":
    main()
