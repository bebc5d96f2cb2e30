"""The step of a convolution or a linear layer, with its method and its packed weights."""

from dataclasses import replace

import numpy as np

from ..graph import layers
from ..graph.layers import CHANNELS_LAST
from ..graph.values import Location, Value
from ..kernels.network.convolution import Convolution, PackedConvolution
from ..kernels.network.convolution_variants import CONVOLUTION_VARIANTS
from ..kernels.network.staged_winograd import STAGED_WINOGRAD_VARIANTS, StagedWinograd, staged_winograd_pays
from ..kernels.network.strided import merged
from ..kernels.network.window import Window
from ..kernels.network.winograd import WINOGRAD_VARIANTS, Winograd, winograd_pays
from ..memo import remember
from .step_writer import StepWriter, Variants

# By the keys of weights and scales. Finding out reads every weight, which a new shape should be spared.
_fitting: dict[bytes, bool] = {}


def _fit_halves(weights: Value, scales: Value) -> bool:
    """Neither overflowing, nor all so small that few of their digits would be left."""
    if (fit := _fitting.get(key := weights.key + scales.key)) is None:
        axes = (1, 2, 3)
        largest = (np.maximum(weights.known.max(axes), -weights.known.min(axes)) * np.abs(scales.known)).max()
        fit = remember(_fitting, key, bool(2**-10 < largest < np.finfo(np.float16).max), 4096)
    return fit


def add_convolution(steps: StepWriter, value: Value, layer: layers.Convolving, target: Location) -> None:
    given, weights, scales, biases, *added = value.inputs
    order = CHANNELS_LAST if layer.window else tuple(range(value.rank))
    # So few channels are read one at a time, wherever they lie.
    is_read_singly = layer.window and layer.groups == 1 and given.shape[1] < 4
    sources = [steps.read(given, order) if is_read_singly else steps.running(given, order)]
    sources += [
        Location(buffer, layout.broadcast(value.shape))
        for buffer, layout in (steps.running(each, order) for each in added)
    ]
    result = target
    if layer.window is None and merged([each.layout.leading() for each in (target, *sources)])[0].shape[3:]:
        # The kernel's rows lie along three axes at most, and with no gaps they lie along one.
        sources = [steps.rows(given)]
        sources += [Location(buffer, layout.broadcast(value.shape)) for buffer, layout in map(steps.rows, added)]
        result = steps.new(value.spec)
    images = [each.layout.transposed(order) for each in (result, *sources)]
    if layer.window is None:
        rows = merged([each.leading() for each in images])
        lacking = 3 - len(rows[0].shape)
        images = [
            each._replace(shape=(*[1] * lacking, *row.shape, each.shape[-1]), steps=(*[0] * lacking, *row.steps, 1))
            for each, row in zip(images, rows, strict=True)
        ]
    residual = images[2] if added else None
    fields = images[1], images[0], layer.window or Window(), layer.groups, layer.epilogue, residual
    operation: PackedConvolution = (direct := Convolution(*fields))
    variants: Variants = CONVOLUTION_VARIANTS
    if winograd_pays(direct, steps.device):
        operation, variants = Winograd(*fields), WINOGRAD_VARIANTS
    elif staged_winograd_pays(direct, steps.device, steps.half_weights):
        operation, variants = StagedWinograd(*fields), STAGED_WINOGRAD_VARIANTS
    elif steps.half_weights and not direct.is_depthwise and _fit_halves(weights, scales):
        operation = replace(direct, half_weights=True)
    packed = steps.constant(
        (operation.name, layer.groups, operation.half_weights),
        [weights, scales, biases],
        operation.packed_spec,
        lambda: operation.packed(weights.known * scales.known[:, None, None, None], biases.known),
    )
    steps.step(operation, (sources[0].buffer, packed, sources[1].buffer if added else None), result, variants)
    if result is not target:
        steps.chain((), [result], target)
