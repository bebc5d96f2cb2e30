"""From an ONNX file and its inputs' shapes to layers. Constants and shape arithmetic are folded on the way."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...errors import ServiceError, clipped, invalid
from ...tensor import DTYPES
from ..budget import bytes_left, spend
from ..expressions import cast
from ..layers import require
from ..values import Value, constant
from . import arithmetic, boxes, indexing, movement, products, quantisation, reductions, resizing, windows  # noqa: F401
from .constants import SHAPE_OPERATORS
from .file import OnnxFile
from .operator import ANY, OPERATORS, Branch, OnnxNode, operator
from .types import COMPUTED_TYPES


class _Fold(NamedTuple):
    """What a node made of constants alone."""

    keys: list[bytes | None]
    results: Sequence[Value]
    cost: int


# By their nodes' places, from the last translation that succeeded. So the budget of one bounds them all.
Folds = dict[int, _Fold]


@operator("If", variables=0, outputs=ANY)
def branch(node: OnnxNode, condition: Value, *captured: Value, else_branch: Branch, then_branch: Branch) -> list[Value]:
    taken = then_branch if condition.known.item() else else_branch
    values = _translated(taken.nodes, dict(zip(node.inputs[1:], captured, strict=True)) | dict(taken.weights), {})
    require(len(taken.outputs) == len(node.outputs), "its branch has another number of outputs")
    return [values[name] for name in taken.outputs]


def _faults(
    nodes: Sequence[OnnxNode], outputs: Collection[str], variables: set[str], counted: set[str]
) -> Iterator[str]:
    """Adds to the names of the values that depend on the network's inputs, and of those whose length does too."""
    read = {*outputs, *(name for node in nodes for name in node.inputs)} - {""}
    for node in nodes:
        name, branches = clipped(node.operator), [each for each in node.attributes.values() if isinstance(each, Branch)]
        # A cast takes only the type of its second input, and a branch only what its own nodes read.
        inputs = node.inputs[:1] if node.operator in ("CastLike", "If") else node.inputs
        for each in branches:
            yield from _faults(each.nodes, each.outputs, variables, counted)
        sources = [*inputs, *(output for each in branches for output in each.outputs)]
        if node.operator in SHAPE_OPERATORS:
            if not counted.isdisjoint(inputs):
                yield f"{name} of a result whose length depends on the data"
        else:
            for kind in (variables, counted):
                kind.update(filter(None, node.outputs if not kind.isdisjoint(sources) else ()))
            counted.update(node.outputs if node.operator == "NonMaxSuppression" else ())
        if (known := OPERATORS.get(node.operator)) is None:
            yield name
            continue
        for attribute, value in node.attributes.items():
            if attribute not in known.attributes:
                yield f"{name} with the attribute {clipped(attribute)}"
            elif attribute in known.choices and value not in list(known.choices[attribute]):
                yield f"{name} with {attribute} {clipped(str(value))}"
        if late := [place for place, each in enumerate(inputs) if place >= known.variables and each in variables]:
            yield f"{name} with an input {late[0]} that the network's inputs decide"
        if not read.isdisjoint(node.outputs[known.outputs :]):
            yield f"{name} with more than {known.outputs} output"


def unsupported(file: OnnxFile) -> dict[str, int]:
    """All that cannot run, whatever the shapes, with the number of nodes for each."""
    return dict(Counter(_faults(file.nodes, file.outputs, set(file.inputs), set())))


def translate(file: OnnxFile, inputs: Mapping[str, Value], folds: Folds) -> dict[str, Value]:
    """The outputs of a file that has nothing unsupported. It reuses what it can of `folds`, and updates them."""
    values = dict(file.weights)
    for name, value in inputs.items():
        given = value if value.spec.size else constant(np.empty(value.shape, DTYPES[value.spec.dtype]))
        values[name] = cast(given, COMPUTED_TYPES[value.spec.dtype])
    with np.errstate(all="ignore"):
        values = _translated(file.nodes, values, folds)
    return {name: cast(values[name], port.dtype) for name, port in file.outputs.items()}


def _translated(nodes: Sequence[OnnxNode], values: dict[str, Value], folds: Folds) -> dict[str, Value]:
    for place, node in enumerate(nodes):
        inputs = list(map(values.get, node.inputs))
        keys, fold = [each.key if each else None for each in inputs], folds.pop(place, None)
        try:
            if b"" in keys:
                results = _results(node, inputs)
            elif fold and fold.keys == keys:
                # Whether a shape is refused must not depend on those that came before it.
                spend(fold.cost, overhead=0)
                results, folds[place] = fold.results, fold
            else:
                left, results = bytes_left(), _results(node, inputs)
                if all(each.is_constant for each in results):
                    folds[place] = _Fold(keys, results, left - bytes_left())
        except ServiceError as error:
            raise ServiceError(error.code, f"{node.operator} {node.name!r} cannot run. {error.message}") from None
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, MemoryError) as error:
            # A file can give an operator any inputs and attributes, and NumPy or Python then says what is wrong.
            raise invalid(None, f"{node.operator} {node.name!r} cannot run: {clipped(str(error), 400)}.") from None
        values.update(zip(node.outputs, results, strict=False))
        values.pop("", None)
    return values


def _results(node: OnnxNode, inputs: Sequence[Value | None]) -> Sequence[Value]:
    """Names the layers that the node adds, and refuses those that have no kernel for their type."""
    known, attributes = OPERATORS[node.operator], node.attributes
    given = (node, *inputs) if known.takes_node else inputs
    found = known.translate(*given, **{name: attributes[name] for name in attributes.keys() & known.keywords})
    results = [found] if isinstance(found, Value) else found
    pending = list(results)
    while pending:
        if not isinstance(value := pending.pop(), Value):
            raise ValueError("one of its inputs is missing, or is not a tensor")
        if value.layer and not value.name:
            value.name, value.operator, dtype = node.name or node.operator, node.operator, value.inputs[0].spec.dtype
            if dtype not in value.layer.kernel_dtypes:
                raise ValueError(f"it has no kernel for {dtype}")
            pending += value.inputs
    return results
