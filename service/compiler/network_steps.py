"""From a network's layers to steps. Where a kernel cannot take a value as it lies, it gets a copy."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any

import numpy as np

from ..graph import fused_layers, layers, typed_layers
from ..graph.expressions import filled
from ..graph.layers import CHANNELS_LAST
from ..graph.values import LayerGraph, Location, Value
from ..kernels.conversion import CAST_VARIANTS, Conversion
from ..kernels.copy.view import View
from ..kernels.network.assembly import MAX_PARTS, Assembly
from ..kernels.network.attention import Attention, Guard, can_attend
from ..kernels.network.attention_variants import ATTENTION_VARIANTS
from ..kernels.network.convolution import Convolution, PackedConvolution
from ..kernels.network.convolution_variants import CONVOLUTION_VARIANTS
from ..kernels.network.deformable_attention import DeformableAttention
from ..kernels.network.elementwise import Elementwise
from ..kernels.network.functions import Function
from ..kernels.network.gate import Excite, Squeeze, run_for
from ..kernels.network.grid_sample import GridSample
from ..kernels.network.indexing import Gather, Scatter
from ..kernels.network.matrix_product import MatrixProduct
from ..kernels.network.normalisation import REDUCTION_VARIANTS
from ..kernels.network.operation import GENERAL, SingleKernel
from ..kernels.network.pool import Pool
from ..kernels.network.pool_cascade import PoolCascade, can_cascade, centred_window
from ..kernels.network.range_check import RangeCheck, findings_for
from ..kernels.network.rearrangement import Rearrangement
from ..kernels.network.reduction import Reduction
from ..kernels.network.resize import Resize
from ..kernels.network.rotation import Rotation
from ..kernels.network.scans import Scan, TopK
from ..kernels.network.staged_winograd import STAGED_WINOGRAD_VARIANTS, StagedWinograd, staged_winograd_pays
from ..kernels.network.strided import OUTER_AXES, Strided, merged
from ..kernels.network.typed import Combination
from ..kernels.network.window import Window
from ..kernels.network.winograd import WINOGRAD_VARIANTS, Winograd, winograd_pays
from ..kernels.primitive import COUNT, Step, rows_of
from ..kernels.variant import Operation, Variant
from ..memo import remember
from ..plan import Constant
from ..tensor import Array, Shape, TensorSpec
from .builder import Builder, Names, moving
from .passes.copies import parts_of

Variants = tuple[Variant[Any], ...]

# Neighbouring elements, from which on the element-wise kernel moves whole vectors.
_LEAST_RUN = 16

# By the keys of weights and scales. Finding out reads every weight, which a new shape should be spared.
_fitting: dict[bytes, bool] = {}


def _last(axis: int, rank: int) -> Shape:
    return (*(each for each in range(rank) if each != axis), axis)


def _fit_halves(weights: Value, scales: Value) -> bool:
    """Neither overflowing, nor all so small that few of their digits would be left."""
    if (fit := _fitting.get(key := weights.key + scales.key)) is None:
        axes = (1, 2, 3)
        largest = (np.maximum(weights.known.max(axes), -weights.known.min(axes)) * np.abs(scales.known)).max()
        fit = remember(_fitting, key, bool(2**-10 < largest < np.finfo(np.float16).max), 4096)
    return fit


def _matrices(source: Location, target: Location) -> Strided:
    """One for each of the target's."""
    return source.layout.broadcast((*target.layout.shape[:-2], *source.layout.shape[-2:]))


