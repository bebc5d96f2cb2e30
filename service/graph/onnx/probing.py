"""Exporters spell a stretch of a file in many ways. So it is known by what it gives for probes, which are folded."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property

from ...tensor import Array
from ..values import Value, constant
from .file import OnnxFile, in_order
from .operator import OnnxNode

# The array that some nodes give as the named value, from constants. None if they cannot.
Evaluate = Callable[[Sequence[OnnxNode], Mapping[str, Value], str], Array | None]
MOST_NODES = 600


class Prober:
    def __init__(self, file: OnnxFile, evaluate: Evaluate) -> None:
        self.file, self._evaluate = file, evaluate
        self.makers = {name: node for node in file.nodes for name in node.outputs}

    @cached_property
    def variables(self) -> set[str]:
        """The values that depend on an input."""
        names = set(self.file.inputs)
        for node in self.file.nodes:
            names.update(filter(None, () if names.isdisjoint(node.inputs) else node.outputs))
        return names

    def only_source(self, last: OnnxNode, held: Collection[str] = (), after: Collection[str] = ()) -> str:
        """The nearest value that the node follows from, with those `held`, and before the makers of `after`."""
        needed, left, count = {*last.outputs}, {*after}, 0
        for node in reversed(self.file.nodes):
            if not needed.isdisjoint(node.outputs):
                needed = (needed | self.variables.intersection(node.inputs)).difference(node.outputs, held)
                left.difference_update(node.outputs)
                if len(needed) == 1 and not left:
                    return needed.pop()
                if (count := count + 1) > MOST_NODES:
                    break
        return ""

    def result(self, name: str, probes: Mapping[str, Array], changes: Sequence[OnnxNode] = ()) -> Array | None:
        """`changes` stand in for the nodes that make the same values. None unless the probes are all that it needs."""
        replaced = {*probes, *(name for node in changes for name in node.outputs)}
        nodes = [*(each for each in self.file.nodes if replaced.isdisjoint(each.outputs)), *changes]
        needed, outside = in_order(nodes, set(), [name])
        if len(needed) > 2 * MOST_NODES or not outside <= {*probes, *self.file.weights}:
            return None
        given = {name: constant(array) for name, array in probes.items()}
        return self._evaluate(needed, {**self.file.weights, **given}, name)
