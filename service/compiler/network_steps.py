"""From a network's layers to steps."""

from ..graph import fused_layers, layers, typed_layers
from ..graph.layers import CHANNELS_LAST
from ..graph.values import LayerGraph, Location, Value
from ..kernels.conversion import CAST_VARIANTS, Conversion
from ..kernels.network.assembly import MAX_PARTS, Assembly
from ..kernels.network.deformable_attention import DeformableAttention
from ..kernels.network.grid_sample import GridSample
from ..kernels.network.indexing import Gather, Scatter
from ..kernels.network.normalisation import REDUCTION_VARIANTS
from ..kernels.network.operation import GENERAL
from ..kernels.network.pool import Pool
from ..kernels.network.range_check import RangeCheck, findings_for
from ..kernels.network.rearrangement import Rearrangement
from ..kernels.network.reduction import Reduction
from ..kernels.network.resize import Resize
from ..kernels.network.scans import Scan, TopK
from ..kernels.network.strided import OUTER_AXES, Strided, merged
from ..kernels.network.typed import Combination
from ..kernels.primitive import COUNT, rows_of
from .attention_steps import add_attention, add_product
from .builder import Builder, Names, moving
from .convolution_steps import add_convolution
from .fused_steps import add_cascade, add_gate, add_rotation
from .passes.copies import parts_of
from .step_writer import StepWriter, axis_last


