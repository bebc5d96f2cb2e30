"""The table of ONNX's operators. Each is a function of its inputs, with attributes as keywords."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from ...tensor import TensorSpec
from ..layers import require
from ..values import Value


class Tensors(tuple[Value, ...]):
    """One of ONNX's sequences. Its length is always known when planning."""

    # As a value's, which says that it is no constant.
    key = b""


Translation = TypeVar("Translation", bound=Callable[..., Value | Sequence[Value | Tensors]])


class OnnxNode(NamedTuple):
    name: str
    operator: str
    opset: int
    # An absent one is the empty string.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]


class Branch(NamedTuple):
    """A graph in an attribute. What it reads from outside is added to its node's inputs."""

    nodes: tuple[OnnxNode, ...]
    outputs: tuple[str, ...]
    weights: Mapping[str, Value]
    captured: frozenset[str]
    inputs: tuple[str, ...] = ()
    # What each output is declared as, with 0 for a free length. None where that is not a tensor, or is not said.
    declared: tuple[TensorSpec | None, ...] = ()


class Operator(NamedTuple):
    translate: Callable[..., Value | Sequence[Value | Tensors]]
    # How many of its first inputs stay on the device. Planning must know the elements of the others.
    variables: int
    outputs: int
    # The values that it takes, for attributes of which ONNX allows more.
    choices: Mapping[str, Collection[object]]
    keywords: frozenset[str]
    attributes: frozenset[str]
    # Whether its first parameter is `node`, for the operator's name, its opset or the like.
    takes_node: bool


Lengths = Sequence[int] | None

ANY = 2**31
OPERATORS: dict[str, Operator] = {}


def operator(
    *names: str, variables: int = 1, outputs: int = 1, also: Collection[str] = (), **choices: Collection[object]
) -> Callable[[Translation], Translation]:
    """An attribute that the function has no keyword for must have choices, or be among those that it `also` allows."""

    def register(translate: Translation) -> Translation:
        code = translate.__code__
        keywords = frozenset(code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount])
        takes_node = code.co_varnames[0] == "node"
        known = Operator(translate, variables, outputs, choices, keywords, keywords.union(choices, also), takes_node)
        OPERATORS.update(dict.fromkeys(names, known))
        return translate

    return register


def integers(value: Value | None, attribute: Sequence[int] | None = None) -> list[int]:
    """Of what older opsets have as an attribute, and newer ones as an input."""
    if value is None:
        return [] if attribute is None else list(attribute)
    require(value.spec.size <= 4096, f"it takes a short list, and has {value.spec}")
    return [int(each) for each in value.known.reshape(-1)]
