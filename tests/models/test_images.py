"""Pictures as people save them."""

import struct
import zlib
from io import BytesIO
from unittest.mock import patch

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps
from typer.testing import CliRunner

from clserve import ServiceError
from clserve.cli import app
from clserve.models.image_limits.heif import deepest_coding
from clserve.models.images import Decoding, as_photograph, open_image, pixels_of, upright_shape
from clserve.models.photograph_file import PhotographFile, pixels_to_show
from tests.models.building import photograph

PIXELS = photograph(22, 39)
PICTURE, GREY = Image.fromarray(PIXELS), PIXELS[..., 0]
GREYS = np.stack([GREY] * 3, axis=2)


def saved(picture, kind, **options):
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(file := BytesIO(), kind, **options)
    return file.getvalue()


def turned(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif


def heic(pixels, mode="RGB", **options):
    """Without loss."""
    picture = pillow_heif.from_bytes(mode, pixels.shape[1::-1], pixels.tobytes())
    picture.save(file := BytesIO(), quality=-1, chroma=444, matrix_coefficients=0, **options)
    return file.getvalue()


def hidden(where, pixels=PIXELS):
    return np.where(where[..., None], 255, pixels)


HALF_HIDDEN = np.dstack([PIXELS, np.uint8(255) * (GREY <= 99)])
FORMS = {
    "grey": (saved(GREY, "PNG"), GREYS),
    "grey with alpha": (saved(Image.fromarray(GREY).convert("LA"), "PNG"), GREYS),
    "one bit": (saved(GREY > 99, "PNG"), (GREYS > 99) * 255),
    "palette": (saved(PICTURE.quantize(), "GIF"), PIXELS),
    "transparent palette": (
        saved(PICTURE.quantize(), "PNG", transparency=0),
        hidden(np.asarray(PICTURE.quantize()) == 0),
    ),
    "transparent colour": (
        saved(PICTURE, "PNG", transparency=tuple(PIXELS[0, 0].tolist())),
        hidden((PIXELS[0, 0] == PIXELS).all(axis=2)),
    ),
    **{
        f"transparent {kind}": (saved(HALF_HIDDEN, kind, lossless=True, exact=True), hidden(GREY > 99))
        for kind in ("PNG", "WEBP", "TIFF")
    },
    "transparent": (saved(np.dstack([PIXELS, GREY]), "PNG"), np.rint(255 - (255 - PIXELS) * (GREYS / 255))),
    "transparent 16-bit": (
        saved(GREY * np.uint16(257), "PNG", transparency=257 * int(GREY[0, 0])),
        hidden(GREY[0, 0] == GREY, GREYS),
    ),
    "CMYK": (saved(PICTURE.convert("CMYK"), "TIFF"), PIXELS),
    **{f"16-bit {kind}": (saved(GREY * np.uint16(257), kind), GREYS) for kind in ("PNG", "TIFF", "PPM")},
    "dark 16-bit PGM": (saved(GREY.astype(np.uint16), "PPM"), 0 * GREYS),
    "floats with their range": (saved(GREY / np.float32(51), "TIFF", tiffinfo={340: 0.0, 341: 5.0}), GREYS),
    "HEIC": (heic(PIXELS), PIXELS),
    "turned HEIC": (heic(np.rot90(PIXELS), exif=turned(6).tobytes()), PIXELS),
    "mirrored HEIC": (heic(PIXELS[:, ::-1], exif=turned(2).tobytes()), PIXELS),
    "10-bit HEIC": (heic(PIXELS * np.uint16(257), "RGB;16"), PIXELS),
    "transparent HEIC": (heic(HALF_HIDDEN, "RGBA"), hidden(GREY > 99)),
    "animated": (saved(PICTURE, "PNG", save_all=True, append_images=[ImageOps.invert(PICTURE)]), PIXELS),
    "turned 16-bit": (saved(np.rot90(GREY) * np.uint16(257), "PNG", exif=turned(6)), GREYS),
    "turned TIFF": (saved(np.rot90(PIXELS), "TIFF", exif=turned(6)), PIXELS),
    "broken EXIF": (saved(PICTURE, "PNG", exif=b"Exif\0\0nonsense"), PIXELS),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_its_clean_pixels(form):
    content, expected = FORMS[form]
    np.testing.assert_array_equal(pixels_of(open_image(content)), expected)
    np.testing.assert_array_equal(pixels_to_show(as_photograph(open_image(content))), expected)


@pytest.mark.parametrize("levels", [GREY.astype(np.int32), GREY / np.float32(255), GREY.astype(np.float32)])
def test_a_range_is_never_guessed(levels):
    with pytest.raises(ServiceError, match="pixel_range"):
        pixels_of(open_image(saved(levels, "TIFF")))
    stated = Decoding(pixel_range=(0, 255 if levels.max() > 1 else 1))
    np.testing.assert_array_equal(pixels_of(open_image(saved(levels, "TIFF")), decoding=stated), GREYS)


@pytest.mark.parametrize("kind", ["JPEG", "MPO", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_undone(kind, orientation):
    frames = {"save_all": True, "append_images": [PICTURE]} if kind == "MPO" else {}
    content = saved(PICTURE, kind, exif=turned(orientation), **frames)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(BytesIO(content))).convert("RGB"))
    np.testing.assert_array_equal(pixels_of(open_image(content)), expected)
    assert kind not in ("JPEG", "MPO") or upright_shape(open_image(content)) == expected.shape


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "HEIC", "BMP", "TIFF", "GIF"])
def test_a_cut_file_is_refused(kind):
    content = heic(photograph()) if kind == "HEIC" else saved(photograph(), kind)
    for length in (9, 40, len(content) // 2):
        with pytest.raises(ServiceError) as refusal:
            pixels_of(open_image(content[:length]))
        assert (refusal.value.status, refusal.value.field) == (400, "image")


def test_run_prepare_image_takes_the_same_files(tmp_path, monkeypatch):
    def run(content):
        (tmp_path / "given").write_bytes(content)
        params = (f"--param={each}" for each in ("input_size=[22,39]", "dtype=uint8", "layout=nhwc"))
        command = ["run", "prepare_image", "given", "-o", "out.npy", *params]
        return CliRunner().invoke(app, command, catch_exceptions=False)

    monkeypatch.chdir(tmp_path)
    for form in ("grey", "transparent", "turned 16-bit"):
        assert (result := run(FORMS[form][0])).exit_code == 0, result.output
        np.testing.assert_array_equal(np.load(tmp_path / "out.npy")[0], FORMS[form][1])
    result = run(saved(photograph(), "AVIF")[:-60])
    assert (result.exit_code, "cut short" in result.stderr) == (1, True)


@pytest.mark.parametrize("options", [{"subsampling": 0}, {"subsampling": 1}, {"progressive": True}, {"keep_rgb": True}])
def test_the_fast_way_with_a_jpeg_gives_and_refuses_what_pillow_does(options):
    def outcome(content, is_fast):
        try:
            return (PhotographFile(content).pixels() if is_fast else pixels_of(open_image(content))).tobytes()
        except ServiceError as error:
            return error.code

    whole, random = saved(PICTURE, "JPEG", **options), np.random.default_rng(0)
    flawed = [whole[:-2] + bytes(9) + whole[-2:], whole[:-40], whole + b"more"]
    for place in random.integers(len(whole), size=40):
        flawed.append(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
    with patch("PIL.ImageFile.ImageFile.load", None):
        fast = outcome(whole, True)
    assert fast == np.asarray(Image.open(BytesIO(whole))).tobytes()
    assert [outcome(each, True) for each in flawed] == [outcome(each, False) for each in flawed]


def test_a_jpeg_that_is_cut_short_leaves_nothing_of_the_memory_s_last_use():
    def used_before(spec):
        return np.full(spec.shape, 77, np.uint8)

    whole = saved(Image.new("RGB", (64, 64), "white"), "JPEG")
    # Its end marker comes early, which Pillow lets pass.
    assert 77 not in PhotographFile(whole[:-30] + whole[-2:]).pixels(allocate=used_before)


@pytest.mark.parametrize(
    ("mode", "kind", "options", "depth"),
    [
        ("RGB", "JPEG", {}, 3),
        ("RGB", "JPEG", {"exif": turned(6)}, 6),
        ("RGB", "JPEG", {"progressive": True, "exif": turned(6)}, 6),
        ("RGB", "JPEG", {"progressive": True, "subsampling": 0}, 9),
        ("L", "JPEG", {}, 4),
        ("CMYK", "JPEG", {"progressive": True}, 12),
        ("RGBA", "PNG", {}, 7),
    ],
)
def test_a_file_reserves_what_its_decoder_needs(mode, kind, options, depth):
    """Its header is made to say 99 megapixels."""
    content = saved(PICTURE.convert(mode), kind, **options)
    if kind == "PNG":
        header = b"IHDR" + struct.pack(">II", 11_000, 9000) + content[24:29]
        content = content[:12] + header + zlib.crc32(header).to_bytes(4) + content[33:]
    else:
        content = content.replace(struct.pack(">HH", 22, 39), struct.pack(">HH", 9000, 11_000), 1)
    assert depth <= PhotographFile(content).decoders(Decoding())[0].peak_bytes / 99e6 < depth + 0.2


def test_the_planes_of_a_heic_or_an_avif_are_known_from_its_header():
    for subsampling, samples in (("4:2:0", 1.5), ("4:2:2", 2), ("4:4:4", 3)):
        assert deepest_coding(saved(PICTURE, "AVIF", subsampling=subsampling)) == (1, samples)
    assert [deepest_coding(FORMS[each][0]) for each in ("HEIC", "10-bit HEIC")] == [(1, 3), (2, 3)]


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_file_is_turned_into_its_place_piece_by_piece(kind, orientation, monkeypatch):
    monkeypatch.setattr("clserve.models.images.STRIP_PIXELS", 39 * 9)
    monkeypatch.setattr("clserve.models.orientation._BLOCK", 7)
    content = saved(PICTURE, kind, exif=turned(orientation))
    expected = np.asarray(ImageOps.exif_transpose(Image.open(BytesIO(content))))
    place = np.zeros_like(expected)
    assert PhotographFile(content).pixels(allocate=lambda spec: place) is place
    np.testing.assert_array_equal(place, expected)


def test_every_form_has_the_same_pixels_from_its_file(monkeypatch):
    monkeypatch.setattr("clserve.models.images.STRIP_PIXELS", 39 * 5)
    for content, expected in FORMS.values():
        np.testing.assert_array_equal(PhotographFile(content).pixels(), expected)