class _Lowering:
    def __init__(self, steps: StepWriter, given: Names) -> None:
        self._steps = steps
        # All inputs that have counted rows have one count.
        self._count = next((given[rows_of(name)] for name in steps.graph.inputs if rows_of(name) in given), None)
        # The buffer of the count that each primitive writes.
        self._written_counts: dict[Value, str] = {}
        # The buffers in which assertions leave what they find, for the values that they check and any views of those.
        self._findings: dict[Value, tuple[str, ...]] = {}

    def _join(self, value: Value, target: Location) -> None:
        steps = self._steps
        together: list[tuple[Location, Strided]] = []
        for part, place in parts_of(value, target.layout):
            # A reshape that needed a copy needs none if the place can take the shape of its source.
            is_copied = isinstance(part.layer, layers.Reshaping) and part in steps.graph.orders
            finer = place.reshaped(part.inputs[0].shape) if is_copied else None
            if finer and len(merged([steps.read(part.inputs[0]).layout, finer])[0].shape) <= OUTER_AXES + 1:
                part, place = part.inputs[0], finer
            buffer, layout = source = steps.read(part)
            if buffer == target.buffer and (layout == place or layout.view == place.view):
                continue
            # Turning a large tensor takes the tiles of the element-wise kernel.
            is_level = layout.size < 2**14 or abs(merged([layout, place])[1].steps[-1]) <= MAX_PARTS
            if layout.dtype == "float32" and is_level and buffer != target.buffer:
                together.append((source, place))
            else:
                steps.add(moving(layout, place), target, source)
        for start in range(0, len(together), MAX_PARTS):
            sources, places = zip(*together[start : start + MAX_PARTS], strict=True)
            first, *others = (each.layout for each in sources)
            operation = Assembly(first, places[0], tuple(others), places[1:]) if others else moving(first, places[0])
            steps.add(operation, target, *sources)

    def add(self, value: Value) -> None:
        steps = self._steps
        layer, first, steps.layer = value.layer, value.inputs[0], value.name or "cast"
        steps.checked_by = tuple([name for each in value.inputs for name in self._findings.get(each, ())])
        if isinstance(layer, layers.ViewLayer):
            source = steps.read(first)
            if (layout := layer.view(source.layout)) is None:
                source = steps.dense(first, steps.graph.orders.get(value, tuple(range(first.rank))))
            steps.located[value] = Location(source.buffer, layout or layer.view(source.layout) or source.layout)
            self._findings[value] = steps.checked_by
            if isinstance(layer, typed_layers.Asserting):
                self._assertion(value, layer)
        elif isinstance(layer, typed_layers.Calling):
            self._call(value, layer)
        elif isinstance(layer, typed_layers.Counting):
            steps.located[value] = Location(self._written_counts[first], value.layout())
        else:
            steps.located[value] = target = steps.target(value)
            self._compute(value, target)

    def _compute(self, value: Value, target: Location) -> None:
        steps = self._steps
        first, written = value.inputs[0], target.layout
        match layer := value.layer:
            case layers.Convolving():
                add_convolution(steps, value, layer, target)
            case layers.Chain():
                steps.chain(layer.functions, steps.operands(value, target), target)
            case layers.Joining():
                self._join(value, target)
            case layers.Pooling() | layers.Resizing() | layers.Sampling():
                source = steps.running(first, CHANNELS_LAST)
                images = source.layout.transposed(CHANNELS_LAST), written.transposed(CHANNELS_LAST)
                if isinstance(layer, layers.Pooling):
                    steps.add(Pool(*images, layer.window, layer.mode), target, source)
                elif isinstance(layer, layers.Resizing):
                    steps.add(Resize(*images), target, source, steps.read(value.inputs[1]))
                else:
                    steps.add(GridSample(*images, layer.sampler), target, source, steps.rows(value.inputs[1]))
            case layers.Reducing() | typed_layers.Scanning() | typed_layers.Ranking():
                source, turned = steps.read(first), axis_last(layer.axis, value.rank)
                rows = source.layout.transposed(turned), written.transposed(turned)
                if isinstance(layer, layers.Reducing):
                    factors = map(steps.whole, value.inputs[1:])
                    steps.add(
                        Reduction(*rows, layer.mode, layer.number),
                        target,
                        source,
                        *factors,
                        variants=REDUCTION_VARIANTS,
                    )
                elif isinstance(layer, typed_layers.Scanning):
                    steps.add(Scan(*rows, layer.function, layer.gives), target, source)
                else:
                    steps.add(TopK(*rows, layer.takes_least), target, source)
            case layers.Multiplying():
                add_product(steps, steps.read(first), value.inputs[1], target)
            case layers.Attending():
                add_attention(steps, value, layer, target)
            case fused_layers.Rotating():
                add_rotation(steps, value, layer, target)
            case fused_layers.Rearranging():
                source = steps.running(first, (0, 1))
                steps.add(Rearrangement(source.layout, written), target, source, steps.whole(value.inputs[1]))
            case fused_layers.Gating():
                add_gate(steps, value, layer, target)
            case fused_layers.AttendingDeformably():
                levels = [
                    steps.read(each) if place % 2 else steps.running(each, (0, 2, 3, 1, 4))
                    for place, each in enumerate(value.inputs[1:])
                ]
                weights, layouts = steps.read(first), tuple(each.layout for each in levels)
                steps.add(DeformableAttention(weights.layout, written, layouts), target, weights, *levels)
            case fused_layers.PoolingInCascade():
                add_cascade(steps, steps.running(first, CHANNELS_LAST), layer, target)
            case layers.Casting():
                conversion = Conversion(first.spec.dtype, layer.dtype, value.spec.size)
                steps.step(conversion, (steps.dense(first, steps.graph.orders[value]).buffer,), target, CAST_VARIANTS)
            case typed_layers.Combining():
                operands = steps.operands(value, target)
                left, *others = (each.layout.broadcast(value.shape) for each in operands)
                steps.add(Combination(left, written, layer.function, tuple(others)), target, *operands)
            case typed_layers.Gathering():
                # A constant table has the rows that are chosen outermost, so that each is read in one run.
                outermost = (*range(value.rank, first.rank), *range(value.rank))
                sources = steps.read(first, outermost), steps.read(value.inputs[1])
                table, tuples = (each.broadcast(value.shape + each.shape[value.rank :]) for _, each in sources)
                steps.add(Gather(table, written, tuples), target, *sources)
            case _:
                assert isinstance(layer, typed_layers.Scattering)
                scatter = Scatter(written, written, value.inputs[1].shape[0], layer.function)
                steps.add(scatter, target, *map(steps.rows, value.inputs))

    def _assertion(self, value: Value, layer: typed_layers.Asserting) -> None:
        steps = self._steps
        source = steps.read(value)
        if len(source.layout.view.axes) > OUTER_AXES:
            source = steps.rows(value)
        target = steps.new(findings_for(value.spec.size))
        self._findings[value] += (target.buffer,)
        operation = RangeCheck(source.layout, target.layout, layer.domain, layer.rows)
        steps.step(operation, (source.buffer, layer.rows and self._count), target, GENERAL)
        steps.builder.steps[-1] = steps.builder.steps[-1]._replace(assertion=layer)

    def _call(self, value: Value, layer: typed_layers.Calling) -> None:
        steps = self._steps
        called = layer.primitive.lower(layer.params, layer.named(*(each.spec for each in value.inputs)))
        assert isinstance(called, list)
        called = [step._replace(layer=steps.layer, checked_by=steps.checked_by) for step in called]
        given = {port: steps.rows(each).buffer for port, each in zip(layer.ports, value.inputs, strict=True)}
        names = steps.builder.add_primitive(steps.node, called, given)
        steps.located[value] = Location(names[layer.primitive.outputs[0]], value.layout())
        if COUNT in names:
            self._written_counts[value] = names[COUNT]

    def add_output(self, name: str, value: Value) -> None:
        steps = self._steps
        buffer, layout = steps.whole(value) if value.is_constant else steps.read(value)
        if buffer != steps.names.get(name):
            steps.names[name] = steps.builder.copy(buffer, layout.view, value.spec.dtype, steps.nodes, name)


def add_layers(builder: Builder, node: str, graph: LayerGraph, given: Names, half_weights: bool) -> Names:
    """Of a graph whose layouts are chosen."""
    steps = StepWriter(builder, node, graph, given, half_weights)
    lowering = _Lowering(steps, given)
    for value in graph.layers():
        lowering.add(value)
    for name, value in graph.outputs.items():
        if value.spec.size:
            lowering.add_output(name, value)
    return steps.names
