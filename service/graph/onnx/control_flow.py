"""`If` and `Loop`, each of which gives way to the nodes that it runs next."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..expressions import filled
from ..layers import require
from ..values import Value
from .operator import ANY, OPERATORS, Branch, OnnxNode, Operator

# Of all of one request's loops together.
MAX_ITERATIONS = 1000
# How many of its first inputs say what each does next.
DECIDING = {"If": 1, "Loop": 2}
# Among a loop's attributes, where no file can put it: how often its body has been run.
_ITERATION = "\0iteration"


class Inlined(NamedTuple):
    nodes: list[OnnxNode]
    constants: dict[str, Value]
    is_iteration: bool = False


def _never(*_: Value) -> Value:
    raise NotImplementedError


for _name, _attributes in (("If", ("then_branch", "else_branch")), ("Loop", ("body",))):
    OPERATORS[_name] = Operator(_never, ANY, ANY, {}, frozenset(), frozenset(_attributes), False)


def _captured(node: OnnxNode) -> dict[str, str]:
    """What each name that its branches read from outside stands for. Those are its last inputs."""
    branches = (each for each in node.attributes.values() if isinstance(each, Branch))
    names = sorted({name for each in branches for name in each.captured}, key=str)
    return dict(zip(names, node.inputs[len(node.inputs) - len(names) :], strict=True))


def _inlined(branch: Branch, given: Mapping[str, str], prefix: str) -> tuple[Inlined, Callable[[str], str]]:
    """With the name that each of its values then has."""
    own = {*branch.weights, *(name for node in branch.nodes for name in node.outputs)}

    def renamed(name: str) -> str:
        return name and (prefix + name if name in own else given[name])

    nodes = [
        node._replace(inputs=tuple(map(renamed, node.inputs)), outputs=tuple(map(renamed, node.outputs)))
        for node in branch.nodes
    ]
    return Inlined(nodes, {renamed(name): value for name, value in branch.weights.items()}), renamed


def _node(like: OnnxNode, operator: str, inputs: Sequence[str], output: str, **attributes: object) -> OnnxNode:
    return OnnxNode(like.name, operator, like.opset, tuple(inputs), (output,), attributes)


def _results(node: OnnxNode, names: Sequence[str]) -> list[OnnxNode]:
    require(len(names) >= len(node.outputs), "its graph has too few outputs")
    return [_node(node, "Identity", [name], output) for name, output in zip(names, node.outputs, strict=False)]


def _branch(node: OnnxNode, prefix: str, condition: Value) -> Inlined:
    taken = node.attributes["then_branch" if condition.known.item() else "else_branch"]
    inlined, renamed = _inlined(taken, _captured(node), prefix)
    return inlined._replace(nodes=inlined.nodes + _results(node, list(map(renamed, taken.outputs))))


def _loop(node: OnnxNode, prefix: str, most: Value | None, condition: Value | None) -> Inlined:
    """Once it has started, what its scan outputs have gathered so far follows the values that it carries."""
    body, iteration, captured = node.attributes["body"], node.attributes.get(_ITERATION, 0), _captured(node)
    state, count = node.inputs[2 : len(node.inputs) - len(captured)], len(body.inputs) - 2
    require(0 <= count < len(body.outputs) and (iteration or count == len(state)), "its body does not fit its inputs")
    if (most and iteration >= most.known.item()) or (condition and not condition.known.item()):
        empty = {}
        for place, spec in enumerate(body.declared[1 + len(state) :]):
            require(spec, "it runs no times, and the type of one of its outputs is not stated")
            empty[f"{prefix}\0empty {place}"] = filled((0, *spec.shape), 0, spec.dtype)
        return Inlined(_results(node, [*state, *empty]), empty)
    own = {f"{prefix}\0iteration": filled((), iteration, "int64"), f"{prefix}\0condition": filled((), True, "bool")}
    inlined, renamed = _inlined(body, captured | dict(zip(body.inputs, (*own, *state), strict=False)), prefix)
    goes_on, *results = map(renamed, body.outputs)
    for place in range(count, len(results)):
        row, rows = f"{prefix}\0row {place}", f"{prefix}\0rows {place}"
        inlined.nodes.append(_node(node, "Unsqueeze", [results[place]], row, axes=[0]))
        inlined.nodes.append(_node(node, "Concat", [*state[place : place + 1], row], rows, axis=0))
        results[place] = rows
    # As in ONNX Runtime, the body's condition counts even if the loop was given none.
    inputs = node.inputs[0], goes_on, *results, *captured.values()
    inlined.nodes.append(node._replace(inputs=inputs, attributes={"body": body, _ITERATION: iteration + 1}))
    return Inlined(inlined.nodes, inlined.constants | own, True)


def next_nodes(node: OnnxNode, deciding: Sequence[Value | None], prefix: str) -> Inlined:
    """The new values' names start with `prefix`."""
    if node.operator == "Loop":
        return _loop(node, prefix, *deciding)
    require(deciding[0], "it has no condition")
    return _branch(node, prefix, *filter(None, deciding))
