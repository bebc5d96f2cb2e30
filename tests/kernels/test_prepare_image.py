"""prepare_image on cases whose answers are known without running it."""

import cv2
import numpy as np
import pytest
from PIL import Image

from clserve import ServiceError
from tests.harness import program_of

AS_PIXELS = {"dtype": "uint8", "layout": "nhwc"}


def test_an_image_that_fits_is_only_padded_and_normalised(harness):
    image = np.random.default_rng(0).integers(0, 256, (5, 8, 3), np.uint8)
    output = harness.check("prepare_image", {"input_size": 8, "image_format": "bgr"}, {"image": image})
    padded = np.pad(image[..., ::-1], ((1, 2), (0, 0), (0, 0)), constant_values=114)
    np.testing.assert_allclose(output[0], padded.transpose(2, 0, 1) / 255, 1e-6)


def test_pixels_are_sampled_at_their_centres(harness):
    image = np.uint8([[[0] * 3, [200] * 3]])
    output = harness.check(
        "prepare_image", AS_PIXELS | {"input_size": [1, 4], "letterbox": "stretch"}, {"image": image}
    )
    assert output[0, 0, :, 0].tolist() == [0, 50, 150, 200]


def test_nv12_is_bt_601_in_limited_range(harness):
    black, white, red = (16, 128, 128), (235, 128, 128), (81, 90, 240)
    lights = [light for light, _, _ in (black, white, red) for _ in range(2)]
    image = np.uint8([lights, lights, [*black[1:], *white[1:], *red[1:]]])
    output = harness.check(
        "prepare_image", AS_PIXELS | {"input_size": [2, 6], "image_format": "nv12"}, {"image": image}
    )
    assert output[0, 0, ::2].tolist() == [[0, 0, 0], [255, 255, 255], [254, 0, 0]]


def test_restore_boxes_undoes_the_same_letterbox(harness):
    image = np.zeros((90, 37, 3), np.uint8)
    image[30:60, 10:20] = 255
    for letterbox in ("center", "top_left", "stretch"):
        frame = {"input_size": [400, 300], "letterbox": letterbox}
        output = harness.check("prepare_image", AS_PIXELS | frame, {"image": image})
        rows, columns = np.nonzero(output[0, ..., 0] > 127)
        box = np.float32([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]])
        restored = harness.check("restore_boxes", frame, {"boxes": box, "image_sizes": np.array([90, 37])})
        np.testing.assert_allclose(restored, [[10, 30, 20, 60]], atol=0.12)


def frames_of(light, blue, red):
    """One colour, 2 by 4, in each form of YUV."""
    lights = [[light] * 4] * 2
    return {
        "nv12": np.uint8([*lights, [blue, red] * 2]),
        "i420": np.uint8([*lights, [blue, blue, red, red]]),
        "yuyv": np.uint8([[[light, blue], [light, red]] * 2] * 2),
    }


@pytest.mark.parametrize(
    ("colour", "params", "expected"),
    [
        ((63, 102, 240), {"color_matrix": "bt709"}, [255, 0, 0]),
        ((63, 102, 240), {}, [233, 0, 2]),
        ((76, 85, 255), {"color_range": "full"}, [255, 0, 0]),
        ((182, 30, 12), {"color_matrix": "bt709", "color_range": "full"}, [0, 255, 0]),
    ],
)
def test_each_matrix_and_range_in_each_form_of_yuv(harness, colour, params, expected):
    for form, image in frames_of(*colour).items():
        given = AS_PIXELS | params | {"input_size": [2, 4], "image_format": form}
        np.testing.assert_allclose(
            harness.check("prepare_image", given, {"image": image})[0], [[expected] * 4] * 2, atol=1
        )


def test_grey_and_bgra_give_what_their_rgb_does(harness):
    image = np.random.default_rng(0).integers(0, 256, (9, 14, 4), np.uint8)
    for form, frame, channels in (
        ("bgra", image, [2, 1, 0]),
        ("gray", image[..., 0], [0] * 3),
        ("grey", image[..., :1], [0] * 3),
    ):
        found = harness.check("prepare_image", {"input_size": 8, "image_format": form}, {"image": frame})
        np.testing.assert_array_equal(
            found, harness.check("prepare_image", {"input_size": 8}, {"image": image[..., channels]})
        )


def test_stripes_shrink_to_an_even_grey_as_in_pillow(harness):
    image = np.uint8([[[255 * (column % 2)] * 3 for column in range(96)]] * 96)
    found = harness.check(
        "prepare_image", {"layout": "nhwc", "std": 1, "input_size": 32, "resize": "pillow_bilinear"}, {"image": image}
    )
    np.testing.assert_allclose(found[0], Image.fromarray(image).resize((32, 32), Image.Resampling.BILINEAR), atol=1)
    assert np.ptp(found) < 40


def test_each_box_is_prepared_as_its_crop_would_be(harness):
    image, params = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8), {"input_size": [8, 12]}
    crops = harness.check(
        "prepare_image", params, {"image": image, "boxes": np.float32([[3, 4.4, 30, 19.6], [-5, 30, 99, 99]])}
    )
    for crop, part in zip(crops, (image[4:20, 3:30], image[30:]), strict=True):
        np.testing.assert_array_equal(crop, harness.check("prepare_image", params, {"image": part})[0])


def test_imagenets_fractions_are_refused_on_whole_levels():
    with pytest.raises(ServiceError, match=r"123\.675"):
        program_of(
            "prepare_image",
            {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]},
            {"image": np.zeros((2, 2, 3), np.uint8)},
        )


@pytest.mark.parametrize(
    ("sides", "size"), [((90, 130), (32, 64)), ((20, 31), (64, 70)), ((200, 30), (16, 32)), ((9, 700), (9, 20))]
)
def test_lanczos_is_within_a_level_of_pillows(harness, sides, size):
    image = np.random.default_rng(0).integers(0, 256, (*sides, 3), np.uint8)
    params = {"layout": "nhwc", "std": 1, "input_size": size, "letterbox": "stretch", "resize": "pillow_lanczos"}
    expected = Image.fromarray(image).resize(size[::-1], Image.Resampling.LANCZOS)
    errors = np.abs(harness.check("prepare_image", params, {"image": image})[0] - np.asarray(expected))
    assert errors.max() <= 1
    assert errors.mean() < 0.01


def test_a_line_fills_the_height_and_its_width_is_rounded_up(harness):
    image, params = np.full((20, 50, 3), 255, np.uint8), {"input_size": [6, 12], "letterbox": "line", "pad_value": 0}
    boxes = np.float32([[0, 0, 10, 12], [0, 0, 11, 12], [0, 0, 50, 3], [0, 0, 1, 20]])
    crops = harness.check("prepare_image", params, {"image": image, "boxes": boxes})
    assert (crops[:, 0] > 0.5).sum(axis=2).tolist() == [[width] * 6 for width in (5, 6, 12, 1)]


@pytest.mark.parametrize(("sides", "size"), [((9, 640), (14, 992)), ((480, 9), (736, 16)), ((12, 2300), (8, 1984))])
def test_opencv_gives_the_same_pixels(harness, sides, size):
    image = np.random.default_rng(0).integers(0, 256, (*sides, 3), np.uint8)
    params = AS_PIXELS | {"input_size": size, "letterbox": "stretch", "resize": "opencv"}
    np.testing.assert_array_equal(
        harness.check("prepare_image", params, {"image": image})[0], cv2.resize(image, size[::-1])
    )
