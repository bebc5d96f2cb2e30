"""Values whose length depends on the data, through the primitives that know nothing of detection."""

import numpy as np
import pytest

from clserve.client import ServiceError
from tests.graph.graphs import node
from tests.harness import define

BOXES = np.float32([[0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30], [4, 16, 12, 28]])
INPUTS = {"all": BOXES, "scores": [0.8, 0.9, 0.7, 0.1]}
FIRST = [
    {
        "name": "kept",
        "primitive": "nms",
        "inputs": {"boxes": "all", "scores": "scores"},
        "params": {"score_threshold": "$least"},
    },
    {"name": "boxes", "primitive": "gather", "inputs": {"data": "all", "indices": "kept"}},
]


def after_nms(client, last, least=0.5, **inputs):
    pipeline = {
        "inputs": {name: {} for name in INPUTS | inputs},
        "params": {"least": least},
        "nodes": [*FIRST, {**last, "name": "last"}],
        "outputs": {"output": "last"},
    }
    return client.pipeline(pipeline, INPUTS | inputs)["output"]


@pytest.mark.parametrize(("least", "kept"), [(0, [1, 2, 3]), (0.5, [1, 2]), (1, [])])
def test_rows_pass_through(client, least, kept):
    boxes, maps = BOXES[kept], np.random.default_rng(0).standard_normal((1, 3, 8, 8), np.float32)
    pooling = {"convention": "torchvision", "pool_size": 2}
    for last, expected in (
        (node("", "cast", "boxes", dtype="int16"), boxes.astype(np.int16)),
        (node("", "strided_slice", "boxes", index=":, ::-2"), boxes[:, ::-2]),
        (node("", "reshape", "boxes", shape=[-1, 2, 2]), boxes.reshape(-1, 2, 2)),
        (node("", "concat", ["boxes", "boxes"], axis=1), np.hstack([boxes, boxes])),
        ({"primitive": "one_hot", "inputs": {"indices": "kept"}, "params": {"depth": 4}}, np.eye(4)[kept]),
    ):
        np.testing.assert_array_equal(after_nms(client, last, least), expected)
    pool = {"primitive": "pyramid_roi_align", "inputs": {"boxes": "boxes", "p2": "p2"}, "params": pooling}
    expected = define("pyramid_roi_align", pooling, {"boxes": boxes, "p2": maps})
    np.testing.assert_allclose(after_nms(client, pool, least, p2=maps), expected, atol=1e-5)


def test_a_gather_counts_from_the_last_row_in_use_and_sees_none_past_it(client):
    last = {"primitive": "gather", "inputs": {"data": "boxes", "indices": "wanted"}}
    assert after_nms(client, last, wanted=[-1, 0, 2]).tolist() == [*BOXES[[2, 1]].tolist(), [0] * 4]


@pytest.mark.parametrize(
    "last",
    [
        node("", "transpose", "boxes"),
        node("", "strided_slice", "boxes", index="::-1"),
        node("", "reshape", "boxes", shape=[-1]),
        node("", "concat", ["boxes", "boxes"], axis=0),
        node("", "concat", ["boxes", "all"], axis=1),
        {"primitive": "one_hot", "inputs": {"indices": "kept"}, "params": {"depth": 4, "axis": 0}},
        {"primitive": "nms", "inputs": {"boxes": "boxes", "scores": "scores"}},
    ],
    ids=lambda last: last["primitive"],
)
def test_what_would_read_rows_that_are_not_in_use_is_refused(client, last):
    with pytest.raises(ServiceError, match=r"Node 'last': The length of .* depends on the data, at node 'kept'"):
        after_nms(client, last)
