"""Selection needs no driver."""

import numpy as np
import pytest

from clserve.compiler.lower import lower_primitive
from clserve.compiler.samples import candidates_for, network_steps, sample_steps
from clserve.errors import Code, ServiceError
from clserve.kernels import INTERNAL, PRIMITIVES
from clserve.kernels.launch import divisor
from clserve.kernels.measurements import Measurements, shipped_defaults
from clserve.kernels.network.table import NETWORK_OPERATIONS
from clserve.kernels.selector import choose, explain, rank
from clserve.plan import DeviceTraits
from clserve.tensor import TensorSpec
from tests.harness import general, program_of, sample_candidates
from tests.kernels.cases import KINDS, draw

CPU = DeviceTraits("cpu", 2, 4096, 2**19)
GPU = DeviceTraits("gpu", 132, 1024, 48 * 1024)


def floats(*shape):
    return TensorSpec("float32", shape)


def ranking_of(name, params, specs, device, forced=None, measured=None):
    measurements = Measurements(measured or {}, shipped_defaults(device.kind))
    return rank(lower_primitive(PRIMITIVES[name], params, specs).steps[0], device, measurements, forced)


BOXES = {"boxes": floats(1000, 4), "p2": floats(1, 256, 200, 336)}
WORKLOADS = [
    ("strided_slice", {"index": "..., ::2, ::2"}, {"data": floats(4, 3, 1280, 1280)}),
    ("strided_slice", {"index": "..., 5:"}, {"data": floats(4, 25200, 85)}),
    ("strided_slice", {"index": "..., ::-1"}, {"data": TensorSpec("uint8", (4, 1080, 1920, 3))}),
    ("strided_slice", {"index": ":, 8:-8, 9:-8, ::-1"}, {"data": TensorSpec("uint8", (4, 1080, 1920, 3))}),
    ("strided_slice", {"index": "::-1, 7"}, {"data": floats(40000, 850)}),
    ("reorg_yolo", {}, {"data": floats(128, 64, 26, 26)}),
    ("reorg_yolo", {"mode": "focus"}, {"data": floats(4, 3, 1280, 1280)}),
    ("reorg_yolo", {"layout": "nhwc"}, {"data": floats(128, 26, 26, 64)}),
    ("one_hot", {"depth": 21, "axis": 1}, {"indices": TensorSpec("int64", (2, 512, 512))}),
    ("one_hot", {"depth": 1000}, {"indices": TensorSpec("int64", (8192,))}),
    ("pyramid_roi_align", {"convention": "torchvision"}, BOXES),
    ("pyramid_roi_align", {"convention": "detectron2", "layout": "nhwc"}, BOXES),
]


@pytest.mark.parametrize("device", [CPU, GPU], ids=["cpu", "gpu"])
@pytest.mark.parametrize(("name", "params", "specs"), WORKLOADS)
def test_a_tuned_variant_is_cheapest_and_is_checked_on_something_small(name, params, specs, device):
    candidates = ranking_of(name, params, specs, device).candidates
    assert not candidates[0].variant.general
    for candidate in candidates:
        trial = candidate.trial(*candidate.kernels)
        assert trial.kernels == candidate.kernels
        assert sum(spec.nbytes for spec in trial.plan.buffers.values()) < 2**23
        # At this width PoCL would compile the kernel again, in the middle of a request.
        assert device is GPU or candidate.dispatches[0].global_size < 65535


@pytest.mark.parametrize("device", [CPU, GPU], ids=["cpu", "gpu"])
def test_the_warmed_kernels_serve_every_request(device):
    candidates = [each for name in PRIMITIVES for each in sample_candidates(name, device) if each.variant.general]
    warmed = {spec for each in candidates for spec in each.kernels}
    for name, params, inputs in (case for kind in KINDS for case in draw(kind, 8)):
        for candidate in general(program_of(name, params, inputs), device):
            assert warmed.issuperset(candidate.kernels)


def test_every_small_case_stays_within_its_source():
    for name, params, inputs in (case for kind in KINDS[:28] for case in draw(kind, 3)):
        for step in program_of(name, params, inputs).steps:
            for copy in step.operation.small_cases():
                reaches = [(length - 1) * step for length, step in copy.view.axes]
                assert copy.view.start + sum(min(reach, 0) for reach in reaches) >= 0
                assert copy.view.start + sum(max(reach, 0) for reach in reaches) < copy.source_size < 2**24


def states(ranking, **by_variant):
    return {each.kernels[0]: by_variant.get(each.variant.name, "absent") for each in ranking.candidates}.get


def test_the_cheapest_built_variant_serves_while_a_cheaper_one_is_wanted():
    ranking = ranking_of(*WORKLOADS[0], CPU)
    serving, wanted = choose(ranking, states(ranking, general="built"))
    assert (serving.variant.name, wanted.variant.name) == ("general", "rows")
    serving, wanted = choose(ranking, states(ranking, general="built", rows="built"))
    assert (serving.variant.name, wanted) == ("rows", None)


def test_a_variant_that_is_set_aside_is_neither_chosen_nor_wanted():
    ranking = ranking_of(*WORKLOADS[0], CPU)
    serving, wanted = choose(ranking, states(ranking, general="built", rows="set aside"))
    assert (serving.variant.name, wanted) == ("general", None)
    assert choose(ranking, states(ranking, general="set aside")).serving.variant.name == "rows"
    with pytest.raises(ServiceError) as refusal:
        choose(ranking, lambda kernel: "set aside")
    assert refusal.value.code == Code.INTERNAL


def test_every_fallback_fits_the_groups_that_it_is_for():
    steps = [step for each in (PRIMITIVES | INTERNAL).values() for step in sample_steps(each)]
    candidates = candidates_for([*steps, *network_steps(*NETWORK_OPERATIONS)], GPU._replace(has_tensor_cores=True))
    fallbacks = [fallback for each in candidates for fallback in each.smaller_groups]
    assert {each.device.max_group_size for each in fallbacks if each.variant.name == "tensor_cores"} == {256, 128}
    for each in fallbacks:
        assert max(kernel.group_size for kernel in each.kernels) <= each.device.max_group_size, each.variant.name


def test_the_explanation_gives_every_variant_a_reason():
    ranking = ranking_of(*WORKLOADS[0], CPU)
    state = states(ranking, general="built", rows="building")
    entries = {entry["variant"]: entry for entry in explain(ranking, choose(ranking, state).serving, state)}
    assert entries.keys() == {variant.name for variant in PRIMITIVES["strided_slice"].variants}
    assert [name for name, entry in entries.items() if entry["chosen"]] == ["general"]
    assert entries["rows"]["reason"] == "it is not built yet"
    assert entries["rows"]["jit_constants"]["PIXEL_STEP"] == 2
    assert "only when forced" in entries["gather"]["reason"]
    assert "transposes" in entries["tiles"]["reason"]


def test_a_forced_variant_that_cannot_serve_says_why():
    with pytest.raises(ServiceError, match="needs a CPU") as refusal:
        ranking_of(*WORKLOADS[0], GPU, "rows")
    assert refusal.value.field == "options.variant"


def test_division_by_multiplication_is_exact():
    random = np.random.default_rng(0)
    for value in [1, 2, 3, 7, 2**30, 2**31 - 1, *np.exp(random.uniform(0, 21, 300)).astype(int).tolist()]:
        _, multiplier, shift = divisor(value)
        assert multiplier < 2**32
        top = (2**31 - 1) // value * value
        for dividend in (0, value - 1, value, top - 1, top, 2**31 - 1):
            assert ((dividend * multiplier >> 32) + dividend) % 2**32 >> shift == dividend // value
