"""Video as a player shows it. The frames' samples are worked out here, from the standards' formulae."""

import gc
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageOps

from clserve import Client
from clserve.cli.video_options import VideoError
from clserve.cli.video_reader import VideoReader
from clserve.cli.video_writer import VideoWriter
from tests.cli.test_video import frames_of, overwrite, set_display_matrix, write_video
from tests.models.building import photograph

# Red's and blue's shares of luma.
BT601, BT709, BT2020 = (0.299, 0.114), (0.2126, 0.0722), (0.2627, 0.0593)
# From BT.709's primaries, in linear light. The first is BT.2087's.
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
TO_P3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])
COLOURS = np.array([(180, 70, 60), (70, 180, 80), (70, 80, 180), (180, 170, 70), (24, 24, 24), (128, 128, 128)])
EXTREMES = np.array([(255, 0, 0), (0, 255, 0), (0, 0, 255), (0, 0, 0), (255, 255, 255), (200, 150, 120)])
# Samples are rounded to 8 bits, and FFmpeg's fast conversion rounds down twice more.
ROUNDING = 3


def samples_of(signal, shares, is_full=False, bits=8):
    luma = signal @ [shares[0], 1 - sum(shares), shares[1]]
    blue, red = (signal[:, 2] - luma) / (2 - 2 * shares[1]), (signal[:, 0] - luma) / (2 - 2 * shares[0])
    scales = [2**bits - 1] * 3 if is_full else np.array([219, 224, 224]) << bits - 8
    offsets = np.array([0 if is_full else 16, 128, 128]) << bits - 8
    return np.rint(np.column_stack([luma, blue, red]) * scales + offsets).clip(0, 2**bits - 1)


def write_bars(path, samples, form="yuv420p", codec="ffv1", size=(192, 32), **tags):
    """An upright bar for each row of samples."""
    frame = av.VideoFrame(*size, form)
    for plane, values in zip(frame.planes, samples.T, strict=True):
        rows = np.frombuffer(plane, "<u2" if "10" in form else "u1").reshape(plane.height, -1)
        rows[:, : plane.width] = values[np.arange(plane.width) * len(values) // plane.width]
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 10, tags | {"libx264": {"qp": "1"}, "mjpeg": {"qmax": "2"}}.get(codec, {}))
        stream.codec_context.width, stream.codec_context.height, stream.codec_context.pix_fmt = *size, form
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def middles(row):
    return row[np.arange(1, 12, 2) * len(row) // 12].astype(int)


def shown(path):
    return frames_of(path)[0][1]


def bars_of(path):
    return middles(shown(path)[16])


@pytest.mark.parametrize("levels", ["tv", "pc"])
@pytest.mark.parametrize(
    ("form", "codec"), [("yuv420p", "libx264"), ("yuv420p", "ffv1"), ("yuv444p", "ffv1"), ("yuv420p10le", "ffv1")]
)
@pytest.mark.parametrize(
    ("matrix", "shares"), [("bt709", BT709), ("smpte170m", BT601), ("bt470bg", BT601), ("bt2020nc", BT2020)]
)
def test_the_matrix_and_the_range_are_followed(tmp_path, matrix, shares, form, codec, levels):
    """H.264 in full range is decoded as yuvj420p."""
    samples = samples_of(EXTREMES / 255, shares, levels == "pc", 10 if "10" in form else 8)
    tags = {"colorspace": matrix, "color_range": levels, "color_primaries": "bt709"}
    assert bars_of(write_bars(tmp_path / "bars.mkv", samples, form, codec, **tags)) == pytest.approx(
        EXTREMES, abs=ROUNDING
    )


@pytest.mark.parametrize(
    ("size", "tags", "shares"),
    [
        ((720, 576), {}, BT601),
        ((1280, 32), {}, BT709),
        ((192, 578), {}, BT709),
        ((1280, 32), {"colorspace": "smpte170m"}, BT601),
        ((192, 32), {"color_trc": "log100"}, BT601),
    ],
)
def test_without_a_tag_the_size_tells_the_matrix(tmp_path, size, tags, shares):
    video = write_bars(tmp_path / "bars.mkv", samples_of(COLOURS / 255, shares), size=size, **tags)
    assert bars_of(video) == pytest.approx(COLOURS, abs=ROUNDING)


def test_motion_jpeg_is_bt601_in_full_range_at_any_size(tmp_path):
    video = write_bars(tmp_path / "bars.avi", samples_of(COLOURS / 255, BT601, True), "yuvj420p", "mjpeg", (1280, 32))
    assert bars_of(video) == pytest.approx(COLOURS, abs=ROUNDING)


def test_rgb_is_left_as_it_is(tmp_path):
    with av.open(path := tmp_path / "rgb.mov", "w") as container:
        stream = container.add_stream("png", 10)
        stream.codec_context.width, stream.codec_context.height, stream.codec_context.pix_fmt = 120, 90, "rgb24"
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(photograph(90, 120), "rgb24")), *stream.encode(None)])
    np.testing.assert_array_equal(shown(path), photograph(90, 120))


