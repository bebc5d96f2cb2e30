"""How the work of a depthwise convolution is divided."""

from collections.abc import Mapping

from ...plan import DeviceTraits, Dispatch
from ..variant import Tunables, Tuning
from .convolution import Convolution
from .window import dispatch_by_vectors


def depthwise_tunables(operation: Convolution, device: DeviceTraits, is_specialised: bool) -> Tunables:
    """Neighbouring pixels share most of what they read, but a GPU must have enough work items to hide its latency."""
    if device.kind == "cpu" or not is_specialised:
        return {}
    is_large = operation.target.size >= 8192 * device.compute_units
    return {"strip": (4, 2) if is_large else (2, 4)}


def depthwise_dispatch(
    operation: Convolution, device: DeviceTraits, tuning: Tuning, constants: Mapping[str, int]
) -> Dispatch:
    tensors, strip = (operation.target, operation.source, operation.residual), tuning.get("strip", 1)
    own = {"STRIP": strip} if strip > 1 else {}
    if (
        device.kind == "cpu"
        and constants
        and operation.source.steps[2] == operation.target.steps[2] == operation.groups
    ):
        own["DENSE"] = 1
    arguments, taps = operation.arguments({}), operation.window.taps
    return dispatch_by_vectors("network/depthwise.cl", device, arguments, taps, tensors, strip, **constants, **own)
