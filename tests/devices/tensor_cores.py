"""The kernels for tensor cores against NumPy. They need a recent NVIDIA GPU, so only `make test-nvidia` runs this."""

from dataclasses import replace

import numpy as np
import pytest

from clserve.compiler.lower import lower_primitive
from clserve.compiler.schedule import schedule
from clserve.compiler.sequences import Sequences
from clserve.kernels.measurements import Measurements
from clserve.kernels.network.attention import Attention
from clserve.kernels.network.attention_variants import ATTENTION_VARIANTS
from clserve.kernels.network.convolution import Convolution
from clserve.kernels.network.functions import Function
from clserve.kernels.network.strided import Strided
from clserve.kernels.network.tensor_cores import SpecialisedTensorCores
from clserve.kernels.network.warp_tiles import WARP_TILES
from clserve.kernels.network.window import Epilogue, Window
from clserve.kernels.selector import Candidate, rank, trial_of
from tests.compiler.networks import network_of, specs_of
from tests.compiler.test_sequences import loaded
from tests.kernels.test_network import attention, convolution, halved, pick
from tests.models import building
from tests.models.building import assert_close
from tests.models.test_precision import inputs_for


@pytest.fixture(scope="module")
def devices(harness):
    """Hopper runs the kernels for older GPUs too."""
    assert harness.device.has_tensor_cores
    return list(dict.fromkeys((harness.device, harness.device._replace(has_warpgroups=False))))


def aligned(random):
    """A 3x3 layer that every tile takes, with sides and channels that fill none."""
    groups, depth, channels = pick(random, (1, 16, 24), (1, 80, 264), (2, 32, 40), (1, 48, 13))
    sides, padding = (pick(random, 5, 19), pick(random, 9, 23)), pick(random, (0, 1), (1, 1))
    window = Window((3, 3), before=padding, after=(1, 0))
    source = Strided.among_others((2, *sides, groups * depth), 8, 0).of_type("float16")
    target, residual = (
        Strided.among_others((2, *window.sides(sides), groups * channels), 0, 8).of_type(
            pick(random, "float16", "float32")
        )
        for _ in range(2)
    )
    epilogue = Epilogue(Function(pick(random, "gelu", "silu", "relu")), pick(random, 0, 1, 2, 3))
    return Convolution(source, target, window, groups, epilogue, residual if epilogue.adds else None, True)


def grouped(dtype, adds):
    """Its terms are never split, so tiles of one slice finish it from registers."""
    window = Window((3, 3), before=(1, 1), after=(1, 0))
    source = Strided.among_others((2, 9, 11, 32), 8, 0).of_type("float16")
    results = Strided.among_others((2, *window.sides((9, 11)), 2 * 264), 0, 8)
    epilogue = Epilogue(Function("silu"), adds)
    return Convolution(source, results.of_type(dtype), window, 2, epilogue, results if adds else None, True)


def linear(random):
    """Its last tile of pixels has only one."""
    source, target = Strided.dense((1, 1, 129, 200), dtype="float16"), Strided.dense((1, 1, 129, 280))
    epilogue = Epilogue(Function("gelu"), pick(random, 0, 1))
    stored = target.of_type(pick(random, "float16", "float32"))
    return Convolution(source, stored, Window(), 1, epilogue, target if epilogue.adds else None, True)


@pytest.mark.parametrize("tile", range(len(WARP_TILES)))
def test_every_tile(harness, devices, tile):
    random, variant = np.random.default_rng(tile), SpecialisedTensorCores()
    operations = [aligned(random), aligned(random), halved(random, convolution(random, ((1, 3, 16), (1, 48, 72))))]
    operations += [linear(random), grouped("float16", 1), grouped("float32", 2), grouped("float16", 0)]
    taken = [each for each in operations if tile in variant.tunables(each, devices[0])["tile"]]
    assert taken or (WARP_TILES[tile].warpgroups and not devices[0].has_warpgroups)
    for operation in taken:
        splits = pick(random, 1, 2, 3) if operation.groups == 1 and operation.channels % 8 == 0 else 1
        candidate = Candidate.of(operation, variant, devices[0], {"tile": tile, "splits": splits})
        assert harness.fault(candidate) is None, operation


@pytest.mark.parametrize("seed", range(12))
def test_every_shape_of_attention(harness, devices, seed):
    random, variant = np.random.default_rng(seed), ATTENTION_VARIANTS[1]
    for device in devices * 2:
        operation = None
        while operation is None or variant.refusal(operation, device):
            operation = attention(random, lambda random, shape: Strided.dense(shape))
            operation = replace(operation, may_round=True).with_types(["float16"] * 3, "float16")
        assert harness.fault(Candidate.of(operation, variant, device, {"shape": seed % 3})) is None, operation


@pytest.mark.parametrize("depth", range(16, 129, 16))
def test_attention_over_many_blocks_of_keys(harness, devices, depth):
    for dtype, is_biased in (("float16", False), ("float16", True), ("float32", True)):
        rows, keys = Strided.dense((2, 70, depth), dtype=dtype), Strided.dense((2, 333, depth), dtype=dtype)
        bias = Strided.dense((2, 70, 333)) if is_biased else None
        operation = Attention(rows, rows, keys.transposed((0, 2, 1)), keys, bias, depth**-0.5, True)
        for device in devices:
            assert harness.fault(Candidate.of(operation, ATTENTION_VARIANTS[1], device)) is None, operation


def test_a_mask_of_the_least_float_that_hides_every_key_weighs_them_alike(harness, devices):
    random, operation = np.random.default_rng(0), None
    while operation is None or not operation.bias or ATTENTION_VARIANTS[1].refusal(operation, devices[0]):
        operation = replace(attention(random), may_round=True)
    trial = trial_of([candidate := Candidate.of(operation, ATTENTION_VARIANTS[1], devices[0])])
    trial.inputs["input 3"][...] = np.finfo(np.float32).min
    trial = replace(trial, expected={"output 0": operation.evaluate(list(trial.inputs.values()))})
    assert harness.executor.fault(trial, harness.programs([candidate])) is None


@pytest.mark.parametrize("make", [building.yolo, building.detr])
def test_the_best_kernels_give_the_same_in_sequences_every_time(harness, devices, tmp_path, make):
    inputs = inputs_for(model := make())
    for device in devices:
        program = lower_primitive(network_of(model, tmp_path), {"precision": "float16"}, specs_of(inputs), device)
        best = [rank(step, device, Measurements({}, {})).candidates[0] for step in program.steps]
        plain = schedule(program, best, timing="networks")
        apart, joined = loaded(harness, plain.plan), loaded(harness, Sequences(program, plain, best).plan_with(bool))
        assert 2 * len(joined.launches) < len(apart.launches)
        for turn in range(200):
            given = {name: np.roll(each, turn) for name, each in inputs.items()}
            found, expected = (harness.executor.run(each, given).outputs for each in (joined, apart))
            assert_close(found, expected, tolerance=1e-3)
