"""The models in a folder, as people lay them out: loose, in a subfolder each, as on the hub, or as Triton has them."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ..errors import SetupError
from .configurations import ModelFile, are_one_model, has_configurations

# What exporters call a model, which is therefore no name.
_USUAL_STEM = "model"
_HUB_FOLDER = "onnx"
# Only root may read it, and every volume of ext4 has one.
_RECOVERY_FOLDER = "lost+found"
# Enough for runs/detect/train/weights, and a bound on the search of a large tree.
_MOST_LEVELS, _MOST_FOLDERS = 4, 200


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


def _subfolders(folder: Path) -> list[Path]:
    return [each for each in visible(folder) if os.path.isdir(each) and each.name != _RECOVERY_FOLDER]


def models_in(folder: Path, warn: Callable[[str], object] = bool) -> list[ModelFile]:
    """The loose files come first. A subfolder that cannot be read has none."""
    files = located(folder, onnx_files(folder))
    inner, subfolders = [] if files else _inner_files(folder), _subfolders(folder)
    if inner and (inner[0].stem == _USUAL_STEM or inner[0].parent.name == _HUB_FOLDER) and _has_one_model(folder):
        files = _named_after(folder, inner)
        subfolders = [each for each in subfolders if each.name != _HUB_FOLDER and not each.name.isdecimal()]
    for each in subfolders:
        try:
            if paths := onnx_files(each) or _inner_files(each):
                files += _named_after(each, paths)
        except (SetupError, OSError):
            warn(f"The folder {each} cannot be read, so no model in it is served.")
    return files


def too_deep(folder: Path, found: Iterable[ModelFile]) -> Iterator[Path]:
    """An ONNX file for each subfolder that has some, but gave no model."""
    used = {parent for each in found for parent in each.path.parents}
    for subfolder in (each for each in _subfolders(folder) if each not in used):
        if subfolder.name != _HUB_FOLDER and not subfolder.name.isdecimal():
            yield from _first_below(subfolder)


def _first_below(folder: Path) -> list[Path]:
    level = [folder]
    for _ in range(_MOST_LEVELS):
        places, level = level[:_MOST_FOLDERS], []
        for place in places:
            with suppress(SetupError, OSError):
                if paths := onnx_files(place):
                    return paths[:1]
                level += _subfolders(place)
    return []


def _has_one_model(folder: Path) -> bool:
    """Whether it is itself a clone or one of Triton's models. Numbered folders may also be models of their own."""
    return (folder / _HUB_FOLDER).is_dir() or (folder / "config.pbtxt").is_file() or (folder / "1").is_dir()
