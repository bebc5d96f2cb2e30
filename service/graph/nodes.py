"""A graph whose parameters all have values, and what one comes from."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from ..errors import ServiceError, invalid
from ..fields import validated
from ..kernels.primitive import Input, Parameters, Primitive, port_of
from ..tensor import Array
from .format import Declaration

Params = Mapping[str, Any]
# Among a node's origins, for a node that no user wrote: the field to blame for every fault that has no origin.
ELSEWHERE = "*"


class Node(NamedTuple):
    name: str
    primitive: Primitive[Any]
    params: Parameters
    # The value that feeds each of the primitive's inputs.
    reads: Mapping[str, str]
    # In a pipeline, the request's field behind each of the primitive's fields that has one.
    origins: Mapping[str, str] | None = None

    @property
    def values(self) -> dict[str, str]:
        return values_of(self.name, self.primitive)

    def blamed(self, error: ServiceError) -> ServiceError:
        return error if self.origins is None else in_node(self.name, error, self.origins)


def values_of(node: str, primitive: Primitive[Any]) -> dict[str, str]:
    """The value's name for each of a node's outputs."""
    return {output: f"{node}.{output}" if len(primitive.outputs) > 1 else node for output in primitive.outputs}


def in_node(name: str, error: ServiceError, origins: Mapping[str, str]) -> ServiceError:
    own_field = ".".join(filter(None, ("pipeline.nodes", name, error.field)))
    field = origins.get(error.field or "") or origins.get(ELSEWHERE, own_field)
    # The message gets the request's names for the field at fault, which it starts with, and for a list's tensors.
    names = {own.partition(".")[2]: theirs.partition(".")[2] for own, theirs in origins.items() if own != ELSEWHERE}
    at_fault = re.escape((error.field or "").partition(".")[2])
    message = re.sub(rf"^{at_fault}\b|\b[a-z]+\.[0-9]+\b", lambda match: names.get(match[0], match[0]), error.message)
    return ServiceError(error.code, message if ELSEWHERE in origins else f"Node {name!r}: {message}", field)


class Graph(NamedTuple):
    # Each comes after those that it reads.
    nodes: tuple[Node, ...]
    outputs: Mapping[str, str]
    constants: Mapping[str, Array]
    declared: Mapping[str, Declaration]
    # Where the request named one, and no pipeline.
    primitive: Primitive[Any] | None = None

    def only(self, outputs: Iterable[str]) -> "Graph":
        """Work that only the other outputs need is then dropped."""
        return self._replace(outputs={name: self.outputs[name] for name in outputs})


class Source:
    """A primitive, a pipeline or a network: what a request names, and its parameters make a graph of."""

    # Identifies it among the executables.
    key: object
    # Every primitive and network that it may run.
    uses: frozenset[Primitive[Any]]
    ports: Mapping[str, Input]
    outputs: Collection[str]
    # The parameters that change no shape.
    scalars: frozenset[str]
    # The inputs whose shapes change no other.
    resizable: frozenset[str] = frozenset()
    # Whether the data chose it from so many that it may never be needed again.
    is_one_of_many = False
    # Roughly what compiling it costs.
    edges: int

    def graph(self, params: Params, inputs: Collection[str]) -> Graph:
        raise NotImplementedError

    def rebound(self, node: Node, params: Params) -> Node:
        """A node of its graph with other values for the scalars; the same object if it has none."""
        raise NotImplementedError


class SingleNode(Source):
    """The source of a graph of one node."""

    def __init__(self, primitive: Primitive[Any]) -> None:
        self.key = self.primitive = primitive
        self.uses = frozenset({primitive})
        self.ports = primitive.ports
        self.outputs = primitive.outputs
        self.scalars = primitive.scalars
        self.edges = primitive.edges

    def graph(self, params: Params, inputs: Collection[str]) -> Graph:
        require_inputs(self.ports, inputs)
        name = self.primitive.name
        # A network's inputs may have any names, and its outputs' values must not take one.
        while any(f"{given}.".startswith(f"{name}.") for given in inputs):
            name += "'"
        reads = {given: given for given in _in_order(self.ports, inputs)}
        node = Node(name, self.primitive, validated(self.primitive.parameters, params, "params"), reads)
        return Graph((node,), node.values, {}, {}, self.primitive)

    def rebound(self, node: Node, params: Params) -> Node:
        return node._replace(params=validated(self.primitive.parameters, params, "params"))


def _in_order(ports: Mapping[str, Input], given: Collection[str]) -> list[str]:
    """As the ports are, and a list's tensors by their numbers, in whatever forms they came."""
    names = list(ports)
    return sorted(given, key=lambda name: (names.index(port_of(name, ports)), len(name), name))


def missing_input(ports: Mapping[str, Input], given: Collection[str]) -> str | None:
    fed = {port_of(name, ports) for name in given}
    return next((name for name, port in ports.items() if port.required and name not in fed), None)


def require_inputs(ports: Mapping[str, Input], given: Collection[str]) -> None:
    if missing := missing_input(ports, given):
        raise invalid(f"inputs.{missing}", f"inputs.{missing} is required.")
