"""A network whose shapes or their capacities are all known, as values that each come from one layer."""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, dataclass_transform
from weakref import WeakValueDictionary

import numpy as np

from ..kernels.network.range_check import Domain
from ..kernels.network.strided import Strided
from ..tensor import DTYPES, MAX_RANK, Array, Shape, TensorSpec, as_bytes
from .budget import spend

if TYPE_CHECKING:
    from .lengths import Lengths


class Precondition(NamedTuple):
    """What one of a layer's inputs must hold, or the layer has no answer."""

    place: int
    domain: Domain


@dataclass_transform(frozen_default=True)
class Layer:
    """It is no `ABC`, whose `isinstance` is several times slower."""

    # Its kernel writes a whole buffer of its own, and so cannot write into a part of another.
    writes_whole: ClassVar[bool] = False
    # Whether it is worked out on the host when its inputs are all constants.
    folds: ClassVar[bool] = True
    # The types of its first input for which it has a kernel. Constants of any type can be folded.
    kernel_dtypes: ClassVar[Container[str]] = ("float32",)

    def __init_subclass__(cls) -> None:
        """Every layer is a frozen dataclass, since its `repr` is a key and must say all that it does."""
        dataclass(frozen=True)(cls)

    def precondition(self, *specs: TensorSpec) -> Precondition | None:
        return None

    def folding_cost(self, result: TensorSpec, *specs: TensorSpec) -> int:
        """In bytes, or in the bytes that could be made in the same time."""
        return result.nbytes

    def infer(self, *specs: Any, **_: Any) -> TensorSpec:
        """Raises a ValueError that says what does not fit."""
        raise NotImplementedError

    def define(self, *arrays: Any, **_: Any) -> Array:
        """The meaning, in NumPy. It folds constants and checks passes, and never sees a request's values."""
        raise NotImplementedError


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
    shape: Shape = field(init=False)
    is_constant: bool = field(init=False)

    def __post_init__(self) -> None:
        self.shape, self.is_constant = self.spec.shape, self.array is not None

    @property
    def rank(self) -> int:
        return len(self.shape)

    def layout(self, order: Shape | None = None) -> Strided:
        """In a buffer of its own, with no gaps."""
        return Strided.dense(self.shape, order, self.spec.dtype)

    def computed_by(self, layer: Layer | None, inputs: tuple["Value", ...]) -> "Value":
        """The same result, in another way."""
        return Value(self.spec, layer, inputs, self.name, operator=self.operator)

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


# By key. It keeps nothing alive: it only lets the plans for several shapes share the weights that any of them holds.
_folded: WeakValueDictionary[bytes, Array] = WeakValueDictionary()


def apply(layer: Layer, *inputs: Value) -> Value:
    """Whatever does not depend on the network's inputs is folded here, since later shapes may depend on it."""
    specs = [each.spec for each in inputs]
    spec = layer.infer(*specs)
    spec.require_within_limits("Its result")
    if precondition := layer.precondition(*specs):
        require_allowed(inputs[precondition.place], precondition.domain)
    arrays = [each.array for each in inputs if each.array is not None]
    is_empty = 0 in spec.shape
    folds = len(arrays) == len(inputs) and layer.folds and not is_empty
    spend(64 * len(inputs) + (layer.folding_cost(spec, *specs) if folds else 0))
    if is_empty:
        return constant(np.empty(spec.shape, DTYPES[spec.dtype]))
    if not folds:
        return Value(spec, layer, inputs)
    if spec.dtype == "int64" and spec.size <= MAX_RANK:
        # A length is keyed by its value, so that what follows from it is known again under other shapes.
        return constant(layer.define(*arrays))
    key = sha256(repr(layer).encode() + b"".join([each.key for each in inputs])).digest()
    if (array := _folded.get(key)) is None:
        array = _folded[key] = np.asarray(layer.define(*arrays))
    return constant(array, key)


class Location(NamedTuple):
    buffer: str
    layout: Strided


Readers = Counter[Value]


class LayerGraph:
    # Once layouts are chosen: for each computed value, its axes from the outermost in memory to the innermost.
    # For a reshape that needs a copy, those of its source.
    orders: Mapping[Value, Shape] = MappingProxyType({})
    # Once copies are removed: the values that are written straight into a part of another, or into an output.
    locations: Mapping[Value, Location] = MappingProxyType({})
    # As it is translated: the values whose shapes are only capacities, with their lengths.
    lengths: Mapping[Value, "Lengths"] = MappingProxyType({})
    # And the first node for which a shape or a branch depends on the data, if there is one.
    varying: str = ""

    def __init__(self, inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> None:
        self.inputs, self.outputs = inputs, outputs
        self._order: list[Value] = []
        counts: dict[Value, int] = {}
        # Each value on the way down, with the inputs that it has yet to visit.
        path: list[tuple[Value | None, Iterator[Value]]] = [(None, iter(outputs.values()))]
        while path:
            for value in path[-1][1]:
                if value in counts:
                    counts[value] += 1
                    continue
                counts[value] = 1
                if value.layer is not None:
                    path.append((value, iter(value.inputs)))
                    break
            else:
                if (finished := path.pop()[0]) is not None:
                    self._order.append(finished)
        # How often each value is read. Being an output counts.
        self.readers = Readers(counts)

    def layers(self, kind: type[Layer] = Layer) -> list[Value]:
        """The values of the layers that the outputs need, each after its inputs."""
        return [value for value in self._order if isinstance(value.layer, kind)]

    def rewritten(self, kind: type[Layer], rule: Callable[[Value, Readers], Value | None]) -> "LayerGraph":
        """`rule` sees each of these layers in order, with its inputs rewritten, and may give its equal."""
        return self.rewritten_by_original(kind, lambda _, value, readers: rule(value, readers))

    def rewritten_by_original(
        self, kind: type[Layer], rule: Callable[[Value, Value, Readers], Value | None]
    ) -> "LayerGraph":
        """For a rule that looks up what was found in this graph. It is first given the value as that has it."""
        readers, new = self.readers.copy(), dict[Value, Value]()
        replaced = new.keys()
        for old in self._order:
            value = old
            if new and not replaced.isdisjoint(old.inputs):
                value = old.computed_by(old.layer, tuple(map(new.get, old.inputs, old.inputs)))
            if isinstance(old.layer, kind):
                value = rule(old, value, readers) or value
            if value is not old:
                assert value.spec == old.spec
                value.name = value.name or old.name
                new[old] = value
                readers[value] = readers.get(value, 0) + readers[old]
        if not new:
            return self
        return LayerGraph(self.inputs, {name: new.get(value, value) for name, value in self.outputs.items()})
