"""The layers whose kernels take integers or truth values."""

from typing import Any

from ..errors import ServiceError, invalid
from ..fields import validated
from ..kernels import INTERNAL, PRIMITIVES
from ..kernels.detection.values import IndexSpec
from ..kernels.network.indexing import gather, scatter
from ..kernels.network.range_check import NOT_ZERO, Domain, RowLayout, first_finding
from ..kernels.network.scans import Gives, ranked, scan
from ..kernels.network.strided import Strided
from ..kernels.network.typed import COMPARISONS, combine
from ..kernels.primitive import Parameters, Primitive, Specs
from ..plan import COUNT_SPEC
from ..tensor import DTYPES, Array, TensorSpec
from .layers import MovingLayer, ViewLayer, broadcast_shapes, one_type, require, spliced
from .values import Layer, Precondition


class _TypedLayer(Layer):
    kernel_dtypes = DTYPES.keys() - {"float64"}


class Combining(_TypedLayer):
    """Its inputs are two operands, and for `where` the condition."""

    function: str

    def infer(self, *specs: TensorSpec) -> TensorSpec:
        dtype = one_type(specs[:2])
        require(all(each.dtype == "bool" for each in specs[2:]), "its condition must be bool")
        shape = broadcast_shapes(*(each.shape for each in specs))
        return TensorSpec("bool" if self.function in COMPARISONS else dtype, shape)

    def precondition(self, *specs: TensorSpec) -> Precondition | None:
        return Precondition(1, NOT_ZERO) if self.function in ("divide", "modulo", "remainder") else None

    def folding_cost(self, result: TensorSpec, *specs: TensorSpec) -> int:
        return 2 * result.size * specs[0].width

    def define(self, *arrays: Array) -> Array:
        return combine(self.function, *arrays)


class Gathering(MovingLayer):
    """Its inputs are the source and tuples of indices, which choose along the source's last axes."""

    def infer(self, source: TensorSpec, tuples: TensorSpec) -> TensorSpec:
        require(tuples.dtype in ("int32", "int64"), f"its indices must be int32 or int64, and they are {tuples}")
        *leading, depth = tuples.shape
        require(depth and len(leading) + depth == len(source.shape), "its indices do not fit its data")
        shape = broadcast_shapes(source.shape[:-depth], tuple(leading))
        require(source.size or 0 in shape, "it has nothing to choose from")
        return TensorSpec(source.dtype, shape)

    def precondition(self, *specs: TensorSpec) -> Precondition:
        source, tuples = specs
        return Precondition(1, Domain.of_indices(source.shape[-tuples.shape[-1] :]))

    def folding_cost(self, result: TensorSpec, *specs: TensorSpec) -> int:
        return 2 * (result.nbytes + specs[1].nbytes)

    def define(self, *arrays: Array) -> Array:
        return gather(*arrays)


class Scattering(_TypedLayer):
    """Its inputs are the source, rows of indices into all but its last axis, and a row of updates for each."""

    writes_whole = True
    function: str

    def infer(self, *specs: TensorSpec) -> TensorSpec:
        return TensorSpec(one_type(specs[::2]), specs[0].shape)

    def precondition(self, *specs: TensorSpec) -> Precondition:
        return Precondition(1, Domain.of_indices(specs[0].shape[:-1]))

    def folding_cost(self, result: TensorSpec, *specs: TensorSpec) -> int:
        return result.nbytes + 4 * (specs[1].nbytes + specs[2].nbytes)

    def define(self, source: Array, tuples: Array, updates: Array) -> Array:
        return scatter(source, tuples, updates, self.function)


class Scanning(_TypedLayer):
    """It keeps its axis."""

    axis: int
    function: str
    gives: Gives

    def infer(self, source: TensorSpec) -> TensorSpec:
        if self.gives == "each":
            return source
        require(source.shape[self.axis], f"axis {self.axis} of {source} is empty")
        return TensorSpec("int64" if self.gives == "place" else source.dtype, spliced(source.shape, self.axis, 1))

    def folding_cost(self, result: TensorSpec, *specs: TensorSpec) -> int:
        return specs[0].size * (64 if self.gives == "place" else 8)

    def define(self, source: Array) -> Array:
        return scan(source, self.axis, self.function, self.gives)


