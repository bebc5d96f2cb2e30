"""What a JPEG says before its first scan."""

import struct
from typing import NamedTuple

from ..tensor import Shape

# Exif and XMP, which may say that the picture is turned, both come under APP1.
_SEQUENTIAL, _PROGRESSIVE, START_OF_SCAN, _APP1 = (0xC0, 0xC1), 0xC2, 0xDA, 0xE1
_MAX_SEGMENTS = 64


class JpegHeader(NamedTuple):
    sides: Shape
    components: int
    # For each pixel, in all the components.
    samples: float
    has_one_scan: bool
    has_metadata: bool

    @classmethod
    def of(cls, content: bytes) -> "JpegHeader | None":
        """Takes microseconds, whatever the file. None unless it is an ordinary JPEG."""
        if not content.startswith(b"\xff\xd8"):
            return None
        place, starts = 2, {}
        try:
            for _ in range(_MAX_SEGMENTS):
                lead, marker, length = struct.unpack_from(">BBH", content, place)
                if lead != 0xFF or not 0xC0 <= marker < 0xFF or 0xD0 <= marker <= 0xD9:
                    return None
                starts[marker], place = place + 4, place + 2 + length
                if marker == START_OF_SCAN:
                    break
            (frame,) = starts.keys() & {*_SEQUENTIAL, _PROGRESSIVE}
            bits, height, width, components = struct.unpack_from(">BHHB", content, starts[frame])
            has_one_scan = frame != _PROGRESSIVE and content[starts[START_OF_SCAN]] == components
            factors = [divmod(content[starts[frame] + 7 + 3 * each], 16) for each in range(components)]
            widest, tallest = map(max, zip(*factors, strict=True))
            samples = sum(across * down for across, down in factors) / (widest * tallest)
        except (struct.error, LookupError, ValueError, ZeroDivisionError):
            return None
        is_ordinary = bits == 8 and height * width > 0
        return cls((height, width), components, samples, has_one_scan, _APP1 in starts) if is_ordinary else None

    @property
    def coefficient_bytes(self) -> int:
        """With several scans, all the coefficients are held until the last."""
        return 0 if self.has_one_scan else round(2 * self.samples * self.sides[0] * self.sides[1])