@pytest.mark.parametrize(("codec", "form"), [("png", "rgba"), ("qtrle", "argb"), ("ffv1", "yuva444p")])
def test_transparency_goes_over_white(tmp_path, codec, form):
    pixels = np.zeros((32, 192, 4), np.uint8)
    pixels[..., 3] = np.repeat(alphas := np.arange(0, 256, 51), 32)
    with av.open(path := tmp_path / ("clear.mkv" if codec == "ffv1" else "clear.mov"), "w") as container:
        stream = container.add_stream(codec, 10)
        stream.codec_context.width, stream.codec_context.height, stream.codec_context.pix_fmt = 192, 32, form
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(pixels, "rgba")), *stream.encode(None)])
    assert bars_of(path) == pytest.approx((255 - alphas)[:, None].repeat(3, axis=1), abs=1)


def test_dolby_vision_with_nothing_beneath_it_is_refused(tmp_path):
    video = write_video(tmp_path / "video.mp4", 10, codec="libx265")
    assert len(frames_of(video)) == 10
    video.write_bytes(video.read_bytes().replace(b"hev1", b"dvhe"))
    with pytest.raises(VideoError, match="profile 5"):
        frames_of(video)


def test_a_matrix_that_cannot_be_converted_is_refused(tmp_path):
    with pytest.raises(VideoError, match="colour matrix, number 8"):
        shown(write_bars(tmp_path / "bars.mkv", samples_of(COLOURS / 255, BT709), colorspace="ycgco"))


def gamma(light):
    return light ** (1 / 2.4)


def pq(light):
    power = (light * 203 / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def hlg(light):
    display = light * 203 / 1000
    scene = display * (display @ [0.2627, 0.678, 0.0593])[:, None] ** (-0.2 / 1.2)
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), 0.17883277 * np.log(abs(12 * scene - 0.28466892)) + 0.55991073)


def write_wide(path, signal, **tags):
    samples = samples_of(signal, BT2020, bits=10)
    return write_bars(path / "bars.mkv", samples, "yuv420p10le", colorspace="bt2020nc", **tags)


@pytest.mark.parametrize(
    ("gamut", "transfer", "tags"),
    [
        (TO_BT2020, gamma, {"color_primaries": "bt2020", "color_trc": "bt2020-10"}),
        (TO_BT2020, gamma, {}),
        (TO_P3, gamma, {"color_primaries": "smpte432"}),
        (TO_BT2020, pq, {"color_primaries": "bt2020", "color_trc": "smpte2084"}),
        (TO_BT2020, hlg, {"color_primaries": "bt2020", "color_trc": "arib-std-b67"}),
    ],
)
def test_wide_gamuts_and_hdr_come_back_to_bt709(tmp_path, gamut, transfer, tags):
    video = write_wide(tmp_path, transfer((COLOURS / 255) ** 2.4 @ gamut.T), **tags)
    assert bars_of(video) == pytest.approx(COLOURS, abs=ROUNDING)


