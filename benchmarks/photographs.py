"""The memory that large photographs take: in a server, and in each decoder beside what it reserves. For Linux.

python -m benchmarks.photographs
"""

import argparse
import http.client
import multiprocessing
import os
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from functools import cache, partial
from io import BytesIO
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image

from benchmarks import servers
from benchmarks.parts import parser_for, run_parts
from clserve.models.images import AS_RGB
from clserve.models.photograph_file import PhotographFile
from tests.models import building

_MIB = 2**20
_BUDGET = 1536 * _MIB
_IDLE_SECONDS = 30
_TURNED = Image.Exif()
_TURNED[274] = 6
# The mode, the format and its options.
_FORMS = {
    "JPEG": ("RGB", "JPEG", {}),
    "rotated JPEG": ("RGB", "JPEG", {"exif": _TURNED}),
    "progressive JPEG": ("RGB", "JPEG", {"progressive": True}),
    "rotated progressive 4:4:4 JPEG": ("RGB", "JPEG", {"progressive": True, "subsampling": 0, "exif": _TURNED}),
    "grey JPEG": ("L", "JPEG", {}),
    "progressive CMYK JPEG": ("CMYK", "JPEG", {"progressive": True}),
    "PNG": ("RGB", "PNG", {"compress_level": 1}),
    "rotated transparent PNG": ("RGBA", "PNG", {"compress_level": 1, "exif": _TURNED}),
    "16-bit PNG": ("I;16", "PNG", {"compress_level": 1}),
    "GIF": ("L", "GIF", {"disposal": 2}),
    "BMP": ("RGB", "BMP", {}),
    "rotated TIFF": ("RGB", "TIFF", {"compression": "tiff_lzw", "exif": _TURNED}),
    "TIFF in one strip": ("RGB", "TIFF", {"compression": "tiff_lzw", "strip_size": 2**30}),
    "WebP": ("RGB", "WEBP", {"method": 0}),
    "lossless transparent WebP": ("RGBA", "WEBP", {"method": 0, "lossless": True, "quality": 0}),
    "AVIF": ("RGB", "AVIF", {"speed": 10}),
    "transparent 4:4:4 AVIF": ("RGBA", "AVIF", {"speed": 10, "subsampling": "4:4:4"}),
    "HEIC": ("RGB", "HEIF", {}),
    "rotated 10-bit HEIC": ("RGB", "HEIF", {"exif": _TURNED.tobytes()}),
    "rotated transparent 4:4:4 HEIC": ("RGBA", "HEIF", {"chroma": 444, "exif": _TURNED.tobytes()}),
    "JPEG 2000": ("RGB", "JPEG2000", {}),
    "JPEG 2000 in tiles": ("RGB", "JPEG2000", {"tile_size": (1024, 1024)}),
}
_MIXED = "rotated JPEG", "PNG", "progressive JPEG", "rotated transparent PNG", "JPEG", "progressive CMYK JPEG"


@cache
def _file(form: str, megapixels: float) -> bytes:
    mode, kind, options = _FORMS[form]
    height = round((megapixels * 0.75e6) ** 0.5)
    picture = Image.fromarray(building.photograph()).resize((height * 4 // 3, height), Image.Resampling.NEAREST)
    picture = Image.fromarray(np.asarray(picture)[..., 0] * np.uint16(257)) if mode == "I;16" else picture.convert(mode)
    if mode == "RGBA":
        picture.putalpha(picture.getchannel(0))
    file = BytesIO()
    if kind == "HEIF":
        levels = np.asarray(picture) * np.uint16(257) if "10-bit" in form else picture
        heif = pillow_heif.from_bytes(mode + ";16" * ("10-bit" in form), picture.size, levels.tobytes())
        heif.save(file, enc_params={"preset": "ultrafast"}, **options)
    else:
        picture.save(file, kind, **options)
    return file.getvalue()


def _status(server: servers.Server, content: bytes) -> int:
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("POST", "/v1/models/small/predict", content)
        return connection.getresponse().status


def server_memory(options: argparse.Namespace) -> Iterator[dict]:
    for work, files, clients in (
        ("Ten rotated JPEGs of 48 megapixels, one at a time", [_file("rotated JPEG", 48)] * 10, 1),
        ("Twelve mixed photographs of 99 megapixels, four at a time", [_file(each, 99) for each in _MIXED] * 2, 4),
    ):
        with tempfile.TemporaryDirectory() as folder:
            model = building.saved(building.yolo(), Path(folder, "small.onnx"))
            flags = (
                "--models",
                str(model),
                "--device",
                options.device,
                "--memory-budget",
                str(_BUDGET),
                "--max-wait",
                "120",
            )
            with servers.clserve(*flags) as server, ThreadPoolExecutor(clients) as threads:
                _status(server, _file("JPEG", 1))
                # Specialised kernels are loaded after the first request, and take memory of their own.
                time.sleep(_IDLE_SECONDS)
                server.forget_peak_memory()
                before = server.status("VmRSS")
                statuses = Counter(threads.map(partial(_status, server), files))
                time.sleep(_IDLE_SECONDS)
                above = {"peak": server.status("VmHWM"), f"{_IDLE_SECONDS} s later": server.status("VmRSS")}
        row = {"MiB before": before // _MIB, "MiB more": {key: (size - before) // _MIB for key, size in above.items()}}
        yield {"work": work, **row, "MiB of budget": _BUDGET // _MIB, "statuses": statuses}


def _peak_and_reserved(content: bytes) -> tuple[int, int]:
    process = servers.Server(0, os.getpid(), 0, Path())
    Image.init()
    process.forget_peak_memory()
    before = process.status("VmRSS")
    decoder = PhotographFile(content).decoders(AS_RGB)[0]
    assert decoder.decode(None) is not None
    return process.status("VmHWM") - before, decoder.peak_bytes


def decoders(options: argparse.Namespace) -> Iterator[dict]:
    """Each has a new process, whose heap has nothing to reuse."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        for form in _FORMS:
            peak, reserved = processes.submit(_peak_and_reserved, _file(form, options.megapixels)).result()
            row = {"MiB": {"peak": peak // _MIB, "reserved": reserved // _MIB}, "ratio": peak / reserved}
            yield {"work": f"{form} of {options.megapixels:g} megapixels"} | row


if __name__ == "__main__":
    parser = parser_for(__doc__, PARTS := {"server": server_memory, "decoders": decoders})
    parser.add_argument("--megapixels", type=float, default=24, help="for the decoders")
    run_parts(parser.parse_args(), PARTS)
