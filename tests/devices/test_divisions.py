"""Which ways of dividing a convolution each kind of GPU is offered, and what their numbers mean in tuning stores."""

import json
from dataclasses import replace

import pytest

from clserve.engine.tuner import _LAYER_CANDIDATES
from clserve.engine.tuning_store import TuningStore
from clserve.kernels.network.convolution import Convolution
from clserve.kernels.network.convolution_variants import CONVOLUTION_VARIANTS
from clserve.kernels.network.strided import Strided
from clserve.kernels.network.sub_groups import SubGroupTile
from clserve.kernels.network.tiles import DIVISIONS, Item, Tile, tiles_by_time
from clserve.kernels.network.window import Window
from clserve.kernels.primitive import Step
from clserve.kernels.selector import rank
from tests.devices.offline_compilers import TARGETS
from tests.devices.stand_ins import DISCRETE, MALI

GPUS = {model: traits for (_, model), traits in TARGETS.items()} | {"mali": MALI._replace(has_sub_groups=True)}
LAYER = Convolution(Strided.dense((1, 40, 40, 64)), Strided.dense((1, 40, 40, 64)), Window())
IN_HALVES = replace(LAYER, half_weights=True).with_types(["float16"] * 3, "float16")


@pytest.mark.parametrize("name", GPUS)
@pytest.mark.parametrize("layer", [LAYER, IN_HALVES], ids=["float32", "float16"])
def test_tuning_reaches_every_kind_and_only_what_the_device_has(name, layer):
    device = GPUS[name]
    offered = [DIVISIONS[number] for number in tiles_by_time(layer, device)]
    assert set(map(type, offered[:_LAYER_CANDIDATES])) == {Tile, Item, SubGroupTile}
    assert {each.block_reads for each in offered if isinstance(each, SubGroupTile)} == {device.has_block_reads}
    assert isinstance(offered[0], SubGroupTile) == device.has_block_reads
    without = tiles_by_time(layer, device._replace(has_sub_groups=False))
    assert {type(DIVISIONS[number]) for number in without} == {Tile, Item}


def test_released_numbers_keep_their_meaning():
    assert DIVISIONS[:9] == (
        (128, 64, 8, 8, 1, 16, 2),
        (128, 16, 4, 4, 1, 16, 2),
        (64, 32, 8, 4, 4, 32, 1),
        (32, 32, 4, 4, 1, 16, 2),
        (32, 32, 8, 4, 8, 64, 1),
        (16, 16, 4, 4, 16, 64, 2),
        (16, 16, 4, 4, 16, 128, 1),
        (4, 8),
        (1, 4),
    )


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("tile", "has_sub_groups", "served"),
    [(8, True, ("registers", "hint")), (12, True, ("sub_groups", "hint")), (12, False, ("tiles", "estimate"))],
)
def test_a_stored_winner_serves_if_the_device_has_it(context, tmp_path, version, tile, has_sub_groups, served):
    device = replace(context.device, traits=DISCRETE._replace(has_sub_groups=has_sub_groups))
    sources = {"sources": {"network/convolution_registers.cl": "0" * 16}} if version == 2 else {}
    winner = {"specialised": {"tuning": {"tile": tile}, "bytes_per_ms": 1e6, **sources}}
    classes = {"convolution 1x1 by 1x1, 1x64 to 64, 1600 pixels, fff": winner}
    (path := TuningStore(device, tmp_path).path).parent.mkdir()
    path.write_text(json.dumps({"format": version, "device": device.name, "driver": device.driver, "classes": classes}))
    step = Step(LAYER, CONVOLUTION_VARIANTS, (), ())
    best = rank(step, device.traits, TuningStore(device, tmp_path).measurements()).candidates[0]
    assert (best.kernels[0].entry.removeprefix("convolution_"), best.source) == served
