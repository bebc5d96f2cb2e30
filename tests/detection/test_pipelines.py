"""The shipped detection pipelines, beside tails in NumPy that share no code with them."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from benchmarks import scenes
from benchmarks.peers import numpy_tails
from clserve.client import Client, ServiceError
from tests.detection.heads import HEADS
from tests.serving import wait_until

SMALL = {scenes.rcnn_proposals: partial(scenes.rcnn_proposals, size=(192, 256), channels=4)}
SWAPPED = {"scores0": np.zeros((1, 80, 20, 20), np.int8), "scores2": np.zeros((1, 80, 80, 80), np.int8)}


def test_every_shipped_pipeline_has_a_scene_or_a_drawn_head(client):
    others = {name for name in client.pipelines().keys() - numpy_tails.TAILS.keys() if not name.endswith("_fixed")}
    assert others == {
        "crop_focus",
        "yolov2_passthrough",
        "faster_rcnn",
        "scrfd_detect",
        "yunet_detect",
        "paddle_detect",
        *(f"torchvision_{task}" for task in ("detect", "pose", "segment")),
        *HEADS,
    }
    assert len(scenes.SCENES) == len(numpy_tails.TAILS)


@pytest.mark.parametrize("make", scenes.SCENES, ids=lambda make: make.__name__)
def test_a_batch_of_two(client, make):
    scene = SMALL.get(make, make)(2)
    result, expected = client.pipeline(*scene), numpy_tails.run(scene)
    assert min(map(len, expected.values())) > 5
    assert (result.outputs.keys(), result.truncated) == (expected.keys(), ())
    numpy_tails.require_same(result.outputs, expected)


@pytest.mark.parametrize("make", [scenes.yolo_segment, scenes.yolo_split, scenes.ssd, scenes.detr, scenes.rcnn_detect])
def test_no_detections_is_an_ordinary_result(client, make):
    name, inputs, params = make()
    some, none = (client.pipeline(name, inputs, params | more) for more in ({}, {"score_threshold": 1}))
    assert len(some["boxes"]) > 5
    for output, array in some.outputs.items():
        assert (none[output].dtype, none[output].shape) == (array.dtype, (0, *array.shape[1:]))


def test_no_images_no_anchors_and_no_proposals(client):
    for shape in ((0, 84, 8400), (1, 84, 0)):
        assert client.pipeline("yolo_detect", {"head": np.zeros(shape, np.float32)})["boxes"].shape == (0, 4)
    for (name, inputs, params), output in ((scenes.rcnn_detect(), "boxes"), (scenes.rcnn_masks(), "masks")):
        empty = {key: array if key == "image_sizes" else array[:0] for key, array in inputs.items()}
        assert len(client.pipeline(name, empty, params)[output]) == 0


def test_a_capacity_that_cuts_keeps_the_best_and_says_so(client):
    name, inputs, _ = scenes.yolo()
    everything = client.pipeline(name, inputs, {"iou_threshold": 1, "max_candidates": 100})
    cut = client.pipeline(name, inputs, {"iou_threshold": 1, "max_candidates": 99})
    asked = client.pipeline(name, inputs, {"iou_threshold": 1, "max_detections": 99})
    assert (everything.truncated, cut.truncated, asked.truncated) == ((), ("candidates",), ())
    assert len(cut["boxes"]) == 99
    assert cut["boxes"].tolist() == asked["boxes"].tolist() == everything["boxes"][:99].tolist()


def test_truncated_is_in_a_reply_only_when_it_applies(server):
    request = server.http.get("/v1/pipelines/yolo_detect").json()["example"]
    assert "truncated" not in server.http.post("/v1/pipelines/yolo_detect", json=request).json()
    request["params"] = {"max_candidates": 1}
    assert server.http.post("/v1/pipelines/yolo_detect", json=request).json()["truncated"] == ["candidates"]


def test_nan_scores_and_wild_boxes_leave_the_other_detections_alone(client):
    name, inputs, params = scenes.yolo_segment()
    params["max_detections"] = 60
    clean, head = client.pipeline(name, inputs, params), inputs["head"][0]
    assert len(clean["boxes"]) > 5
    quiet = np.flatnonzero(head[4:84].max(axis=0) < 0.25)
    head[4:84, quiet[:500]] = np.nan
    head[:4, quiet[500:503]] = np.array([[np.nan] * 4, [np.inf] * 4, [0, 0, 3e38, -3e38]]).T
    head[4, quiet[500:503]] = 0.99
    result = client.pipeline(name, inputs, params)
    for output, array in clean.outputs.items():
        np.testing.assert_array_equal(result[output][3:], array)


def test_the_same_head_as_other_runtimes_give_it(client):
    name, inputs, _ = scenes.yolo()
    head = inputs["head"].astype(np.float16)
    expected = client.pipeline(name, inputs | {"head": head.astype(np.float32)}).outputs
    assert len(expected["boxes"]) > 5
    fractions = head / np.where(np.arange(84) < 4, np.float32(640), 1)[:, None]
    for given, params in (
        (head, {}),
        (head.astype(np.float64), {}),
        (head.swapaxes(1, 2), {"layout": "nhwc"}),
        (fractions, {"normalized": True}),
    ):
        numpy_tails.require_same(client.pipeline(name, inputs | {"head": given}, params).outputs, expected)


def test_packed_masks_are_the_dense_ones_in_an_images_own_frame(client):
    name, inputs, params = scenes.yolo_segment()
    inputs, params = inputs | {"image_sizes": [[301, 403]]}, params | {"mask_size": [301, 403]}
    dense, packed = (client.pipeline(name, inputs, params | {"packed": each}) for each in (False, True))
    np.testing.assert_array_equal(packed["masks"], np.packbits(dense["masks"], axis=2))
    assert dense["masks"].any(axis=(1, 2)).sum() > 30
    for mask, (left, top, right, bottom) in zip(dense["masks"], np.ceil(dense["boxes"]).astype(int), strict=True):
        assert mask.sum() == mask[top:bottom, left:right].sum()


def test_kept_outputs_have_the_length_that_was_found(client):
    name, inputs, params = scenes.yolo_segment()
    for more in ({"max_detections": 300}, {"score_threshold": 1}):
        sent = client.pipeline(name, inputs, params | more)
        kept = client.pipeline(name, inputs, params | more, keep={"masks": "masks", "boxes": "boxes"}).kept
        client.pipeline(*scenes.yolo())
        assert kept.keys() == {"masks", "boxes"}
        assert bool(len(sent["boxes"])) == ("max_detections" in more)
        for output, handle in kept.items():
            assert handle.shape == sent[output].shape
            np.testing.assert_array_equal(client.get(handle), sent[output])
            client.delete(handle)


def test_requests_in_any_order_get_their_own_results():
    """Plans share scratch, and a kernel keeps its arguments from the last run."""
    name, inputs, _ = scenes.yolo(2)
    requests = [scenes.Scene(name, {key: array[[image]] for key, array in inputs.items()}, {}) for image in (0, 1)]
    requests += [scenes.ssd(), requests[0]._replace(params={"max_detections": 3})]
    expected = [numpy_tails.run(each) for each in requests]
    order = np.random.default_rng(0).integers(0, len(requests), 60)
    with Client.local() as client, ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda number: client.pipeline(*requests[number]), order))
    for number, result in zip(order, results, strict=True):
        numpy_tails.require_same(result.outputs, expected[number])


def test_a_client_that_ran_plans_of_many_sizes_can_be_freed():
    """Freeing overlapping parts of a buffer would crash NVIDIA's driver."""
    name, inputs, _ = scenes.yolo(1)
    with Client.local() as client:
        counts = [len(client.pipeline(name, inputs, {"max_detections": most})["boxes"]) for most in (300, 3, 70, 9)]
        executor = weakref.ref(client._backend._service.first.executor)
    assert counts == [10, 3, 10, 9]
    wait_until(lambda: gc.collect() >= 0 and executor() is None)


