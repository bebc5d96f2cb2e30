"""How the work of a depthwise convolution is divided."""

from collections.abc import Mapping

from ...plan import DeviceTraits, Dispatch
from .convolution import Convolution
from .window import dispatch_by_vectors


def depthwise_dispatch(operation: Convolution, device: DeviceTraits, constants: Mapping[str, int]) -> Dispatch:
    tensors, strip = (operation.target, operation.source, operation.residual), 1
    if device.kind == "gpu" and "SPECIALISED" in constants and operation.window.dilations[1] == 1:
        # Neighbouring pixels share most of what they read, but a GPU must have enough work items to hide its latency.
        quads = operation.target.size // 4
        strip = next((each for each in (4, 2) if quads >= each * 256 * device.compute_units), 1)
        constants = {**constants, "STRIP": strip}
    arguments, taps = operation.arguments({}), operation.window.taps
    return dispatch_by_vectors("network/depthwise.cl", device, arguments, taps, tensors, strip, **constants)