@pytest.mark.parametrize(("transfer", "tag"), [(pq, "smpte2084"), (hlg, "arib-std-b67")])
def test_highlights_are_bright_and_stay_apart(tmp_path, transfer, tag):
    light = np.array([0.5, 0.7, 1, 1.5, 2.5, 4.9])[:, None].repeat(3, axis=1)
    greys = bars_of(write_wide(tmp_path, transfer(light), color_primaries="bt2020", color_trc=tag))[:, 1]
    assert (np.diff(greys) > 0).all()
    assert greys[2] > 220


@pytest.mark.parametrize(
    ("matrix", "turned"),
    [
        ((1, 0, 0, 1), lambda pixels: pixels),
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((-1, 0, 0, -1), lambda pixels: np.rot90(pixels, 2)),
        ((0, -1, 1, 0), np.rot90),
        ((0, 1, -1, 0), lambda pixels: np.rot90(pixels, -1)),
        ((0, 1, 1, 0), lambda pixels: pixels.swapaxes(0, 1)),
        ((0, -1, -1, 0), lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1)),
        ((2**-16, 1, -1, 2**-16), lambda pixels: np.rot90(pixels, -1)),
        ((-2, 0, 0, 2), np.fliplr),
        ((0, 0, 0, 0), lambda pixels: pixels),
    ],
)
def test_every_orientation(tmp_path, matrix, turned):
    stored = frames_of(video := write_video(tmp_path / "video.mp4", 3))
    set_display_matrix(video, *matrix)
    np.testing.assert_array_equal([pixels for _, pixels in frames_of(video)], [turned(pixels) for _, pixels in stored])


@pytest.mark.parametrize("matrix", [(0.8, 0.6, -0.6, 0.8), (-0.8, 0.6, 0.6, 0.8)])
def test_any_other_angle_keeps_the_whole_picture(tmp_path, matrix):
    video = write_bars(tmp_path / "bars.mp4", samples_of(COLOURS / 255, BT601), codec="libx264")
    set_display_matrix(video, *matrix)
    pixels = shown(video)
    assert pixels.shape[:2] == pytest.approx((0.6 * 192 + 0.8 * 32, 0.8 * 192 + 0.6 * 32), abs=2)
    places = np.array([(x, 10) for x in range(-80, 81, 32)]) @ np.reshape(matrix, (2, 2))
    columns, rows = (places + np.array(pixels.shape[1::-1]) / 2).astype(int).T
    assert pixels[rows, columns].astype(int) == pytest.approx(COLOURS, abs=ROUNDING)


def test_side_data_that_pyav_has_no_name_for(tmp_path):
    """FFmpeg 8.1 keeps a JPEG's Exif beside the display matrix that it makes of it."""
    (exif := Image.Exif())[274] = 5
    Image.fromarray(photograph(90, 120)).save(path := tmp_path / "camera.mjpeg", "JPEG", exif=exif, subsampling=0)
    assert np.abs(shown(path).astype(int) - ImageOps.exif_transpose(Image.open(path))).mean() < 1


def test_a_frame_is_freed_without_the_garbage_collector(tmp_path):
    def alive():
        return sum(type(each) is av.VideoFrame for each in gc.get_objects())

    video = write_video(tmp_path / "video.mkv", 40, codec="ffv1")
    gc.disable()
    try:
        before = alive()
        frames_of(video)
        assert alive() - before < 5
    finally:
        gc.enable()


@pytest.mark.parametrize(("shape", "sides"), [("4/3", (32, 256)), ("2/3", (48, 192)), ("1/1", (32, 192))])
def test_the_streams_pixel_shape(tmp_path, shape, sides):
    options = {"x264-params": f"sar={shape}"}
    video = write_bars(tmp_path / "bars.h264", samples_of(COLOURS / 255, BT601), codec="libx264", **options)
    assert shown(video).shape[:2] == sides
    assert bars_of(video) == pytest.approx(COLOURS, abs=ROUNDING)


