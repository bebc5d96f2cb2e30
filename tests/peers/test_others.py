"""DETR beside transformers, run lengths beside pycocotools, NV12 beside OpenCV, and YOLOv3 beside OpenVINO."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from pycocotools import mask as coco
from transformers import DetrImageProcessor, RTDetrImageProcessor

from benchmarks import scenes
from benchmarks.peers.numpy_tails import require_same
from benchmarks.peers.with_openvino import compiled, ops
from clserve.client import coco_run_lengths

FOCAL = {"activation": "sigmoid", "background": "none", "multi_label": True, "max_detections": 100}


@pytest.mark.parametrize(("processor", "params"), [(DetrImageProcessor, {}), (RTDetrImageProcessor, FOCAL)])
def test_detr(client, processor, params):
    name, inputs, _ = scenes.detr(2)
    inputs["logits"] -= 7
    logits, boxes, sizes = map(torch.from_numpy, inputs.values())
    results = processor().post_process_object_detection(SimpleNamespace(logits=logits, pred_boxes=boxes), 0.5, sizes)
    expected = {
        ours: torch.cat([each[theirs][each["scores"].argsort(descending=True)] for each in results]).numpy()
        for ours, theirs in (("boxes", "boxes"), ("scores", "scores"), ("classes", "labels"))
    }
    require_same(client.pipeline(name, inputs, params).outputs, expected)


def test_run_lengths(client):
    name, inputs, _ = scenes.rcnn_masks()
    packed = client.pipeline(name, inputs, {"mask_size": [601, 643], "packed": True})["masks"]
    theirs = coco.encode(np.asfortranarray(np.unpackbits(packed, axis=2, count=643).transpose(1, 2, 0)))
    assert coco_run_lengths(packed, 643) == [each | {"counts": each["counts"].decode()} for each in theirs]


def test_nv12_within_opencvs_rounding(client):
    frame = np.random.default_rng(0).integers(0, 256, (540, 640), np.uint8)
    params = {"image_format": "nv12", "input_size": [200, 300], "letterbox": "stretch"}
    (ours,) = client.primitive("prepare_image", {"image": frame}, params | {"layout": "nhwc", "std": 1})["output"]
    assert abs(ours - cv2.resize(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12), (300, 200))).max() < 1.5


def test_yolov3_on_logits_and_after_openvinos_region_layer(client):
    name, inputs, _ = scenes.yolov3(2)

    def activated(grid):
        return compiled(lambda x: ops.region_yolo(x, 4, 80, 9, False, [0, 1, 2], 1, 3, [1.0] * 18), [grid])().copy()

    theirs = {key: activated(array) for key, array in inputs.items() if key.startswith("level")}
    require_same(
        client.pipeline(name, inputs | theirs, {"activation": "none"}).outputs, client.pipeline(name, inputs).outputs
    )


@pytest.mark.parametrize("size", [(61, 97), (403, 301), (256, 256), (1080, 810), (20, 500)])
def test_opencvs_own_levels(client, size):
    image = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    params = {"input_size": 128, "letterbox": "stretch", "resize": "opencv", "dtype": "uint8", "layout": "nhwc"}
    (ours,) = client.primitive("prepare_image", {"image": image}, params)["output"]
    np.testing.assert_array_equal(ours, cv2.resize(image, (128, 128)))
