"""Adding a missing model to Immich's cache, from where Immich gets it. No file that is there is ever replaced."""

import glob
import logging
import os
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from urllib.request import Request, urlopen

from ...errors import SetupError
from ...files import remove
from ...models.hub import cause_of
from ...version import __version__
from .names import DETECTION, OCR, ModelName

logger = logging.getLogger("clserve")

MODEL_FILE = "model.onnx"

_HUB_OWNER = "immich-app"
_FOR_OTHER_RUNTIMES = ("*.armnn", "*.rknn")
# As RapidOCR 3.10 lists them in its default_models.yaml.
_RAPID_OCR = "https://www.modelscope.cn/models/RapidAI/RapidOCR/resolve/v3.10.0/onnx/PP-OCRv5"
_CHECKSUMS = {
    "det/ch_PP-OCRv5_det_mobile.onnx": "4d97c44a20d30a81aad087d6a396b08f786c4635742afc391f6621f5c6ae78ae",
    "det/ch_PP-OCRv5_det_server.onnx": "0f8846b1d4bba223a2a2f9d9b44022fbc22cc019051a602b41a7fda9667e4cad",
    "rec/ch_PP-OCRv5_rec_mobile.onnx": "5825fc7ebf84ae7a412be049820b4d86d77620f204a041697b0494669b1742c5",
    "rec/ch_PP-OCRv5_rec_server.onnx": "e09385400eaaaef34ceff54aeb7c4f0f1fe014c27fa8b9905d4709b65746562a",
    "rec/el_PP-OCRv5_rec_mobile.onnx": "b4368bccd557123c702b7549fee6cd1e94b581337d1c9b65310f109131542b7f",
    "rec/en_PP-OCRv5_rec_mobile.onnx": "c3461add59bb4323ecba96a492ab75e06dda42467c9e3d0c18db5d1d21924be8",
    "rec/eslav_PP-OCRv5_rec_mobile.onnx": "08705d6721849b1347d26187f15a5e362c431963a2a62bfff4feac578c489aab",
    "rec/korean_PP-OCRv5_rec_mobile.onnx": "cd6e2ea50f6943ca7271eb8c56a877a5a90720b7047fe9c41a2e541a25773c9b",
    "rec/latin_PP-OCRv5_rec_mobile.onnx": "b20bd37c168a570f583afbc8cd7925603890efbcdc000a59e22c269d160b5f5a",
    "rec/th_PP-OCRv5_rec_mobile.onnx": "de541dd83161c241ff426f7ecfd602a0ba77d686cf3ab9a6c255ea82fd08006e",
}
_MAX_OCR_BYTES = 2**28
_STALL_SECONDS = 60


def _files_in(folder: Path) -> Iterator[Path]:
    """From that folder, and without the hub's own hidden records."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return (path for path in paths if not path.parts[0].startswith("."))


def _from_hub(model: ModelName, home: Path, draft: Path) -> None:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    # They would break up the log's lines.
    disable_progress_bars()
    present = [glob.escape(path.as_posix()) for path in _files_in(home)]
    snapshot_download(f"{_HUB_OWNER}/{model.name}", local_dir=draft, ignore_patterns=[*_FOR_OTHER_RUNTIMES, *present])


def ocr_source(model: ModelName) -> tuple[str, str]:
    """The URL and the SHA-256."""
    prefix, _, name = model.name.rpartition("__")
    kind, language = ("det", "ch") if model.type == DETECTION else ("rec", prefix.lower() or "ch")
    file = f"{kind}/{language}_{name.replace('_', f'_{kind}_')}.onnx"
    return f"{_RAPID_OCR}/{file}", _CHECKSUMS[file]


def _from_rapid_ocr(model: ModelName, draft: Path) -> None:
    url, checksum = ocr_source(model)
    with urlopen(Request(url, headers={"User-Agent": f"clserve/{__version__}"}), timeout=_STALL_SECONDS) as reply:
        content = reply.read(_MAX_OCR_BYTES)
    if (found := sha256(content).hexdigest()) != checksum:
        raise ValueError(f"the file's SHA-256 is {found}, and should be {checksum}")
    (draft / model.type).mkdir(parents=True)
    (draft / model.type / MODEL_FILE).write_bytes(content)


def _move_in(draft: Path, home: Path) -> None:
    """A model counts as present once its own file is, so those go last."""
    for file in sorted(_files_in(draft), key=lambda each: each.name == MODEL_FILE):
        if not os.path.lexists(target := home / file):
            with (draft / file).open("r+b") as written:
                os.fsync(written.fileno())
            target.parent.mkdir(parents=True, exist_ok=True)
            (draft / file).rename(target)


def _download(cache: Path, model: ModelName) -> None:
    home, draft = cache / model.task / model.name, cache / model.task / ".clserve-download"
    logger.info("Downloading Immich's model %s/%s.", model.task, model.name)
    # When it cannot reach the hub, its library takes whatever a killed process left for the whole repository.
    remove(draft)
    try:
        if model.task == OCR:
            _from_rapid_ocr(model, draft)
        else:
            _from_hub(model, home, draft)
        if not (draft / model.type / MODEL_FILE).is_file():
            raise ValueError(f"{_HUB_OWNER}/{model.name} gave no {model.type}/{MODEL_FILE}")
        _move_in(draft, home)
    finally:
        remove(draft)


def fetch(cache: Path, model: ModelName) -> None:
    """Blocks until the model is in the cache. Threads and servers that share the cache take turns."""
    from huggingface_hub import constants
    from huggingface_hub.utils import WeakFileLock  # type: ignore[attr-defined]

    if constants.HF_HUB_OFFLINE:
        raise SetupError(f"The cache has no {model}/{MODEL_FILE}, and HF_HUB_OFFLINE forbids downloads.")
    try:
        (cache / model.task).mkdir(parents=True, exist_ok=True)
        with WeakFileLock(cache / model.task / ".clserve-lock"):
            if not cache.joinpath(*model, MODEL_FILE).is_file():
                _download(cache, model)
    except Exception as error:
        # The hub's library raises errors of many classes.
        cause = cause_of(error)
        raise SetupError(f"The cache has no {model}/{MODEL_FILE}, and it cannot be downloaded: {cause}") from None
