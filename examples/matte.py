"""Puts a photograph's subject on white, with a background remover that takes pixels from -1 to 1, as MODNet does.

python examples/matte.py MODEL.onnx PHOTOGRAPH
"""

import sys
from pathlib import Path

from PIL import Image

from clserve import Client


def main() -> None:
    model, photograph = map(Path, sys.argv[1:])
    with Client.local(models=model) as client:
        found = client.predict(model.stem, photograph, {"task": "matte", "preset": "inception", "input_size": 512})
    subject = found.draw()
    Image.alpha_composite(Image.new("RGBA", subject.size, "white"), subject).save("matte.png")
    print(f"The subject covers {found.picture.mean() / 255:.0%} of the photograph")


if __name__ == "__main__":
    main()
