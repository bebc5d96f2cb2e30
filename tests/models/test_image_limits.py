"""Small files that would take long to decode, or much memory, and ordinary ones that are near them."""

import gzip
import struct
import zlib
from io import BytesIO

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from clserve import ServiceError
from clserve.cli.files import read_input
from clserve.errors import SetupError
from clserve.models.image_limits.jpeg import MAX_SCANS
from clserve.models.photograph_file import PhotographFile, pixels_to_show
from tests.models.test_images import PICTURE, saved, turned

WIDE = Image.new("L", (2200, 2000))
SCAN, END = b"\xff\xda", b"\xff\xd9"


def with_scans(count, mode="RGB", kind="JPEG", **options):
    """The first picture's last scan is repeated."""
    content = saved(PICTURE.convert(mode), kind, progressive=True, **options)
    first, _, rest = content.partition(END)
    return first + first[first.rindex(SCAN) :] * (count - first.count(SCAN)) + END + rest


def tiff(data, tags):
    """The data is at 8. `tags` has lists of numbers."""
    tags = {256: [39], 257: [22], 258: [8], 262: [1], 273: [8], 279: [len(data)]} | tags
    entries = []
    for tag, numbers in sorted(each for each in tags.items() if each[1]):
        entries.append(struct.pack("<HHII", tag, 4, len(numbers), 8 + len(data) if numbers[1:] else numbers[0]))
        data += np.array(numbers, "<u4").tobytes()
    return (
        b"II*\0"
        + struct.pack("<I", 8 + len(data))
        + data
        + struct.pack("<H", len(entries))
        + b"".join(entries)
        + bytes(4)
    )


def png_with(kind, data, count, place=-12):
    content = saved(PICTURE, "PNG")
    chunk = len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)
    return content[:place] + chunk * count + content[place:]


def replaced(content, after, skipped, new):
    place = content.index(after) + skipped
    return content[:place] + new + content[place + len(new) :]


def said_to_be_small(content):
    return replaced(content, b"ispe", 8, struct.pack(">II", 64, 64))


def heic_grid(monkeypatch):
    monkeypatch.setattr(pillow_heif.options, "GRID_TILE_SIZE", 64)
    pillow_heif.from_pillow(PICTURE.resize((250, 130))).save(file := BytesIO(), enc_params={"preset": "ultrafast"})
    return file.getvalue()


def fits(**cards):
    return "".join(f"{key:8}= {value}".ljust(80) for key, value in cards.items()).encode() + b"END".ljust(
        2880 - 80 * len(cards)
    )


def jpeg2000(**options):
    return saved(Image.new("L", (512, 512)), "JPEG2000", **options)


