"""Several requests to one network, or for one kind of prediction, as one graph."""

from collections.abc import Collection

import numpy as np

from ..graph.nodes import Graph, Node, Params, Source
from ..kernels import PRIMITIVES
from ..kernels.batch_axis import BatchAxis
from ..kernels.concatenation import ConcatParameters
from ..kernels.network.probabilities import Probabilities
from ..kernels.primitive import Arrays
from .batched_network import BatchedNetwork
from .network import Network


def member_name(name: str, member: int) -> str:
    """No other name has a NUL."""
    return f"{name}\0{member}"


def _for_member(node: Node, member: int) -> Node:
    reads = {port: member_name(value, member) for port, value in node.reads.items()}
    return node._replace(name=member_name(node.name, member), reads=reads)


def _joining(value: str, parts: list[str]) -> Node:
    reads = {f"data.{place}": part for place, part in enumerate(parts)}
    return Node(value, PRIMITIVES["concat"], ConcatParameters(), reads)


def for_batch(node: Node, count: int, others: Collection[Node] = ()) -> Node:
    """A node that comes after the preparation, among the `others` of its graph."""
    if isinstance(node.primitive, Network):
        bare = {each.reads["data"] for each in others if isinstance(each.primitive, BatchAxis)}
        unbatched = [port for port, value in node.values.items() if value in bare]
        return node._replace(primitive=BatchedNetwork(node.primitive, count, unbatched))
    if isinstance(node.primitive, Probabilities):
        return node._replace(params=node.params.model_copy(update={"images": count}))
    return node


def shares(outputs: Arrays, count: int, numbers: str | None) -> list[Arrays]:
    """Each member's rows. If there is an output of that name, it says which member each row is of."""
    ends = np.searchsorted(outputs[numbers], range(1, count)) if numbers and numbers in outputs else count
    parts = zip(*(np.split(array, ends) for array in outputs.values()), strict=True)
    return [dict(zip(outputs, own, strict=True)) for own in parts]


class Batch(Source):
    """Each member's tensors are uploaded by themselves and joined on the device, so the host copies nothing.

    Photographs are joined once they are prepared, so their sizes may differ. The `shared` inputs are given once.
    """

    def __init__(self, source: Source, count: int, shared: Collection[str] = ()) -> None:
        self._source, self._members, self._shared = source, range(count), shared
        self.key = source.key, count
        self.uses, self.ports, self.outputs, self.scalars = source.uses, source.ports, source.outputs, source.scalars
        self.resizable = frozenset(member_name(name, member) for name in source.resizable for member in self._members)
        self.edges = source.edges + count

    def graph(self, params: Params, inputs: Collection[str]) -> Graph:
        source, members = self._source, self._members
        names = dict.fromkeys(name.partition("\0")[0] for name in inputs)
        single = source.graph(params, names)
        nodes = [
            _joining(name, [member_name(name, member) for member in members])
            for name in names
            if name not in source.resizable and name not in self._shared
        ]
        for node in single.nodes:
            if not source.resizable.isdisjoint(node.reads.values()):
                copies = [_for_member(node, member) for member in members]
                nodes += copies
                nodes += [
                    _joining(value, [each.values[port] for each in copies]) for port, value in node.values.items()
                ]
            else:
                nodes.append(for_batch(node, len(members), single.nodes))
        return Graph(tuple(nodes), single.outputs, single.constants, {})

    def rebound(self, node: Node, params: Params) -> Node:
        if node.origins is None:
            return node
        single = node._replace(name=node.name.partition("\0")[0])
        rebound = self._source.rebound(single, params)
        return node if rebound is single else rebound._replace(name=node.name)
