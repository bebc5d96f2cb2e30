"""Finds faces with BlazeFace. LiteRT runs the network, and clserve does everything before and after it.

    pip install . ai-edge-litert scikit-image
    pip download --no-deps mediapipe==0.10.21
    python examples/faces.py mediapipe-0.10.21-*.whl [PHOTOGRAPH ...] [--url http://127.0.0.1:8000]

The model is Google's face_detection_short_range.tflite: give that file, or the wheel that holds it.
By default the photographs are three that scikit-image ships, of which one has a face.
"""

import argparse
import zipfile
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageDraw, ImageOps

from clserve.client import Client, Result

IN_WHEEL = "mediapipe/modules/face_detection/face_detection_short_range.tflite"
# Cell centres, as fractions of the input: 16x16 with two anchors each, then 8x8 with six.
ANCHORS = np.array(
    [
        ((column + 0.5) / side, (row + 0.5) / side, 1, 1)
        for side, each in ((16, 2), (8, 6))
        for row, column, _ in np.ndindex(side, side, each)
    ],
    np.float32,
)


def load(model: Path) -> Interpreter:
    content = zipfile.Path(model, IN_WHEEL).read_bytes() if model.suffix == ".whl" else model.read_bytes()
    network = Interpreter(model_content=content)
    network.allocate_tensors()
    return network


def detect(client: Client, network: Interpreter, photograph: np.ndarray) -> Result:
    to_unit_range = {"input_size": 128, "layout": "nhwc", "mean": 127.5, "std": 127.5, "pad_value": 0}
    prepared = client.primitive("prepare_image", {"image": photograph}, to_unit_range)["output"]

    network.set_tensor(network.get_input_details()[0]["index"], prepared)
    network.invoke()
    regressors, scores = (network.get_tensor(output["index"]) for output in network.get_output_details())

    inputs = {"regressors": regressors, "scores": scores, "anchors": ANCHORS, "image_sizes": [photograph.shape[:2]]}
    return client.pipeline("ssd_detect", inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("photographs", nargs="*", type=Path)
    parser.add_argument("--url", help="a server; by default clserve runs in this process")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "output")
    options = parser.parse_args()
    if not options.photographs:
        from skimage import data_dir

        options.photographs = [Path(data_dir, f"{name}.png") for name in ("astronaut", "coffee", "chelsea")]
    options.output.mkdir(parents=True, exist_ok=True)

    network = load(options.model)
    with Client(options.url) if options.url else Client.local() as client:
        for path in options.photographs:
            picture = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
            faces, pen = detect(client, network, np.asarray(picture)), ImageDraw.Draw(picture)
            print(f"{path.name}: {len(faces['boxes'])} found, in {faces.timing['kernel_ms']:.3f} ms of kernels")
            for box, score, keypoints in zip(faces["boxes"], faces["scores"], faces["keypoints"], strict=True):
                print(f"  {score:.2f} at {box.round().astype(int).tolist()}")
                pen.rectangle(box.tolist(), outline="lime", width=3)
                for point in keypoints:
                    pen.ellipse([*point - 2, *point + 2], "lime")
            picture.save(options.output / f"faces-{path.stem}.png")
    print(f"The pictures are in {options.output}.")


if __name__ == "__main__":
    main()