ZEROS = zlib.compress(bytes(2**19))
TILES = {259: [8], 273: [], 279: [], 324: [8], 325: [len(ZEROS)]}
SLOW = {
    "progressive JPEG": (lambda: with_scans(MAX_SCANS + 1), "32 JPEG scans"),
    "rotated JPEG": (lambda: with_scans(1000, exif=turned(6)), "JPEG scans"),
    "grey JPEG": (lambda: with_scans(1000, "L"), "JPEG scans"),
    "CMYK JPEG": (lambda: with_scans(1000, "CMYK"), "JPEG scans"),
    "MPO": (lambda: with_scans(1000, kind="MPO", save_all=True, append_images=[PICTURE]), "JPEG scans"),
    "JPEG with an end in a comment": (lambda: with_scans(99).replace(SCAN, b"\xff\xfe\0\4" + END + SCAN), "JPEG scans"),
    "JPEG after empty tables": (lambda: b"\xff\xd8" + END + with_scans(99), "JPEG scans"),
    "JPEG of comments": (lambda: b"\xff\xd8" + b"\xff\xfe\0\2" * 5000 + with_scans(10)[2:], "JPEG segments"),
    "JPEG in TIFF": (lambda: tiff(with_scans(99, "L"), {259: [7]}), "JPEG scans"),
    "TIFF with a huge tile": (lambda: tiff(ZEROS, TILES | {322: [8192], 323: [8192]}), "pixels to decode"),
    "TIFF with spare strips": (lambda: tiff(bytes(9000), {273: [8, 9] * 9999, 278: [11]}), "pixels to decode"),
    "TIFF with shared bytes": (
        lambda: tiff(bytes(9000), {259: [8], 273: [8] * 22, 278: [1], 279: [9000] * 22}),
        "bytes in its strips",
    ),
    "TIFF of many strips": (lambda: tiff(b"", {273: [8] * 2**19}), "numbers in its TIFF tags"),
    "PNG of profiles": (lambda: png_with(b"iCCP", b"a\0\0" + ZEROS, 33, 33), "compressed PNG texts"),
    "PNG of texts": (lambda: png_with(b"iTXt", b"a\0\1\0\0\0" + ZEROS, 33), "compressed PNG texts"),
    "PNG of empty chunks": (lambda: png_with(b"IDAT", b"", 70_000), "PNG chunks"),
    "PNG in an icon": (
        lambda: saved(PICTURE, "ICO", sizes=[(16, 16)])[:22] + png_with(b"zTXt", b"\0\0" + ZEROS, 33),
        "compressed PNG texts",
    ),
    "GIF of padding": (lambda: b"GIF89a\1\0\1\0\0\0\0" + bytes(2**18), "pieces to read"),
    "AVIF that hides its size": (lambda: said_to_be_small(saved(WIDE, "AVIF", speed=10)), "pixels to decode"),
    "JPEG 2000 of tiles": (lambda: replaced(jpeg2000(), b"\xff\x51", 22, struct.pack(">II", 3, 3)), "2000 tiles"),
    "JPEG 2000 of blocks": (
        lambda: replaced(jpeg2000(precinct_size=(64, 64)), b"\xff\x52", 14, b"\x11" * 6),
        "code-blocks",
    ),
    "JPEG 2000 of layers": (lambda: replaced(jpeg2000(), b"\xff\x52", 6, b"\xff\xff"), "packets"),
    "QOI": (lambda: b"qoif" + struct.pack(">IIBB", 9000, 9000, 3, 0), "QOI that is slow"),
    "compressed FITS": (
        lambda: (
            fits(SIMPLE="T", BITPIX=8, NAXIS=0)
            + fits(
                XTENSION="'BINTABLE'",
                BITPIX=8,
                NAXIS=2,
                NAXIS1=0,
                NAXIS2=0,
                ZIMAGE="T",
                ZCMPTYPE="'GZIP_1  '",
                ZBITPIX=8,
                ZNAXIS=2,
                ZNAXIS1=1,
                ZNAXIS2=1,
            )
            + gzip.compress(bytes(2**20))
        ),
        "compressed FITS",
    ),
    "BLP": (lambda: saved(PICTURE.quantize(), "BLP"), "in BLP"),
}
ORDINARY = {
    "JPEG at the limit": lambda: with_scans(MAX_SCANS),
    "JPEG with a video after it": lambda: with_scans(10) + (SCAN + b"\0\2") * 99,
    "JPEG with scans in a preview": lambda: with_scans(10).replace(SCAN, b"\xff\xe5\0\xca" + SCAN * 100 + SCAN, 1),
    "progressive CMYK JPEG": lambda: saved(PICTURE.convert("CMYK"), "JPEG", progressive=True),
    "JPEG in TIFF": lambda: saved(PICTURE, "TIFF", compression="jpeg"),
    "TIFF in one tile": lambda: tiff(ZEROS, TILES | {322: [512], 323: [1024]}),
    "TIFF in rows": lambda: saved(WIDE, "TIFF", compression="tiff_lzw", strip_size=1),
    "BigTIFF": lambda: saved(PICTURE, "TIFF", big_tiff=True),
    "PNG of plain texts": lambda: png_with(b"iTXt", b"a\0\0\0\0\0b", 99),
    "transparent AVIF": lambda: saved(PICTURE.convert("LA").convert("RGBA").rotate(9), "AVIF"),
    "animated AVIF": lambda: saved(PICTURE, "AVIF", save_all=True, append_images=[PICTURE]),
    "JPEG 2000": lambda: jpeg2000(tile_size=(128, 128), precinct_size=(64, 64), quality_layers=[40, 20, 10]),
    "bare JPEG 2000": lambda: jpeg2000(no_jp2=True),
    **{kind: lambda kind=kind: saved(PICTURE, kind) for kind in ("ICO", "QOI", "TGA", "PCX", "SGI", "DDS")},
}


@pytest.mark.parametrize("name", SLOW)
def test_a_slow_file_is_refused_as_it_is_opened(name):
    make, cause = SLOW[name]
    content = make()
    assert not PhotographFile.opens_at_once(content)
    for as_stored in (False, True):
        with pytest.raises(ServiceError, match=cause) as refusal:
            PhotographFile(content, as_stored)
        assert refusal.value.field == "image"


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_file_is_not(name):
    content = ORDINARY[name]()
    image = Image.open(BytesIO(content))
    np.testing.assert_array_equal(PhotographFile(content, as_stored=True).pixels(), image.convert("RGB"))


def test_a_grid_s_tiles_must_be_in_proportion_to_it(monkeypatch):
    content = heic_grid(monkeypatch)
    assert b"grid" in content
    assert PhotographFile(content).pixels().shape == (130, 250, 3)
    tile = b"ispe" + struct.pack(">III", 0, 64, 64)
    with pytest.raises(ServiceError, match="pixels to decode"):
        PhotographFile(replaced(content, tile, 8, struct.pack(">II", 4096, 4096)))


def test_an_animation_s_first_frame_must_be_in_proportion_to_it():
    content = saved(WIDE, "AVIF", speed=10, save_all=True, append_images=[WIDE])
    content = content.replace(struct.pack(">II", 2200 << 16, 2000 << 16), struct.pack(">II", 64 << 16, 64 << 16))
    with pytest.raises(ServiceError, match="pixels to decode"):
        PhotographFile(content.replace(b"meta", b"free", 1).replace(b"avif", b"avis"))


def test_the_command_line_and_drawing_have_the_same_limits(tmp_path):
    (path := tmp_path / "slow.jpg").write_bytes(with_scans(1000))
    for is_photograph in (False, True):
        with pytest.raises(SetupError, match="JPEG scans"):
            read_input(path, {}, "nhwc", is_photograph)
    with pytest.raises(ServiceError, match="JPEG scans"):
        pixels_to_show(path.read_bytes())
