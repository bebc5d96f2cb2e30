"""Finds objects with DETR. PyTorch runs the network, and clserve does everything before and after it.

    pip install . torch transformers timm scikit-image
    python examples/objects.py [PHOTOGRAPH ...] [--model FOLDER] [--url http://127.0.0.1:8000]

The model is facebook/detr-resnet-50, from Hugging Face or a folder. Each result is checked against the
post-processing in transformers. By default the photographs are three that scikit-image ships.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from transformers import DetrForObjectDetection, DetrImageProcessor

from clserve.client import Client, Result

IMAGENET = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
COLOURS = ("#00e676", "#ffd600", "#40c4ff", "#ff80ab", "#ffab40", "#b388ff", "#ffffff")


def detect(client: Client, network: DetrForObjectDetection, photograph: np.ndarray, threshold: float) -> Result:
    size = photograph.shape[:2]
    gain = min(800 / min(size), 1333 / max(size))
    resizing = {"input_size": [round(side * gain) for side in size], "letterbox": "stretch", **IMAGENET}
    prepared = client.primitive("prepare_image", {"image": photograph}, resizing)["output"]

    with torch.inference_mode():
        raw = network(pixel_values=torch.from_numpy(prepared))

    inputs = {"logits": raw.logits, "boxes": raw.pred_boxes, "image_sizes": [size]}
    found = client.pipeline("detr_detect", inputs, {"score_threshold": threshold})

    (theirs,) = DetrImageProcessor().post_process_object_detection(raw, threshold, [size])
    best_first = theirs["scores"].argsort(descending=True, stable=True)
    np.testing.assert_array_equal(found["classes"], theirs["labels"][best_first])
    np.testing.assert_allclose(found["scores"], theirs["scores"][best_first], rtol=0, atol=1e-6)
    np.testing.assert_allclose(found["boxes"], theirs["boxes"][best_first], rtol=0, atol=1e-3)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photographs", nargs="*", type=Path)
    parser.add_argument("--model", default="facebook/detr-resnet-50")
    parser.add_argument("--threshold", type=float, default=0.9)
    parser.add_argument("--url", help="a server; by default clserve runs in this process")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "output")
    options = parser.parse_args()
    if not options.photographs:
        from skimage import data_dir

        options.photographs = [Path(data_dir, f"{name}.png") for name in ("coffee", "chelsea", "motorcycle_left")]
    options.output.mkdir(parents=True, exist_ok=True)

    network, font = DetrForObjectDetection.from_pretrained(options.model).eval(), ImageFont.load_default(16)
    with Client(options.url) if options.url else Client.local() as client:
        for path in options.photographs:
            picture = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
            found, pen = detect(client, network, np.asarray(picture), options.threshold), ImageDraw.Draw(picture)
            print(f"{path.name}: as transformers gives it, in {found.timing['kernel_ms']:.3f} ms of kernels")
            for box, score, label in zip(found["boxes"], found["scores"], found["classes"].tolist(), strict=True):
                words, colour = f"{network.config.id2label[label]} {score:.2f}", COLOURS[label % len(COLOURS)]
                print(f"  {words} at {box.round().astype(int).tolist()}")
                pen.rectangle(box.tolist(), outline=colour, width=3)
                pen.text((box[:2].clip(0) + 6).tolist(), words, colour, font, stroke_width=2, stroke_fill="black")
            picture.save(options.output / f"objects-{path.stem}.png")
    print(f"The pictures are in {options.output}.")


if __name__ == "__main__":
    main()
