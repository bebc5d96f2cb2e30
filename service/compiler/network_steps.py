"""From a network's layers to steps. Where a kernel cannot take a value as it lies, it gets a copy."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any

import numpy as np

from ..errors import invalid
from ..graph import layers, typed_layers
from ..graph.assertions import Asserting
from ..graph.layers import CHANNELS_LAST
from ..graph.values import LayerGraph, Location, Value
from ..kernels.cast.operation import Conversion
from ..kernels.cast.variants import CAST_VARIANTS
from ..kernels.copy.view import View
from ..kernels.network.attention import ATTENTION_VARIANTS, Attention, can_attend
from ..kernels.network.convolution import Convolution
from ..kernels.network.elementwise import MAX_LINKS, Elementwise
from ..kernels.network.functions import Function
from ..kernels.network.grid_sample import GridSample
from ..kernels.network.indexing import Gather, Scatter
from ..kernels.network.matrix_product import MatrixProduct
from ..kernels.network.operation import GENERAL
from ..kernels.network.pool import Pool
from ..kernels.network.range_check import RangeCheck, findings_for
from ..kernels.network.reduction import Reduction
from ..kernels.network.resize import Resize
from ..kernels.network.scans import Scan, TopK
from ..kernels.network.strided import OUTER_AXES, Strided, merged
from ..kernels.network.table import CONVOLUTION_VARIANTS
from ..kernels.network.typed import Combination
from ..kernels.network.window import Window
from ..kernels.network.winograd import WINOGRAD_VARIANTS, Winograd, winograd_pays
from ..kernels.primitive import COUNT, Step, rows_of
from ..kernels.variant import Operation, Variant
from ..plan import Constant
from ..tensor import Array, Shape, TensorSpec
from .builder import Builder, Names, moving
from .passes.copies import parts_of
from .passes.layouts import copied_order


def _last(axis: int, rank: int) -> Shape:
    return (*(each for each in range(rank) if each != axis), axis)


def _fit_halves(weights: Array, scales: Array) -> bool:
    """Neither overflowing, nor all so small that few of their digits would be left."""
    axes = (1, 2, 3)
    largest = (np.maximum(weights.max(axes), -weights.min(axes)) * np.abs(scales)).max()
    return bool(2**-10 < largest < np.finfo(np.float16).max)


class _Lowering:
    def __init__(self, builder: Builder, node: str, graph: LayerGraph, given: Names, half_weights: bool) -> None:
        self._builder, self._device = builder, builder.device
        self._node, self._nodes = node, (node,)
        self._half_weights = half_weights
        self._graph = graph
        self._located = {
            value: Location(given[name], Strided.dense(value.shape, dtype=value.spec.dtype))
            for name, value in graph.inputs.items()
        }
        # All counted rows have one count: that of some inputs, or one that a layer writes.
        self._count = next((given[rows_of(name)] for name in graph.inputs if rows_of(name) in given), None)
        # The buffers of the joins and the outputs that layers write straight into, and of a count that one writes.
        self.names: dict[str, str] = {}
        # The buffer in which each assertion leaves what it finds.
        self._findings: dict[Value, str] = {}
        self._layer = ""
        self._checked_by: tuple[str, ...] = ()

    def _new(self, spec: TensorSpec, order: Sequence[int] | None = None) -> Location:
        spec.require_within_limits(f"The result of {self._layer!r}")
        layout = Strided.dense(spec.shape, order, spec.dtype)
        return Location(self._builder.new_buffer(self._node, layout.buffer), layout)

    def _target(self, value: Value) -> Location:
        if value not in self._graph.locations:
            return self._new(value.spec, self._graph.orders[value])
        name, layout = self._graph.locations[value]
        if name not in self.names:
            self.names[name] = self._new(layout.buffer).buffer
        return Location(self.names[name], layout)

    def _add(
        self,
        operation: Operation,
        reads: Sequence[str | None],
        target: Location,
        variants: tuple[Variant[Any], ...] = GENERAL,
        assertion: Asserting | None = None,
    ) -> None:
        buffers = tuple(reads), (target.buffer,)
        step = Step(operation, variants, *buffers, self._nodes, self._layer, 0, assertion, self._checked_by)
        self._builder.steps.append(step)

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
        (buffer, source), dense = self._read(value, order), Strided.dense(value.shape, order, value.spec.dtype)
        if (view := source.transposed(order).view) == View.whole(dense.size):
            return Location(buffer, dense._replace(extent=source.extent))
        return Location(self._builder.laid_out(buffer, view, dense.dtype, self._nodes, self._layer), dense)

    def _running(self, value: Value, order: Shape) -> Location:
        """With the last of these axes side by side."""
        source = self._read(value, order)
        return source if source.layout.runs_along(order[-1]) else self._dense(value, order)

    def _chain(self, functions: tuple[Function, ...], sources: Sequence[Location], target: Location) -> None:
        source, *operands = (each.layout.broadcast(target.layout.shape) for each in sources)
        buffers = (each.buffer for each in sources[1:])
        reads = [sources[0].buffer, *(next(buffers) if each.has_tensor else None for each in functions)]
        operation = Elementwise(source, target.layout, functions, tuple(operands))
        self._add(operation, reads + [None] * (1 + MAX_LINKS - len(reads)), target)

    def _convolution(self, value: Value, layer: layers.Convolving, target: Location) -> None:
        given, weights, scales, biases, *added = value.inputs
        order = CHANNELS_LAST if layer.window else tuple(range(value.rank))
        # So few channels are read one at a time, wherever they lie.
        is_read_singly = layer.window and layer.groups == 1 and given.shape[1] < 4
        sources = [self._read(given, order) if is_read_singly else self._running(given, order)]
        sources += [self._running(each, order) for each in added]
        images = [each.layout.transposed(order) for each in (target, *sources)]
        if layer.window is None:
            rows = merged([each.leading() for each in images])
            if rows[0].shape[3:]:
                raise invalid(
                    None, f"{self._layer!r} cannot run: its rows lie along over 3 axes that cannot be merged."
                )
            lacking = 3 - len(rows[0].shape)
            images = [
                each._replace(shape=(*[1] * lacking, *row.shape, each.shape[-1]), steps=(*[0] * lacking, *row.steps, 1))
                for each, row in zip(images, rows, strict=True)
            ]
        window, residual = layer.window or Window(), images[2] if added else None
        direct = Convolution(images[1], images[0], window, layer.groups, layer.epilogue, residual)
        operation: Convolution | Winograd = direct
        variants: tuple[Variant[Any], ...] = CONVOLUTION_VARIANTS
        form: object = "packed", layer.groups
        if winograd_pays(direct, self._device):
            operation = Winograd(images[1], images[0], window, layer.epilogue, residual)
            variants, form = WINOGRAD_VARIANTS, "transformed"
        elif self._half_weights and not direct.is_depthwise and _fit_halves(weights.known, scales.known):
            operation, form = replace(direct, half_weights=True), ("halves", layer.groups)
        packed = self._constant(
            form,
            [weights, scales, biases],
            operation.packed_spec,
            lambda: operation.packed(weights.known * scales.known[:, None, None, None], biases.known),
        )
        self._add(operation, [sources[0].buffer, packed, sources[1].buffer if added else None], target, variants)

    def _product(self, left: Location, right: Value, target: Location) -> None:
        other, batch = self._running(right, tuple(range(right.rank))), target.layout.shape[:-2]
        layouts = (each.layout.broadcast((*batch, *each.layout.shape[-2:])) for each in (left, other))
        self._add(MatrixProduct(next(layouts), next(layouts), target.layout), [left.buffer, other.buffer], target)

    def _attention(self, value: Value, layer: layers.Attending, target: Location) -> None:
        queries, keys, values, *biases = value.inputs
        spec = layers.Multiplying().infer(queries.spec, keys.spec)
        if can_attend(self._device, queries.shape[-1], values.shape[-1]):
            # On a CPU, neighbouring queries are a vector's lanes.
            turns = self._device.kind == "cpu"
            orders = [_last(each.rank - 2, each.rank) if turns and each.rank > 1 else None for each in biases]
            sources, batch = (
                [*map(self._read, (queries, keys, values)), *map(self._read, biases, orders)],
                value.shape[:-2],
            )
            left, middle, right = (each.layout.broadcast((*batch, *each.layout.shape[-2:])) for each in sources[:3])
            bias = sources[3].layout.broadcast((*batch, *spec.shape[-2:])) if biases else None
            operation = Attention(left, middle, right, bias, target.layout, layer.scale, self._half_weights)
            self._add(operation, [*(each.buffer for each in sources), None][:4], target, ATTENTION_VARIANTS)
            return
        scores, weights, scale = self._new(spec), self._new(spec), layer.scale
        self._product(self._read(queries), keys, scores)
        for added in biases:
            functions = Function("multiply", scale), Function("add", has_tensor=True)
            self._chain(functions, [scores, self._read(added)], biased := self._new(spec))
            scores, scale = biased, 1.0
        self._add(Reduction(scores.layout, weights.layout, "softmax", scale), [scores.buffer, None, None], weights)
        self._product(weights, values, target)

    def add(self, value: Value) -> None:
        layer, first, self._layer = value.layer, value.inputs[0], value.name or "cast"
        self._checked_by = tuple([self._findings[each] for each in value.inputs if each in self._findings])
        if isinstance(layer, layers.ViewLayer):
            source = self._read(first)
            if layer.view(source.layout) is None:
                source = self._dense(first, copied_order(value, source.layout))
            self._located[value] = Location(source.buffer, layer.view(source.layout) or source.layout)
            if isinstance(layer, Asserting):
                self._assertion(value, layer)
            return
        if isinstance(layer, typed_layers.Calling):
            self._call(value, layer)
            return
        self._located[value] = target = self._target(value)
        match layer:
            case layers.Convolving():
                self._convolution(value, layer, target)
            case layers.Chain():
                self._chain(layer.functions, self._operands(value, target), target)
            case layers.Sampling():
                source, grid = self._running(first, CHANNELS_LAST), self._dense(value.inputs[1], (0, 1, 2, 3))
                images = source.layout.transposed(CHANNELS_LAST), target.layout.transposed(CHANNELS_LAST)
                self._add(GridSample(*images, layer.sampler), [source.buffer, grid.buffer], target)
            case layers.Joining():
                for part, place in parts_of(value, target.layout):
                    source = self._read(part)
                    if source.buffer != target.buffer or source.layout.view != place.view:
                        self._add(*moving(*source, place), target)
            case layers.Pooling() | layers.Resizing():
                source = self._running(first, CHANNELS_LAST)
                images = source.layout.transposed(CHANNELS_LAST), target.layout.transposed(CHANNELS_LAST)
                if isinstance(layer, layers.Pooling):
                    self._add(Pool(*images, layer.window, layer.mode), [source.buffer], target)
                else:
                    self._add(Resize(*images), [source.buffer, self._read(value.inputs[1]).buffer], target)
            case layers.Reducing():
                source, turned = self._read(first), _last(layer.axis, value.rank)
                factors = [*map(self._whole, value.inputs[1:]), None, None][:2]
                operation = Reduction(
                    source.layout.transposed(turned), target.layout.transposed(turned), layer.mode, layer.number
                )
                self._add(operation, [source.buffer, *factors], target)
            case layers.Multiplying():
                self._product(self._read(first), value.inputs[1], target)
            case layers.Attending():
                self._attention(value, layer, target)
            case layers.Casting():
                conversion = Conversion(first.spec.dtype, layer.dtype, value.spec.size)
                self._add(conversion, [self._dense(first, self._graph.orders[value]).buffer], target, CAST_VARIANTS)
            case _:
                self._add(*self._typed(value, target), target)

    def _assertion(self, value: Value, layer: Asserting) -> None:
        source = self._read(value)
        if len(source.layout.view.axes) > OUTER_AXES:
            source = self._dense(value, tuple(range(value.rank)))
        target = self._new(findings_for(value.spec.size))
        self._findings[value] = target.buffer
        operation = RangeCheck(source.layout, target.layout, layer.domain, layer.rows)
        self._add(operation, [source.buffer, layer.rows and self._count], target, assertion=layer)

    def _operands(self, value: Value, target: Location) -> list[Location]:
        """A constant one lies as the target does."""
        spare = [value.rank - each.rank for each in value.inputs]
        orders = [[axis - less for axis in target.layout.order if axis >= less] for less in spare]
        return list(map(self._read, value.inputs, orders))

    def _rows(self, value: Value) -> str:
        """A buffer that has it in row-major order."""
        return self._dense(value, tuple(range(value.rank))).buffer

    def _typed(self, value: Value, target: Location) -> tuple[Operation, list[str | None]]:
        first, written = value.inputs[0], target.layout
        match layer := value.layer:
            case typed_layers.Combining():
                operands = self._operands(value, target)
                left, *others = (each.layout.broadcast(value.shape) for each in operands)
                reads = [*(each.buffer for each in operands), None][:3]
                return Combination(left, written, layer.function, tuple(others)), reads
            case typed_layers.Gathering():
                # A constant table has the rows that are chosen outermost, so that each is read in one run.
                source = self._read(first, (*range(value.rank, first.rank), *range(value.rank)))
                tuples = self._read(value.inputs[1])
                table, indices = (
                    each.layout.broadcast(value.shape + each.layout.shape[value.rank :]) for each in (source, tuples)
                )
                return Gather(table, indices, written), [source.buffer, tuples.buffer]
            case typed_layers.Scattering():
                operation = Scatter(written, written, value.inputs[1].shape[0], layer.function)
                return operation, list(map(self._rows, value.inputs))
        assert isinstance(layer, typed_layers.Scanning | typed_layers.Ranking)
        source, turned = self._read(first), _last(layer.axis, value.rank)
        rows = source.layout.transposed(turned), written.transposed(turned)
        if isinstance(layer, typed_layers.Ranking):
            return TopK(*rows, layer.takes_least), [source.buffer]
        return Scan(*rows, layer.function, layer.gives), [source.buffer]

    def _call(self, value: Value, layer: typed_layers.Calling) -> None:
        steps = layer.primitive.lower(layer.params, layer.named(*(each.spec for each in value.inputs)))
        assert isinstance(steps, list)
        steps = [step._replace(layer=self._layer, checked_by=self._checked_by) for step in steps]
        given = dict(zip(layer.ports, map(self._rows, value.inputs), strict=True))
        names = self._builder.add_primitive(self._node, steps, given)
        layout = Strided.dense(value.shape, dtype=value.spec.dtype)
        self._located[value] = Location(names[layer.primitive.outputs[0]], layout)
        if COUNT in names:
            self._count = self.names[COUNT] = names[COUNT]

    def _whole(self, value: Value) -> str:
        """A constant with all of its elements, in their order."""
        return self._constant("whole", [value], value.spec, lambda: np.ascontiguousarray(value.known))

    def add_output(self, name: str, value: Value) -> None:
        whole = Strided.dense(value.shape)
        buffer, layout = Location(self._whole(value), whole) if value.is_constant else self._read(value)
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
