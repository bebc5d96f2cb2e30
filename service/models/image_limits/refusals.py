"""The error for a file that is past a limit."""

from ...errors import Code, ServiceError

FIELD = "image"
# Tiles overhang a picture's edges, and a small picture may lie in one tile of the usual size.
_OVERHANG, _USUAL_TILE = 4, 2048 * 2048


def require_at_most(count: int, limit: int, things: str) -> None:
    if count > limit:
        message = f"The image has more than {limit} {things}, which is the limit. Save it again as a plain JPEG or PNG."
        raise ServiceError(Code.TOO_LARGE, message, FIELD)


def require_in_proportion(decoded_pixels: int, shown_pixels: int) -> None:
    require_at_most(decoded_pixels, _OVERHANG * shown_pixels + _USUAL_TILE, "pixels to decode for those that it shows")
