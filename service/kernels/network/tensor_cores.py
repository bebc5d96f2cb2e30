"""Convolution on NVIDIA's tensor cores."""

from dataclasses import replace

from ...plan import DeviceTraits, Dispatch
from ...tensor import TensorSpec
from ..launch import Grid, ceiling, kernel
from ..variant import Stage, Stages, Tunables, Tuning, Variant
from .convolution import Convolution
from .convolution_constants import alignments, fixed_constants, spacings
from .strided import Strided
from .warp_tiles import WARP_TILES, LayerSizes, WarpTile, ranked_tiles
from .window import NO_EPILOGUE


def _sizes(operation: Convolution) -> LayerSizes:
    source, depth = operation.source, operation.depth
    takes_patches = operation.window[:3] == ((3, 3), (1, 1), (1, 1)) and source.is_half and depth % 16 == 0
    takes_patches = takes_patches and source.is_aligned(8) and source.runs_along(3)
    pixels = operation.target.shape[:3]
    return LayerSizes(operation.groups, pixels, depth, operation.channels, operation.terms, takes_patches)


class TensorCores(Variant[Convolution]):
    name = "tensor_cores"
    summary = "For weights in float16, on NVIDIA's GPUs from Ampere on: a tiled product in PTX, summed in float32."
    made_for = ("gpu",)
    general = True
    usual_efficiency = 0.8

    def refusal(self, operation: Convolution, device: DeviceTraits) -> str | None:
        if not device.has_tensor_cores:
            return "it needs NVIDIA's tensor cores"
        if not operation.half_weights:
            return "it needs weights in float16"
        fits = ranked_tiles(_sizes(operation), device, self.specialised).tiles
        return None if fits else "none of its tiles fits in a work-group here"

    def tunables(self, operation: Convolution, device: DeviceTraits) -> Tunables:
        tiles, splits = ranked_tiles(_sizes(operation), device, self.specialised)
        return {"tile": tiles, "splits": (splits,)} if self.specialised else {"tile": tiles}

    def joins_sequences(self, operation: Convolution, device: DeviceTraits, tuning: Tuning) -> bool:
        return True

    def dispatch(self, operation: Convolution, device: DeviceTraits, tuning: Tuning) -> Dispatch | Stages:
        tile, splits = WARP_TILES[tuning["tile"]], tuning.get("splits", 1)
        if splits == 1 or tile.patch_width:
            return self._product(operation, tile, 1)
        sums = Strided.dense(operation.target.shape)
        product = self._product(replace(operation, target=sums, epilogue=NO_EPILOGUE, residual=None), tile, splits)
        own = {"aligned_results": alignments(operation, 8)["aligned_results"]}
        constants = {"HALVES": 1, "SPLITS": splits, **fixed_constants(operation, own)}
        grid = Grid(0, ceiling(sums.size, 2048))
        summing = grid.dispatch("network/sum_splits.cl", device, operation.arguments(own), **constants)
        stages = Stage(product, (0, 1, None, 4)), Stage(summing, (4, 2, 3))
        return Stages(stages, (TensorSpec("float32", (splits, sums.size)),))

    def _product(self, operation: Convolution, tile: WarpTile, splits: int) -> Dispatch:
        own = alignments(operation, 8, 8) | spacings(operation)
        local_bytes = tile.local_bytes(sizes := _sizes(operation), self.specialised)
        constants = {name.upper(): value for name, value in tile._asdict().items()}
        constants |= {"HALVES": 1, "SPLITS": splits, "LOCAL_BYTES": local_bytes}
        # From registers, a residual of halves would be read in pieces that are too short. One of floats needs room.
        takes_residual = operation.residual is None or (not operation.residual.is_half and tile.sums <= 80)
        constants["FROM_REGISTERS"] = (
            self.specialised and tile.slices == 1 and own["aligned_results"] and takes_residual
        )
        if self.specialised:
            constants |= fixed_constants(operation, own)
            if tile.sums <= 72 and tile.group_size == 256 and local_bytes <= 112 * 2**10:
                # Two work-groups then fit on a compute unit.
                constants["MAX_REGISTERS"] = 128
        spec = kernel("network/convolution_tensor_cores.cl", tile.group_size, **constants)
        return Dispatch(spec, splits * tile.work_groups(sizes), operation.arguments(own))


class SpecialisedTensorCores(TensorCores):
    name = "specialised_tensor_cores"
    summary = "The same, with the layer's channels, window and activation compiled in."
    general = False
    specialised = True
    usual_efficiency = 0.9
