"""From an ONNX file and its inputs' shapes to layers. Constants and shape arithmetic are folded on the way.

It goes as far as it can. Where it needs something that only a run can tell, it has questions, and goes on once those
are answered.
"""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from ...errors import ServiceError, clipped, invalid
from ...tensor import DTYPES, Array
from ..budget import bytes_left, spend
from ..expressions import cast
from ..layers import require
from ..lengths import Count
from ..padding import MixedPlacesError, Padding
from ..questions import Question, UnansweredError
from ..values import Value, constant
from . import (  # noqa: F401
    arithmetic,
    boxes,
    constants,
    extensions,
    indexing,
    movement,
    padded_choices,
    padded_shapes,
    products,
    reductions,
    resizing,
    selections,
    sequences,
    windows,
)
from .box_loops import pasted_at_once
from .control_flow import DECIDING, MAX_ITERATIONS, next_nodes
from .file import OnnxFile
from .operator import OPERATORS, Branch, OnnxNode, Tensors
from .padded_operator import PADDED_OPERATORS, Results, followed, plain, require_known, tensors_in
from .types import COMPUTED_TYPES

Item = Value | Tensors
# A file can give an operator any inputs and attributes, and NumPy or Python then says what is wrong.
_FAULTS = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, MemoryError)


class _Fold(NamedTuple):
    """What a node made of constants alone."""

    keys: list[bytes | None]
    results: Results
    cost: int


# By their nodes' outputs, from the last translation that succeeded. So the budget of one bounds them all.
Folds = dict[tuple[str, ...], _Fold]


def _faults(nodes: Sequence[OnnxNode], outputs: Collection[str]) -> Iterator[str]:
    read = {*outputs, *(name for node in nodes for name in node.inputs)} - {""}
    for node in nodes:
        name = clipped(node.operator)
        for each in node.attributes.values():
            yield from _faults(each.nodes, each.outputs) if isinstance(each, Branch) else ()
        if (known := OPERATORS.get(node.operator)) is None:
            yield name
            continue
        for attribute, value in node.attributes.items():
            if attribute not in known.attributes:
                yield f"{name} with the attribute {clipped(attribute)}"
            elif attribute in known.choices and value not in list(known.choices[attribute]):
                yield f"{name} with {attribute} {clipped(str(value))}"
        if not read.isdisjoint(node.outputs[known.outputs :]):
            yield f"{name} with more than {known.outputs} output"


def unsupported(file: OnnxFile) -> dict[str, int]:
    """All that cannot run, whatever the shapes, with the number of nodes for each."""
    return dict(Counter(_faults(file.nodes, file.outputs)))


