"""Reading a model from Immich's cache, with a description that states what Immich's own code does."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...errors import SetupError, clipped
from ...graph.onnx.file import OnnxFile, read_onnx
from ...graph.shipped.faces import PARTS
from ...kernels.detection.decode_faces import STRIDES
from ...models.configurations import Configurations
from ...models.description import Description
from ...models.embedders import OPEN_CLIP, Embedder, open_clip_tokenising
from ...models.evidence import FAULTS
from ...models.faces import SCRFD
from ...models.model import ModelParts
from ...models.tokenising import TOKENIZER_FILE, Tokenising
from ...tasks.embed import FEATURES
from .downloads import MODEL_FILE, fetch
from .names import CLIP, DETECTION, FACES, OCR, RECOGNITION, TEXTUAL, VISUAL, ModelName

_FACE_SIDE = 112


def _settings(path: Path, read: Callable[[Any], Any]) -> Any:
    try:
        return read(json.loads(path.read_bytes()))
    except (*FAULTS, OSError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else getattr(error, "strerror", None) or str(error)
        raise SetupError(f"{path} cannot be used: {clipped(fault, 200)}.") from None


def _embedding(file: OnnxFile, params: dict[str, Any]) -> Description:
    """CLIP's graphs normalise it themselves, and a face's is stored as it comes."""
    outputs = {FEATURES: next(iter(file.outputs))}
    return Description(task="embed", outputs=outputs, params=params | {"pooling": "none", "normalize": False})


def _clip_preparation(config: Any) -> dict[str, Any]:
    """Immich passes over `interpolation` and `resize_mode`, and a library's embeddings were made so."""
    side = config["size"][0] if isinstance(config["size"], list) else config["size"]
    levels = {key: [255 * float(each) for each in config[key]] for key in ("mean", "std")}
    sizing = {"mode": "cover", "size": side, "crop": side, "rounding": "immich"}
    return levels | {"sizing": sizing, "resize": "pillow_bicubic"}


def _visual(folder: Path, file: OnnxFile) -> Description:
    return _embedding(file, _settings(folder / "preprocess_cfg.json", _clip_preparation))


def _textual(folder: Path, file: OnnxFile) -> Description:
    return _embedding(file, {})


def _tokenising(folder: Path) -> Configurations:
    def pad_token(config: Any) -> str:
        return str(token["content"] if isinstance(token := config["pad_token"], dict) else token)

    usual = Tokenising(str(folder / TOKENIZER_FILE), _settings(folder / "tokenizer_config.json", pad_token))
    own = _settings(folder.parent / "config.json", lambda config: open_clip_tokenising(usual, config["text_cfg"]))
    return Configurations(embedder=Embedder("config.json", OPEN_CLIP, tokenising=own))


def _face_detector(folder: Path, file: OnnxFile) -> Description:
    ports = [f"{part}_{stride}" for part in PARTS[SCRFD] for stride in STRIDES]
    if len(file.outputs) != len(ports):
        raise SetupError(f"It has {len(file.outputs)} outputs, and SCRFD with keypoints has {len(ports)}.")
    return Description(head=SCRFD, outputs=dict(zip(ports, file.outputs, strict=True)))


def _scales_its_pixels(path: Path) -> bool:
    """InsightFace's test, which goes by the names of nodes in the file's own order."""
    import onnx

    names = [node.name for node in onnx.ModelProto.FromString(path.read_bytes()).graph.node[:8]]
    return all(any(name.startswith(each) for name in names) for each in (("Sub", "_minus"), ("Mul", "_mul")))


def _face_recogniser(folder: Path, file: OnnxFile) -> Description:
    preset = "raw" if _scales_its_pixels(folder / MODEL_FILE) else "inception"
    return _embedding(file, {"preset": preset, "resize": "opencv", "input_size": _FACE_SIDE})


def _text_detector(folder: Path, file: OnnxFile) -> Description:
    sizes = {"pad_strips": False, "min_shorter_side": 0, "max_longer_side": 0}
    return Description(head="text_regions", params=sizes | {"resize": "pillow_lanczos", "growth": "exact"})


def _text_reader(folder: Path, file: OnnxFile) -> Description:
    if "character" in file.metadata or not (path := folder / "charset.txt").is_file():
        return Description(task="read_text")
    # Some of the characters are white space.
    return Description(task="read_text", labels=dict(enumerate(path.read_text("utf-8", "replace").splitlines())))


_DESCRIBERS = {
    (CLIP, VISUAL): _visual,
    (CLIP, TEXTUAL): _textual,
    (FACES, DETECTION): _face_detector,
    (FACES, RECOGNITION): _face_recogniser,
    (OCR, DETECTION): _text_detector,
    (OCR, RECOGNITION): _text_reader,
}


def _located(cache: Path, model: ModelName) -> Path:
    """Immich's releases differ in whether the folder of OCR's detector has the language in its name."""
    places = [model, model.without_language] if (model.task, model.type) == (OCR, DETECTION) else [model]
    for place in places:
        if cache.joinpath(*place, MODEL_FILE).is_file():
            return cache.joinpath(*place)
    fetch(cache, places[-1])
    return cache.joinpath(*places[-1])


def read_model(cache: Path, model: ModelName) -> ModelParts:
    """Downloads it first, if it is missing. One that is damaged is left as it is."""
    try:
        folder = _located(cache, model)
        file = read_onnx(folder / MODEL_FILE)
        description = _DESCRIBERS[model.task, model.type](folder, file)
        configurations = _tokenising(folder) if model.type == TEXTUAL else Configurations()
    except (SetupError, OSError) as error:
        # A client is not told where the server keeps its files.
        raise SetupError(str(error).replace(f"{cache}{os.sep}", "").replace(str(cache), "--immich")) from None
    return ModelParts(str(model), str(model), file, description, configurations)
