"""From a graph and its inputs' shapes to a program.

Data movement is put off for as long as possible: a value stays a view of some buffer, which later views compose with,
until a kernel or the reply needs it laid out.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..errors import ServiceError, invalid
from ..graph.nodes import Graph, Node, SingleNode
from ..graph.onnx.parts import Cut, Part
from ..graph.unchosen_model import ModelParameters
from ..kernels.copy.view import View
from ..kernels.primitive import COUNT, Primitive, Specs, Step, Views, rows_of
from ..plan import ANY_DEVICE, Constant, DeviceTraits
from ..tensor import TensorSpec
from .builder import Builder, Names
from .expansions import with_expansions
from .half_storage import with_half_storage
from .merge_gathers import merge_gathers
from .network import Network, fits
from .program import Output, Program, Typed
from .remainder import Rest


class _Value(NamedTuple):
    spec: TensorSpec
    buffer: str
    # None where the buffer holds the value as it is.
    view: View | None = None
    # The nodes whose work waits in the view.
    pending: tuple[str, ...] = ()


class _Lowering:
    def __init__(self, builder: Builder, fuses: bool, outlines: bool) -> None:
        self._builder = builder
        self._fuses, self._outlines = fuses, outlines
        # Of the last node, if that is a network that cannot be planned to its end.
        self.cut: Cut | None = None
        self.values = {name: _Value(spec, name) for name, spec in builder.buffers.items()}
        # For each value whose length depends on the data, the buffer with its count; and the node that writes that.
        self.rows: dict[str, str] = {}
        self.counters: dict[str, str] = {}

    def add(self, node: Node) -> Specs:
        specs = {name: self.values[value].spec for name, value in node.reads.items()}
        if isinstance(node.primitive, Network):
            self._add_network(node, node.primitive, specs)
            return specs
        outputs = node.primitive.output_specs(node.params, specs)
        rows = self._rows_taken(node, specs)
        source = self._lowered(node, specs) if any(spec.size for spec in outputs.values()) else {}
        if isinstance(source, _Value):
            values = {name: source._replace(spec=spec) for name, spec in outputs.items()}
        else:
            values = {
                name: _Value(spec, source.get(name) or self._builder.new_buffer(node.name, spec))
                for name, spec in outputs.items()
            }
            if COUNT in source:
                rows = source[COUNT]
                self.counters[rows] = node.name
        for name, value in values.items():
            self.values[node.values[name]] = value if self._fuses else _Value(value.spec, self.laid_out(value))
            if rows and value.spec.shape[0]:
                self.rows[node.values[name]] = rows
        return specs

    def _add_network(self, node: Node, network: Network, specs: Specs) -> None:
        params = node.params
        assert isinstance(params, ModelParameters)
        network.output_dtypes(params, {name: spec.dtype for name, spec in specs.items()})
        part = Part(network.layers(params, specs)) if self._outlines else network.part(params, specs)
        rows, counted = (
            self._rows_taken(node, specs),
            [name for name, value in node.reads.items() if value in self.rows],
        )
        with_rows = network.counted_outputs(params, specs, counted) if rows and not part.cut else ()
        names, self.cut = network.build(self._builder, node, part, self._given(node)), part.cut
        for name, output in part.graph.outputs.items():
            value = f"{node.name}{name}" if part.cut else node.values[name]
            self.values[value] = _Value(
                output.spec, names.get(name) or self._builder.new_buffer(node.name, output.spec)
            )
            if count := names.get(rows_of(name)):
                self.rows[value], self.counters[count] = count, node.name
            elif rows and name in with_rows and output.shape[0]:
                self.rows[value] = rows

    def rest(self, graph: Graph, place: int) -> tuple[Rest, dict[str, str]]:
        """After the node at this place. With the value behind each output of the program that ends there."""
        cut = self.cut
        assert cut is not None
        node, later = graph.nodes[place], graph.nodes[place + 1 :]
        node = node._replace(reads={name: node.reads.get(name, f"{node.name}{name}") for name in cut.inputs})
        read = (*(value for each in (node, *later) for value in each.reads.values()), *graph.outputs.values())
        kept = {value: value for value in read if value in self.values and value not in graph.constants}
        left = Graph((node, *later), graph.outputs, graph.constants, {}, graph.primitive)
        rest = Rest(left, cut, tuple(kept), not self.rows.keys().isdisjoint(kept))
        return rest, kept | {name: f"{node.name}{name}" for name in cut.questions}

    def _lowered(self, node: Node, specs: Specs) -> Names | _Value:
        """The buffers that it writes, or the view that it takes."""
        if isinstance(lowered := node.primitive.lower(node.params, specs), Views):
            return self._viewed(node.name, self.values[node.reads[lowered.source]], lowered)
        return self._builder.add_primitive(node.name, lowered, self._given(node))

    def _given(self, node: Node) -> Names:
        names = {name: self.laid_out(self.values[read]) for name, read in node.reads.items()}
        return names | {rows_of(name): self.rows[read] for name, read in node.reads.items() if read in self.rows}

    def _rows_taken(self, node: Node, specs: Specs) -> str | None:
        """The one count that the inputs which the node takes row by row have, if any."""
        rows = {name: self.rows.get(value) for name, value in node.reads.items() if name not in node.primitive.tables}
        if not any(rows.values()):
            return None
        row_inputs = [name for name in rows if name in node.primitive.row_inputs(node.params, specs)]
        for name, count in rows.items():
            if count:
                cause = f"The length of {name} depends on the data, at node {self.counters[count]!r},"
                if name not in row_inputs:
                    raise invalid(f"inputs.{name}", f"{cause} so its rows must pass through whole and in order.")
                if other := next((each for each in row_inputs if rows[each] != count), None):
                    raise invalid(f"inputs.{other}", f"{cause} so {other} must have its rows from that node too.")
        return rows[row_inputs[0]]

    def _viewed(self, name: str, value: _Value, views: Views) -> _Value:
        for view in views.chain:
            composed = value.view and value.view.then(view)
            if composed:
                value = value._replace(view=composed, pending=tuple(dict.fromkeys((*value.pending, name))))
            else:
                value = _Value(value.spec, self.laid_out(value), view, (name,))
        if value.view is None:
            return value
        if self._fuses and value.view == View.whole(self._builder.buffers[value.buffer].nbytes // value.spec.width):
            return _Value(value.spec, value.buffer)
        return value._replace(pending=tuple(dict.fromkeys((*value.pending, name))))

    def laid_out(self, value: _Value) -> str:
        """The buffer that holds the value, contiguous."""
        if value.view is None:
            return value.buffer
        return self._builder.laid_out(value.buffer, value.view, value.spec.dtype, value.pending)


def lower(
    graph: Graph, specs: Specs, fuses: bool = True, device: DeviceTraits = ANY_DEVICE, outlines: bool = False
) -> Program:
    """Checks every node, needed or not. Unfused, each node that has a view to take has a launch.

    The program ends where a network is cut. If it `outlines` it goes on from guesses, and so is only to be looked at.
    """
    _require_as_declared(graph, specs)
    builder = Builder(specs, {name: Constant.of(array) for name, array in graph.constants.items()}, device)
    given, lowering, typed = set(builder.buffers), _Lowering(builder, fuses, outlines), []
    rest = None
    for place, node in enumerate(graph.nodes):
        try:
            typed.append(Typed(node, lowering.add(node)))
        except ServiceError as error:
            raise node.blamed(error) from None
        if lowering.cut:
            rest, ends = lowering.rest(graph, place)
            graph = graph._replace(nodes=graph.nodes[: place + 1], outputs=ends)
            break
    values = {name: lowering.values[value] for name, value in graph.outputs.items()}
    outputs = {
        name: Output(lowering.laid_out(value), value.spec, lowering.rows.get(graph.outputs[name]))
        for name, value in values.items()
    }

    results = {output.buffer: output.spec for output in outputs.values()}
    needed = {*results, *(output.rows for output in outputs.values() if output.rows)}
    steps = merge_gathers(list(_needed_steps(builder.steps, needed))[::-1])
    needed.update(name for step in steps for name in step.writes if name)
    read = {*graph.outputs.values(), *(graph.nodes[-1].values.values() if rest else ())}
    for node in reversed(graph.nodes):
        if not read.isdisjoint(node.values.values()):
            read.update(node.reads.values())
    live = {node.name for node in graph.nodes if not read.isdisjoint(node.values.values())}
    program = Program(
        {name: spec for name, spec in builder.buffers.items() if name in needed} | results,
        tuple(steps),
        tuple(name for name in specs if name in needed),
        {name: constant for name, constant in builder.constants.items() if name in needed},
        outputs,
        {name: node for name, node in lowering.counters.items() if name in needed},
        {name: step for step in steps if step.assertion for name in step.writes if name},
        tuple(typed),
        tuple(each for each in typed if each.node.name in live and given.intersection(each.node.reads.values())),
        tuple(node.name for node in graph.nodes if node.name not in live),
        rest,
    )
    return with_half_storage(program) if device.kind == "gpu" else with_expansions(program)


def outline(graph: Graph, specs: Specs) -> Program:
    """To describe a graph with no device. Where a guess does not fit, which is no fault, it ends at the first cut."""
    try:
        return lower(graph, specs, outlines=True)
    except ServiceError:
        return lower(graph, specs)


def lower_primitive(
    primitive: Primitive[Any], params: dict[str, Any], specs: Specs, device: DeviceTraits = ANY_DEVICE
) -> Program:
    return lower(SingleNode(primitive).graph(params, specs), specs, False, device)


def _needed_steps(steps: list[Step], needed: set[str]) -> Iterator[Step]:
    """From the last to the first, adding what they read to `needed`."""
    for step in reversed(steps):
        if not needed.isdisjoint(step.writes):
            needed.update(filter(None, step.reads), step.checked_by)
            yield step


def _require_as_declared(graph: Graph, specs: Specs) -> None:
    for name, (dtype, shape) in specs.items():
        if declared := graph.declared.get(name):
            if declared.dtype not in (None, dtype):
                raise invalid(f"inputs.{name}", f"{name} is {dtype}, but the pipeline takes {declared.dtype}.")
            if (wanted := declared.shape) is not None and not fits(shape, wanted):
                message = f"{name} has shape {list(shape)}, but the pipeline takes {list(wanted)}, where -1 is free."
                raise invalid(f"inputs.{name}", message)