class Ranking(_TypedLayer):
    """Where the best lie along an axis."""

    axis: int
    count: int
    takes_least: bool

    def infer(self, source: TensorSpec) -> TensorSpec:
        require(0 <= self.count <= source.shape[self.axis], f"axis {self.axis} of {source} does not have {self.count}")
        return TensorSpec("int64", spliced(source.shape, self.axis, self.count))

    def folding_cost(self, result: TensorSpec, *specs: TensorSpec) -> int:
        return 64 * specs[0].size

    def define(self, source: Array) -> Array:
        return ranked(source, self.axis, self.count, self.takes_least)


class Calling(MovingLayer):
    """A primitive of one output, on inputs of the types that its kernels take."""

    writes_whole = True
    # What a primitive's definition costs is not known.
    folds = False
    primitive: Primitive[Any]
    params: Parameters
    ports: tuple[str, ...]
    # The result's length depends on the data, and its shape is a capacity.
    counts_rows: bool = False
    # What `batch_indices` counts up to, where that is known.
    images: int | None = None
    needs: Precondition | None = None

    @classmethod
    def of(cls, name: str, params: dict[str, Any], *ports: str, **fields: Any) -> "Calling":
        primitive = PRIMITIVES.get(name) or INTERNAL[name]
        return cls(primitive, validated(primitive.parameters, params), ports, **fields)

    def precondition(self, *specs: TensorSpec) -> Precondition | None:
        return self.needs

    def named(self, *specs: TensorSpec) -> Specs:
        named = dict(zip(self.ports, specs, strict=True))
        if self.images:
            named["batch_indices"] = IndexSpec.bounded(named["batch_indices"].shape, self.images)
        return named

    def infer(self, *specs: TensorSpec) -> TensorSpec:
        (spec,) = self.primitive.output_specs(self.params, self.named(*specs)).values()
        return TensorSpec(*spec)

    def define(self, *arrays: Array) -> Array:
        (result,) = self.primitive.defined(self.params, dict(zip(self.ports, arrays, strict=True))).values()
        return result


class Counting(MovingLayer):
    """The count that a `Calling` writes beside its rows."""

    writes_whole = True
    folds = False

    def infer(self, rows: TensorSpec) -> TensorSpec:
        return COUNT_SPEC


class Asserting(ViewLayer):
    """It gives its input as it lies, and fails a run whose indices are out of range or whose divisors are zero.

    The run goes on whatever it finds, since every kernel is safe on any values.
    """

    domain: Domain
    # The ONNX node that needs it, as a message names that.
    node: str
    # The network's input that the integers come straight from, and whether they are in its order.
    source: str | None
    is_in_order: bool
    # For integers in rows that have a count.
    rows: RowLayout | None

    def infer(self, source: TensorSpec) -> TensorSpec:
        return source

    def define(self, source: Array) -> Array:
        return source

    def view(self, layout: Strided) -> Strided:
        return layout

    def refusal(self, findings: Array) -> ServiceError | None:
        if (finding := first_finding(findings)) is None:
            return None
        cause = self.domain.fault(*finding)
        if self.source is None:
            return invalid(None, f"{self.node} cannot run: {cause}.")
        # It starts with the input's name, which a pipeline replaces with its own.
        entry = f" at entry {finding[0]}" * self.is_in_order
        message = f"{self.source} has a value{entry} that {self.node} cannot take: {cause}."
        return invalid(f"inputs.{self.source}", message)


class AssertingInUse(Asserting):
    """For indices into an axis whose length depends on the data. Those past its end have been made -1."""

    def refusal(self, findings: Array) -> ServiceError | None:
        cause = "an index is outside an axis whose length depends on the data"
        return first_finding(findings) and invalid(None, f"{self.node} cannot run: {cause}.")
