"""The layers whose kernels take integers and truth values as well as floats."""

from dataclasses import dataclass
from typing import Any

from ..kernels.detection.values import IndexSpec
from ..kernels.network.indexing import gather, scatter
from ..kernels.network.range_check import NOT_ZERO, Domain
from ..kernels.network.scans import Gives, ranked, scan
from ..kernels.network.typed import COMPARISONS, combine
from ..kernels.primitive import Parameters, Primitive, Specs
from ..tensor import Array, TensorSpec
from .layers import MovingLayer, broadcast_shapes, one_type, require
from .values import Layer, Precondition


class _TypedLayer(Layer):
    def has_kernel(self, dtype: str) -> bool:
        return dtype != "float64"


def _require_indices(spec: TensorSpec) -> None:
    require(spec.dtype in ("int32", "int64"), f"its indices must be int32 or int64, and they are {spec}")


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Gathering(MovingLayer):
    """Its inputs are the source and tuples of indices, which choose along the source's last axes."""

    def infer(self, *specs: TensorSpec) -> TensorSpec:
        source, tuples = specs
        _require_indices(tuples)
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


@dataclass(frozen=True)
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

    def define(self, *arrays: Array) -> Array:
        source, tuples, updates = arrays
        return scatter(source, tuples, updates, self.function)


@dataclass(frozen=True)
class Scanning(_TypedLayer):
    """It keeps its axis."""

    axis: int
    function: str
    gives: Gives

    def infer(self, *specs: TensorSpec) -> TensorSpec:
        dtype, shape = specs[0]
        if self.gives == "each":
            return specs[0]
        require(shape[self.axis], f"axis {self.axis} of {specs[0]} is empty")
        return TensorSpec(
            "int64" if self.gives == "place" else dtype, (*shape[: self.axis], 1, *shape[self.axis + 1 :])
        )

    def folding_cost(self, result: TensorSpec, *specs: TensorSpec) -> int:
        return specs[0].size * (64 if self.gives == "place" else 8)

    def define(self, *arrays: Array) -> Array:
        return scan(arrays[0], self.axis, self.function, self.gives)


@dataclass(frozen=True)
class Ranking(_TypedLayer):
    """Where the best lie along an axis."""

    axis: int
    count: int
    takes_least: bool

    def infer(self, *specs: TensorSpec) -> TensorSpec:
        shape = specs[0].shape
        require(0 <= self.count <= shape[self.axis], f"axis {self.axis} of {specs[0]} does not have {self.count}")
        return TensorSpec("int64", (*shape[: self.axis], self.count, *shape[self.axis + 1 :]))

    def folding_cost(self, result: TensorSpec, *specs: TensorSpec) -> int:
        return 64 * specs[0].size

    def define(self, *arrays: Array) -> Array:
        return ranked(arrays[0], self.axis, self.count, self.takes_least)


@dataclass(frozen=True)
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
