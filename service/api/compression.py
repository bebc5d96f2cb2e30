"""Bodies in gzip and deflate."""

import re
import zlib
from collections.abc import Iterable

from ..errors import Code, ServiceError, clipped

# zlib's window sizes, which also choose the container.
_CODINGS = {"gzip": 31, "deflate": 15}
_PIECE_BYTES = 2**18
_OFFER = re.compile(r"\s*([a-z]+)\s*(?:;\s*q=([01](?:\.[0-9]*)?)\s*)?")


class Inflater:
    """Gives a bounded piece at a time, so that limits apply before memory is spent."""

    def __init__(self, coding: str) -> None:
        self._coding = coding.removeprefix("x-")
        if self._coding not in _CODINGS:
            message = f"The body's Content-Encoding is {clipped(coding)!r}, but it must be gzip or deflate."
            raise ServiceError(Code.UNREADABLE, message)
        self._stream = zlib.decompressobj(_CODINGS[self._coding])
        self._waiting = b""
        self.hungry = True

    def feed(self, chunk: bytes) -> None:
        self._waiting = chunk

    def piece(self) -> bytes:
        # A gzip file may be several joined.
        if self._stream.eof and self._waiting:
            self._stream = zlib.decompressobj(_CODINGS[self._coding])
        try:
            piece = self._stream.decompress(self._waiting, _PIECE_BYTES)
        except zlib.error as error:
            raise ServiceError(Code.UNREADABLE, f"The body is not in {self._coding}, as it says: {error}.") from None
        self._waiting = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
        self.hungry = not self._waiting and (self._stream.eof or len(piece) < _PIECE_BYTES)
        return piece

    def require_finished(self) -> None:
        if not self._stream.eof:
            raise ServiceError(Code.UNREADABLE, f"The body's {self._coding} stream is cut short.")


def reply_coding(accepted: str, policy: str) -> str | None:
    """HTTP libraries offer several codings unasked, where a caller who wants one names just that."""
    offers = accepted.lower().split(",")
    if policy == "never" or (policy == "asked" and len(offers) > 1):
        return None
    weights = {match[1]: float(match[2] or 1) for offer in offers if (match := _OFFER.fullmatch(offer))}
    best = max((*_CODINGS, "identity"), key=lambda coding: weights.get(coding, 0))
    return best if best in _CODINGS and weights.get(best) else None


def compressed(parts: Iterable[bytes | memoryview], coding: str) -> list[bytes | memoryview]:
    """At the fastest level, since tensors gain little from the others."""
    stream = zlib.compressobj(1, wbits=_CODINGS[coding])
    return [*filter(None, map(stream.compress, parts)), stream.flush()]
