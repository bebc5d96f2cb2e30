"""The convolution on sub-groups against NumPy. It needs a driver that has them, so only `make test-drivers` runs it."""

from dataclasses import replace
from functools import cache
from importlib import import_module

import numpy as np
import pytest
from typer.testing import CliRunner

from clserve import Client
from clserve.cli import app
from clserve.engine.stopwatch import Stopwatch
from clserve.engine.tuning_store import TuningStore
from clserve.kernels.network.convolution import Convolution
from clserve.kernels.network.convolution_variants import CONVOLUTION_VARIANTS
from clserve.kernels.network.strided import Strided
from clserve.kernels.network.sub_groups import SUB_GROUP_TILES, sub_group_tiles
from clserve.kernels.network.tiles import DIVISIONS
from clserve.kernels.network.window import Window
from clserve.kernels.selector import Candidate, trial_of
from clserve.runtime.programs import source_of
from tests.devices.stand_ins import INTEGRATED, pretend
from tests.kernels.test_network import convolution, halved
from tests.models.building import Builder, answers, assert_close, saved
from tests.models.test_precision import inputs_for
from tests.serving import wait_until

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


@pytest.mark.usefixtures("specialising")
@pytest.mark.parametrize("in_background", [True, False], ids=["background", "command"])
@pytest.mark.parametrize("channels", [16, 64], ids=["direct", "winograd"])
def test_tuning_times_every_kind_and_the_winner_serves(monkeypatch, context, tmp_path, in_background, channels):
    timed = set()

    def time_ms(_, candidate, *__):
        timed.update(entries := {spec.entry for spec in candidate.kernels})
        return 1.0 if "convolution_sub_groups" in entries and candidate.tuning["tile"] == second_guess else 2.0

    second_guess = DIVISIONS.index(sub_group_tiles(channels, pretend(monkeypatch, context, INTEGRATED).traits)[1])
    monkeypatch.setattr(Stopwatch, "time_ms", time_ms)
    for module in ("clserve.engine.engine", "clserve.cli.tune"):
        monkeypatch.setattr(import_module(module), "TuningStore", lambda device, _: TuningStore(device, tmp_path))
    build = Builder()
    model = build.model({"y": build.conv(build.input("x", [1, channels, 24, 24]), channels, channels, 3)})
    inputs, path = inputs_for(model), saved(model, tmp_path / "layer.onnx")
    if not in_background:
        assert "Measured 1 of 1" in CliRunner().invoke(app, ["tune", str(path)], catch_exceptions=False).stdout
        monkeypatch.setattr("clserve.engine.tuner.BackgroundTuner.consider", lambda *_: None)
    with Client.local(models=path) as client:

        def winner_serves():
            result = client.model("layer", inputs, explain=True)
            assert_close(result.outputs, answers(model, inputs))
            chosen = [(each["source"], each["tuning"]) for each in result.selection if each["chosen"]]
            return ("measured", {"tile": second_guess}) in chosen

        wait_until(winner_serves, 120)
    assert timed >= {"convolution_tiles", "convolution_registers", "convolution_sub_groups"}
    assert ("winograd_source" in timed) == (channels == 64)
