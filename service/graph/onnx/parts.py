"""Cuts a network where planning must read something back. Each part is a graph of its own."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...tensor import DTYPES, Array
from ..expressions import cast, transpose
from ..layers import CHANNELS_FIRST, CHANNELS_LAST, ViewLayer
from ..lengths import Count, Lengths, as_scalar
from ..questions import Question
from ..values import LayerGraph, Value
from .file import OnnxFile
from .padded_operator import tensors_in
from .translation import Folds, Translation

# What an outline takes a count to be, where it needs the number. With 1, an axis might be squeezed away.
_GUESSED_COUNT = 2
# The elements of a value that is worked out for a guess.
_MOST_GUESSED = 64


class Cut(NamedTuple):
    """What follows a part."""

    # By the part's outputs that answer them. Its other outputs stay on the device, as inputs of later parts.
    questions: Mapping[str, Question]
    translation: Translation
    inputs: Mapping[str, Value]
    # Of the part that comes next, from 1.
    number: int

    def answered(self, answers: Sequence[bytes]) -> Translation:
        pairs = zip(self.questions.values(), answers, strict=True)
        return self.translation.answered({question: question.read(answer) for question, answer in pairs})


class Part(NamedTuple):
    graph: LayerGraph
    # None for the last, whose outputs are the network's.
    cut: Cut | None = None


def _graph(translation: Translation, inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> LayerGraph:
    graph = LayerGraph(inputs, outputs)
    graph.lengths, graph.varying = translation.padding.lengths, translation.varying
    return graph


def _last(file: OnnxFile, translation: Translation, inputs: Mapping[str, Value]) -> LayerGraph:
    outputs = {}
    for name, port in file.outputs.items():
        (value,) = tensors_in([translation.values[name]])
        outputs[name] = cast(value, port.dtype)
        if outputs[name] is not value and value in translation.padding.lengths:
            outputs[name] = translation.padding.marked(outputs[name], translation.padding.of(value))
    return _graph(translation, inputs, outputs)


def _input_behind(value: Value) -> Value | None:
    """If the value only shows one, or a constant, and so needs nothing kept for it."""
    while isinstance(value.layer, ViewLayer):
        value = value.inputs[0]
    return None if value.layer else value


def _lies_channels_last(value: Value) -> bool:
    return value.rank == 4 and value.spec.dtype == "float32" and value.shape[1] >= 16


def part_of(file: OnnxFile, translation: Translation, inputs: Mapping[str, Value], number: int, folds: Folds) -> Part:
    if not (questions := translation.advance(folds)):
        return Part(_last(file, translation, inputs))
    padding, live = translation.padding, tensors_in([*translation.live().values()])
    counts = dict.fromkeys(padding.counts_in(live))
    outputs, kept, stand_ins = dict[str, Value](), dict[str, Value](), dict[Value, Value]()
    for value in dict.fromkeys(
        [*(each for each in live if each not in padding.entries), *(each.value for each in counts)]
    ):
        if source := _input_behind(value):
            kept |= {} if source.is_constant else {source.name: source}
            continue
        is_turned, name = _lies_channels_last(value), f"\0part {number} value {len(outputs)}"
        outputs[name] = transpose(value, CHANNELS_LAST) if is_turned else value
        kept[name] = stand_in = Value(outputs[name].spec, name=name)
        stand_ins[value] = transpose(stand_in, CHANNELS_FIRST) if is_turned else stand_in
    later: dict[Count, Count | int] = {
        each: each._replace(value=stand_ins.get(each.value, each.value)) for each in counts
    }
    asked = {f"\0part {number} question {place}": each for place, each in enumerate(questions)}
    graph = _graph(translation, inputs, outputs | {name: each.value for name, each in asked.items()})
    asked = {name: each._replace(value=stand_ins.get(each.value, each.value)) for name, each in asked.items()}
    return Part(graph, Cut(asked, translation.changed(stand_ins, later), kept, number + 1))


def _guess(value: Value, counts: Mapping[Value, int]) -> Array:
    """Its elements if every count were at its capacity, and all else that the data decides were 1."""
    known = {each: np.array(number) for each, number in counts.items()}

    def elements(each: Value) -> Array:
        return each.known if each.is_constant else known.get(each, np.ones(each.shape, DTYPES[each.spec.dtype]))

    for each in LayerGraph({}, {"": value}).layers():
        is_small = all(own.spec.size <= _MOST_GUESSED for own in (each, *each.inputs))
        if each.layer and each.layer.folds and is_small and "float" not in each.inputs[0].spec.dtype:
            known.setdefault(each, np.asarray(each.layer.define(*map(elements, each.inputs))))
    return elements(value)


def _guesses(translation: Translation, questions: Iterable[Question]) -> dict[Question, Array]:
    padding = translation.padding
    counts = {each.value: each.capacity for each in padding.counts_in([*padding.lengths, *padding.entries])}
    answers = {}
    for each in questions:
        answers[each] = np.array(each.capacity if each.kind == "capacity" else min(each.capacity, _GUESSED_COUNT))
        if each.kind == "elements":
            is_condition = translation.iterations > _GUESSED_COUNT and each.value.spec.dtype == "bool"
            answers[each] = np.zeros(each.value.shape, bool) if is_condition else _guess(each.value, counts)
    return answers


def outline_of(file: OnnxFile, translation: Translation, inputs: Mapping[str, Value], folds: Folds) -> LayerGraph:
    """The whole network as one graph, with a guess for each answer. It shows what the outputs are, and must not run."""
    lengths: dict[Value, Lengths] = {}
    while questions := translation.advance(folds):
        lengths |= translation.padding.lengths
        translation = translation.answered(_guesses(translation, questions))
    graph = _last(file, translation, inputs)
    graph.lengths = lengths | dict(graph.lengths)
    return graph


def counts_of_outputs(graph: LayerGraph) -> dict[str, Value]:
    """The rows in use, for each output of a last part that has room for more. Equal ones are the same value."""
    lengths = {name: own[0] for name, value in graph.outputs.items() if (own := graph.lengths.get(value)) and own[0]}
    scalars = {each: as_scalar(each) for each in lengths.values()}
    return {name: scalars[each] for name, each in lengths.items()}
