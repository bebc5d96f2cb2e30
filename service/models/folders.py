"""The models in a folder, as people lay them out: loose, in a subfolder each, as on the hub, or as Triton has them."""

import logging
from pathlib import Path

from ..errors import SetupError
from .configurations import ModelFile, are_one_model, has_configurations

logger = logging.getLogger("clserve")

# What exporters call a model, which is therefore no name.
_USUAL_STEM = "model"
_HUB_FOLDER = "onnx"


def visible(folder: Path) -> list[Path]:
    """Hidden files are editors' locks, macOS's metadata, Kubernetes' own copies and the like."""
    try:
        return sorted(each for each in folder.iterdir() if each.name[0] != ".")
    except OSError as error:
        raise SetupError(f"The models' folder cannot be read: {error}") from None


def onnx_files(folder: Path) -> list[Path]:
    return [each for each in visible(folder) if each.suffix.lower() == ".onnx" and not each.is_dir()]


def located(folder: Path, paths: list[Path]) -> list[ModelFile]:
    """Files of this folder, under their own names."""
    if not has_configurations(folder):
        # As in a clone of a repository from the hub.
        is_above = folder.absolute().name == _HUB_FOLDER and has_configurations(folder.absolute().parent)
        return [ModelFile(path, [], ".." if is_above else None) for path in paths]
    is_alone = are_one_model(each.name for each in (*onnx_files(folder), *paths))
    return [ModelFile(path, [folder], None) if is_alone else ModelFile(path, [], ".") for path in paths]


def _inner_files(folder: Path) -> list[Path]:
    """Those under onnx/, or else in the latest version, where Triton lets model.onnx be a folder too."""
    versions = sorted((each for each in visible(folder) if each.name.isdecimal()), key=lambda each: -int(each.name))
    places = [folder / _HUB_FOLDER, *(own for each in versions for own in (each, each / f"{_USUAL_STEM}.onnx"))]
    return next(filter(None, (onnx_files(each) for each in places if each.is_dir())), [])


def _named_after(folder: Path, paths: list[Path]) -> list[ModelFile]:
    """Of a model that comes in several precisions, only the plain file is taken."""
    name, own = folder.absolute().name.removesuffix(".onnx"), paths[0].parent
    if not are_one_model(each.name for each in paths):
        names = {each.stem: name if each.stem == _USUAL_STEM else f"{name}-{each.stem}" for each in paths}
        return [each._replace(names=names) for each in located(own, paths)]
    if not (plain := [each for each in paths if all(other.stem.startswith(each.stem) for other in paths)][:1]):
        plain = [each for each in paths if each.stem == _USUAL_STEM]
    names = {each.stem: name if plain else f"{name}-{each.stem}" for each in plain or paths}
    places = [each for each in (own, *own.parents) if each.is_relative_to(folder) and has_configurations(each)]
    return [ModelFile(each, places, names=names) for each in plain or paths]


def models_in(folder: Path) -> list[ModelFile]:
    """The loose files come first. A subfolder that cannot be read has none."""
    files = located(folder, onnx_files(folder))
    inner = [] if files else _inner_files(folder)
    if inner and (inner[0].stem == _USUAL_STEM or inner[0].parent.name == _HUB_FOLDER) and _has_one_model(folder):
        return _named_after(folder, inner)
    for each in filter(Path.is_dir, visible(folder)):
        try:
            if paths := onnx_files(each) or _inner_files(each):
                files += _named_after(each, paths)
        except (SetupError, OSError):
            logger.debug("The folder %s cannot be read.", each)
    return files


def _has_one_model(folder: Path) -> bool:
    """Whether it is itself a clone or one of Triton's models. Numbered folders may also be models of their own."""
    return (folder / _HUB_FOLDER).is_dir() or (folder / "config.pbtxt").is_file() or (folder / "1").is_dir()