def test_one_set_of_deltas_serves_every_class(client):
    name, inputs, params = scenes.rcnn_detect()
    shared = inputs["deltas"][:, :4]
    lone, each = (
        client.pipeline(name, inputs | {"deltas": deltas}, params) for deltas in (shared, np.tile(shared, 91))
    )
    assert lone["boxes"].tolist() == each["boxes"].tolist() != []


def test_a_stride_that_does_not_divide_the_input(client):
    level = np.zeros((1, 5, 4, 7), np.float32)
    level[0, :, 3, 6] = 0.5, 0.5, 0.5, 0.5, 9
    params = {"input_size": [100, 200], "bins": 1, "first_channel": 4, "score_threshold": 0.9}
    assert client.pipeline("yolo_levels_detect", {"level0": level}, params)["boxes"].tolist() == [[192, 96, 224, 128]]


def test_too_many_masks_are_refused_with_the_remedy(client):
    name, inputs, _ = scenes.yolo_segment()
    for side in (2000, 4000):
        with pytest.raises(ServiceError, match="Lower max_detections, or set packed"):
            client.pipeline(name, inputs, {"mask_size": side})


def test_a_whole_tail_is_six_launches(client):
    nodes = [launch["node"] for launch in client.pipeline(*scenes.yolo()).kernels]
    gathers = "kept_boxes+kept_scores+kept_classes+kept_images"
    assert nodes == ["candidates", "candidates", "decoded", "kept", gathers, "restored"]


