"""Bounds Pillow's loops over a file's chunks, segments and padding, in any format, by counting their reads."""

from io import BytesIO

from .refusals import require_at_most

_LEAST_READS, _LEAST_BYTES = 2**18, 2**26


class MeteredFile(BytesIO):
    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._reads = self._bytes = 0
        # Several formats' readers may each try all of it.
        self._max_reads, self._max_bytes = _LEAST_READS, _LEAST_BYTES + 8 * len(content)

    def allow_for(self, pixels: int, is_decoded_in_python: bool) -> None:
        self._max_reads += 8 * pixels if is_decoded_in_python else pixels // 32
        self._max_bytes += 256 * pixels

    def read(self, size: int | None = -1, /) -> bytes:
        piece = super().read(size)
        self._reads += 1
        self._bytes += len(piece)
        require_at_most(self._reads, self._max_reads, "pieces to read")
        require_at_most(self._bytes, self._max_bytes, "bytes to read in parts that overlap")
        return piece

    def readline(self, size: int | None = -1, /) -> bytes:
        self.read(0)
        return super().readline(size)
