"""A prediction in tiles, on the device."""

import numpy as np
import pytest

from clserve import Client, ServiceError
from clserve.tasks.seams import View, joined_objects
from tests.models.building import Builder, photograph
from tests.models.picture_networks import UNIT, pixelwise, written
from tests.models.test_chains import rows, runs_of
from tests.models.test_pictures import class_map

IMAGE = photograph(150, 200)
TILED = {"score_threshold": 0.3, "tile": 64}


def colour_finder():
    """For each channel, the box round its pixels that are at full level. Shrinking dims a chequered patch."""
    build = Builder()
    is_full = build.Cast(build.Greater(build.input("image", [1, 3, 64, 64]), 0.99), to=1)
    lines = [build.ReduceMax(is_full, axes=[axis], keepdims=0) for axis in (2, 3)]

    def greatest(line, numbers):
        return build.ReduceMax(build.Mul(line, numbers), axes=[2], keepdims=1)

    starts = [build.Sub(64.0, greatest(line, np.arange(64.0, 0, -1))) for line in lines]
    boxes = build.Concat(*starts, *(greatest(line, np.arange(1.0, 65)) for line in lines), axis=2)
    return build.model({"boxes": boxes, "scores": build.Mul(greatest(lines[0], 1.0), np.eye(3))})


@pytest.fixture(scope="module")
def client(tmp_path_factory, cache_folder):
    folder = tmp_path_factory.mktemp("tiles")
    params = "{mean: 0, std: 255, resize: pillow_bilinear, tile: true}"
    written(folder, "colours", colour_finder(), f"head: decoded_detect\nparams: {params}")
    written(folder, "brightest", pixelwise(lambda build, image: image, (1, 3, 32, 32)), f"task: semantic\n{UNIT}")
    with Client.local(models=folder) as client:
        yield client


def test_what_is_lost_in_the_whole_photograph_is_found_once_and_whole(client):
    """One is in a tile, one is where four meet, and one is larger than any."""
    image, boxes = np.zeros((200, 300, 3), np.uint8), [[9, 8, 14, 13], [45, 48, 72, 69], [70, 20, 281, 191]]
    for channel, (left, top, right, bottom) in enumerate(boxes):
        image[top:bottom:2, left:right:2, channel] = 255
    assert client.predict("colours", image, {"tile": False}).predictions == []
    found = sorted(client.predict("colours", image).predictions, key=lambda each: each["class"])
    assert [each["box"] for each in found] == boxes


def by_hand(client, image, params):
    views = [View((0, 0, 200, 150), client.predict("yolo", image, params).predictions)]
    for top in (0, 52, 86):
        for left in (0, 52, 104, 136):
            own = client.predict("yolo", image[top : top + 64, left : left + 64], params).predictions
            views.append(View((left, top, left + 64, top + 64), own))
    return joined_objects(views, (150, 200))


@pytest.mark.parametrize("more", [{}, {"classes": [1, 3]}])
def test_each_tile_is_predicted_as_a_photograph_would_be(either, more):
    found = either.predict("yolo", IMAGE, TILED | more)
    expected = by_hand(either, IMAGE, {"score_threshold": 0.3} | more)
    assert (found.image, len(expected) > 20) == ({"height": 150, "width": 200}, True)
    np.testing.assert_allclose(rows(found.predictions), rows(expected), atol=0.01)


def test_the_photograph_is_uploaded_once_and_the_tiles_run_in_batches(local):
    local.predict("yolo", IMAGE, TILED)
    _, runs = runs_of(local, "yolo", IMAGE, TILED)
    assert [len(each.get("placements", ())) for each in runs] == [0, 12]
    assert not any(isinstance(each["image"], np.ndarray) for each in runs)


def test_a_frame_in_another_format_and_a_chain(local):
    found = local.predict(
        "yolo", IMAGE[..., ::-1], TILED | {"image_format": "bgr", "max_detections": 5, "then": "kinds"}
    )
    expected = local.predict("yolo", IMAGE, TILED | {"max_detections": 5})
    assert (rows(found.predictions), len(expected.predictions)) == (rows(expected.predictions), 5)
    assert all(each["predictions"] for each in found.predictions)
    assert expected.limited


def test_a_photograph_that_fits_one_tile_runs_once(local):
    found, runs = runs_of(local, "yolo", IMAGE, TILED | {"tile": 200})
    assert (len(runs), found.predictions) == (1, local.predict("yolo", IMAGE, {"score_threshold": 0.3}).predictions)


@pytest.mark.parametrize("overlap", [0, 0.2, 0.5])
def test_a_semantic_map_keeps_every_pixel(client, overlap):
    image = np.random.default_rng(0).integers(0, 256, (75, 101, 3), np.uint8)
    found = client.predict("brightest", image, {"tile": True, "tile_overlap": overlap})
    np.testing.assert_array_equal(class_map(found), image.argmax(axis=2))
    shares = (powers := np.exp(image / 255)).max(axis=2) / powers.sum(axis=2)
    for each in found.predictions:
        assert each["score"] == pytest.approx(shares[image.argmax(axis=2) == each["class"]].mean(), abs=2e-3)
    chosen = client.predict("brightest", image, {"tile": True, "tile_overlap": overlap, "classes": [1]})
    assert chosen.predictions == [each for each in found.predictions if each["class"] == 1]


@pytest.mark.parametrize(
    ("name", "params", "words"),
    [
        ("yolo", {"tile": 8}, "at least 32 pixels"),
        ("yolo", {"tile": "large"}, "tile"),
        ("yolo", {"tile": 64, "tile_overlap": 20}, "tile_overlap"),
        ("yolo", {"tile": 32, "tile_overlap": 0.9}, "the limit is 1024"),
        ("kinds", {"tile": 64}, "Tiles are for objects and semantic masks"),
        ("yolo", {"then": {"model": "free", "params": {"tile": 64}}}, "first model"),
    ],
)
def test_refusals(either, name, params, words):
    with pytest.raises(ServiceError, match=words):
        either.predict(name, IMAGE, params)
