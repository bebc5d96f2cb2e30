"""From an ONNX file and its inputs' shapes to layers. Constants and shape arithmetic are folded on the way."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from ...errors import ServiceError, clipped, invalid
from ...tensor import DTYPES
from ..expressions import cast
from ..layers import Casting, ViewLayer
from ..values import Value, constant
from . import arithmetic, movement, windows  # noqa: F401
from .constants import SHAPE_OPERATORS
from .file import OnnxFile
from .operator import OPERATORS, OnnxNode
from .types import COMPUTED_TYPES


def unsupported(file: OnnxFile) -> dict[str, int]:
    """All that cannot run, whatever the shapes, with the number of nodes for each."""
    faults: Counter[str] = Counter()
    variables = set(file.inputs)
    read = {*file.outputs, *(name for node in file.nodes for name in node.inputs)} - {""}
    for node in file.nodes:
        name = clipped(node.operator)
        if node.operator not in SHAPE_OPERATORS and not variables.isdisjoint(node.inputs):
            variables.update(filter(None, node.outputs))
        if (operator := OPERATORS.get(node.operator)) is None:
            faults[name] += 1
            continue
        for attribute, value in node.attributes.items():
            if attribute not in operator.attributes:
                faults[f"{name} with the attribute {clipped(attribute)}"] += 1
            elif attribute in operator.choices and value not in list(operator.choices[attribute]):
                faults[f"{name} with {attribute} {clipped(str(value))}"] += 1
        late = [place for place, each in enumerate(node.inputs) if place >= operator.variables and each in variables]
        if late:
            which = f"an input {late[0]}" if operator.variables else "values"
            faults[f"{name} with {which} that the network's inputs decide"] += 1
        if not read.isdisjoint(node.outputs[operator.outputs :]):
            faults[f"{name} with more than {operator.outputs} output"] += 1
    return dict(faults)


def translate(file: OnnxFile, inputs: Mapping[str, Value]) -> dict[str, Value]:
    """The outputs of a file that has nothing unsupported."""
    values = dict(file.weights)
    for name, value in inputs.items():
        given = value if value.spec.size else constant(np.empty(value.shape, DTYPES[value.spec.dtype]))
        values[name] = cast(given, COMPUTED_TYPES[value.spec.dtype])
    for node in file.nodes:
        try:
            with np.errstate(all="ignore"):
                found = OPERATORS[node.operator].translate(node, *map(values.get, node.inputs), **node.attributes)
            results = [found] if isinstance(found, Value) else found
            for result in results:
                _adopt(result, node)
        except ServiceError as error:
            raise ServiceError(error.code, f"{node.operator} {node.name!r} cannot run. {error.message}") from None
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, MemoryError) as error:
            # A file can give an operator any inputs and attributes, and NumPy or Python then says what is wrong.
            raise invalid(None, f"{node.operator} {node.name!r} cannot run: {clipped(str(error), 400)}.") from None
        values |= {name: result for name, result in zip(node.outputs, results, strict=False) if name}
    return {name: cast(values[name], port.dtype) for name, port in file.outputs.items()}


def _adopt(value: Value, node: OnnxNode) -> None:
    """Names the layers that a node has added, and refuses those that have no kernel for their type."""
    if value.layer and not value.name:
        value.name = node.name or node.operator
        if value.spec.dtype != "float32" and not isinstance(value.layer, ViewLayer | Casting):
            raise ValueError(f"it works on {value.spec.dtype}, and only floats can depend on the network's inputs")
        for each in value.inputs:
            _adopt(each, node)
