import numpy as np
import pytest

from clserve.kernels.pyramid_roi_align.levels import LevelRule, thresholds
from clserve.tensor import DTYPES, NUMBER_TYPES
from tests.harness import define
from tests.kernels.cases import boxes_in, pyramid

GRID = np.arange(1, 10, dtype=np.float32).reshape(1, 1, 3, 3)
NUMBERED_MAPS = {f"p{number}": np.full((1, 1, *[1024 >> number] * 2), number, np.float32) for number in range(2, 6)}


def pool(harness, params, boxes, **maps):
    return harness.check("pyramid_roi_align", params, {"boxes": np.array(boxes, np.float32), **maps})


def levels(harness, boxes, maps=NUMBERED_MAPS, **params):
    return np.round(pool(harness, {"pool_size": 1, **params}, boxes, **maps).reshape(-1), 4).tolist()


@pytest.mark.parametrize(
    ("convention", "box", "expected"),
    [
        ("detectron2", [0, 0, 2, 2], [[1, 2], [4, 5]]),
        ("torchvision", [0, 0, 2, 2], [[3, 4], [6, 7]]),
        ("torchvision", [0, 2, 2, 0], [[7.5, 8.5], [7.5, 8.5]]),
        ("openvino", [0, 2, 2, 0], [[0, 0], [0, 0]]),
    ],
)
def test_known_results(harness, convention, box, expected):
    params = {"convention": convention, "pool_size": 2, "sampling_ratio": 1}
    assert pool(harness, params, [box], p0=GRID)[0, 0].tolist() == expected


def test_levels_come_in_the_order_of_the_boxes(harness):
    squares = np.array([[0, 0, side, side] for side in (111, 200, 224, 320)])
    assert levels(harness, squares, convention="torchvision") == [2, 3, 4, 4]
    assert levels(harness, squares / 1024, convention="matterport", image_size=[1024, 1024]) == [3, 4, 4, 5]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_image_meta_implies_matterport(harness, dtype):
    meta = np.array([[0, 9, 9, 3, 512, 2048, 3], [1, 9, 9, 3, 1, 1, 3]], dtype)
    squares = np.array([[0, 0, side, side] for side in (111, 200, 224, 320)]) / 1024
    assert levels(harness, squares, NUMBERED_MAPS | {"image_meta": meta}) == [3, 4, 4, 5]


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"convention": "torchvision"}, [2, 0, 4]),
        ({"convention": "detectron2"}, [0, 0, 0]),
        ({"convention": "detectron2", "sampling_ratio": 2}, [2, 0, 4]),
        ({"convention": "openvino"}, [0, 0, 4]),
    ],
)
def test_boxes_of_no_area_and_flipped_ones(harness, params, expected):
    assert levels(harness, [[9, 9, 9, 9], [300, 0, 0, 300], [300, 300, 0, 0]], **params) == expected


def test_torchvision_gives_zeros_for_a_level_that_its_strides_skip(harness):
    maps = {"p2": NUMBERED_MAPS["p2"], "p3": NUMBERED_MAPS["p4"]}
    boxes = [[0, 0, side, side] for side in (50, 150, 300)]
    assert levels(harness, boxes, maps, convention="torchvision", pyramid_scales=[4, 16]) == [2, 4, 0]


@pytest.mark.parametrize("convention", ["torchvision", "detectron2", "openvino", "matterport"])
def test_the_device_agrees_with_the_formula_on_both_sides_of_every_boundary(harness, convention):
    measures = np.array(thresholds(LevelRule(convention, 2, 5))[:3])
    params = {"convention": convention, "sampling_ratio": 2}
    if convention == "matterport":
        params, measures = {"convention": convention, "image_size": [1000, 1333]}, measures**2 * 224**2 / 1333e3
    sides = np.sqrt(measures).astype(np.float32)
    nearby = (sides.view(np.int32)[:, None] + np.arange(-20, 21, dtype=np.int32)).view(np.float32)
    boxes = [[0, 0, side, near] for side, row in zip(sides, nearby, strict=True) for near in row]
    found = np.reshape(levels(harness, boxes, **params), (3, -1))
    assert found[:, [0, -1]].tolist() == [[2, 3], [3, 4], [4, 5]]


