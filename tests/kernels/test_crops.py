"""prepare_crops and warp_crops, with the tables that the host makes for them."""

from typing import get_args

import numpy as np
import pytest
from PIL import Image

from clserve import ServiceError
from clserve.kernels.detection.image_resizing import Resize
from clserve.kernels.detection.prepare_crops import placements_of
from clserve.kernels.detection.prepare_photograph import PhotographParameters
from clserve.kernels.detection.warps import face_warps, line_warps, sheet_for
from tests.harness import general, program_of

IMAGE = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
WINDOWS = [(4, 3, 16, 27), (0, 0, 40, 50), (30, 45, 10, 5), (39, 49, 1, 1), (7, 9, 3, 40)]
FACE = np.array([[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]])
FITS = [
    *({"letterbox": each} for each in ("center", "top_left", "stretch")),
    *({"letterbox": each, "crop_fraction": 0.8} for each in ("crop", "stretch_crop")),
    {"sizing": {"source_crop": [0.7, 0.9], "mode": "cover", "size": 6, "crop": [7, 5], "pad": [8, 12]}},
    {"sizing": {"mode": "within", "size": [8, 12], "pad": [8, 12]}},
]


def run(harness, name, params, inputs):
    program = program_of(name, params, inputs)
    return harness.run(program, general(program, harness.device), inputs)


def crop_inputs(params, windows):
    return {"image": IMAGE, "placements": placements_of(PhotographParameters.model_validate(params), windows)}


@pytest.mark.parametrize("resize", get_args(Resize))
def test_each_window_is_prepared_as_a_photograph_of_its_own_would_be(harness, resize):
    for fitting in FITS[-2:-1] if harness.simulated else FITS:
        params = {"input_size": [8, 12], "resize": resize} | fitting
        crops = harness.check("prepare_crops", params, crop_inputs(params, WINDOWS))
        for number, (top, left, height, width) in enumerate(WINDOWS):
            part = IMAGE[top : top + height, left : left + width].copy()
            for name, alone in run(harness, "prepare_photograph", params, {"image": part}).items():
                np.testing.assert_array_equal(crops[name][number], alone[0], f"{params}, {number}")


@pytest.mark.parametrize("resize", ["opencv", "pillow_bicubic"])
def test_windows_that_are_empty_or_outside_and_wild_tables_give_padding(harness, resize):
    params = {"input_size": 5, "resize": resize, "dtype": "uint8"}
    inputs = crop_inputs(params, [(3, 3, 0, 9), (3, 3, 9, -1), (-1, 0, 5, 5), (36, 0, 5, 5), (0, 2**40, 5, 5)])
    wild = np.repeat(crop_inputs(params, WINDOWS[:1])["placements"], 16, axis=0)
    wild[range(16), [*range(8)] * 2] = [2**31 - 1] * 8 + [-(2**31)] * 8
    inputs["placements"] = np.vstack([inputs["placements"], wild])
    assert (harness.check("prepare_crops", params, inputs)["output"] == 114).all()


def test_crops_that_antialiasing_would_take_too_long_over_are_refused():
    with pytest.raises(ServiceError, match="pixels in all the crops"):
        placements_of(PhotographParameters(resize="pillow_bilinear"), [(0, 0, 4000, 6000)] * 1000)


def cut(harness, warps, image=IMAGE):
    table, windows, size = sheet_for(warps)
    # The rest of the sheet is black, and slow to simulate.
    size = (windows[:, :2] + windows[:, 2:]).max(axis=0, initial=1).tolist() if harness.simulated else list(size)
    sheet = harness.check("warp_crops", {"sheet_size": size}, {"image": image, "warps": table})
    return [sheet[top : top + height, left : left + width] for top, left, height, width in windows]


