"""`clserve evaluate` on DETR, beside transformers and pycocotools on the same photographs.

    python -m benchmarks.accuracy MODEL.onnx ANNOTATIONS.json [--weights FOLDER]

The model is that of `make demo`, and the photographs lie beside their COCO file. It fails if a precision's mAP is
over 0.002 from the library's.
"""

import argparse
import json
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from transformers import AutoImageProcessor, DetrForObjectDetection

MOST_APART = 0.002


def of_library(annotations, weights):
    """DETR's class numbers are COCO's category ids."""
    processor, network = AutoImageProcessor.from_pretrained(weights), DetrForObjectDetection.from_pretrained(weights)
    truth, results = COCO(annotations), []
    for image in truth.imgs.values():
        picture = Image.open(annotations.parent / image["file_name"]).convert("RGB")
        with torch.no_grad():
            outputs = network(**processor(picture, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(outputs, 0.001, [picture.size[::-1]])
        found["boxes"][:, 2:] -= found["boxes"][:, :2]
        for box, score, number in zip(*(found[key].tolist() for key in ("boxes", "scores", "labels")), strict=True):
            results.append({"image_id": image["id"], "category_id": number, "bbox": box, "score": score})
    truth.dataset.setdefault("info", {})
    scoring = COCOeval(truth, truth.loadRes(results), "bbox")
    for step in (scoring.evaluate, scoring.accumulate, scoring.summarize):
        step()
    return {"map": scoring.stats[0], "map50": scoring.stats[1]}


def of_clserve(model, annotations, precision):
    command = [sys.executable, "-m", "clserve", "evaluate", model, annotations, "--json", "--precision", precision]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("--weights", default="facebook/detr-resnet-50")
    arguments = parser.parse_args()
    with redirect_stdout(sys.stderr):
        scores = {"transformers": of_library(arguments.annotations, arguments.weights)}
    scores |= {each: of_clserve(arguments.model, arguments.annotations, each) for each in ("model", "float16")}
    for name, score in scores.items():
        print(f"{name:<14}mAP {score['map']:.4f}   mAP50 {score['map50']:.4f}")
    sys.exit(any(abs(score["map"] - scores["transformers"]["map"]) > MOST_APART for score in scores.values()))


if __name__ == "__main__":
    main()
