"""Has the device check the indices and the divisors that the graph does not prove to be allowed."""

from collections.abc import Collection

from ...graph.bounds import bounds_of
from ...graph.counted_rows import row_layouts
from ...graph.expressions import number_like, where
from ...graph.layers import Casting, Joining, Reshaping, ViewLayer
from ...graph.padding import in_use
from ...graph.typed_layers import Asserting
from ...graph.values import Layer, LayerGraph, Precondition, Readers, Value


def _unproven(graph: LayerGraph) -> dict[Value, Precondition]:
    """Constants were checked as the file was translated."""
    open_ones = {
        value: found
        for value in graph.layers()
        if value.layer
        and (found := value.layer.precondition(*[each.spec for each in value.inputs]))
        and not value.inputs[found.place].is_constant
    }
    bounds = bounds_of(value.inputs[place] for value, (place, _) in open_ones.items())
    return {
        value: found
        for value, found in open_ones.items()
        if not found.domain.allows(*bounds[value.inputs[found.place]]).all()
    }


def _input_behind(value: Value) -> tuple[str | None, bool]:
    """The network's input that a value only shows in another form, and whether its elements are in the same order."""
    is_in_order = True
    while value.layer:
        # ScatterElements joins its indices with constant ones for the other axes.
        variables = [each for each in value.inputs if not each.is_constant]
        if len(variables) != 1 or not isinstance(value.layer, ViewLayer | Casting | Joining):
            return None, False
        is_in_order &= isinstance(value.layer, Reshaping | Casting)
        (value,) = variables
    return value.name, is_in_order


def add_assertions(graph: LayerGraph, counted_inputs: Collection[str]) -> LayerGraph:
    """It comes before the other passes, through whose layers counted rows are not followed."""
    if not (unproven := _unproven(graph)):
        return graph
    rows = row_layouts(graph, counted_inputs)

    def rule(original: Value, value: Value, readers: Readers) -> Value | None:
        if original not in unproven:
            return None
        place, domain = unproven[original]
        operand, inputs = original.inputs[place], list(value.inputs)
        layer = Asserting(domain, f"{value.operator} {value.name!r}", *_input_behind(operand), rows.get(operand))
        if lengths := graph.lengths.get(operand):
            allowed = number_like(operand, 1 if domain.excludes else 0)
            inputs[place] = where(in_use(lengths), inputs[place], allowed)
        inputs[place] = Value(operand.spec, layer, (inputs[place],), f"{value.name} (check)")
        return value.computed_by(value.layer, tuple(inputs))

    return graph.rewritten_by_original(Layer, rule)
