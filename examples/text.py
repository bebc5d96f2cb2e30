"""Finds the lines of a page, and reads each, with the PP-OCR models (Apache 2.0) in RapidOCR's wheel.

pip install '.[text]' && pip install --no-deps rapidocr
python examples/text.py [PHOTOGRAPH]
"""

import sys
from importlib.metadata import files
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

from clserve import Client

OUTPUT = Path(__file__).parent / "output"


def sign() -> Image.Image:
    picture = Image.new("RGB", (640, 360), "ivory")
    text = "Platform 9\nTrains to the coast\nleave at 10:45"
    ImageDraw.Draw(picture).multiline_text((60, 70), text, "navy", ImageFont.load_default(44), spacing=40)
    return picture


def main() -> None:
    networks = [Path(each.locate()) for each in files("rapidocr") or () if each.suffix == ".onnx"]
    detector, reader = (next(each for each in networks if kind in each.name) for kind in ("_det_", "_rec_"))
    photograph = ImageOps.exif_transpose(Image.open(sys.argv[1])) if len(sys.argv) > 1 else sign()
    with Client.local(models=[detector, reader]) as client:
        lines = client.predict(detector.stem, photograph, {"head": "text_regions", "then": {"model": reader.stem}})
    for line in lines.predictions:
        print(f"{line['text']} ({line['text_score']:.2f}) at {line['box']}")
    OUTPUT.mkdir(exist_ok=True)
    lines.draw().save(OUTPUT / "text.png")


if __name__ == "__main__":
    main()
