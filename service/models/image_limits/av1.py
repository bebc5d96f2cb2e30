"""The size that an AV1 stream itself states. libavif decodes that, and scales it to what the container says."""

from .boxes import Bits
from .refusals import require_at_most

_SEQUENCE_HEADER, _FRAMES = 1, (3, 6)
_MAX_UNITS = 1024


def _skip_operating_points(bits: Bits) -> None:
    delay_bits = 0
    if bits.take(1):
        bits.take(64)
        if bits.take(1):
            bits.take(next((zeros for zeros in range(32) if bits.take(1)), 0))
        if bits.take(1):
            delay_bits = bits.take(5) + 1
            bits.take(42)
    has_display_delays = bits.take(1)
    for _ in range(bits.take(5) + 1):
        bits.take(12)
        if bits.take(5) > 7:
            bits.take(1)
        if delay_bits and bits.take(1):
            bits.take(2 * delay_bits + 1)
        if has_display_delays and bits.take(1):
            bits.take(4)


def _frame_pixels(sequence_header: memoryview) -> int:
    bits = Bits(sequence_header)
    is_reduced = bits.take(5) & 1
    if is_reduced:
        bits.take(5)
    else:
        _skip_operating_points(bits)
    width_bits, height_bits = bits.take(4) + 1, bits.take(4) + 1
    return (bits.take(width_bits) + 1) * (bits.take(height_bits) + 1)


def decoded_pixels(stream: memoryview) -> int:
    """In all its frames."""
    place = units = each = pixels = 0
    while place < len(stream):
        require_at_most(units := units + 1, _MAX_UNITS, "units in an AV1 picture")
        kind, has_extension, has_size = stream[place] >> 3 & 15, stream[place] >> 2 & 1, stream[place] & 2
        place += 1 + has_extension
        size = 0 if has_size else len(stream)
        for position, byte in enumerate(stream[place : place + 8] if has_size else b""):
            size, place = size | (byte & 127) << 7 * position, place + 1
            if byte < 128:
                break
        if kind == _SEQUENCE_HEADER:
            each = _frame_pixels(stream[place : place + size])
        pixels += each * (kind in _FRAMES)
        place += size
    return pixels
