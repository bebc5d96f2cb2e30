"""The convolution's variants for NVIDIA's tensor cores."""

from collections.abc import Mapping

from ...plan import DeviceTraits, Dispatch
from ..launch import kernel
from ..variant import Tuning, Variant
from .convolution import Convolution
from .convolution_variants import alignments, fixed_constants
from .strided import Strided
from .tiles import WARP_TILES, warp_tiles_by_time, work_groups
from .window import Window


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
        tile, own = WARP_TILES[tuning["tile"]], alignments(operation, 8) | _spacings(operation)
        constants = {"HALVES": 1} | {name.upper(): value for name, value in tile._asdict().items()}
        constants |= fixed_constants(operation, own) if self.specialised else {}
        spec = kernel("network/convolution_tensor_cores.cl", tile.group_size, **constants)
        return Dispatch(spec, work_groups(tile, operation), operation.arguments(own))


class SpecialisedTensorCores(TensorCores):
    name = "specialised_tensor_cores"
    summary = "The same, with the layer's channels, window and activation compiled in."
    general = False
    specialised = True
    usual_efficiency = 0.9