def test_matterport_loses_the_border_samples_that_tensorflow_loses(harness):
    """In float32 with no fused multiply-add, the last position of a box that ends at 1 may round off the map."""
    boxes = np.ones((400, 4), np.float32)
    boxes[:, :2] = np.random.default_rng(0).uniform(0, 0.9, (400, 2))
    maps = {f"p{number}": np.ones((1, 32, 32, 1), np.float32) for number in range(2, 6)}
    output = pool(harness, {"convention": "matterport", "image_size": [800, 800], "layout": "nhwc"}, boxes, **maps)
    top, last = boxes[:, 0], np.float32(31)
    lost = top * last + np.float32(6) * ((1 - top) * last / np.float32(6)) > last
    assert 10 < lost.sum() < 100
    assert ((output[:, -1, 0, 0] == 0) == lost).all()


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_a_nan_reaches_only_the_cells_that_weigh_it(harness, layout):
    features = np.ones((1, 8, 8, 8), np.float32)
    features[np.s_[0, :, 0, 3] if layout == "nchw" else np.s_[0, 0, 3, :]] = np.nan
    params = {"convention": "detectron2", "pool_size": [5, 2], "layout": layout}
    output = pool(harness, params, [[2, -2, 4, 3], [0, -20, 8, -10]], p0=features)
    first = output[0, 0] if layout == "nchw" else output[0, ..., 0]
    assert np.argwhere(np.isnan(first)).tolist() == [[1, 1], [2, 1]]
    assert not output[1].any()


@pytest.mark.parametrize(
    ("dtype", "channels", "params"),
    [
        ("float32", 44, {"convention": "torchvision"}),
        ("float16", 8, {"convention": "detectron2", "sampling_ratio": 4, "pool_size": 8}),
        ("float32", 4, {"convention": "detectron2", "sampling_ratio": 3, "pool_size": [2, 5]}),
        ("float32", 16, {"convention": "matterport", "image_size": [400, 600]}),
    ],
)
def test_rows_that_samples_share_or_skip_in_boxes_of_every_shape(harness, dtype, channels, params):
    random = np.random.default_rng(0)
    maps = pyramid(random, dtype, "nchw", 1, channels, (200, 300))
    maps["p2"][..., -1, :] = np.nan
    sides = np.array([[across, down] for across in (-40, 1, 45, 290) for down in (-90, 3, 30, 70, 210)])
    corners = random.uniform(-9, 60, sides.shape) - np.minimum(sides, 0)
    boxes = np.vstack([np.hstack([corners, corners + sides]), [[-3e38, 0, 3e38, 9], [0, 9, 1e30, 1e-9]]])
    output = pool(harness, params, boxes / (300 if "image_size" in params else 1), **maps)
    assert np.isfinite(output).mean() > 0.9


def test_adaptive_sampling_is_exact_for_bins_of_hundreds_of_pixels(harness):
    features = np.random.default_rng(0).standard_normal((1, 2, 600, 700)).astype(np.float32)
    output = pool(harness, {"convention": "detectron2", "pool_size": [5, 2]}, [[0, 0, 700, 600]], p0=features)
    np.testing.assert_allclose(output[0], features.reshape(2, 5, 120, 2, 350).mean((2, 4)), atol=1e-6)


@pytest.mark.parametrize("dtype", NUMBER_TYPES)
def test_boxes_of_any_number_type_count_as_float32(harness, dtype):
    random = np.random.default_rng(0)
    maps = pyramid(random, "float32", "nchw", 1, 2, (120, 120))
    boxes = np.clip(boxes_in(random, 5, (120, 120)).astype(np.float64) / 1.1, 0, 120).astype(DTYPES[dtype])
    output = harness.check("pyramid_roi_align", {"convention": "torchvision"}, maps | {"boxes": boxes})
    assert (output == pool(harness, {"convention": "torchvision"}, boxes, **maps)).all()


def test_the_layouts_agree():
    random = np.random.default_rng(0)
    maps, boxes = pyramid(random, "float32", "nchw", 2, 3, (90, 120)), boxes_in(random, 6, (90, 120)).reshape(2, 3, 4)
    planar = define("pyramid_roi_align", {"convention": "openvino"}, maps | {"boxes": boxes})
    turned = {name: array.transpose(0, 2, 3, 1) for name, array in maps.items()}
    packed = define("pyramid_roi_align", {"convention": "openvino", "layout": "nhwc"}, turned | {"boxes": boxes})
    assert planar.shape == (2, 3, 3, 7, 7)
    assert (packed == planar.transpose(0, 1, 3, 4, 2)).all()
