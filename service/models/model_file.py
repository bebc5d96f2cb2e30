"""A model's file, and whether the configuration files near it are its own."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

# What exporters and quantisers add to a name, as in model_fp16, model.quant and model_qint8_avx512_vnni.
_PRECISION = re.compile(
    r"([-_. ](fp|bf|f|float|q?u?int|u?i|q|bnb)(2|4|8|16|32)(f16)?(_(avx\w+|arm64))?"
    r"|[-_. ](half|quant|quantized|quantised|qdq|optimized|o[1-4]))+$"
)


class ModelFile(NamedTuple):
    path: Path
    # Where its configuration files are, with the nearest first.
    folders: list[Path]
    # A folder whose configuration files may be another model's, as its description would name that.
    unclaimed: str | None = None


def are_one_model(files: Iterable[str]) -> bool:
    """One model may come in several precisions, and on the hub both beside its configuration and under onnx/."""
    paths = [PurePosixPath(file.lower().removeprefix("onnx/")) for file in files]
    return len({(path.parent, _PRECISION.sub("", path.stem)) for path in paths}) <= 1
