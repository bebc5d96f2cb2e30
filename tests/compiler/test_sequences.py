"""Several launches as one."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from clserve import Client
from clserve.compiler.lower import lower_primitive
from clserve.compiler.samples import network_steps
from clserve.compiler.schedule import schedule
from clserve.compiler.sequences import Sequences, sequence_trial
from clserve.engine.device_setup import open_context
from clserve.kernels.selector import Candidate
from clserve.plan import ANY_DEVICE
from clserve.runtime import programs
from clserve.settings import DeviceSettings
from tests.compiler.networks import network_of, specs_of
from tests.harness import Harness, general
from tests.models import building
from tests.models.building import Builder, answers, assert_close, saved
from tests.models.test_precision import inputs_for
from tests.serving import wait_until


@pytest.fixture(scope="module")
def harness(harness):
    """The only GPUs that run sequences are NVIDIA's."""
    runs_them = harness.device.kind == "cpu" or harness.device.has_tensor_cores
    return harness if runs_them else Harness(open_context(DeviceSettings(device="cpu")))


def planned(model, folder, device):
    program = lower_primitive(network_of(model, folder), {}, specs_of(inputs_for(model)), device)
    candidates = general(program, device)
    apart = schedule(program, candidates, timing="networks")
    return apart.plan, Sequences(program, apart, candidates).plan_with(bool)


def loaded(harness, plan):
    return harness.executor.load(plan, {each.kernel: harness.build(each.kernel) for _, each in plan.queued()})


def blocks(count):
    build = Builder()
    tokens = build.input("x", [1, 20, 32])
    for _ in range(count):
        normalised = build.LayerNormalization(tokens, build.normal(32))
        mixed = build.Softmax(build.linear(build.Relu(build.linear(normalised, 32, 48)), 48, 32))
        tokens = build.Add(tokens, build.linear(build.Sin(mixed), 32, 32))
    return build.model({"y": tokens})


def test_every_kernel_that_says_so_can_be_a_part(harness):
    candidates = (Candidate.of(step.operation, step.variants[0], harness.device) for step in network_steps())
    parts = {
        each.kernels[0].entry: each
        for each in candidates
        if each.variant.joins_sequences(each.operation, each.device, each.tuning)
        and each.variant.refusal(each.operation, each.device) is None
    }
    assert len(parts) > 12
    for first in range(0, len(parts), 6):
        trial = sequence_trial([*parts.values()][first : first + 7])
        assert harness.executor.fault(trial, {spec: harness.build(spec) for spec in trial.kernels}) is None


@pytest.mark.parametrize("units", [1, 3, 16])
def test_parts_wait_for_each_other_in_runs_side_by_side(harness, tmp_path, units):
    """More cores than there are stand for those that lose their processors."""
    device = harness.device._replace(compute_units=units * (1 if harness.device.kind == "cpu" else 16))
    apart, joined = (loaded(harness, plan) for plan in planned(building.yolo(), tmp_path, device))
    assert 2 * len(joined.launches) < len(apart.launches)
    (name,) = apart.inputs
    images = np.random.default_rng(0).random((40, 1, 3, 64, 64), np.float32)
    expected = [harness.executor.run(apart, {name: each}).outputs for each in images]
    with ThreadPoolExecutor(3) as threads:
        found = list(threads.map(lambda each: harness.executor.run(joined, {name: each}).outputs, images))
    for one, other in zip(found, expected, strict=True):
        assert_close(one, other, tolerance=1e-5)


def test_repeated_blocks_share_one_kernel(harness, tmp_path):
    _, joined = planned(blocks(9), tmp_path, harness.device)
    assert len(joined.launches) > 50
    assert len(joined.sequences) > 4
    assert len({each.kernel for each in joined.sequences.values()}) <= 2


def test_other_gpus_have_none(tmp_path):
    assert planned(blocks(2), tmp_path, ANY_DEVICE._replace(compute_units=64))[1].sequences == {}


def test_a_wrong_part_fails_the_sequence_s_check(harness):
    step = next(network_steps("pool"))
    trial = sequence_trial([Candidate.of(step.operation, step.variants[0], harness.device)] * 2)
    (spec,) = trial.kernels
    wrong = harness.context.build(spec, programs.source_of(spec).replace("WRITE(result,", "WRITE(result + 1.0f,"))
    assert "differ" in harness.executor.fault(trial, {spec: wrong})


@pytest.mark.usefixtures("specialising")
@pytest.mark.parametrize("works", [True, False])
def test_a_network_ends_on_its_sequences_or_without_those_that_fail(harness, monkeypatch, tmp_path, works):
    source_of = programs.source_of
    if not works:
        monkeypatch.setattr(programs, "source_of", lambda spec: source_of(spec) + "#error\n" * bool(spec.parts))
    inputs = inputs_for(model := blocks(1))
    expected = answers(model, inputs)
    with Client.local(str(harness.context.device), models=saved(model, tmp_path / "blocks.onnx")) as client:

        def launches():
            before = client.health()["cache"]["hits"]
            assert_close(client.model("blocks", inputs).outputs, expected)
            return client.health()["cache"]["hits"] - before

        launches()
        apart = launches()
        wait_until(lambda: launches() == 1 or client.health()["cache"]["set_aside"], 120)
        assert (apart, launches()) == (6, 1 if works else 6)
        assert len(client.model("blocks", inputs, profile=True).kernels) == apart
