"""The steps of layers that stand for several: rotary embeddings, gates and cascades of pools."""

from ..graph import fused_layers
from ..graph.layers import CHANNELS_LAST
from ..graph.values import Location, Value
from ..kernels.network.gate import Excite, Squeeze, run_for
from ..kernels.network.operation import GENERAL
from ..kernels.network.pool import Pool
from ..kernels.network.pool_cascade import PoolCascade, can_cascade, centred_window
from ..kernels.network.rotation import Rotation
from ..kernels.network.strided import Strided
from .step_writer import StepWriter


def add_rotation(steps: StepWriter, value: Value, layer: fused_layers.Rotating, target: Location) -> None:
    cosines, sines, *sources = (steps.running(each, tuple(range(each.rank))) for each in value.inputs)
    tables = cosines.layout.broadcast(value.shape[1:]), sines.layout.broadcast(value.shape[1:])
    second = sources[1].layout if sources[1:] else None
    steps.add(Rotation(sources[0].layout, target.layout, second, *tables, layer.span), target, *sources, cosines, sines)


def add_gate(steps: StepWriter, value: Value, layer: fused_layers.Gating, target: Location) -> None:
    (images, *constants), (count, channels, height, width) = value.inputs, value.shape

    def pixels(location: Location) -> Strided | None:
        return location.layout.transposed(CHANNELS_LAST).reshaped((count, height * width, channels))

    source = steps.running(images, CHANNELS_LAST)
    source = source if pixels(source) else steps.dense(images, CHANNELS_LAST)
    result = target if pixels(target) else steps.new(value.spec, CHANNELS_LAST)
    read, written = pixels(source), pixels(result)
    assert read
    assert written
    squeeze = Squeeze.of(read, constants[0].shape[0], run_for(steps.device, read.shape))
    packed = steps.constant(
        squeeze.name,
        constants,
        squeeze.packed_spec,
        lambda: squeeze.packed(*layer.scaled(*(each.known for each in constants))),
    )
    steps.step(squeeze, (source.buffer, packed), shares := steps.new(squeeze.target.buffer), GENERAL)
    excite = Excite(read, written, squeeze.hidden, squeeze.run, layer.activations)
    steps.step(excite, (source.buffer, packed, shares.buffer), result, GENERAL)
    if result is not target:
        steps.chain((), [result], target)


def add_cascade(steps: StepWriter, source: Location, layer: fused_layers.PoolingInCascade, target: Location) -> None:
    (buffer, images), written = source, target.layout.transposed(CHANNELS_LAST)
    images = images.transposed(CHANNELS_LAST)
    if can_cascade(steps.device):
        steps.add(PoolCascade(images, written, layer.radius), target, source)
        return
    for first in range(0, written.shape[3], channels := images.shape[3]):
        part = written.sliced([*map(range, written.shape[:3]), range(first, first + channels)])
        steps.add(Pool(images, part, centred_window(layer.radius), "max"), target, Location(buffer, images))
        buffer, images = target.buffer, part
