"""Enlarges a photograph of any size, with an upscaler that takes pixels from 0 to 1, as Real-ESRGAN does.

python examples/upscale.py MODEL.onnx PHOTOGRAPH
"""

import sys
from pathlib import Path

from clserve import Client


def main() -> None:
    model, photograph = map(Path, sys.argv[1:])
    with Client.local(models=model) as client:
        found = client.predict(model.stem, photograph, {"task": "image", "preset": "unit"})
    (picture := found.draw()).save("upscale.png")
    print(f"From {found.image['width']} by {found.image['height']} to {picture.width} by {picture.height}")


if __name__ == "__main__":
    main()
