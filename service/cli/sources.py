"""What `clserve predict` reads, and where it draws each."""

import re
from pathlib import Path

from ..errors import SetupError
from ..models.images import is_picture_suffix

# A file, or a stream's URL.
Source = Path | str

_VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".flv", ".wmv", ".asf", ".3gp", ".ogv"),
    *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".dav"),
)
# Those that can hold H.264 with any times.
_DRAWN_SUFFIXES = (".mp4", ".mov", ".mkv")


def is_video(source: Source) -> bool:
    return isinstance(source, str) or source.suffix.lower() in _VIDEO_SUFFIXES


def shown(source: Source) -> str:
    """Cameras take their passwords before the host, in the query, or among fields in the path."""
    if isinstance(source, Path):
        return str(source).encode(errors="replace").decode()
    scheme, _, rest = source.partition("://")
    authority = re.split("[/?#]", rest)[0]
    if ":" in authority and "@" in rest[len(authority) :]:
        # What looks like a host and a port may be a name and the start of a password.
        return f"{scheme}://..."
    path = re.match(r"(/[\w./-]*)?(?:$|\?)", rest[len(authority) :], re.ASCII)
    address = f"{scheme}://{authority.rpartition('@')[2]}{(path[1] or '') if path else '/...'}"
    return address.encode(errors="replace").decode()


def sources_of(given: list[str]) -> list[Source]:
    """A folder gives its own images, by name. Hidden files are thumbnails, macOS's metadata and the like."""
    sources: list[Source] = []
    for text in given:
        if scheme := re.match("[a-z][a-z0-9+]+://", text.strip(), re.IGNORECASE):
            sources.append(scheme[0].lower() + text.strip()[scheme.end() :])
        elif not (path := Path(text).expanduser()).is_dir():
            sources.append(path)
        elif found := sorted(each for each in path.iterdir() if is_picture_suffix(each.suffix) and each.name[0] != "."):
            sources += found
        else:
            raise SetupError(f"The folder {path} has no images. Name each video by itself.")
    return sources


def _drawn_name(source: Source, is_lossless: bool) -> str:
    if isinstance(source, str):
        return "stream.mp4"
    photographs = (".png",) if is_lossless else (".jpg", ".jpeg", ".png")
    kept, added = (_DRAWN_SUFFIXES, ".mp4") if is_video(source) else (photographs, ".png")
    return source.name + added * (source.suffix.lower() not in kept)


def drawn_paths(output: Path, sources: list[Source], is_lossless: bool = False) -> list[Path]:
    """No two share a name, and none is a source's own. For one video, `output` may be the file itself."""
    folder, names = output, [_drawn_name(source, is_lossless) for source in sources]
    names_a_file = (is_video(output) or is_picture_suffix(output.suffix)) and not output.is_dir()
    if names_a_file and any(map(is_video, sources)):
        if len(sources) > 1 or output.suffix.lower() not in _DRAWN_SUFFIXES:
            raise SetupError(f"-o takes a folder, or for one video a file that ends in {', '.join(_DRAWN_SUFFIXES)}.")
        folder, names = output.parent, [output.name]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(f"The folder {folder} cannot be made: {error}") from None
    taken, paths = {str(each.resolve()).casefold() for each in sources if isinstance(each, Path)}, []
    for name in names:
        path, number = folder / name, 1
        while str(path.resolve()).casefold() in taken:
            path = (folder / name).with_stem(f"{Path(name).stem}.found{number if number > 1 else ''}")
            number += 1
        taken.add(str(path.resolve()).casefold())
        paths.append(path)
    return paths