def write_with_container_shape(path, shape):
    """The stream says 4:3."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 10)
        stream.codec_context.width, stream.codec_context.height, stream.codec_context.sample_aspect_ratio = (
            120,
            90,
            Fraction(4, 3),
        )
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(photograph(90, 120), "rgb24")), *stream.encode(None)])
    overwrite(path, b"pasp", 0, *shape)
    return path


def test_the_containers_pixel_shape_wins_and_comes_before_the_turn(tmp_path):
    stretched = shown(video := write_with_container_shape(tmp_path / "video.mp4", (2, 1)))
    assert stretched.shape == (90, 240, 3)
    set_display_matrix(video, 0, -1, 1, 0)
    np.testing.assert_array_equal(shown(video), np.rot90(stretched))


def test_an_absurd_pixel_shape_is_refused(tmp_path):
    with pytest.raises(VideoError, match="500 times as wide"):
        shown(write_with_container_shape(tmp_path / "video.mp4", (500, 1)))


def test_a_pixel_shape_that_changes_on_the_way(tmp_path):
    def part(shape):
        with av.open(path := tmp_path / "part.h264", "w") as container:
            stream = container.add_stream("libx264", 10, {"x264-params": f"sar={shape}:b-adapt=0:scenecut=0"})
            stream.codec_context.width, stream.codec_context.height = 120, 90
            for _ in range(10):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(photograph(90, 120), "rgb24")))
            container.mux(stream.encode(None))
        return path.read_bytes()

    (video := tmp_path / "broadcast.h264").write_bytes(part("4/3") + part("2/1"))
    assert [pixels.shape[1] for _, pixels in frames_of(video)] == [160] * 10 + [240] * 10


def draw(path, *pictures):
    writer = VideoWriter(path, Fraction(10))
    for number, picture in enumerate(pictures):
        writer.write(Image.fromarray(picture), number / 10)
    writer.close()
    return path


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv"])
def test_the_drawn_video_is_bt709_and_says_so(tmp_path, suffix):
    video = draw(tmp_path / f"drawn.{suffix}", EXTREMES.astype(np.uint8).repeat(32, axis=0)[None].repeat(32, axis=0))
    with av.open(video) as container:
        stream, frame = container.streams.video[0], next(container.decode(video=0))
        decoder = stream.codec_context
        assert (frame.colorspace, frame.color_range, decoder.color_primaries, decoder.color_trc) == (1, 1, 1, 1)
        assert (stream.sample_aspect_ratio, frame.rotation, frame.format.name) == (1, 0, "yuv420p")
        rows = [np.frombuffer(each, np.uint8).reshape(each.height, -1)[8, : each.width] for each in frame.planes]
    assert np.column_stack(list(map(middles, rows))) == pytest.approx(samples_of(EXTREMES / 255, BT709), abs=2)


def test_a_drawn_frame_of_another_size_keeps_its_proportions(tmp_path):
    video = draw(tmp_path / "drawn.mp4", *(np.full((64, width, 3), 255, np.uint8) for width in (128, 64)))
    assert (frames_of(video)[1][1][32, :, 1] > 128).tolist() == [False] * 32 + [True] * 64 + [False] * 32


@pytest.mark.parametrize("levels", ["tv", "pc"])
@pytest.mark.parametrize(("matrix", "shares"), [("bt709", BT709), ("smpte170m", BT601)])
def test_the_device_makes_the_same_colours_of_yuv(tmp_path, matrix, shares, levels):
    samples = samples_of(EXTREMES / 255, shares, levels == "pc")
    (frame,) = VideoReader(
        write_bars(tmp_path / "bars.mkv", samples, codec="libx264", colorspace=matrix, color_range=levels)
    )
    params = frame.display.yuv_params(frame.decoded) | {"input_size": [32, 192], "layout": "nhwc"}
    with Client.local() as client:
        found = client.primitive("prepare_image", {"image": frame.decoded.to_ndarray()}, params)["output"]
    assert middles(255 * found[0, 16]) == pytest.approx(EXTREMES, abs=ROUNDING)
