"""Every variant of every primitive against its NumPy definition. `make oclgrind` runs this file too."""

import re

import numpy as np
import pytest

from clserve.compiler.samples import candidates_for, network_steps
from clserve.kernels import PRIMITIVES
from clserve.kernels.network.table import NETWORK_OPERATIONS
from clserve.runtime.programs import SOURCE_FOLDER, kernel_files
from tests.harness import EVERY_PRIMITIVE, program_of, sample_candidates
from tests.kernels import cases, detection_cases
from tests.kernels.cases import draw, kind_name, pyramid

KINDS = cases.KINDS + detection_cases.KINDS


@pytest.mark.parametrize("kind", KINDS, ids=kind_name)
def test_random_requests(harness, kind):
    for case in draw(kind, 1 if harness.simulated else 8):
        harness.check(*case)


@pytest.mark.parametrize("name", EVERY_PRIMITIVE)
def test_samples(harness, name):
    for params, inputs in EVERY_PRIMITIVE[name].samples(np.random.default_rng(1)):
        harness.check(name, params, inputs)


WILD_BOXES = [
    [np.nan, 0, np.nan, 1],
    [0, 0, np.inf, 9],
    [-np.inf, -np.inf, np.inf, np.inf],
    [0, 0, 1e30, 1e30],
    [-1e30, -1e30, 1e30, 1e30],
    [1e30, 1e30, -1e30, -1e30],
    [-3e38, 2, 3e38, 2],
    [-4000, -4000, 9000, 9000],
    [0, 0, 0, 0],
    [5, 5, 5, 30],
]


@pytest.mark.parametrize(
    "params",
    [
        {"convention": "torchvision"},
        {"convention": "detectron2", "pool_size": [5, 2]},
        {"convention": "openvino", "pool_size": 3, "layout": "nhwc"},
        {"convention": "matterport", "layout": "nhwc", "image_size": [64, 64]},
    ],
    ids=lambda params: params["convention"],
)
def test_wild_boxes_and_batch_indices_stay_in_bounds(harness, params):
    inputs = pyramid(np.random.default_rng(0), "float32", params.get("layout", "nchw"), 2, 8, (40, 72))
    inputs["boxes"] = np.array(WILD_BOXES + [[0, 0, 1, 1]] * 3, np.float32)
    inputs["batch_indices"] = np.array([1] * len(WILD_BOXES) + [-1, 2, 2**32])
    output = harness.check("pyramid_roi_align", params, inputs)
    assert not output[:3].any()
    assert not output[-3:].any()


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_long_thin_boxes_on_both_sides_of_what_the_tables_hold(harness, layout):
    shape = (1, 10, 6, 300) if layout == "nchw" else (1, 6, 300, 10)
    lengths = np.array([500, 1000, 1019, 1023, 1024, 1030, 1190])
    boxes = np.stack([lengths * 0 + 3, lengths * 0 + 2, lengths + 3, lengths * 0 + 14], axis=1)
    inputs = {"boxes": boxes.astype(np.float32), "p2": np.random.default_rng(0).standard_normal(shape, np.float32)}
    harness.check("pyramid_roi_align", {"convention": "detectron2", "pool_size": [2, 4], "layout": layout}, inputs)


def test_the_samples_that_doctor_checks_reach_every_kernel(context):
    own = context.device.traits._replace(has_sub_groups=True, compute_units=64)
    devices = [own._replace(kind=kind, has_tensor_cores=kind == "gpu") for kind in ("cpu", "gpu")]
    candidates = [each for device in devices for name in EVERY_PRIMITIVE for each in sample_candidates(name, device)]
    candidates += [each for device in devices for each in candidates_for(network_steps(*NETWORK_OPERATIONS), device)]
    reached = {spec.entry for each in candidates for spec in each.kernels}
    sources = ((SOURCE_FOLDER / file).read_text() for file in kernel_files())
    written = {name for source in sources for name in re.findall(r"^KERNEL (\w+)", source, re.M)}
    # The one that measures a device's peaks computes nothing to check.
    assert reached == written - {"peak"}


@pytest.mark.parametrize("name", PRIMITIVES)
def test_the_random_requests_reach_every_variant(harness, name):
    programs = [
        program_of(name, params, inputs) for kind in KINDS for drawn, params, inputs in draw(kind, 2) if drawn == name
    ]
    reached = {way.partition("/")[0] for program in programs if program.steps for way, _ in harness.ways(program)}
    kind = harness.context.device.traits.kind
    missed = {
        variant.name for variant in PRIMITIVES[name].variants if kind == "cpu" or "gpu" in variant.made_for
    } - reached
    # A slice never transposes.
    assert missed == ({"tiles"} if name == "strided_slice" else set())


@pytest.mark.parametrize(("images", "anchors"), [(1, 0), (0, 3)])
def test_indices_into_nothing_give_zeros(harness, images, anchors):
    head, indices = np.ones((images, 4, anchors), np.float32), {"indices": np.array([0])}
    masks = {"prototypes": np.ones((images, 2, 4, 4), np.float32), "boxes": np.float32([[0, 0, 4, 4]])}
    assert not harness.check("prototype_masks", {"input_size": 8}, masks | indices | {"coefficients.0": head}).any()
    assert not harness.check("decode_boxes", {"encoding": "center"}, indices | {"data.0": head})["boxes"].any()
    assert not harness.check("gather", {}, indices | {"data": np.ones((0, 4), np.float32)}).any()
