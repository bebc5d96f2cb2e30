"""Joining what overlapping views found. A perfect detector gives exactly the part of each object that it sees."""

from itertools import product

import numpy as np
import pytest

from clserve.tasks.seams import View, joined_objects
from clserve.wire.masks import coco_run_lengths, mask_of, placed_run_lengths

SIDES = 260, 340
WINDOWS = [(left, top, left + 100, top + 100) for top, left in product(range(0, 161, 80), range(0, 241, 80))]
WHOLE = 0, 0, *SIDES[::-1]


def thing(box, number=0, score=0.5, **more):
    return {"label": str(number), "class": number, "score": score, "box": list(box), **more}


def scene(seed):
    """Ellipses of any size, each with a class of its own or clear of the others of its class."""
    random, masks = np.random.default_rng(seed), []
    y, x = np.indices(SIDES)
    while len(masks) < 14:
        (down, across), (height, width) = random.uniform(0, SIDES), 2 ** random.uniform(2, 6.8, 2)
        mask, number = ((y - down) / height) ** 2 + ((x - across) / width) ** 2 < 1, int(random.integers(6))
        own = np.add(box_of(mask), [-3, -3, 3, 3])
        boxes = [box_of(other) for other, its in masks if its == number]
        if not any((own[:2] < box[2:]).all() and (own[2:] > box[:2]).all() for box in boxes):
            masks.append((mask, number))
    return masks


def box_of(mask):
    rows, columns = np.nonzero(mask)
    return [int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1]


def seen(masks, window):
    left, top, right, bottom = window
    parts = [(mask[top:bottom, left:right], number) for mask, number in masks]
    return View(window, [thing(box_of(own), its, mask=coco_run_lengths([own])[0]) for own, its in parts if own.any()])


@pytest.mark.parametrize("sees_whole", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_each_object_is_found_once_and_whole(seed, sees_whole):
    masks = scene(seed)
    found = joined_objects([seen(masks, each) for each in [WHOLE] * sees_whole + WINDOWS], SIDES)
    found = sorted((each["class"], each["box"], mask_of(each["mask"]).tobytes()) for each in found)
    assert found == sorted((number, box_of(mask), mask.tobytes()) for mask, number in masks)


def test_objects_that_one_view_tells_apart_stay_apart():
    """A child stands in front of an adult, on a seam."""
    adult, child = [60, 10, 130, 90], [82, 50, 96, 90]
    left = View(WINDOWS[0], [thing([60, 10, 100, 90]), thing(child)])
    right = View(WINDOWS[1], [thing([2, 50, 16, 90]), thing([0, 10, 50, 90])])
    assert sorted(each["box"] for each in joined_objects([left, right], SIDES)) == [adult, child]
    assert len(joined_objects([View(WHOLE, [thing(adult)]), View(WINDOWS[0], [thing(child)])], SIDES)) == 2


def test_a_tile_gives_the_box_and_the_best_view_the_score():
    views = [View(WHOLE, [thing([8, 9, 32, 41], 1, 0.9)]), View(WINDOWS[0], [thing([10, 10, 30, 40], 2, 0.6)])]
    assert len(joined_objects(views, SIDES)) == 2
    assert joined_objects(views, SIDES, class_agnostic=True) == [thing([10, 10, 30, 40], 1, 0.9)]


def test_each_keypoint_is_from_the_fragment_that_is_surest_of_it():
    left = View(WINDOWS[0], [thing([50, 10, 100, 40], keypoints=[[55, 20, 0.9], [99, 20, 0.1]])])
    right = View(WINDOWS[1], [thing([0, 10, 60, 40], keypoints=[[0, 20, 0.2], [50, 30, 0.8]])])
    (found,) = joined_objects([left, right], SIDES)
    assert (found["box"], found["keypoints"]) == ([50, 10, 140, 40], [[55, 20, 0.9], [130, 30, 0.8]])


def ship(start, end, left=0, offset=0):
    """It lies along (4, 3), and is 10 wide."""
    corners = np.add([[start, 0], [end, 0], [end, 10], [start, 10]], [0, offset])
    corners = corners @ np.array([[0.8, 0.6], [-0.6, 0.8]]) + [40 - left, 5]
    return thing([*corners.min(axis=0), *corners.max(axis=0)], corners=corners.tolist())


def test_rotated_fragments_make_one_rectangle_and_a_neighbour_stays_apart():
    left, right = View(WINDOWS[0], [ship(0, 78)]), View(WINDOWS[1], [ship(54, 110, 80)])
    (found,) = joined_objects([left, right], SIDES)
    np.testing.assert_allclose(found["corners"], ship(0, 110)["corners"], atol=1e-9)
    np.testing.assert_allclose(found["box"], ship(0, 110)["box"], atol=1e-9)
    assert len(joined_objects([View(WHOLE, [ship(0, 60, offset=11)]), View(WINDOWS[0], [ship(0, 60)])], SIDES)) == 2


def test_nothing_found():
    assert joined_objects([View(each, []) for each in (WHOLE, *WINDOWS)], SIDES) == []


@pytest.mark.parametrize(("top", "left"), [(0, 0), (3, 0), (1, 2), (3, 5)])
def test_a_placed_mask_has_the_runs_of_the_whole_image(top, left):
    for mask in (np.random.default_rng(0).random((4, 6)) < 0.5, np.ones((4, 6), bool), np.ones((7 - top, 2), bool)):
        whole = np.zeros((7, 11), bool)
        whole[top : top + len(mask), left : left + mask.shape[1]] = mask
        assert placed_run_lengths(mask, top, left, (7, 11)) == coco_run_lengths([whole])[0]
