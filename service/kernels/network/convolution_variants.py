"""The kernels of convolution. Each is general, or specialised: the same source with a layer's sizes compiled in."""

from collections.abc import Mapping

from ...plan import DeviceTraits, Dispatch
from ..launch import Grid, ceiling, kernel
from ..variant import GeneralVariant, Tuning, Variant
from .convolution import Convolution
from .functions import CODES
from .strided import Strided
from .tiles import DIVISIONS, TILES, WARP_TILES, Item, multiplies_halves, tiles_by_time, warp_tiles_by_time, work_groups
from .window import Window, dispatch_by_vectors

# Of a chunk's source: under half of a small second-level cache, which a block of weights shares.
_CHUNK_BYTES = 3 * 2**16


def _alignments(operation: Convolution, source_vector: int) -> dict[str, int]:
    """Which tensors can be read in whole vectors, for convolution.cl."""
    results = [each for each in (operation.target, operation.residual) if each]
    return {
        "aligned_source": operation.depth % source_vector == 0
        and operation.source.is_aligned(source_vector)
        and operation.source.runs_along(3),
        "aligned_results": operation.channels % 4 == 0 and all(each.is_aligned(4) for each in results),
    }


def _fixed_constants(operation: Convolution, own: Mapping[str, int]) -> dict[str, int]:
    """What a specialised kernel has compiled in."""
    window, epilogue = operation.window, operation.epilogue
    names = "window_height", "window_width", "stride_y", "stride_x", "dilation_y", "dilation_x"
    fixed = {
        "groups": operation.groups,
        "source_channels": operation.depth,
        "channels": operation.channels,
        **dict(zip(names, (*window.size, *window.strides, *window.dilations), strict=True)),
        "adds": epilogue.adds,
        "activation": CODES[epilogue.activation.name],
        "half_source": operation.source.is_half,
        "half_target": operation.target.is_half,
        "half_residual": bool(operation.residual and operation.residual.is_half),
        **own,
    }
    return {"SPECIALISED": 1} | {f"FIXED_{name}": value for name, value in fixed.items()}


class General(GeneralVariant[Convolution]):
    summary = "Any layer: direct in registers on a CPU, and on a GPU as a tiled matrix product or in registers."
    usual_efficiency = 0.5

    def tunables(self, operation: Convolution, device: DeviceTraits) -> Mapping[str, tuple[int, ...]]:
        if operation.is_depthwise:
            return {}
        if operation.form_for(device).kind == "cpu":
            return {"chunk_bytes": (_CHUNK_BYTES, _CHUNK_BYTES // 4, _CHUNK_BYTES * 4)}
        return {"tile": tiles_by_time(operation, device)}

    def _constants(self, operation: Convolution, own: Mapping[str, int]) -> dict[str, int]:
        halves = {"HALVES": 1} if operation.half_weights else {}
        return halves | (_fixed_constants(operation, own) if self.specialised else {})

    def dispatch(self, operation: Convolution, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        source, window, device = operation.source, operation.window, operation.form_for(device)
        if operation.is_depthwise:
            tensors, constants = (operation.target, source, operation.residual), self._constants(operation, {})
            return dispatch_by_vectors(
                "network/depthwise.cl", device, operation.arguments({}), window.taps, tensors, **constants
            )
        if device.kind == "cpu":
            is_planar = not source.runs_along(3)
            own = {
                "row_is_contiguous": window.dilations[1] == 1 and source.steps[2] == operation.depth and not is_planar,
                "is_planar": is_planar,
            }
            arguments = operation.arguments({"chunk": _chunk(operation, device, tuning["chunk_bytes"]), **own})
            grid, constants = Grid(ceiling(operation.arithmetic, 2**20), 0), self._constants(operation, own)
            return grid.dispatch("network/convolution_rows.cl", device, arguments, **constants)
        tile, aligned = DIVISIONS[tuning["tile"]], _alignments(operation, 4)
        constants = {name.upper(): value for name, value in tile._asdict().items()}
        constants |= self._constants(operation, aligned)
        if isinstance(tile, Item):
            name, group_size = "convolution_registers", min(64, device.max_group_size)
            groups = ceiling(tile.count(operation), group_size)
            constants["HALF_ARITHMETIC"] = device.has_half_arithmetic and operation.half_weights
        else:
            name, group_size, groups = "convolution_tiles", tile.group_size, work_groups(tile, operation)
        spec = kernel(f"network/{name}.cl", group_size, **constants)
        return Dispatch(spec, groups, operation.arguments(aligned))

    def tolerance(self, operation: Convolution, device: DeviceTraits, tuning: Tuning) -> float:
        in_halves = tuning.get("tile", 0) >= len(TILES) and multiplies_halves(operation, device)
        return 1e-2 if in_halves else operation.tolerance


def _chunk(operation: Convolution, device: DeviceTraits, chunk_bytes: int) -> int:
    """Pixels in equal chunks that fit the cache, and that are enough to keep every core busy."""
    strides = operation.window.strides
    source_bytes = 4 * operation.depth * min(strides[0] * strides[1], operation.window.taps)
    panels = operation.groups * ceiling(operation.channels, 16)
    chunks = max(ceiling(operation.pixels * source_bytes, chunk_bytes), ceiling(8 * device.compute_units, panels))
    return ceiling(operation.pixels, chunks)


class Specialised(General):
    name = "specialised"
    summary = "The same, with the layer's channels, window and activation compiled in. Image sizes stay free."
    general = False
    specialised = True
    usual_efficiency = 0.6


def _is_evenly_spaced(images: Strided) -> bool:
    count, height, width, _ = images.shape
    image_step, row_step, step, _ = images.steps
    return (height == 1 or row_step == width * step) and (count == 1 or image_step == height * width * step)


def _spacings(operation: Convolution) -> dict[str, int]:
    return {
        "even_results": all(_is_evenly_spaced(each) for each in (operation.target, operation.residual) if each),
        "is_pointwise": operation.window == Window() and _is_evenly_spaced(operation.source),
    }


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
        return None if warp_tiles_by_time(operation, device) else "none of its tiles fits in a work-group here"

    def tunables(self, operation: Convolution, device: DeviceTraits) -> Mapping[str, tuple[int, ...]]:
        return {"tile": warp_tiles_by_time(operation, device)}

    def dispatch(self, operation: Convolution, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        tile, own = WARP_TILES[tuning["tile"]], _alignments(operation, 8) | _spacings(operation)
        constants = {"HALVES": 1} | {name.upper(): value for name, value in tile._asdict().items()}
        constants |= _fixed_constants(operation, own) if self.specialised else {}
        spec = kernel("network/convolution_tensor_cores.cl", tile.group_size, **constants)
        return Dispatch(spec, work_groups(tile, operation), operation.arguments(own))


class SpecialisedTensorCores(TensorCores):
    name = "specialised_tensor_cores"
    summary = "The same, with the layer's channels, window and activation compiled in."
    general = False
    specialised = True
    usual_efficiency = 0.9


CONVOLUTION_VARIANTS = General(), Specialised(), TensorCores(), SpecialisedTensorCores()
