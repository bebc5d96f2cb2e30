"""A network as a node of a graph."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, reduce

from ..errors import clipped, invalid
from ..graph.budget import limited
from ..graph.counted_rows import MixedRowsError, counted_outputs
from ..graph.expressions import cast, filled, join, reshape, transpose
from ..graph.layers import CHANNELS_FIRST
from ..graph.nodes import Node
from ..graph.onnx.file import OnnxFile, Port
from ..graph.onnx.parts import Cut, Part, counts_of_outputs, outline_of, part_of
from ..graph.onnx.regions import with_regions
from ..graph.onnx.translation import Folds, Translation, evaluate, unsupported
from ..graph.unchosen_model import ModelParameters, ModelPrimitive
from ..graph.values import LayerGraph, Value
from ..kernels.primitive import Input, Specs, Types, rows_of
from ..plan import COUNT_SPEC
from ..tensor import Shape, TensorSpec
from .builder import Builder, Names
from .network_steps import add_layers
from .passes.assertions import add_assertions
from .passes.attention import recognise_attention
from .passes.blocks import recognise_deformable_attention, recognise_gates_and_pyramids
from .passes.branches import merge_branches, shrink_pointwise
from .passes.channels import order_channels
from .passes.copies import nest_joins, rejoin_slices, remove_copies
from .passes.fusion import fuse
from .passes.groups import widen_groups
from .passes.layouts import choose_layouts
from .passes.levels import recognise_quantisation
from .passes.padding import remove_marks
from .passes.patches import gather_patches
from .passes.patterns import recognise_patterns
from .passes.positions import fold_positions
from .passes.repeats import inline_chains, merge_repeats
from .passes.rotations import recognise_rotations
from .passes.rows import rearrange_rows
from .passes.siblings import merge_siblings
from .passes.views import simplify_views
from .passes.weights import fold_into_weights

# Constants are folded before these, as the file is translated, and memory is planned after them, for the whole graph.
PASSES: tuple[Callable[[LayerGraph], LayerGraph], ...] = (
    remove_marks,
    recognise_quantisation,
    recognise_patterns,
    recognise_attention,
    recognise_rotations,
    recognise_deformable_attention,
    gather_patches,
    fold_into_weights,
    merge_branches,
    simplify_views,
    rearrange_rows,
    order_channels,
    merge_repeats,
    widen_groups,
    fuse,
    recognise_gates_and_pyramids,
    shrink_pointwise,
    inline_chains,
    merge_siblings,
    fold_positions,
    rejoin_slices,
    nest_joins,
    choose_layouts,
    remove_copies,
)


def free_shape(port: Port) -> Shape | None:
    return None if port.shape is None else tuple(each if isinstance(each, int) else -1 for each in port.shape)


def fits(shape: Shape, wanted: Sequence[int]) -> bool:
    """A wanted length of -1 is free."""
    return len(wanted) == len(shape) and all(want in (-1, has) for want, has in zip(wanted, shape, strict=True))


@contextmanager
def _refusing_mixed_rows(counted: Collection[str]) -> Iterator[None]:
    try:
        yield
    except MixedRowsError as error:
        name, cause = min(counted), f"{str(error)!r} does not keep its rows apart, first and in order"
        raise invalid(f"inputs.{name}", f"The length of {name} depends on the data, but {cause}.") from None


class Network(ModelPrimitive):
    summary = "An ONNX network."
    variants = ()
    size_field = "inputs"

    def __init__(self, name: str, file: OnnxFile, precision: str = "model") -> None:
        self.precision = precision
        self.name = name
        self.file = file
        self.inputs = tuple(
            Input(name, "", (port.dtype,), True, port.dtype, free_shape(port)) for name, port in file.inputs.items()
        )
        self.outputs = tuple(file.outputs)
        self.edges = 64 + len(file.nodes)
        self.unsupported = unsupported(file)
        self.weight_bytes = file.weight_bytes
        self._folds: Folds = {}
        # Inferring and lowering each need the layers.
        self._last_part: tuple[object, Part] | None = None
        self._last_outline: tuple[object, LayerGraph] | None = None

    def require_supported(self) -> None:
        if self.unsupported:
            needs = clipped("; ".join(self.unsupported), 2000)
            raise invalid(None, f"The model needs operators that are not supported: {needs}.")

    @cached_property
    def recognised(self) -> OnnxFile:
        """The file, with one node for each stretch that a primitive does."""
        self.require_supported()
        with limited(self.weight_bytes):
            return with_regions(self.file, evaluate)

    def part(self, params: ModelParameters, specs: Specs) -> Part:
        """As far as it can be planned before it runs. For most networks that is the whole."""
        key, last = (params.layout, *specs.items()), self._last_part
        if last is None or last[0] != key:
            self._last_part = last = key, self._translated(params, specs)
        return last[1]

    def layers(self, params: ModelParameters, specs: Specs) -> LayerGraph:
        """All of them, to learn what it gives. If it is cut, they rest on guesses at what is read back."""
        key, last = (params.layout, *specs.items()), self._last_outline
        if last is None or last[0] != key:
            if (part := self.part(params, specs)).cut is None:
                return part.graph
            translation, inputs = self._begun(params, specs)
            with limited(self.weight_bytes):
                self._last_outline = last = key, outline_of(self.file, translation, inputs, self._folds.copy())
        return last[1]

    def _begun(self, params: ModelParameters, specs: Specs) -> tuple[Translation, dict[str, Value]]:
        file, inputs = self.recognised, {name: Value(TensorSpec(*spec), name=name) for name, spec in specs.items()}
        turned = {name for name, value in inputs.items() if params.layout == "nhwc" and value.rank == 4}
        own = inputs | {name: transpose(inputs[name], CHANNELS_FIRST) for name in turned}
        self._require_as_declared({name: value.shape for name, value in own.items()})
        return Translation.of(file, own), inputs

    def _translated(self, params: ModelParameters, specs: Specs) -> Part:
        # A copy, since other threads may be translating too.
        folds, begun = self._folds.copy(), self._begun(params, specs)
        with limited(self.weight_bytes):
            part = part_of(self.file, *begun, 0, folds)
        self._folds = folds
        return part

    def _require_as_declared(self, shapes: dict[str, Shape]) -> None:
        for name, shape in shapes.items():
            if (wanted := self.ports[name].shape) is not None and not fits(shape, wanted):
                free = ", where -1 is free" * (-1 in wanted)
                message = f"{name} has shape {list(shape)}, but the model takes {list(wanted)}{free}."
                raise invalid(f"inputs.{name}", message)

    def check(self, params: ModelParameters, dtypes: Types) -> Types:
        return {name: port.dtype for name, port in self.file.outputs.items()}

    def infer(self, params: ModelParameters, specs: Specs) -> Specs:
        return {name: value.spec for name, value in self.layers(params, specs).outputs.items()}

    def build(self, builder: Builder, node: Node, part: Part, given: Names) -> Names:
        """Gives the buffers of the part's outputs that are not empty, and of their counts, by `rows_of`."""
        params, counted = node.params, [name for name in part.graph.inputs if rows_of(name) in given]
        assert isinstance(params, ModelParameters)
        rows = {} if part.cut else counts_of_outputs(part.graph)
        # Outputs with equal counts share the buffer of one of them.
        owners = {count: rows_of(name) for name, count in rows.items()}
        notices = filled((1,), 0, "uint32")
        counts = {name: join([cast(reshape(each, (1,)), "uint32"), notices], 0) for each, name in owners.items()}
        graph = part.graph
        if counts:
            graph = LayerGraph(graph.inputs, {**graph.outputs, **counts})
            graph.lengths, graph.varying = part.graph.lengths, part.graph.varying
        with _refusing_mixed_rows(counted), limited(self.weight_bytes):
            if counted and graph.varying:
                raise MixedRowsError(graph.varying)
            graph = reduce(lambda graph, improve: improve(graph), PASSES, add_assertions(graph, counted))
            names = add_layers(builder, node.name, graph, given, (params.precision or self.precision) == "float16")
        for name in counts:
            builder.buffers[names[name]] = COUNT_SPEC
        return {**names, **{rows_of(name): names[owners[count]] for name, count in rows.items()}}

    def row_inputs(self, params: ModelParameters, specs: Specs) -> Collection[str]:
        return [name for name in specs if specs[name].shape and (self.ports[name].shape or (-1,))[0] == -1] or specs

    def counted_outputs(self, params: ModelParameters, specs: Specs, counted: Collection[str]) -> Collection[str]:
        """The outputs that have the count of these inputs."""
        with _refusing_mixed_rows(counted):
            return counted_outputs(self.layers(params, specs), counted)


class ResumedNetwork(Network):
    """What follows a cut, for one set of answers. Its inputs are the values that the cut has kept."""

    def __init__(self, network: Network, cut: Cut, answers: Sequence[bytes]) -> None:
        vars(self).update(
            {name: vars(network)[name] for name in ("name", "file", "precision", "outputs", "weight_bytes")}
        )
        self.inputs = tuple(Input(name, "") for name in cut.inputs)
        self._last_part = None
        self._cut, self._answers = cut, answers

    def _translated(self, params: ModelParameters, specs: Specs) -> Part:
        with limited(self.weight_bytes):
            return part_of(self.file, self._cut.answered(self._answers), self._cut.inputs, self._cut.number, {})
