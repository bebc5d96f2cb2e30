"""The files that `clserve run` reads and writes: .npy files and images."""

from collections.abc import Iterable, Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ..errors import SetupError
from ..models.images import open_image
from ..models.photograph_file import PhotographFile
from ..tensor import FLOAT_TYPES, Array
from ..wire import npy

_CHANNELS = {1: "L", 3: "RGB", 4: "RGBA"}


def read_input(path: Path, port: Mapping[str, Any], layout: str, is_photograph: bool = False) -> Array:
    """`port` is the catalogue's entry for the input. A photograph is made RGB; other images keep their values."""
    try:
        content = path.read_bytes()
        if npy.is_npy(content[:4]):
            return npy.read_file(np.frombuffer(content, np.uint8))
        if is_photograph:
            return PhotographFile(content).pixels()
        with open_image(content) as image:
            # A phone's JPEG carries previews as further frames.
            if image.format != "MPO" and (frames := getattr(image, "n_frames", 1)) > 1:
                raise SetupError(f"{path} has {frames} frames, but an image must have one; use a .npy file.")
            return _fitted(ImageOps.exif_transpose(image), port, layout)
    except SetupError:
        raise
    except Exception as error:
        if isinstance(error.__cause__, UnidentifiedImageError) and not is_photograph:
            raise SetupError(f"{path} is neither a .npy file nor an image.") from None
        # Each format's reader fails in ways of its own.
        raise SetupError(f"{path} cannot be read: {error}") from None


def read_photograph(path: Path) -> Array:
    pixels = read_input(path, {}, "nhwc", is_photograph=True)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        raise SetupError(f"{path} is {pixels.dtype} {list(pixels.shape)}, but a photograph must be uint8 [H, W, 3].")
    return pixels


def _fitted(image: Image.Image, port: Mapping[str, Any], layout: str) -> Array:
    """[H, W, C], unless the input declares another shape. Values are never scaled."""
    shape = port["shape"] or []
    planar = len(shape) >= 3 and (shape[-3] in _CHANNELS or (shape[-1] == -1 and len(shape) == 4 and layout == "nchw"))
    channels = shape[-3 if planar else -1] if len(shape) >= 3 else 1 if shape else None
    labels = port["bare_dtype"] == "int64"
    deep = image.mode.startswith(("I", "F"))
    # A palette's numbers are the classes of a mask, and otherwise stand for its colours.
    if not (deep or (labels and image.mode in ("P", "L"))):
        image = image.convert(_CHANNELS.get(channels or 0) or _natural_mode(image))
    array = np.asarray(image)
    if len(shape) >= 3:
        array = np.atleast_3d(array)
        array = (array.transpose(2, 0, 1) if planar else array)[(None,) * (len(shape) - 3)]
    if array.dtype.name not in port["dtypes"] and (port["bare_dtype"] in FLOAT_TYPES or labels):
        return array.astype(port["bare_dtype"])
    return array


def _natural_mode(image: Image.Image) -> str:
    if image.has_transparency_data and np.asarray(image.convert("RGBA"))[..., 3].min() < 255:
        return "RGBA"
    return "L" if image.mode in ("1", "L", "LA") else "RGB"


def output_paths(target: Path | None, names: Iterable[str]) -> dict[str, Path]:
    """Several outputs share the target's name, each with its own before the suffix."""
    names = [*names]
    stems = {name: "".join(letter if letter.isalnum() or letter in "-_" else "_" for letter in name) for name in names}
    if len(set(stems.values())) < len(names):
        stems = {name: f"{stem}{place}" for place, (name, stem) in enumerate(stems.items())}
    if target is None or target.is_dir():
        paths = {name: (target or Path()) / f"{stem}.npy" for name, stem in stems.items()}
        for path in paths.values() if target is None else ():
            _require_new(path)
        return paths
    if not target.parent.is_dir():
        raise SetupError(f"The folder {target.parent} does not exist.")
    if target.suffix.lower() != ".npy" and Image.registered_extensions().get(target.suffix.lower()) not in Image.SAVE:
        raise SetupError(f"{target} must be a folder that exists, a .npy file, or an image such as a .png file.")
    return {
        name: target.with_stem(f"{target.stem}.{stem}") if len(names) > 1 else target for name, stem in stems.items()
    }


def paths_with_picture(target: Path | None, names: Iterable[str]) -> tuple[dict[str, Path], Path]:
    """A folder or a .npy file gets the outputs, with the picture beside them. Otherwise there is only the picture."""
    if target is None:
        return {}, _require_new(Path("picture.png"))
    paths = output_paths(target, names)
    if target.is_dir():
        return paths, target / "picture.png"
    return (paths, target.with_suffix(".picture.png")) if target.suffix.lower() == ".npy" else ({}, target)


def _require_new(path: Path) -> Path:
    if path.exists():
        raise SetupError(f"{path} exists. To replace it, or to write elsewhere, give -o.")
    return path


def write_output(path: Path, array: Array) -> None:
    try:
        if path.suffix.lower() == ".npy":
            with path.open("wb") as file:
                file.writelines(npy.file_parts(array))
        else:
            # Encoded first, so that a refusal leaves an existing file as it was.
            encoded = BytesIO()
            Image.fromarray(_pixels(path, array)).save(encoded, Image.registered_extensions()[path.suffix.lower()])
            path.write_bytes(encoded.getbuffer())
    except (OSError, ValueError) as error:
        raise SetupError(f"{path} cannot be written: {error}") from None


def _pixels(path: Path, array: Array) -> Array:
    pixels = array[0] if array.ndim == 4 and len(array) == 1 else array
    if pixels.ndim == 3 and pixels.shape[-1] not in _CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 3 and pixels.shape[-1] == 1:
        pixels = pixels[..., 0]
    if array.dtype.name not in ("uint8", "bool") or not (pixels.ndim == 2 or pixels.shape[2:] in ((3,), (4,))):
        message = f"The output is {array.dtype} {list(array.shape)}, but {path} needs uint8 with 1, 3 or 4 channels."
        raise SetupError(f"{message} A .npy file takes anything.")
    return pixels * np.uint8(255) if array.dtype.name == "bool" else pixels
