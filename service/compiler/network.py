"""A network as a node of a graph."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from ..errors import clipped, invalid
from ..graph.budget import limited
from ..graph.counted_rows import MixedRowsError, counted_outputs
from ..graph.expressions import transpose
from ..graph.layers import CHANNELS_FIRST
from ..graph.nodes import Node
from ..graph.onnx.file import OnnxFile, Port
from ..graph.onnx.translation import Folds, translate, unsupported
from ..graph.unchosen_model import ModelParameters, ModelPrimitive
from ..graph.values import LayerGraph, Value
from ..kernels.primitive import Input, Specs, Types, rows_of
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


_WITHOUT_NMS = "Export it without its suppression, which clserve does itself: for Ultralytics, without nms=True."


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
        self._last: tuple[object, LayerGraph] | None = None

    def require_supported(self) -> None:
        if self.unsupported:
            advice = f" {_WITHOUT_NMS}" * any(node.operator == "NonMaxSuppression" for node in self.file.nodes)
            needs = clipped("; ".join(self.unsupported), 2000)
            raise invalid(None, f"The model needs operators that are not supported: {needs}.{advice}")

    def layers(self, params: ModelParameters, specs: Specs) -> LayerGraph:
        key, last = (params.layout, *specs.items()), self._last
        if last is None or last[0] != key:
            self._last = last = key, self._translated(params, specs)
        return last[1]

    def _translated(self, params: ModelParameters, specs: Specs) -> LayerGraph:
        self.require_supported()
        inputs = {name: Value(TensorSpec(*spec), name=name) for name, spec in specs.items()}
        turned = {name for name, value in inputs.items() if params.layout == "nhwc" and value.rank == 4}
        own = inputs | {name: transpose(inputs[name], CHANNELS_FIRST) for name in turned}
        self._require_as_declared({name: value.shape for name, value in own.items()})
        # A copy, since other threads may be translating too.
        folds = self._folds.copy()
        with limited(self.weight_bytes):
            graph = LayerGraph(inputs, translate(self.file, own, folds))
        self._folds = folds
        try:
            counted_outputs(graph)
        except MixedRowsError as error:
            cause = f"{str(error)!r} needs the length of a NonMaxSuppression's result, which depends on the data."
            raise invalid(None, f"The model cannot run: {cause} {_WITHOUT_NMS}") from None
        return graph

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

    def build(self, builder: Builder, node: Node, specs: Specs, given: Names) -> Names:
        """Gives the buffers of its outputs that are not empty, and of any count that it writes."""
        params, counted = node.params, [name for name in specs if rows_of(name) in given]
        assert isinstance(params, ModelParameters)
        with _refusing_mixed_rows(counted):
            graph = add_assertions(self.layers(params, specs), counted)
        with limited(self.weight_bytes):
            graph = reduce(lambda graph, improve: improve(graph), PASSES, graph)
            return add_layers(builder, node.name, graph, given, (params.precision or self.precision) == "float16")

    def row_inputs(self, params: ModelParameters, specs: Specs) -> Collection[str]:
        return [name for name in specs if specs[name].shape and (self.ports[name].shape or (-1,))[0] == -1] or specs

    def counted_outputs(self, params: ModelParameters, specs: Specs, counted: Collection[str]) -> Collection[str]:
        with _refusing_mixed_rows(counted):
            return counted_outputs(self.layers(params, specs), counted)
