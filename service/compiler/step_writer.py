"""Writes a network's steps, and knows where each value lies. Where a kernel cannot take one so, it gets a copy."""

from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Any

import numpy as np

from ..graph.values import LayerGraph, Location, Value
from ..kernels.copy.view import View
from ..kernels.network.elementwise import Elementwise
from ..kernels.network.functions import Function
from ..kernels.network.operation import GENERAL, SingleKernel
from ..kernels.network.strided import OUTER_AXES, Strided
from ..kernels.primitive import Step
from ..kernels.variant import Operation, Variant
from ..plan import Constant
from ..tensor import Array, Shape, TensorSpec
from .builder import Builder, Names

Variants = tuple[Variant[Any], ...]

# Neighbouring elements, from which on the element-wise kernel moves whole vectors.
_LEAST_RUN = 16


def axis_last(axis: int, rank: int) -> Shape:
    return (*(each for each in range(rank) if each != axis), axis)


class StepWriter:
    def __init__(self, builder: Builder, node: str, graph: LayerGraph, given: Names, half_weights: bool) -> None:
        self.builder, self.device = builder, builder.device
        self.node, self.nodes = node, (node,)
        self.half_weights = half_weights
        self.graph = graph
        self.located = {value: Location(given[name], value.layout()) for name, value in graph.inputs.items()}
        # The buffers of the joins and the outputs that layers write straight into.
        self.names: dict[str, str] = {}
        # The buffer that holds a view with no gaps.
        self._moved: dict[tuple[str, View], str] = {}
        self.layer = ""
        self.checked_by: tuple[str, ...] = ()

    def new(self, spec: TensorSpec, order: Sequence[int] | None = None) -> Location:
        layout = Strided.dense(spec.shape, order, spec.dtype)
        return Location(self.builder.new_buffer(self.node, layout.buffer), layout)

    def target(self, value: Value) -> Location:
        if value not in self.graph.locations:
            return self.new(value.spec, self.graph.orders[value])
        name, layout = self.graph.locations[value]
        if name not in self.names:
            self.names[name] = self.builder.new_buffer(self.node, layout.buffer)
        return Location(self.names[name], layout)

    def step(self, operation: Operation, reads: tuple[str | None, ...], target: Location, variants: Variants) -> None:
        step = Step(operation, variants, reads, (target.buffer,), self.nodes, self.layer, checked_by=self.checked_by)
        self.builder.steps.append(step)

    def add(self, operation: SingleKernel, target: Location, *sources: Location, variants: Variants = GENERAL) -> None:
        self.step(operation, operation.bound(*[each.buffer for each in sources]), target, variants)

    def constant(self, form: object, values: Sequence[Value], spec: TensorSpec, make: Callable[[], Array]) -> str:
        key = sha256(repr(form).encode() + b"".join([value.key for value in values])).digest()
        return self.builder.constant(self.node, Constant(key, spec, make))

    def read(self, value: Value, order: Sequence[int] | None = None) -> Location:
        """As it lies. A constant lies in this order, and what it only repeats is stored once."""
        if value.array is None:
            return self.located[value]
        array = value.array[tuple(slice(None if step else 1) for step in value.array.strides)]
        order = tuple(range(value.rank) if order is None else order)
        name = self.constant(
            (order, array.shape), [value], TensorSpec(value.spec.dtype, (array.size,)), lambda: array.transpose(order)
        )
        return Location(name, Strided.dense(array.shape, order, value.spec.dtype).broadcast(value.shape))

    def dense(self, value: Value, order: Shape) -> Location:
        """From the start of a buffer, with no gaps."""
        (buffer, source), dense = self.read(value, order), value.layout(order)
        if (view := source.transposed(order).view) == View.whole(dense.size):
            return Location(buffer, dense._replace(extent=source.extent))
        length, step = view.axes[-1]
        if dense.dtype == "float32" and step == 1 and length >= _LEAST_RUN and 1 < len(view.axes) <= OUTER_AXES + 1:
            # Unlike a plain copy, this kernel takes halves and can be a part of a sequence.
            if (buffer, view) not in self._moved:
                self.chain((), [Location(buffer, source)], moved := self.new(value.spec, order))
                self._moved[buffer, view] = moved.buffer
            return Location(self._moved[buffer, view], dense)
        return Location(self.builder.laid_out(buffer, view, dense.dtype, self.nodes, self.layer), dense)

    def rows(self, value: Value) -> Location:
        return self.dense(value, tuple(range(value.rank)))

    def running(self, value: Value, order: Shape) -> Location:
        """With the last of these axes side by side."""
        source = self.read(value, order)
        return source if source.layout.runs_along(order[-1]) else self.dense(value, order)

    def chain(self, functions: tuple[Function, ...], sources: Sequence[Location], target: Location) -> None:
        source, *operands = (each.layout.broadcast(target.layout.shape) for each in sources)
        self.add(Elementwise(source, target.layout, functions, tuple(operands)), target, *sources)

    def operands(self, value: Value, target: Location) -> list[Location]:
        """A constant one lies as the target does."""
        spare = [value.rank - each.rank for each in value.inputs]
        orders = [[axis - less for axis in target.layout.order if axis >= less] for less in spare]
        return list(map(self.read, value.inputs, orders))

    def whole(self, value: Value) -> Location:
        """A constant with all of its elements, in their order."""
        name = self.constant("whole", [value], value.spec, lambda: np.ascontiguousarray(value.known))
        return Location(name, value.layout())
