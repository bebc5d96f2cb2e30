"""The convolution on sub-groups against NumPy. It needs a driver that has them, so only `make test-drivers` runs it."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from clserve.kernels.network.convolution import Convolution
from clserve.kernels.network.convolution_variants import CONVOLUTION_VARIANTS
from clserve.kernels.network.strided import Strided
from clserve.kernels.network.sub_groups import SUB_GROUP_TILES
from clserve.kernels.network.tiles import DIVISIONS
from clserve.kernels.network.window import Window
from clserve.kernels.selector import Candidate, trial_of
from clserve.runtime.programs import source_of
from tests.kernels.test_network import convolution, halved

GENERAL, SPECIALISED = CONVOLUTION_VARIANTS[:2]
KINDS = (1, 3, 16), (1, 44, 72), (2, 9, 5), (1, 32, 136), (3, 16, 40), (1, 80, 12)
TILES = pytest.mark.parametrize(
    "tile",
    [DIVISIONS.index(each) for each in SUB_GROUP_TILES],
    ids=[f"{'block_reads' if each.block_reads else 'standard'}-{each.tile_channels}" for each in SUB_GROUP_TILES],
)


@pytest.fixture
def device(harness):
    assert harness.device.has_sub_groups
    return harness.device._replace(kind="gpu")


@TILES
@pytest.mark.parametrize("in_halves", [False, True], ids=["float32", "float16"])
def test_random_layers(harness, device, tile, in_halves):
    random = np.random.default_rng(tile)
    for number in range(40):
        operation = convolution(random, KINDS)
        operation = halved(random, operation) if in_halves else operation
        candidate = Candidate.of(operation, GENERAL if number else SPECIALISED, device, {"tile": tile})
        assert harness.fault(candidate) is None, operation


@TILES
def test_sums_beyond_a_half(harness, device, tile):
    source = Strided.dense((1, 1, 3, 32), dtype="float16")
    operation = Convolution(source, Strided.dense((1, 1, 3, 8)), Window(), half_weights=True)
    trial = trial_of([candidate := Candidate.of(operation, GENERAL, device, {"tile": tile})])
    # Only one lane overflows, and its whole sub-group must start again.
    weights = np.ones((8, 32, 1, 1), np.float32)
    weights[5] = 100
    inputs = {"input 0": np.full(96, 1024, np.float16), "input 1": operation.packed(weights, np.zeros(8, np.float32))}
    trial = replace(trial, inputs=inputs, expected={"output 0": operation.evaluate([*inputs.values(), None])})
    assert harness.executor.fault(trial, harness.programs([candidate])) is None


@pytest.mark.parametrize("lanes", [4, 8, 16, 32, 64])
def test_any_size_that_the_compiler_can_be_told(harness, device, monkeypatch, lanes):
    assert device.has_block_reads
    stated = f"#define WIDTH_ATTRIBUTE __attribute__((intel_reqd_sub_group_size({lanes})))\n"

    def build(spec):
        source = source_of(spec)
        assert "#define WIDTH_ATTRIBUTE\n" in source
        return harness.context.build(spec, source.replace("#define WIDTH_ATTRIBUTE\n", stated))

    monkeypatch.setattr(harness, "build", cache(build))
    random = np.random.default_rng(lanes)
    for tile in (each for each in SUB_GROUP_TILES if not each.block_reads):
        for _ in range(10):
            operation = halved(random, convolution(random, KINDS))
            candidate = Candidate.of(operation, GENERAL, device, {"tile": DIVISIONS.index(tile)})
            assert harness.fault(candidate) is None, (operation, tile)
