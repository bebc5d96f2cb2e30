"""ROI align beside real torchvision and OpenVINO: `make test-peers`. The server keeps OpenCL out of this process."""

import numpy as np
import pytest
import torch
from torchvision.ops import MultiScaleRoIAlign, roi_align

from benchmarks.peers.with_openvino import compiled, roi_features
from tests.kernels.cases import boxes_in, pyramid
from tests.serving import decoded

IMAGE_SIZE = (608, 800)


def scene(images):
    random = np.random.default_rng(0)
    boxes = boxes_in(random, images * 150, IMAGE_SIZE).reshape(images, -1, 4)
    boxes[:, :3] = [[0, 0, side, side] for side in (112, 224, 448)]
    return boxes, pyramid(random, "float32", "nchw", images, 20, IMAGE_SIZE)


def assert_all_variants_give(server, expected, inputs, params):
    variants = server.http.get("/v1/primitives/pyramid_roi_align").json()["variants"]
    turned = {name: array.transpose(0, 2, 3, 1) if name[0] == "p" else array for name, array in inputs.items()}
    served = set()
    for layout, given in (("nchw", inputs), ("nhwc", turned)):
        for variant in (each["name"] for each in variants):
            reply = server.post_binary("pyramid_roi_align", given, params | {"layout": layout}, variant=variant)
            if reply.status_code != 422:
                output = decoded(reply)[1] if layout == "nchw" else np.moveaxis(decoded(reply)[1], -1, -3)
                np.testing.assert_allclose(output.reshape(expected.shape), expected, atol=1e-4, err_msg=variant)
                served.add(variant)
    assert served >= {"general", "separable", "vector"}


@pytest.mark.parametrize(("pool_size", "sampling_ratio"), [((7, 7), 2), ((3, 5), 0)])
def test_torchvision(server, pool_size, sampling_ratio):
    boxes, maps = scene(2)
    pooler = MultiScaleRoIAlign(list(maps), pool_size, sampling_ratio)
    features = {name: torch.from_numpy(array) for name, array in maps.items()}
    expected = pooler(features, list(torch.from_numpy(boxes)), [IMAGE_SIZE] * 2).numpy()
    params = {"convention": "torchvision", "pool_size": pool_size, "sampling_ratio": sampling_ratio}
    assert_all_variants_give(server, expected, maps | {"boxes": boxes}, params)


def test_detectron2_s_sampler_which_is_torchvision_s_aligned_one(server):
    (boxes,), maps = scene(1)
    expected = roi_align(torch.from_numpy(maps["p2"]), [torch.from_numpy(boxes)], 7, 0.25, 0, aligned=True).numpy()
    assert_all_variants_give(server, expected, {"boxes": boxes, "p2": maps["p2"]}, {"convention": "detectron2"})


@pytest.mark.parametrize(("sampling_ratio", "aligned"), [(2, False), (0, True)])
def test_openvino(server, sampling_ratio, aligned):
    (boxes,), maps = scene(1)
    boxes[3:5] = [[50, 50, 50, 90], [90, 50, 50, 90]]
    pool = compiled(
        lambda boxes, *maps: roi_features(boxes, list(maps), 7, sampling_ratio, aligned), [boxes, *maps.values()]
    )
    params = {"convention": "openvino", "sampling_ratio": sampling_ratio, "aligned": aligned}
    assert_all_variants_give(server, pool(), maps | {"boxes": boxes}, params)
