"""The files that transformers, timm and other exporters keep beside a model, and whether they are its own."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from ..errors import SetupError, clipped
from ..fields import validated
from ..graph.files import read_document, rounded_if_huge
from ..kernels.detection.prepare_photograph import PhotographParameters
from ..tasks import TASKS
from ..tensor import Shape
from . import processors
from .description import Description, read_labels
from .embedders import Embedder, read_embedder
from .evidence import CLASSIFY, FAULTS, Evidence, Unimplemented
from .paddle import PADDLE_FILES, PADDLE_HEAD, is_for_detection, paddle_preparation
from .preparation import DETR
from .processors import Settings, UnimplementedError
from .tokenising import TOKENIZER_FILE

MODEL_FILE = "config.json"
# In the first, a processor that also has a tokenizer keeps its settings under `image_processor`.
PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json")
LABEL_FILES = ("labels.txt", "classes.txt")
CONFIGURATIONS = (MODEL_FILE, *PROCESSOR_FILES, *PADDLE_FILES, *LABEL_FILES, TOKENIZER_FILE)

_FAMILIES: dict[str, Settings] = {
    **{name: {"head": "detr_detect"} for name in ("detr", "table-transformer", "yolos")},
    **{name: {"head": "rtdetr_detect"} for name in ("rt_detr", "rt_detr_v2", "d_fine", "deimv2", "rf_detr")},
    **{
        name: {"head": "rtdetr_detect", "params": DETR | {"max_detections": 100}}
        for name in ("conditional_detr", "deformable_detr", "dab-detr", "lw_detr")
    },
}
_ACTIVATIONS = {"regression": "none", "multi_label_classification": "sigmoid"}
# Their checkpoints are not all prepared alike.
_NEED_PROCESSORS = ("table-transformer", "yolos", "deimv2", "rf_detr", "lw_detr")
_WHOLE_PREPARATION = (
    "`params: {preset: NAME}` or `params: {mean: MEAN, std: DEVIATION}`, with the rest of its preparation,"
)
_TIMM_DEFAULTS: Settings = {
    "input_size": [3, 224, 224],
    "interpolation": "bicubic",
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
    "crop_pct": 0.875,
    "crop_mode": "center",
}
_CROP_MODES = {"center": "cover", "squash": "stretch", "border": "within"}
# What exporters and quantisers add to a name, as in model_fp16, model.quant and model_qint8_avx512_vnni.
_PRECISION = re.compile(
    r"([-_. ](fp|bf|f|float|q?u?int|u?i|q|bnb)(2|4|8|16|32)(f16)?(_(avx\w+|arm64))?"
    r"|[-_. ](half|quant|quantized|quantised|qdq|optimized|o[1-4]))+$"
)
_TOWER = re.compile("^(text|vision)_(?=model$)")


class ModelFile(NamedTuple):
    path: Path
    # Where its configuration files are, with the nearest first.
    folders: list[Path]
    # A folder whose configuration files may be another model's, as its description would name that.
    unclaimed: str | None = None
    # The names of it and of the models beside it, by their stems, where those are not their names.
    names: Mapping[str, str] = {}
    # The folder of --models in which it was found. None if it was named outright.
    listed_in: Path | None = None
    is_upload: bool = False

    @property
    def name(self) -> str:
        return self.names.get(self.path.stem, self.path.stem)


def are_one_model(files: Iterable[str]) -> bool:
    """One model may come in several precisions, and on the hub both beside its configuration and under onnx/.

    CLIP's kind also comes with its towers apart, as text_model and vision_model.
    """
    paths = [PurePosixPath(file.lower().removeprefix("onnx/")) for file in files]
    return len({(path.parent, _TOWER.sub("", _PRECISION.sub("", path.stem))) for path in paths}) <= 1


class Configurations(NamedTuple):
    model: Evidence | None = None
    preprocessor: Evidence | None = None
    # A list that only its length shows to be this model's.
    labels: Evidence | None = None
    # The class that `config.json` names, if that is a network with no head.
    backbone: str | None = None
    # How many classes it states.
    classes: int | None = None
    # There are files near the model that may be another's.
    has_unclaimed: bool = False
    embedder: Embedder = Embedder()


def has_configurations(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in CONFIGURATIONS)


def _object_in(path: Path) -> Settings:
    if not isinstance(document := read_document(path, "configuration", rounded_if_huge), dict):
        raise TypeError("it is not a JSON object")
    return document


def _evidence(path: Path, key: str, line: str, read: Callable[[], Evidence | None]) -> Evidence | None:
    """What is wrong with a file only stands in the way of predictions."""
    try:
        return read()
    except (*FAULTS, SetupError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error).replace(str(path), path.name)
        cause = f"Its {path.name} cannot be used: {clipped(fault, 200).rstrip('.')}."
        return Evidence(path.name, Description(), Unimplemented(key, cause, line))


def _preparing(source: str, params: Settings, fault: UnimplementedError | None) -> Evidence:
    # The others are a task's, which checks them.
    own = {name: value for name, value in params.items() if name in PhotographParameters.model_fields}
    validated(PhotographParameters, own)
    line = "`params: {resize: pillow_bicubic}`, if that is near enough,"
    unimplemented = Unimplemented("resize", f"Its {source} cannot be followed: {fault}.", line) if fault else None
    return Evidence(source, Description(params=params), unimplemented)


def _timm_settings(config: Settings) -> Settings | None:
    """Its `pretrained_cfg`. Early files have those keys at the top."""
    return config.get("pretrained_cfg") or (config if config.keys() >= {"architecture", "input_size"} else None)


def _timm(config: Settings, fixed: Shape) -> Evidence:
    """`fixed` is the sides of the file's input. At timm's larger size for testing, it has another crop."""
    settings = _TIMM_DEFAULTS | {key: value for key, value in (_timm_settings(config) or {}).items() if value}
    sides, share = settings["input_size"][1:], settings["crop_pct"]
    if (given := (config.get("model_args") or {}).get("img_size")) and settings.get("fixed_input_size"):
        sides = given if isinstance(given, list) else [given, given]
    if fixed and list(fixed) == settings.get("test_input_size", [])[1:] != sides:
        sides, share = list(fixed), settings.get("test_crop_pct", share)
    if (mode := settings["crop_mode"]) not in _CROP_MODES:
        raise UnimplementedError(f"the crop_mode {clipped(repr(mode))} is not implemented")
    mean, deviation = (255 * np.array(settings[key], float) for key in ("mean", "std"))
    params = {
        "mean": mean.round(8).tolist(),
        "std": deviation.round(8).tolist(),
        "sizing": {"mode": _CROP_MODES[mode], "crop": sides, "crop_fraction": share, "rounding": "timm"},
        "pad_value": np.rint(mean).tolist() if mode == "border" else 0,
    }
    if (method := settings["interpolation"]) not in ("bilinear", "bicubic", "lanczos"):
        fault = UnimplementedError(f"the interpolation {clipped(repr(method))} is not implemented")
        return _preparing(MODEL_FILE, params, fault)
    return _preparing(MODEL_FILE, params | {"resize": f"pillow_{method}"}, None)


def _labels(config: Settings) -> object:
    pretrained = _timm_settings(config) or {}
    numbered = {number: label for label, number in (config.get("label2id") or {}).items()}
    timms = config.get("label_names") or pretrained.get("label_names") or pretrained.get("labels")
    return config.get("id2label") or timms or numbered or None


def _model(config: Settings) -> Description:
    said: Settings = {"labels": _labels(config)}
    if config.get("model_type") in _FAMILIES:
        said |= _FAMILIES[config["model_type"]]
    elif any("ForImageClassification" in name for name in config.get("architectures") or ()):
        is_binary = len(config.get("id2label") or ()) == 1 or config.get("num_labels") == 1
        activation = _ACTIVATIONS.get(config.get("problem_type", ""), "sigmoid" if is_binary else None)
        said |= {"head": CLASSIFY, "params": {"activation": activation} if activation else {}}
    elif tasks := {name: own for name, task in TASKS.items() if (own := task.from_configuration(config)) is not None}:
        said |= dict(zip(("head", "params"), next(iter(tasks.items())), strict=True))
    return validated(Description, said)


def _processor(path: Path, config: Settings) -> Evidence | None:
    said = _object_in(path)
    if path.name == PROCESSOR_FILES[0] and not (said := said.get("image_processor", {})):
        return None
    return _preparing(path.name, *processors.preparation_of(said, config))


def _preprocessor(paths: Sequence[Path], config: Settings) -> Evidence | None:
    for path in paths:
        if evidence := _evidence(path, "mean", _WHOLE_PREPARATION, partial(_processor, path, config)):
            return evidence
    if config.get("model_type") in _NEED_PROCESSORS:
        cause = f"It has no {PROCESSOR_FILES[1]}, and models of its family are not all prepared alike."
        return Evidence(MODEL_FILE, Description(), Unimplemented("mean", cause, _WHOLE_PREPARATION))
    return None


def _paddle(path: Path) -> tuple[Evidence | None, Evidence | None]:
    """Its labels, and its preparation."""
    config: Settings = {}

    def read_model() -> Evidence:
        config.update(_object_in(path))
        said = {"head": PADDLE_HEAD, "labels": config.get("label_list")}
        return Evidence(path.name, validated(Description, said))

    def read_preparation() -> Evidence:
        stated = paddle_preparation(path.name, config)
        return _preparing(path.name, stated.says.params, None)._replace(unimplemented=stated.unimplemented)

    model = _evidence(path, "head", "`head: PIPELINE`", read_model)
    return model, _evidence(path, "mean", _WHOLE_PREPARATION, read_preparation) if config else None


def _listed_labels(path: Path) -> Evidence | None:
    """Teachable Machine starts each line with its number."""
    try:
        labels = read_labels(path)
    except SetupError:
        return None
    if all(re.match(rf"{number}[\s:,]+\S", label) for number, label in enumerate(labels)):
        labels = [re.sub(r"^\d+[\s:,]+", "", label) for label in labels]
    return Evidence(path.name, Description.model_construct(labels=dict(enumerate(labels))))


def read_configurations(folders: Sequence[Path], fixed: Shape = ()) -> Configurations:
    """Each file comes from the first folder that has it. `fixed` is the sides of the model's input."""

    def found(*names: str) -> list[Path]:
        return [folder / name for folder in folders for name in names if (folder / name).is_file()]

    def read_model(path: Path) -> Evidence:
        said = _model(whole := _object_in(path))
        config.update(whole)
        return Evidence(MODEL_FILE, said)

    config: Settings = {}
    model = preprocessor = None
    for path in found(MODEL_FILE)[:1]:
        model = _evidence(path, "head", "`head: PIPELINE`", partial(read_model, path))
        if _timm_settings(config):
            preprocessor = _evidence(path, "mean", _WHOLE_PREPARATION, partial(_timm, config, fixed))
    if model is None and (own := next(filter(is_for_detection, found(*PADDLE_FILES)), None)):
        model, preprocessor = _paddle(own)
    names = config["architectures"] if isinstance(config.get("architectures"), list) else []
    backbones = [name for name in names if re.search("Model(WithProjection)?$", str(name))]
    return Configurations(
        model,
        preprocessor or _preprocessor(found(*PROCESSOR_FILES), config),
        next(map(_listed_labels, found(*LABEL_FILES)), None),
        clipped(str(backbones[0])) if backbones else None,
        config.get("num_classes") or config.get("num_labels"),
        embedder=read_embedder(config, found),
    )
