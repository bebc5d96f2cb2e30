"""A network that runs several requests at once, even if its file fixes the batch at one."""

from collections.abc import Collection
from dataclasses import replace
from math import prod

import numpy as np

from ..errors import invalid
from ..graph import layers
from ..graph.budget import limited
from ..graph.counted_rows import Rows, is_batch_of, lengthened, row_layouts
from ..graph.onnx.parts import Part
from ..graph.unchosen_model import ModelParameters
from ..graph.values import Layer, LayerGraph, Value, constant
from ..kernels.primitive import Specs
from ..tensor import Shape
from .network import Network


def _reshaped(place: Rows, source: Shape, shape: Shape) -> Rows:
    """Where a reshape leaves the requests. Between two axes they may join either, and exporters go by habit."""
    inner = place.spacing * prod(source[place.axis + 1 :])
    divided = (divmod(inner, prod(shape[axis + 1 :])) for axis in range(len(shape)))
    places = [Rows(axis, step) for axis, (step, rest) in enumerate(divided) if not rest and shape[axis] % step == 0]
    # An axis of their own, or else the innermost that is not the features'.
    return min(
        places, key=lambda each: (-1, each.axis) if shape[each.axis] == 1 else (each.axis == len(shape) - 1, -each.axis)
    )


def _layer_for(value: Value, place: Rows, count: int) -> tuple[Layer, int]:
    """With its result's spacing. `place` is that of its first input. Only views hold the length of an axis."""
    source, (axis, spacing) = value.inputs[0], place
    match layer := value.layer:
        case layers.Reshaping():
            axis, spacing = _reshaped(place, source.shape, value.shape)
            layer = layers.Reshaping(lengthened(value.shape, axis, count))
        case layers.Broadcasting():
            layer = layers.Broadcasting(lengthened(value.shape, axis + value.rank - source.rank, count))
        case layers.Slicing() if layer.ranges[axis] == range(source.shape[axis]):
            layer = layers.Slicing(layers.spliced(layer.ranges, axis, range(source.shape[axis] * count)))
    assert layer is not None
    return layer, spacing


def _batched(single: LayerGraph, count: int) -> LayerGraph:
    """A candidate, which may still mix the requests. Raises a ValueError if the shapes rule it out."""
    new = {each: replace(each, spec=each.spec.with_rows(each.shape[0] * count)) for each in single.inputs.values()}
    spacings = {each: each.shape[0] for each in new}

    def repeated(value: Value, rows: int) -> Value:
        """A constant that has a row of its own for each of one request's, such as a class token."""
        has_rows = value.is_constant and value.shape[:1] == (rows,)
        return constant(np.concatenate([value.known] * count)) if has_rows else value

    for value in single.layers():
        first, inputs = value.inputs[0], tuple(new.get(each, each) for each in value.inputs)
        grown = [axis for axis, length in enumerate(first.shape) if inputs[0].shape[axis] != length]
        layer, spacings[value] = value.layer, max(spacings.get(each, 1) for each in value.inputs)
        if grown:
            layer, spacings[value] = _layer_for(value, Rows(grown[0], spacings[first]), count)
        assert layer is not None
        try:
            spec = layer.infer(*(each.spec for each in inputs))
        except ValueError:
            inputs = tuple(repeated(each, value.shape[0]) for each in inputs)
            spec = layer.infer(*(each.spec for each in inputs))
        spec.require_within_limits("A batch")
        new[value] = replace(value, spec=spec, layer=layer, inputs=inputs)
    return LayerGraph(
        {name: new[value] for name, value in single.inputs.items()},
        {name: new.get(value, value) for name, value in single.outputs.items()},
    )


def _with_batch_axes(single: LayerGraph, count: int, names: Collection[str]) -> LayerGraph:
    """These outputs have none. In a batch, the requests' rows may take turns in them, as they do in SCRFD's."""
    batch, outputs = _batched(single, count), dict(single.outputs)
    layouts = row_layouts(batch, batch.inputs)
    for name in names:
        if (layout := layouts.get(batch.outputs[name])) is None:
            raise ValueError(name)
        value, run = outputs[name], layout[0]
        turns = layers.Reshaping((value.spec.size // run, 1, run))
        for layer in (turns, layers.Transposing((1, 0, 2)), layers.Reshaping((1, *value.shape))):
            value = Value(layer.infer(value.spec), layer, (value,), name)
        outputs[name] = value
    return LayerGraph(single.inputs, outputs)


class BatchedNetwork(Network):
    """Its inputs are those of `count` requests, one after another along the first axis, and so are its outputs."""

    def __init__(self, network: Network, count: int, unbatched: Collection[str] = ()) -> None:
        """The `unbatched` outputs gain a first axis for the requests."""
        super().__init__(network.name, network.file, network.precision)
        self.inputs = tuple(each._replace(shape=None) for each in self.inputs)
        self._network, self._count, self._unbatched = network, count, unbatched

    def _translated(self, params: ModelParameters, specs: Specs) -> Part:
        own = {name: spec.with_rows(spec.shape[0] // self._count) for name, spec in specs.items()}
        single = self._network.part(params, own).graph
        if single.varying:
            raise invalid(None, "The network's shapes depend on the data, so its requests cannot be joined.")
        try:
            with limited(self.weight_bytes):
                if self._unbatched:
                    single = _with_batch_axes(single, self._count, self._unbatched)
                batch = _batched(single, self._count)
        except (ValueError, IndexError):
            batch = None
        if not (batch and is_batch_of(single, batch, self._count)):
            raise invalid(None, "The network does not keep the rows of a batch apart.")
        return Part(batch)
