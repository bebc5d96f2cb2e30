import numpy as np
import pytest

from clserve.client import coco_run_lengths
from clserve.wire.masks import mask_of


def test_runs_go_down_the_columns_and_start_with_zeros():
    masks = np.array([[[0, 1, 1], [0, 1, 0]], [[1, 1, 1], [1, 1, 1]], [[0, 0, 0], [0, 0, 0]]], bool)
    expected = [{"size": [2, 3], "counts": counts} for counts in ("231", "06", "6")]
    assert coco_run_lengths(masks) == coco_run_lengths(np.packbits(masks, axis=2), 3) == expected
    assert coco_run_lengths(masks[:0]) == []


def test_long_runs_and_shrinking_ones():
    column = np.repeat([False, True, False, True], [16, 40, 1000, 3])
    assert coco_run_lengths(column.reshape(1, -1, 1))[0]["counts"] == "`0X1Xo0kN"


@pytest.mark.parametrize(
    ("masks", "width", "words"),
    [
        (np.zeros((2, 2), bool), None, "rank 3"),
        (np.zeros((1, 2, 2), np.float32), None, "bool or packed"),
        (np.zeros((1, 2, 2), np.uint8), None, "need their width"),
        (np.zeros((1, 2, 2), np.uint8), 17, "17 pixels"),
    ],
)
def test_what_is_not_masks(masks, width, words):
    with pytest.raises(ValueError, match=words):
        coco_run_lengths(masks, width)


def test_random_masks_come_back_from_their_run_lengths():
    random = np.random.default_rng(0)
    for _ in range(200):
        height, width = random.integers(1, 40, 2)
        mask = random.random((height, width)) < random.choice([0, 0.01, 0.5, 0.99, 1])
        (encoded,) = coco_run_lengths(mask[None])
        assert coco_run_lengths(np.packbits(mask, axis=1)[None], width) == [encoded]
        np.testing.assert_array_equal(mask_of(encoded), mask)


@pytest.mark.parametrize("sides", [(1, 1), (5, 13), (700, 1500)])
def test_masks_are_the_same_together_as_alone(sides):
    """The largest are encoded in several groups. The bits that pad a packed row count for nothing."""
    shares = np.array([1, 0, 0.5, 1, 1, 0.01, 0, 0, 0.99])[:, None, None]
    masks = np.random.default_rng(0).random((len(shares), *sides)) < shares
    padded = np.pad(masks, ((0, 0), (0, 0), (0, -sides[1] % 8)), constant_values=True)
    together = coco_run_lengths(np.packbits(padded, axis=2), np.int16(sides[1]))
    assert together == [coco_run_lengths(mask[None])[0] for mask in masks]
    np.testing.assert_array_equal(list(map(mask_of, together)), masks)