@pytest.mark.parametrize(
    ("make", "inputs", "params", "field", "words"),
    [
        (scenes.yolo, {"head": np.zeros((1, 4, 9), np.float32)}, {}, "inputs.head", "no classes"),
        (scenes.yolo, {"head": np.zeros((1, 84, 9), np.int8)}, {}, "params.scale", "required"),
        (scenes.yolo, {"image_sizes": [[1, 2], [3, 4]]}, {}, "inputs.image_sizes", "[1, 2]"),
        (scenes.yolo, {"image_sizes": [[0, 640]]}, {}, "inputs.image_sizes", "side of 0"),
        (scenes.yolo, {}, {"iou_threshold": 45}, "params.iou_threshold", "45"),
        (scenes.yolo, {}, {"letterbox": "centre"}, "params.letterbox", "did you mean 'center'"),
        (scenes.yolo_split, {"boxes2": None}, {"box_scale": 1}, "inputs.boxes0", "8400"),
        (scenes.yolo_split, {}, {"score_scale": [1, 2]}, "params.score_scale", "3 levels"),
        (scenes.yolo, {"head": np.zeros((1, 8400, 84), np.float32)}, {}, "inputs.head", "must be nhwc"),
        (scenes.yolo_levels, {}, {"input_size": [480, 640]}, "params.input_size", "no one stride"),
        (scenes.yolov3, {}, {"input_size": 640}, "params.input_size", "no one stride"),
        (scenes.yolo_segment, {}, {"end_channel": -16}, "params.end_channel", "end_channel is -16, but for 32"),
        (scenes.yolo_split, {}, {"score_scale": None}, "params.score_scale", "score_scale is required"),
        (scenes.yolo_split, {}, {"bins": 15}, "inputs.boxes0", "64 channels"),
        (scenes.yolo_split, SWAPPED, {}, "inputs.boxes0", "[400, 1600, 6400]"),
        (
            scenes.rcnn_detect,
            {"deltas": np.zeros((1000, 8), np.float32)},
            {},
            "inputs.deltas",
            "deltas has boxes for 2",
        ),
        (scenes.ssd, {"anchors": np.ones((895, 4))}, {}, "inputs.anchors", "[896, 4]"),
        (scenes.rcnn_masks, {}, {"mask_size": None}, "params.mask_size", "required"),
        (scenes.rcnn_masks, {"classes": [91] * 20}, {}, "inputs.classes", "0 to 90"),
    ],
)
def test_mistakes_are_named_in_the_requests_own_terms(client, make, inputs, params, field, words):
    scene = make()
    with pytest.raises(ServiceError) as refusal:
        client.pipeline(scene.pipeline, scene.inputs | inputs, scene.params | params)
    assert (refusal.value.status, refusal.value.field) == (422, field)
    assert words in refusal.value.message


def test_a_result_of_one_mask_does_not_hold_room_for_hundreds():
    name, inputs, params = scenes.yolo_segment(1)
    with Client.local() as client:
        best = float(client.pipeline(name, inputs, params)["scores"][0])
        params = params | {"max_detections": 300, "score_threshold": best - 1e-6}
        masks = [client.pipeline(name, inputs, params)["masks"] for _ in range(5)]
        held = client._backend._service.first.executor.memory.use()["host"].used_bytes
    assert {each.shape for each in masks} == {(1, 640, 640)}
    assert held <= 1.2 * sum(each.nbytes for each in masks)
