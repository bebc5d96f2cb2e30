"""Pillow inflates each compressed text or profile in a PNG, and a kilobyte of that can be a megabyte."""

import struct

from .refusals import require_at_most

SIGNATURE = b"\x89PNG\r\n\x1a\n"
MAX_COMPRESSED_CHUNKS = 32
_LEAST_CHUNKS = 2**16


def _is_compressed(kind: bytes, content: bytes, start: int, end: int) -> bool:
    if kind != b"iTXt":
        return kind in (b"zTXt", b"iCCP")
    return content.find(b"\0\0", start, end) != content.find(b"\0", start, end)


def check(content: bytes, start: int = 0) -> None:
    place, chunks, compressed = start + len(SIGNATURE), 0, 0
    while place + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, place)
        if kind == b"IEND":
            return
        compressed += _is_compressed(kind, content, place + 8, place + 8 + length)
        require_at_most(compressed, MAX_COMPRESSED_CHUNKS, "compressed PNG texts and profiles")
        require_at_most(chunks := chunks + 1, _LEAST_CHUNKS + len(content) // 4096, "PNG chunks")
        place += 12 + length