@pytest.mark.parametrize("method", ["opencv_cubic", "pillow_bicubic"])
def test_upright_lines_are_copied_and_tall_ones_are_turned(harness, method):
    boxes = [(3, 4, 35, 12), (10, 2, 20, 17), (10, 2, 20, 16), (0, 0, 50, 40)]
    corners = [[(left, top), (right, top), (right, bottom), (left, bottom)] for left, top, right, bottom in boxes]
    expected = IMAGE[4:12, 3:35], np.rot90(IMAGE[2:17, 10:20]), IMAGE[2:16, 10:20], IMAGE
    for found, wanted in zip(cut(harness, line_warps(corners, method)), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_a_face_on_its_side_is_set_upright_with_black_around_it(harness):
    turned = np.stack([FACE[:, 1] - 30, 39 - (FACE[:, 0] - 40)], axis=1)
    (found,) = cut(harness, face_warps([turned], 112))
    expected = np.zeros((112, 112, 3), np.uint8)
    expected[30:80, 40:80] = np.rot90(IMAGE, -1)
    np.testing.assert_array_equal(found, expected)


def test_degenerate_geometry_gives_empty_windows():
    faces = [FACE * 0 + 0.1, FACE * np.nan, FACE * np.inf, FACE * 1e300, FACE]
    assert sheet_for(face_warps(faces, 112))[1].tolist() == [[0] * 4] * 4 + [[0, 0, 112, 112]]
    square = np.array([[0, 0], [9, 0], [9, 9], [0, 9]])
    lines = [
        square * 0,
        square * [1, 0],
        square * 0.1,
        square + np.nan,
        square + np.inf,
        [[0, 0], [3, 3], [6, 6], [9, 9]],
    ]
    for method in ("opencv_cubic", "pillow_bicubic"):
        assert not sheet_for(line_warps(lines, method))[1].any()
        assert sheet_for(line_warps([], method))[1].shape == (0, 4)


@pytest.mark.parametrize("method", range(3))
def test_wild_matrices_stay_in_bounds(harness, method):
    entries = np.random.default_rng(0).choice([np.nan, np.inf, -np.inf, 0, 1, -1, 3e38, -1e9], (40, 9))
    places = [[0, 2 * number, 3, 2, method] for number in range(40)]
    harness.check(
        "warp_crops", {"sheet_size": [4, 70]}, {"image": IMAGE, "warps": np.float32(np.hstack([places, entries]))}
    )


def test_many_crops_share_a_sheet_without_overlapping(harness):
    random = np.random.default_rng(0)
    sizes = random.integers(1, (50, 12), (20 if harness.simulated else 1000, 2))
    corners = sizes[:, None] * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    for found, (width, height) in zip(cut(harness, line_warps(corners, "opencv_cubic")), sizes, strict=True):
        np.testing.assert_array_equal(found, np.rot90(IMAGE[:height, :width], int(height >= 1.5 * width)))


def test_sheets_come_in_few_sizes_up_to_a_limit():
    tables = [sheet_for(face_warps([FACE] * count, 112)) for count in range(0, 1001, 20)]
    assert len({(table.shape, size) for table, _, size in tables}) <= 9
    with pytest.raises(ServiceError, match="do not fit on one sheet"):
        sheet_for(line_warps([[[0, 0], [1e9, 0], [1e9, 9], [0, 9]]], "opencv_cubic"))


def test_skewed_lines_are_within_a_level_of_pillows(harness):
    square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    corners = np.float32(square * [44, 14] + [5, 24] + np.random.default_rng(0).uniform(-4, 4, (6, 4, 2)))
    for found, own in zip(cut(harness, line_warps(corners, "pillow_bicubic")), corners, strict=True):
        size, equations = found.shape[1::-1], []
        for (x, y), (u, v) in zip(square * size, own, strict=True):
            equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
        coefficients = np.linalg.solve(equations, own.reshape(8)).tolist()
        expected = Image.fromarray(IMAGE).transform(
            size, Image.Transform.PERSPECTIVE, coefficients, Image.Resampling.BICUBIC
        )
        errors = np.abs(found.astype(int) - expected)
        assert errors.max() <= 1
        assert errors.mean() < 0.01
