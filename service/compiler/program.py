"""A request's buffers and steps. Choosing a kernel for each step, and a place for each buffer, makes it a plan."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..errors import ServiceError, invalid
from ..graph.nodes import ELSEWHERE, Node
from ..kernels.primitive import Arrays, Specs, Step
from ..plan import LIMITED, TRUNCATED, WRONG_SCORES, WRONG_SIZES, Constant
from ..tensor import TensorSpec

if TYPE_CHECKING:
    from .remainder import Rest


class Output(NamedTuple):
    """Outputs may share a buffer with each other or with an input, under different shapes."""

    buffer: str
    spec: TensorSpec
    # The buffer that says how many of its rows are in use, where that depends on the data.
    rows: str | None


class Typed(NamedTuple):
    node: Node
    # Of its inputs.
    specs: Specs


class Program(NamedTuple):
    buffers: dict[str, TensorSpec]
    steps: tuple[Step, ...]
    # Those that are needed.
    inputs: tuple[str, ...]
    constants: dict[str, Constant]
    outputs: dict[str, Output]
    # The node that writes each count.
    counts: dict[str, str]
    # The steps that check values on the device, in their order, by the buffer in which each leaves what it finds.
    assertions: dict[str, Step]
    nodes: tuple[Typed, ...]
    # The nodes that read a request's own tensors, and so can refuse their values.
    checks: tuple[Typed, ...]
    dropped: tuple[str, ...]
    # Where a network is cut. The outputs are then the answers, and what this needs.
    rest: "Rest | None" = None

    def check_values(self, on_host: Arrays) -> None:
        for node, specs in self.checks:
            if inputs := {name: on_host[value] for name, value in node.reads.items() if value in on_host}:
                try:
                    node.primitive.check_values(node.params, specs, inputs)
                except ServiceError as error:
                    raise node.blamed(error) from None

    def check_findings(self, fetched: Arrays) -> None:
        """Raises the first fault, since later ones may only follow from it."""
        for buffer, step in self.assertions.items():
            if step.assertion and (error := step.assertion.refusal(fetched[buffer])):
                node = self._named(step.nodes[0]).node
                if ELSEWHERE in (node.origins or ()):
                    # No field of a prediction's request is to blame for what its network computes.
                    raise invalid(None, error.message)
                raise node.blamed(error)

    def _named(self, name: str) -> Typed:
        return next(each for each in self.nodes if each.node.name == name)

    def notices(self, counts: Mapping[str, Sequence[int]]) -> dict[str, list[str]]:
        """The nodes that cut something short, as a reply names them. Raises what the device found wrong."""
        found: dict[str, list[str]] = {}
        for buffer, (_, bits) in counts.items():
            if not bits:
                continue
            name = self.counts[buffer]
            if bits & (WRONG_SCORES | WRONG_SIZES):
                node, specs = self._named(name)
                raise node.blamed(node.primitive.refusal(node.params, specs, bits))
            if bits & TRUNCATED:
                found.setdefault("truncated", []).append(name)
            # A limit on the way, such as that on an R-CNN's proposals, is part of the model.
            if bits & LIMITED and any(output.rows == buffer for output in self.outputs.values()):
                found.setdefault("limited", []).append(name)
        return found