class _Lowering:
    def __init__(self, builder: Builder, node: str, graph: LayerGraph, given: Names, half_weights: bool) -> None:
        self._builder, self._device = builder, builder.device
        self._node, self._nodes = node, (node,)
        self._half_weights = half_weights
        self._graph = graph
        self._located = {value: Location(given[name], value.layout()) for name, value in graph.inputs.items()}
        # All counted rows have one count: that of some inputs, or one that a layer writes.
        self._count = next((given[rows_of(name)] for name in graph.inputs if rows_of(name) in given), None)
        # The buffers of the joins and the outputs that layers write straight into, and of a count that one writes.
        self.names: dict[str, str] = {}
        # The buffer in which each assertion leaves what it finds.
        self._findings: dict[Value, str] = {}
        # The buffer that holds a view with no gaps.
        self._moved: dict[tuple[str, View], str] = {}
        self._layer = ""
        self._checked_by: tuple[str, ...] = ()

    def _new(self, spec: TensorSpec, order: Sequence[int] | None = None) -> Location:
        layout = Strided.dense(spec.shape, order, spec.dtype)
        return Location(self._builder.new_buffer(self._node, layout.buffer), layout)

    def _target(self, value: Value) -> Location:
        if value not in self._graph.locations:
            return self._new(value.spec, self._graph.orders[value])
        name, layout = self._graph.locations[value]
        if name not in self.names:
            self.names[name] = self._builder.new_buffer(self._node, layout.buffer)
        return Location(self.names[name], layout)

    def _step(self, operation: Operation, reads: tuple[str | None, ...], target: Location, variants: Variants) -> None:
        step = Step(operation, variants, reads, (target.buffer,), self._nodes, self._layer, checked_by=self._checked_by)
        self._builder.steps.append(step)

    def _add(self, operation: SingleKernel, target: Location, *sources: Location, variants: Variants = GENERAL) -> None:
        self._step(operation, operation.bound(*[each.buffer for each in sources]), target, variants)

    def _constant(self, form: object, values: Sequence[Value], spec: TensorSpec, make: Callable[[], Array]) -> str:
        key = sha256(repr(form).encode() + b"".join([value.key for value in values])).digest()
        return self._builder.constant(self._node, Constant(key, spec, make))

    def _read(self, value: Value, order: Sequence[int] | None = None) -> Location:
        """As it lies. A constant lies in this order, and what it only repeats is stored once."""
        if value.array is None:
            return self._located[value]
        array = value.array[tuple(slice(None if step else 1) for step in value.array.strides)]
        order = tuple(range(value.rank) if order is None else order)
        name = self._constant(
            (order, array.shape), [value], TensorSpec(value.spec.dtype, (array.size,)), lambda: array.transpose(order)
        )
        return Location(name, Strided.dense(array.shape, order, value.spec.dtype).broadcast(value.shape))

    def _dense(self, value: Value, order: Shape) -> Location:
        """From the start of a buffer, with no gaps."""
        (buffer, source), dense = self._read(value, order), value.layout(order)
        if (view := source.transposed(order).view) == View.whole(dense.size):
            return Location(buffer, dense._replace(extent=source.extent))
        length, step = view.axes[-1]
        if dense.dtype == "float32" and step == 1 and length >= _LEAST_RUN and 1 < len(view.axes) <= OUTER_AXES + 1:
            # Unlike a plain copy, this kernel takes halves and can be a part of a sequence.
            if (buffer, view) not in self._moved:
                self._chain((), [Location(buffer, source)], moved := self._new(value.spec, order))
                self._moved[buffer, view] = moved.buffer
            return Location(self._moved[buffer, view], dense)
        return Location(self._builder.laid_out(buffer, view, dense.dtype, self._nodes, self._layer), dense)

    def _rows(self, value: Value) -> Location:
        return self._dense(value, tuple(range(value.rank)))

    def _running(self, value: Value, order: Shape) -> Location:
        """With the last of these axes side by side."""
        source = self._read(value, order)
        return source if source.layout.runs_along(order[-1]) else self._dense(value, order)

    def _chain(self, functions: tuple[Function, ...], sources: Sequence[Location], target: Location) -> None:
        source, *operands = (each.layout.broadcast(target.layout.shape) for each in sources)
        self._add(Elementwise(source, target.layout, functions, tuple(operands)), target, *sources)

    def _convolution(self, value: Value, layer: layers.Convolving, target: Location) -> None:
        given, weights, scales, biases, *added = value.inputs
        order = CHANNELS_LAST if layer.window else tuple(range(value.rank))
        # So few channels are read one at a time, wherever they lie.
        is_read_singly = layer.window and layer.groups == 1 and given.shape[1] < 4
        sources = [self._read(given, order) if is_read_singly else self._running(given, order)]
        sources += [
            Location(buffer, layout.broadcast(value.shape))
            for buffer, layout in (self._running(each, order) for each in added)
        ]
        result = target
        if layer.window is None and merged([each.layout.leading() for each in (target, *sources)])[0].shape[3:]:
            # The kernel's rows lie along three axes at most, and with no gaps they lie along one.
            sources = [self._rows(given)]
            sources += [Location(buffer, layout.broadcast(value.shape)) for buffer, layout in map(self._rows, added)]
            result = self._new(value.spec)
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
        if winograd_pays(direct, self._device):
            operation, variants = Winograd(*fields), WINOGRAD_VARIANTS
        elif staged_winograd_pays(direct, self._device, self._half_weights):
            operation, variants = StagedWinograd(*fields), STAGED_WINOGRAD_VARIANTS
        elif self._half_weights and not direct.is_depthwise and _fit_halves(weights, scales):
            operation = replace(direct, half_weights=True)
        packed = self._constant(
            (operation.name, layer.groups, operation.half_weights),
            [weights, scales, biases],
            operation.packed_spec,
            lambda: operation.packed(weights.known * scales.known[:, None, None, None], biases.known),
        )
        self._step(operation, (sources[0].buffer, packed, sources[1].buffer if added else None), result, variants)
        if result is not target:
            self._chain((), [result], target)

    def _product(self, left: Location, right: Value, target: Location) -> None:
        other = self._running(right, tuple(range(right.rank)))
        self._add(MatrixProduct(_matrices(left, target), target.layout, _matrices(other, target)), target, left, other)

    def _attention(self, value: Value, layer: layers.Attending, target: Location) -> None:
        queries, keys, values, *biases = value.inputs
        spec = layers.Multiplying().infer(queries.spec, keys.spec)
        if can_attend(self._device, queries.shape[-1], values.shape[-1]):
            # On a CPU, neighbouring queries are a vector's lanes.
            turns = self._device.kind == "cpu"
            orders = [_last(each.rank - 2, each.rank) if turns and each.rank > 1 else None for each in biases]
            sources = [*map(self._read, (queries, keys, values)), *map(self._read, biases, orders)]
            left, middle, right = (_matrices(each, target) for each in sources[:3])
            bias = sources[3].layout.broadcast((*value.shape[:-2], *spec.shape[-2:])) if biases else None
            operation = Attention(
                left, target.layout, middle, right, bias, layer.scale, self._half_weights, layer.guard
            )
            self._add(operation, target, *sources, variants=ATTENTION_VARIANTS)
            return
        spec.require_within_limits(f"The result of {self._layer!r}")
        scores, weights, scale = self._new(spec), self._new(spec), layer.scale
        self._product(self._read(queries), keys, scores)
        for added in biases:
            functions = Function("multiply", scale), Function("add", has_tensor=True)
            self._chain(functions, [scores, self._read(added)], biased := self._new(spec))
            scores, scale = biased, 1.0
        self._add(Reduction(scores.layout, weights.layout, "softmax", scale), weights, scores)
        self._product(weights if layer.guard == "none" else self._guarded(layer.guard, scores, weights), values, target)

    def _combination(self, function: str, dtype: str, *operands: Location) -> Location:
        shape = layers.broadcast_shapes(*(each.layout.shape for each in operands))
        (left, *others), target = (
            (each.layout.broadcast(shape) for each in operands),
            self._new(TensorSpec(dtype, shape)),
        )
        self._add(Combination(left, target.layout, function, tuple(others)), target, *operands)
        return target

    def _guarded(self, guard: Guard, scores: Location, weights: Location) -> Location:
        zero = self._read(filled((), 0))
        if guard == "nan":
            return self._combination(
                "where", "float32", weights, zero, self._combination("equal", "bool", weights, weights)
            )
        most = self._new(TensorSpec("float32", (*scores.layout.shape[:-1], 1)))
        self._add(Reduction(scores.layout, most.layout, "max"), most, scores)
        is_hidden = self._combination("equal", "bool", most, self._read(filled((), -np.inf)))
        return self._combination("where", "float32", zero, weights, is_hidden)

    def _rotation(self, value: Value, layer: fused_layers.Rotating, target: Location) -> None:
        cosines, sines, *sources = (self._running(each, tuple(range(each.rank))) for each in value.inputs)
        tables = cosines.layout.broadcast(value.shape[1:]), sines.layout.broadcast(value.shape[1:])
        second = sources[1].layout if sources[1:] else None
        self._add(
            Rotation(sources[0].layout, target.layout, second, *tables, layer.span), target, *sources, cosines, sines
        )

    def _gate(self, value: Value, layer: fused_layers.Gating, target: Location) -> None:
        (images, *constants), (count, channels, height, width) = value.inputs, value.shape

        def pixels(location: Location) -> Strided | None:
            return location.layout.transposed(CHANNELS_LAST).reshaped((count, height * width, channels))

        source = self._running(images, CHANNELS_LAST)
        source = source if pixels(source) else self._dense(images, CHANNELS_LAST)
        result = target if pixels(target) else self._new(value.spec, CHANNELS_LAST)
        read, written = pixels(source), pixels(result)
        assert read
        assert written
        squeeze = Squeeze.of(read, constants[0].shape[0], run_for(self._device, read.shape))
        packed = self._constant(
            squeeze.name,
            constants,
            squeeze.packed_spec,
            lambda: squeeze.packed(*layer.scaled(*(each.known for each in constants))),
        )
        self._step(squeeze, (source.buffer, packed), shares := self._new(squeeze.target.buffer), GENERAL)
        excite = Excite(read, written, squeeze.hidden, squeeze.run, layer.activations)
        self._step(excite, (source.buffer, packed, shares.buffer), result, GENERAL)
        if result is not target:
            self._chain((), [result], target)

    def _cascade(self, source: Location, layer: fused_layers.PoolingInCascade, target: Location) -> None:
        (buffer, images), written = source, target.layout.transposed(CHANNELS_LAST)
        images = images.transposed(CHANNELS_LAST)
        if can_cascade(self._device):
            self._add(PoolCascade(images, written, layer.radius), target, source)
            return
        for first in range(0, written.shape[3], channels := images.shape[3]):
            part = written.sliced([*map(range, written.shape[:3]), range(first, first + channels)])
            self._add(Pool(images, part, centred_window(layer.radius), "max"), target, Location(buffer, images))
            buffer, images = target.buffer, part

    def _join(self, value: Value, target: Location) -> None:
        together: list[tuple[Location, Strided]] = []
        for part, place in parts_of(value, target.layout):
            # A reshape that needed a copy needs none if the place can take the shape of its source.
            is_copied = isinstance(part.layer, layers.Reshaping) and part in self._graph.orders
            finer = place.reshaped(part.inputs[0].shape) if is_copied else None
            if finer and len(merged([self._read(part.inputs[0]).layout, finer])[0].shape) <= OUTER_AXES + 1:
                part, place = part.inputs[0], finer
            buffer, layout = source = self._read(part)
            if buffer == target.buffer and (layout == place or layout.view == place.view):
                continue
            # Turning a large tensor takes the tiles of the element-wise kernel.
            is_level = layout.size < 2**14 or abs(merged([layout, place])[1].steps[-1]) <= MAX_PARTS
            if layout.dtype == "float32" and is_level and buffer != target.buffer:
                together.append((source, place))
            else:
                self._add(moving(layout, place), target, source)
        for start in range(0, len(together), MAX_PARTS):
            sources, places = zip(*together[start : start + MAX_PARTS], strict=True)
            first, *others = (each.layout for each in sources)
            operation = Assembly(first, places[0], tuple(others), places[1:]) if others else moving(first, places[0])
            self._add(operation, target, *sources)

    def add(self, value: Value) -> None:
        layer, first, self._layer = value.layer, value.inputs[0], value.name or "cast"
        self._checked_by = tuple([self._findings[each] for each in value.inputs if each in self._findings])
        if isinstance(layer, layers.ViewLayer):
            source = self._read(first)
            if (layout := layer.view(source.layout)) is None:
                source = self._dense(first, self._graph.orders.get(value, tuple(range(first.rank))))
            self._located[value] = Location(source.buffer, layout or layer.view(source.layout) or source.layout)
            if isinstance(layer, typed_layers.Asserting):
                self._assertion(value, layer)
        elif isinstance(layer, typed_layers.Calling):
            self._call(value, layer)
        else:
            self._located[value] = target = self._target(value)
            self._compute(value, target)

    def _compute(self, value: Value, target: Location) -> None:
        first, written = value.inputs[0], target.layout
        match layer := value.layer:
            case layers.Convolving():
                self._convolution(value, layer, target)
            case layers.Chain():
                self._chain(layer.functions, self._operands(value, target), target)
            case layers.Joining():
                self._join(value, target)
            case layers.Pooling() | layers.Resizing() | layers.Sampling():
                source = self._running(first, CHANNELS_LAST)
                images = source.layout.transposed(CHANNELS_LAST), written.transposed(CHANNELS_LAST)
                if isinstance(layer, layers.Pooling):
                    self._add(Pool(*images, layer.window, layer.mode), target, source)
                elif isinstance(layer, layers.Resizing):
                    self._add(Resize(*images), target, source, self._read(value.inputs[1]))
                else:
                    self._add(GridSample(*images, layer.sampler), target, source, self._rows(value.inputs[1]))
            case layers.Reducing() | typed_layers.Scanning() | typed_layers.Ranking():
                source, turned = self._read(first), _last(layer.axis, value.rank)
                rows = source.layout.transposed(turned), written.transposed(turned)
                if isinstance(layer, layers.Reducing):
                    factors = map(self._whole, value.inputs[1:])
                    self._add(
                        Reduction(*rows, layer.mode, layer.number),
                        target,
                        source,
                        *factors,
                        variants=REDUCTION_VARIANTS,
                    )
                elif isinstance(layer, typed_layers.Scanning):
                    self._add(Scan(*rows, layer.function, layer.gives), target, source)
                else:
                    self._add(TopK(*rows, layer.takes_least), target, source)
            case layers.Multiplying():
                self._product(self._read(first), value.inputs[1], target)
            case layers.Attending():
                self._attention(value, layer, target)
            case fused_layers.Rotating():
                self._rotation(value, layer, target)
            case fused_layers.Rearranging():
                source = self._running(first, (0, 1))
                self._add(Rearrangement(source.layout, written), target, source, self._whole(value.inputs[1]))
            case fused_layers.Gating():
                self._gate(value, layer, target)
            case fused_layers.AttendingDeformably():
                levels = [
                    self._read(each) if place % 2 else self._running(each, (0, 2, 3, 1, 4))
                    for place, each in enumerate(value.inputs[1:])
                ]
                weights, layouts = self._read(first), tuple(each.layout for each in levels)
                self._add(DeformableAttention(weights.layout, written, layouts), target, weights, *levels)
            case fused_layers.PoolingInCascade():
                self._cascade(self._running(first, CHANNELS_LAST), layer, target)
            case layers.Casting():
                conversion = Conversion(first.spec.dtype, layer.dtype, value.spec.size)
                self._step(conversion, (self._dense(first, self._graph.orders[value]).buffer,), target, CAST_VARIANTS)
            case typed_layers.Combining():
                operands = self._operands(value, target)
                left, *others = (each.layout.broadcast(value.shape) for each in operands)
                self._add(Combination(left, written, layer.function, tuple(others)), target, *operands)
            case typed_layers.Gathering():
                # A constant table has the rows that are chosen outermost, so that each is read in one run.
                outermost = (*range(value.rank, first.rank), *range(value.rank))
                sources = self._read(first, outermost), self._read(value.inputs[1])
                table, tuples = (each.broadcast(value.shape + each.shape[value.rank :]) for _, each in sources)
                self._add(Gather(table, written, tuples), target, *sources)
            case _:
                assert isinstance(layer, typed_layers.Scattering)
                scatter = Scatter(written, written, value.inputs[1].shape[0], layer.function)
                self._add(scatter, target, *map(self._rows, value.inputs))

    def _assertion(self, value: Value, layer: typed_layers.Asserting) -> None:
        source = self._read(value)
        if len(source.layout.view.axes) > OUTER_AXES:
            source = self._rows(value)
        target = self._new(findings_for(value.spec.size))
        self._findings[value] = target.buffer
        operation = RangeCheck(source.layout, target.layout, layer.domain, layer.rows)
        self._step(operation, (source.buffer, layer.rows and self._count), target, GENERAL)
        self._builder.steps[-1] = self._builder.steps[-1]._replace(assertion=layer)

    def _operands(self, value: Value, target: Location) -> list[Location]:
        """A constant one lies as the target does."""
        spare = [value.rank - each.rank for each in value.inputs]
        orders = [[axis - less for axis in target.layout.order if axis >= less] for less in spare]
        return list(map(self._read, value.inputs, orders))

    def _call(self, value: Value, layer: typed_layers.Calling) -> None:
        steps = layer.primitive.lower(layer.params, layer.named(*(each.spec for each in value.inputs)))
        assert isinstance(steps, list)
        steps = [step._replace(layer=self._layer, checked_by=self._checked_by) for step in steps]
        given = {port: self._rows(each).buffer for port, each in zip(layer.ports, value.inputs, strict=True)}
        names = self._builder.add_primitive(self._node, steps, given)
        self._located[value] = Location(names[layer.primitive.outputs[0]], value.layout())
        if COUNT in names:
            self._count = self.names[COUNT] = names[COUNT]

    def _whole(self, value: Value) -> Location:
        """A constant with all of its elements, in their order."""
        name = self._constant("whole", [value], value.spec, lambda: np.ascontiguousarray(value.known))
        return Location(name, value.layout())

    def add_output(self, name: str, value: Value) -> None:
        buffer, layout = self._whole(value) if value.is_constant else self._read(value)
        if buffer != self.names.get(name):
            self.names[name] = self._builder.copy(buffer, layout.view, value.spec.dtype, self._nodes, name)


def add_layers(builder: Builder, node: str, graph: LayerGraph, given: Names, half_weights: bool) -> Names:
    """Of a graph whose layouts are chosen."""
    lowering = _Lowering(builder, node, graph, given, half_weights)
    for value in graph.layers():
        lowering.add(value)
    for name, value in graph.outputs.items():
        if value.spec.size:
            lowering.add_output(name, value)
    return lowering.names