class Translation:
    """Only `advance` changes one, so any other may be shared between threads."""

    def __init__(self, nodes: Iterable[OnnxNode], values: Mapping[str, Item], outputs: Collection[str]) -> None:
        self.pending, self.values, self.outputs = list(nodes), dict(values), outputs
        self.padding = Padding()
        # The first node for which a shape or a branch depends on the data.
        self.varying = ""
        self.iterations = self._inlinings = 0

    @classmethod
    def of(cls, file: OnnxFile, inputs: Mapping[str, Value]) -> "Translation":
        """Of a file that has nothing unsupported."""
        values = dict(file.weights)
        for name, value in inputs.items():
            given = value if value.spec.size else constant(np.empty(value.shape, DTYPES[value.spec.dtype]))
            values[name] = cast(given, COMPUTED_TYPES[value.spec.dtype])
        return cls(file.nodes, values, file.outputs)

    def advance(self, folds: Folds) -> list[Question]:
        """Translates every node that it can. It reuses what it can of `folds`, and updates them."""
        waiting, self.pending = deque(self.pending), []
        questions: list[Question] = []
        with np.errstate(all="ignore"):
            while waiting:
                node = waiting.popleft()
                try:
                    if not self._translate(node, waiting, folds):
                        self.pending.append(node)
                except UnansweredError as error:
                    self.pending.append(node)
                    self.varying = self.varying or node.name or node.operator
                    questions += error.questions
                except ServiceError as error:
                    message = f"{node.operator} {node.name!r} cannot run. {error.message}"
                    raise ServiceError(error.code, message) from None
                except _FAULTS as error:
                    raise invalid(
                        None, f"{node.operator} {node.name!r} cannot run: {clipped(str(error), 400)}."
                    ) from None
        if self.pending and not questions:
            raise invalid(None, f"{self.pending[0].operator} {self.pending[0].name!r} cannot run: an input is missing.")
        return list(dict.fromkeys(questions or self._questions_of_outputs()))

    def _questions_of_outputs(self) -> list[Question]:
        """A reply is cut to its rows in use. For any other axis, a last part must copy what is in use."""
        outputs = [self.values[name] for name in self.outputs]
        if any(isinstance(each, Tensors) for each in outputs):
            raise invalid(None, "One of the model's outputs is a sequence, and not a tensor.")
        inner = (
            each for value in tensors_in(outputs) for each in self.padding.of(value)[value.spec.size > 0 :] if each
        )
        return UnansweredError.for_counts("number", (each.count for each in inner)).questions

    def _translate(self, node: OnnxNode, waiting: deque[OnnxNode], folds: Folds) -> bool:
        """False if it must wait for another node."""
        values, deciding = self.values, DECIDING.get(node.operator)
        if not all(name in values for name in node.inputs[:deciding] if name):
            return False
        inputs = list(map(values.get, node.inputs))
        results: Results | None
        if deciding:
            results = pasted_at_once(self.padding, node, inputs)
            if results is None:
                self._inline(node, inputs[:deciding], waiting)
                return True
            if not results:
                return False
        else:
            results = self._folded_results(node, inputs, folds)
        _name_layers(node, results)
        if self.padding.lengths and not self.varying:
            self.varying = node.name or node.operator
        values.update(zip(node.outputs, results, strict=False))
        values.pop("", None)
        return True

    def _inline(self, node: OnnxNode, given: Sequence[Item | None], waiting: deque[OnnxNode]) -> None:
        deciding = [each for each in given if not isinstance(each, Tensors)]
        require_known(self.padding, deciding)
        self._inlinings += 1
        nodes, own, is_iteration = next_nodes(node, deciding, f"\0{self._inlinings}\0")
        self.iterations += is_iteration
        require(
            self.iterations <= MAX_ITERATIONS, f"the model's loops have not ended after {MAX_ITERATIONS} iterations"
        )
        spend(2**9 * len(nodes))
        self.values.update(own)
        waiting.extendleft(reversed(nodes))

    def _folded_results(self, node: OnnxNode, inputs: Sequence[Item | None], folds: Folds) -> Results:
        keys, fold = [None if each is None else each.key for each in inputs], folds.pop(node.outputs, None)
        if b"" in keys or self.varying or self._inlinings:
            return self._results(node, inputs)
        if fold and fold.keys == keys:
            # Whether a shape is refused must not depend on those that came before it.
            spend(fold.cost, overhead=0)
            folds[node.outputs] = fold
            return fold.results
        left, results = bytes_left(), self._results(node, inputs)
        if all(isinstance(each, Value) and each.is_constant for each in results):
            folds[node.outputs] = _Fold(keys, results, left - bytes_left())
        return results

    def _results(self, node: OnnxNode, inputs: Sequence[Item | None]) -> Results:
        padding, own = self.padding, PADDED_OPERATORS.get(node.operator)
        rule: Callable[..., Value | Results] = own.translate if own and own.is_source else plain
        if not (self.varying and padding.involves(given := tensors_in(inputs))):
            found = rule(padding, node, *inputs)
            return [found] if isinstance(found, Value) else found
        try:
            if any(each and each.capacity < 2 for value in given for each in padding.of(value)):
                raise MixedPlacesError
            rule = own.translate if own else followed
            found = rule(padding, node, *inputs)
        except (ValueError, ServiceError):
            # What does not fit at the capacities may still fit at the real lengths.
            raise UnansweredError.for_counts("number", padding.counts_in(given)) from None
        return [found] if isinstance(found, Value) else found

    def live(self) -> dict[str, Item]:
        """The values that the nodes still to come need, or that are outputs."""
        needed = {*self.outputs, *(name for node in self.pending for name in node.inputs)}
        return {name: item for name, item in self.values.items() if name in needed}

    def changed(self, stand_ins: Mapping[Value, Value], counts: Mapping[Count, Count | int]) -> "Translation":
        """A copy, with these in place of some values and of some counts."""
        other, new = copy(self), dict[Value, Value]()
        other.padding = Padding()

        def adopted(value: Value) -> Value:
            if value not in new:
                new[value] = other.padding.adopted(self.padding, value, stand_ins.get(value, value), counts)
            return new[value]

        other.values = {
            name: Tensors(map(adopted, item)) if isinstance(item, Tensors) else adopted(item)
            for name, item in self.live().items()
        }
        return other

    def answered(self, answers: Mapping[Question, Array]) -> "Translation":
        known: dict[Value, Value] = {}
        counts: dict[Count, Count | int] = {}
        live = {each.value: each for each in self.padding.counts_in(tensors_in([*self.live().values()]))}
        # A count's own number says more than a capacity for it.
        for (kind, value, _), answer in sorted(answers.items(), key=lambda each: each[0].kind):
            if kind == "elements":
                known[value] = constant(answer)
            else:
                number = int(answer.item())
                counts[live[value]] = Count(value, number, True) if kind == "capacity" and number else number
        return self.changed(known, counts)


def _name_layers(node: OnnxNode, results: Results) -> None:
    """Names the layers that the node adds, and refuses those that have no kernel for their type."""
    pending = [each for item in results for each in (item if isinstance(item, Tensors) else [item])]
    while pending:
        if not isinstance(value := pending.pop(), Value):
            raise ValueError("one of its inputs is missing, or is not a tensor")
        if value.layer and not value.name:
            value.name, value.operator, dtype = node.name or node.operator, node.operator, value.inputs[0].spec.dtype
            if dtype not in value.layer.kernel_dtypes:
                raise ValueError(f"it has no kernel for {dtype}")
            pending += value.inputs


def evaluate(nodes: Sequence[OnnxNode], given: Mapping[str, Value], output: str) -> Array | None:
    """What the nodes make of constants. None if they cannot run on those, or if that would take the device."""
    translation = Translation(nodes, given, [output])
    try:
        found = None if translation.advance({}) else translation.values[output]
    except ServiceError:
        return None
    return found.array if isinstance(found, Value) else None
