"""Chains beside their models by hand, text beside RapidOCR, and Immich beside PyTorch: python -m benchmarks.tasks"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from time import time
from timeit import timeit

import httpx2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from benchmarks import servers
from benchmarks.model_files import model
from benchmarks.parts import compared, parser_for, run_parts
from benchmarks.service import jpeg_of, repeated
from benchmarks.timing import median_ms
from clserve import Client

CLIP, FACES = "ViT-B-32__openai", "facial-recognition/buffalo_l"
LINES = "Invoice 2027-0142", "The quick brown fox jumps over the lazy dog", "Total: 1,234.50", "Open 7 days a week"


def settle(client: Client, *calls: Callable[[], object]) -> None:
    """Until their specialised kernels are built, and then their sequences, which are asked for a moment later."""
    quiet, quiet_since = 0, time()
    while quiet < 12 or time() - quiet_since < 2:
        for call in calls:
            call()
        quiet, quiet_since = (0, time()) if client.health()["cache"]["building"] else (quiet + 1, quiet_since)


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


def _immich_cache(options: argparse.Namespace, folder: Path) -> None:
    places = {"clip": f"clip/{CLIP}/visual", "scrfd": f"{FACES}/detection", "arcface": f"{FACES}/recognition"}
    for name, place in places.items():
        (folder / place).mkdir(parents=True)
        shutil.copy(model(options, name, "immich"), folder / place / "model.onnx")
    levels = {"size": [224, 224], "mean": [0.481, 0.458, 0.408], "std": [0.269, 0.261, 0.276]}
    (folder / places["clip"] / "preprocess_cfg.json").write_text(json.dumps(levels))
    (folder / "clip" / CLIP / "config.json").write_text("{}")


def _posted(server: servers.Server, entries: dict, jpeg: bytes) -> servers.Client:
    form = httpx2.Request("POST", "http://localhost", data={"entries": json.dumps(entries)}, files={"image": jpeg})
    return servers.Client(
        server, servers.Message("/predict", form.read(), {"Content-Type": form.headers["Content-Type"]})
    )


def immich(options: argparse.Namespace) -> Iterator[dict]:
    """Two jobs at once, as Immich sends them. Ours go over HTTP, and the peer's stay in its own process."""
    from benchmarks.peers.immich import Steps

    Image.open(BytesIO(jpeg_of((1920, 1440)))).save(file := BytesIO(), "JPEG", quality=80, subsampling=0)
    jpeg, peer = file.getvalue(), Steps("cuda" if options.on_gpu else "cpu")
    least = float(np.mean(peer.detected(Steps.pixels(jpeg), 0.3)[0][2:4]))
    detection = {"modelName": "buffalo_l", "options": {"minScore": least}}
    jobs = {
        "CLIP ViT-B/32": ({"clip": {"visual": {"modelName": CLIP}}}, partial(peer.clip, jpeg)),
        "three faces": (
            {"facial-recognition": {"detection": detection, "recognition": {"modelName": "buffalo_l"}}},
            partial(peer.faces, jpeg, least),
        ),
    }
    flags = "--device", options.device, "--precision", "float16" if options.on_gpu else "model"
    with tempfile.TemporaryDirectory() as folder:
        _immich_cache(options, Path(folder))
        with servers.clserve(*flags, "--immich", folder) as server:
            for name, (entries, theirs) in jobs.items():
                (client := _posted(server, entries, jpeg)).round_trip_ms()
                found = client.document()[next(iter(entries))]
                rows = np.array(
                    [json.loads(found)] if isinstance(found, str) else [json.loads(each["embedding"]) for each in found]
                )
                expected = theirs()
                cosines = (rows * expected).sum(1) / np.linalg.norm(rows, axis=1) / np.linalg.norm(expected, axis=1)
                calls = {
                    "clserve": lambda own=entries: _posted(server, own, jpeg).round_trip_ms,
                    "PyTorch": lambda own=theirs: own,
                }
                while repeated(calls["clserve"], 2, time(), 1.5) and server.health()["cache"]["building"]:
                    pass
                rates = np.median([[repeated(each, 2, time(), 1) for each in calls.values()] for _ in range(3)], 0)
                yield {
                    "work": f"Immich: {name}",
                    "a second": dict(zip(calls, rates.tolist(), strict=True)),
                    "ratio": rates[0] / rates[1],
                    "least cosine": f"{cosines.min():.4f}",
                }


if __name__ == "__main__":
    run_parts(parser_for(__doc__, PARTS := {"faces": faces, "text": text, "immich": immich}).parse_args(), PARTS)
