"""Chains: faces beside their two models by hand, and a page of text beside RapidOCR. python -m benchmarks.tasks"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from timeit import timeit

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from benchmarks.model_files import model
from benchmarks.parts import compared, parser_for, run_parts
from benchmarks.service import jpeg_of
from benchmarks.timing import median_ms
from clserve import Client

LINES = "Invoice 2027-0142", "The quick brown fox jumps over the lazy dog", "Total: 1,234.50", "Open 7 days a week"


def settle(client: Client, *calls: Callable[[], object]) -> None:
    """Until their specialised kernels are built."""
    quiet = 0
    while quiet < 12:
        for call in calls:
            call()
        quiet = 0 if client.health()["cache"]["building"] else quiet + 1


def faces(options: argparse.Namespace) -> Iterator[dict]:
    """By hand, the crops are ready beforehand, and cost nothing but their upload."""
    files, jpeg = [model(options, name, "immich") for name in ("scrfd", "arcface")], jpeg_of((1920, 1440))
    second = {"task": "embed", "mean": 127.5, "std": 127.5, "input_size": 112}
    precision = "float16" if options.on_gpu else "model"
    with Client.local(options.device, models=files, precision=precision) as client:
        for count in 1, 20:
            params = {"score_threshold": 0.3, "max_detections": count}
            then = {"model": "arcface", "crop": "face", "params": second}
            chain = partial(client.predict, "scrfd", jpeg, params | {"then": then})
            assert sum("embedding" in each for each in chain().predictions) == count

            def by_hand(params: dict = params, crops: np.ndarray = np.ones((count, 3, 112, 112), np.float32)) -> None:  # noqa: B008
                client.predict("scrfd", jpeg, params)
                client.model("arcface", {"input": crops})

            settle(client, chain, by_hand)
            timers = {"clserve": partial(median_ms, chain, 3), "by hand": partial(median_ms, by_hand, 3)}
            yield compared(options, f"A chain that finds {count} of the faces", timers)


def page(seed: int) -> bytes:
    """A4 at 150 dots an inch, with 30 lines."""
    picture, random = Image.new("RGB", (1240, 1754), "white"), np.random.default_rng(seed)
    for row in range(30):
        text = "  ".join(random.choice(LINES, 2))[: random.integers(12, 70)]
        ImageDraw.Draw(picture).text((90, 100 + 52 * row), text, "black", ImageFont.load_default(28))
    picture.save(file := BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def text(options: argparse.Namespace) -> Iterator[dict]:
    """Each page is new to both, so its lines have widths that have not been planned for."""
    import rapidocr

    found = list((Path(rapidocr.__file__).parent / "models").glob("*.onnx"))
    detector, reader = (next(each for each in found if kind in each.name) for kind in ("_det_", "_rec_"))
    peer = rapidocr.RapidOCR(params={"Global.use_cls": False, "Global.log_level": "error"})
    with Client.local(options.device, models=[detector, reader]) as client:
        ours = partial(client.predict, detector.stem, params={"head": "text_regions", "then": reader.stem})
        assert [each["text"] for each in ours(page(0)).predictions] == list(peer(page(0)).txts)
        settle(client, partial(ours, page(0)))

        def timer(read: Callable[[bytes], object]) -> Callable[[], float]:
            pages = iter([page(seed) for seed in range(1, 2 * options.rounds + 4)])
            return lambda: 1e3 * timeit(partial(read, next(pages)), number=1)

        yield compared(options, "A page of 30 lines, from its JPEG", {"clserve": timer(ours), "RapidOCR": timer(peer)})


if __name__ == "__main__":
    run_parts(parser_for(__doc__, PARTS := {"faces": faces, "text": text}).parse_args(), PARTS)
