"""A network whose shapes are all known, as values that each come from one layer."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import chain
from types import MappingProxyType
from typing import ClassVar, NamedTuple

import numpy as np

from ..kernels.network.range_check import Domain
from ..kernels.network.strided import Strided
from ..tensor import DTYPES, Array, Shape, TensorSpec, as_bytes
from .budget import spend


class Precondition(NamedTuple):
    """What one of a layer's inputs must hold, or the layer has no answer."""

    place: int
    domain: Domain


class Layer(ABC):
    """Its `repr` says all that it does."""

    # Its kernel writes a whole buffer of its own, and so cannot write into a part of another.
    writes_whole: ClassVar[bool] = False
    # Whether it is worked out on the host when its inputs are all constants.
    folds: ClassVar[bool] = True

    def has_kernel(self, dtype: str) -> bool:
        """For a first input of this type. Constants of any type can be folded."""
        return dtype == "float32"

    def precondition(self, *specs: TensorSpec) -> Precondition | None:
        return None

    def folding_cost(self, result: TensorSpec, *specs: TensorSpec) -> int:
        """In bytes, or in the bytes that could be made in the same time."""
        return result.nbytes

    @abstractmethod
    def infer(self, *specs: TensorSpec) -> TensorSpec:
        """Raises a ValueError that says what does not fit."""

    @abstractmethod
    def define(self, *arrays: Array) -> Array:
        """The meaning, in NumPy. It folds constants and checks passes, and never sees a request's values."""


@dataclass(eq=False, slots=True)
class Value:
    """An input, a constant, or a layer's result."""

    spec: TensorSpec
    layer: Layer | None = None
    inputs: tuple["Value", ...] = ()
    name: str = ""
    # A constant's elements, and a key that is the same whenever they are.
    array: Array | None = None
    key: bytes = b""
    # For a layer's result, `name` is that of its ONNX node, and this is the node's operator.
    operator: str = ""

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def rank(self) -> int:
        return len(self.spec.shape)

    @property
    def is_constant(self) -> bool:
        return self.array is not None

    @property
    def known(self) -> Array:
        if self.array is None:
            raise ValueError("one of its inputs must be a constant, but depends on the network's inputs")
        return self.array


def constant(array: Array | np.generic, key: bytes | None = None) -> Value:
    spec = TensorSpec.of(array := np.asarray(array))
    if key is None:
        key = sha256(repr(spec).encode() + as_bytes(np.ascontiguousarray(array)).data).digest()
    return Value(spec, array=array, key=key)


def require_allowed(value: Value, domain: Domain) -> None:
    """Where its elements are known already."""
    if (array := value.array) is not None:
        spend(value.spec.nbytes)
        if not (allowed := domain.allows(array, array)).all():
            raise ValueError(domain.fault(place := int(allowed.argmin()), int(array.flat[place])))


def apply(layer: Layer, *inputs: Value) -> Value:
    """Whatever does not depend on the network's inputs is folded here, since later shapes may depend on it."""
    spec = layer.infer(*(each.spec for each in inputs))
    spec.require_within_limits("Its result")
    if precondition := layer.precondition(*(each.spec for each in inputs)):
        require_allowed(inputs[precondition.place], precondition.domain)
    folds = spec.size and layer.folds and all(each.is_constant for each in inputs)
    spend(64 * len(inputs) + (layer.folding_cost(spec, *(each.spec for each in inputs)) if folds else 0))
    if not spec.size:
        return constant(np.empty(spec.shape, DTYPES[spec.dtype]))
    if not folds:
        return Value(spec, layer, inputs)
    key = sha256(repr(layer).encode() + b"".join(each.key for each in inputs)).digest()
    return constant(layer.define(*(each.known for each in inputs)), key)


class Location(NamedTuple):
    buffer: str
    layout: Strided


class LayerGraph(NamedTuple):
    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]
    # Once layouts are chosen: for each computed value, its axes from the outermost in memory to the innermost.
    orders: Mapping[Value, Shape] = MappingProxyType({})
    # Once copies are removed: the values that are written straight into a part of another, or into an output.
    locations: Mapping[Value, Location] = MappingProxyType({})

    def layers(self) -> list[Value]:
        """The values of the layers that the outputs need, each after its inputs."""
        order: list[Value] = []
        seen: set[Value] = set()
        # Each value on the way down, with the inputs that it has yet to visit.
        path: list[tuple[Value | None, Iterator[Value]]] = [(None, iter(self.outputs.values()))]
        while path:
            for value in path[-1][1]:
                if value.layer is not None and value not in seen:
                    seen.add(value)
                    path.append((value, iter(value.inputs)))
                    break
            else:
                if (finished := path.pop()[0]) is not None:
                    order.append(finished)
        return order

    def readers(self, layers: Iterable[Value] | None = None) -> Counter[Value]:
        """How often each value is read. Being an output counts. A caller that has `layers` spares it a walk."""
        return Counter(chain(self.outputs.values(), *(value.inputs for value in layers or self.layers())))

    def rewritten(self, rule: Callable[[Value, Counter[Value]], Value | None]) -> "LayerGraph":
        """`rule` sees each value with its inputs rewritten, and how often those are read, and may give its equal."""
        layers = self.layers()
        readers, new = self.readers(layers), dict[Value, Value]()
        for old in layers:
            inputs = tuple(map(new.get, old.inputs, old.inputs))
            value = old if inputs == old.inputs else replace(old, inputs=inputs)
            value = rule(value, readers) or value
            if value is not old:
                assert value.spec == old.spec
                value.name = value.name or old.name
                new[old] = value
                readers[value] += readers[old]
        return LayerGraph(self.inputs, {name: new.get(value, value) for name, value in self.outputs.items()})

    def evaluate(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        arrays = {self.inputs[name]: array for name, array in inputs.items()}

        def array_of(value: Value) -> Array:
            return value.known if value.is_constant else arrays[value]

        for value in self.layers():
            assert value.layer is not None
            arrays[value] = value.layer.define(*map(array_of, value.inputs))
        return {name: array_of(value) for name, value in self.outputs.items()}
