"""A HEIC or an AVIF may be a grid or a stack of other pictures, which can be far larger than it, or repeated."""

from collections import defaultdict
from collections.abc import Iterator

from . import av1
from .boxes import Bits, box_at, boxes_in
from .refusals import require_at_most, require_in_proportion

MAX_PICTURES = 4096
_MAX_ENTRIES = 2**16


def _references(meta: memoryview) -> Iterator[tuple[bytes, int, list[int]]]:
    references = box_at(meta, b"iref")
    width, entries = 32 if references and references[0] else 16, 0
    for kind, data in boxes_in(references[4:]):
        bits = Bits(data)
        item, count = bits.take(width), bits.take(16)
        require_at_most(entries := entries + count, _MAX_ENTRIES, "references between its parts")
        yield kind, item, [bits.take(width) for _ in range(count)]


def _stated_pixels(meta: memoryview) -> dict[int, int]:
    properties, pixels, entries = [*boxes_in(box_at(meta, b"iprp", b"ipco"))], dict[int, int](), 0
    for bits in (Bits(data) for kind, data in boxes_in(box_at(meta, b"iprp")) if kind == b"ipma"):
        version, is_wide = bits.take(8), bits.take(24) & 1
        for _ in range(bits.take(32)):
            item, count = bits.take(32 if version else 16), bits.take(8)
            require_at_most(entries := entries + 1 + count, _MAX_ENTRIES, "properties of its parts")
            for number in [bits.take(16) & 0x7FFF if is_wide else bits.take(8) & 0x7F for _ in range(count)]:
                if 0 < number <= len(properties) and properties[number - 1][0] == b"ispe":
                    sides = properties[number - 1][1]
                    pixels[item] = max(pixels.get(item, 0), int.from_bytes(sides[4:8]) * int.from_bytes(sides[8:12]))
    return pixels


def _extents(meta: memoryview, whole: memoryview) -> dict[int, list[memoryview]]:
    if not (locations := box_at(meta, b"iloc")):
        return {}
    bits, within, extents, entries = Bits(locations), box_at(meta, b"idat"), {}, 0
    version = bits.take(32) >> 24
    offset_bits, length_bits, base_bits, index_bits = (8 * bits.take(4) for _ in range(4))
    for _ in range(bits.take(32 if version == 2 else 16)):
        item = bits.take(32 if version == 2 else 16)
        source = within if version and bits.take(16) & 15 else whole
        _, base, count = bits.take(16), bits.take(base_bits), bits.take(16)
        require_at_most(entries := entries + 1 + count, _MAX_ENTRIES, "extents of its parts")
        extents[item] = list[memoryview]()
        for _ in range(count):
            _, start, length = bits.take(index_bits * bool(version)), bits.take(offset_bits), bits.take(length_bits)
            extents[item].append(source[base + start :][: length or None])
    return extents


def _av1_items(meta: memoryview) -> Iterator[int]:
    if information := box_at(meta, b"iinf"):
        for _, entry in boxes_in(information[8 if information[0] else 6 :]):
            end = 8 if entry[0] > 2 else 6
            if bytes(entry[end + 2 : end + 6]) == b"av01":
                yield int.from_bytes(entry[4:end])


def _first_av1_samples(whole: memoryview) -> Iterator[memoryview]:
    """Of an animation's tracks."""
    for track in (data for kind, data in boxes_in(box_at(whole, b"moov")) if kind == b"trak"):
        table = box_at(track, b"mdia", b"minf", b"stbl")
        if box_at(box_at(table, b"stsd")[8:], b"av01"):
            start = int.from_bytes(box_at(table, b"stco")[8:12] or box_at(table, b"co64")[8:16])
            sizes = box_at(table, b"stsz")
            yield whole[start:][: int.from_bytes(sizes[4:8]) or int.from_bytes(sizes[12:16])]


def _decoded_items(meta: memoryview) -> tuple[list[int], list[int]]:
    """The derived and the coded ones, as often as the primary picture and its alpha use them."""
    sources, companions = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
    for kind, item, others in _references(meta):
        if kind == b"dimg":
            sources[item] += others
        elif kind == b"auxl":
            for other in others:
                companions[other].append(item)
    items = [int.from_bytes(box_at(meta, b"pitm")[4:])]
    for item in items:
        items += sources[item] + companions[item]
        require_at_most(len(items), MAX_PICTURES, "tiles or layers")
    return [each for each in items if sources[each]], [each for each in items if not sources[each]]


def deepest_coding(content: bytes) -> tuple[int, float]:
    """The bytes in a sample, and the samples of colour for each pixel."""
    found = []
    for kind, data in boxes_in(box_at(box_at(memoryview(content), b"meta")[4:], b"iprp", b"ipco")):
        if kind == b"av1C" and len(data) > 2:
            found.append((2 if data[2] & 64 else 1, 1.5 if data[2] & 4 else 2 if data[2] & 8 else 3))
        elif kind == b"hvcC" and len(data) > 17:
            found.append((2 if data[17] & 7 else 1, (1, 1.5, 2, 3)[data[16] & 3]))
    return max(found, default=(2, 3))


def check(content: bytes, pixels: int) -> None:
    whole = memoryview(content)
    meta = box_at(whole, b"meta")[4:]
    stated, extents, in_av1 = _stated_pixels(meta), _extents(meta, whole), {*_av1_items(meta)}
    derived, coded = _decoded_items(meta)
    length = sum(len(extent) for item in coded for extent in extents.get(item, ()))
    require_at_most(length, 8 * len(content) + pixels, "bytes in its tiles or layers")
    for item in in_av1.intersection(coded):
        stream = memoryview(b"".join(extents.get(item, ())))
        stated[item] = max(stated.get(item, 0), av1.decoded_pixels(stream))
    for items in (derived, coded):
        require_in_proportion(sum(stated.get(item, 0) for item in items), pixels)
    for sample in _first_av1_samples(whole):
        require_in_proportion(av1.decoded_pixels(sample), pixels)
