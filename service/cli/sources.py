"""What `clserve predict` reads: a file or a stream."""

import re
from contextlib import suppress
from pathlib import Path

from PIL import Image

# A file, or a stream's URL.
Source = Path | str

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".flv", ".wmv", ".asf", ".3gp", ".ogv"),
    *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".dav"),
)


def is_video(path: Path) -> bool:
    if path.suffix.lower() == ".gif":
        # The decoder of photographs says what is wrong with a damaged one.
        with suppress(Exception), Image.open(path, formats=["GIF"]) as image:
            return bool(getattr(image, "is_animated", False))
    return path.suffix.lower() in VIDEO_SUFFIXES


def url_in(text: str) -> str | None:
    scheme = re.match("[a-z][a-z0-9+]+://", text.strip(), re.IGNORECASE)
    return scheme[0].lower() + text.strip()[scheme.end() :] if scheme else None


def as_text(name: str) -> str:
    """A question mark for each byte that is not UTF-8 would give different files one name."""
    return name.encode(errors="backslashreplace").decode()


def shown(source: Source) -> str:
    """Cameras take their passwords before the host, in the query, or among fields in the path."""
    if isinstance(source, Path):
        return as_text(str(source))
    scheme, _, rest = source.partition("://")
    authority = re.split("[/?#]", rest)[0]
    if ":" in authority and "@" in rest[len(authority) :]:
        # What looks like a host and a port may be a name and the start of a password.
        return f"{scheme}://..."
    path = re.match(r"(/[\w./-]*)?(?:$|\?)", rest[len(authority) :], re.ASCII)
    address = f"{scheme}://{authority.rpartition('@')[2]}{(path[1] or '') if path else '/...'}"
    return address.encode(errors="replace").decode()
