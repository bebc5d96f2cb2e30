"""What is left of a graph whose network was cut: the rest of that network, and the nodes after it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ..graph.nodes import Graph, Node, Params, Source
from ..graph.onnx.parts import Cut
from ..kernels.primitive import Arrays
from .network import Network, ResumedNetwork


@dataclass(frozen=True, eq=False)
class Rest:
    # Its first node is the network's, and reads what the cut has kept.
    graph: Graph
    cut: Cut
    # The program's outputs that stay on the device, as the inputs of this graph.
    kept: tuple[str, ...]
    # Whether any of those has rows that an earlier node counted. Their number is then a part of its shape.
    keeps_counted_rows: bool

    @property
    def has_many_plans(self) -> bool:
        """Each iteration of a loop has its own."""
        has_few_answers = all(each.has_few_answers for each in self.cut.questions.values())
        return self.keeps_counted_rows or self.cut.translation.iterations > 0 or not has_few_answers

    def answers(self, outputs: Arrays) -> tuple[bytes, ...]:
        return tuple([question.answer(outputs[name]) for name, question in self.cut.questions.items()])


class Remainder(Source):
    """The rest, for one set of answers."""

    def __init__(self, earlier: Source, rest: Rest, answers: Sequence[bytes]) -> None:
        self._whole: Source = earlier._whole if isinstance(earlier, Remainder) else earlier
        self._rest, self._answers = rest, answers
        self.key, self.ports = (rest, answers), {}
        self.uses, self.outputs, self.scalars, self.edges = (
            earlier.uses,
            earlier.outputs,
            earlier.scalars,
            earlier.edges,
        )
        self.is_one_of_many = earlier.is_one_of_many or rest.has_many_plans

    def graph(self, params: Params, inputs: Collection[str]) -> Graph:
        first, *others = self._rest.graph.nodes
        assert isinstance(first.primitive, Network)
        first = first._replace(primitive=ResumedNetwork(first.primitive, self._rest.cut, self._answers))
        return self._rest.graph._replace(nodes=(first, *(self.rebound(node, params) for node in others)))

    def rebound(self, node: Node, params: Params) -> Node:
        return node if isinstance(node.primitive, Network) else self._whole.rebound(node, params)
