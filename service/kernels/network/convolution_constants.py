"""What the kernels of convolution are told about a layer, as arguments or compiled in."""

from collections.abc import Mapping

from .convolution import Convolution, PackedConvolution
from .functions import CODES
from .strided import Strided
from .window import Window


def alignments(operation: PackedConvolution, source_vector: int, result_vector: int = 4) -> dict[str, int]:
    """Which tensors can be read in whole vectors, for convolution.cl."""
    results = [each for each in (operation.target, operation.residual) if each]
    return {
        "aligned_source": operation.depth % source_vector == 0
        and operation.source.is_aligned(source_vector)
        and operation.source.runs_along(3),
        "aligned_results": operation.channels % result_vector == 0
        and all(each.is_aligned(result_vector) for each in results),
    }


def _is_evenly_spaced(images: Strided) -> bool:
    count, height, width, _ = images.shape
    image_step, row_step, step, _ = images.steps
    return (height == 1 or row_step == width * step) and (count == 1 or image_step == height * width * step)


def spacings(operation: Convolution) -> dict[str, int]:
    return {
        "even_results": all(_is_evenly_spaced(each) for each in (operation.target, operation.residual) if each),
        "is_pointwise": operation.window == Window() and _is_evenly_spaced(operation.source),
    }


def fixed_constants(operation: PackedConvolution, own: Mapping[str, int]) -> dict[str, int]:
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
