"""How one model's images are prepared and its outputs are read, from all the evidence, and with no silent guess."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..compiler.network import Network
from ..errors import ServiceError, invalid, unknown_name
from ..graph.format import PipelineDescription
from ..graph.values import LayerGraph
from ..tasks import TASKS, task_with_head
from ..tasks.classify import Classify
from ..tasks.embed import FEATURES
from ..tasks.task import ModelFacts
from ..tensor import Shape
from . import families
from .advice import shapes_of
from .classifiers import (
    AS_EMBEDDING,
    ends_as_a_classifier,
    gives_scores,
    is_one_row,
    sign_of_embedding,
    unstated_preparation,
)
from .configurations import MODEL_FILE, Configurations
from .description import Description, Labels
from .embeddings import EMBED, embedding_output, is_recognised
from .evidence import CLASSIFY, FAULTS, Evidence, UnreadableError, UnstatedError
from .faces import FACE_LABELS, FACE_PREPARATIONS
from .families import Reading
from .image_input import ImageInput
from .metadata import SOURCE, Metadata, listed_labels
from .paddle import PADDLE_HEAD
from .picture_outputs import PICTURE_HEADS, classes_of_map, proven_of_picture, require_stated_for_picture
from .preparation import (
    PRESETS,
    USUAL_CLASSIFIER_SIDE,
    Settings,
    merged,
    preset_for_own_scaling,
    require_restorable,
    usual_params,
    with_presets,
)
from .tracing import first_element, input_arithmetic
from .wiring import QUERY_HEADS, count_classes, evident_params, evident_wiring, require_evident, wiring_for

_USUAL, _STRUCTURE = "what is usual for this head", "the network's outputs and last layers"
# The heads of the libraries that write configurations.
_CONFIGURED = (CLASSIFY, "detr_detect", "rtdetr_detect", "labelled_detect", PADDLE_HEAD)
# Where a preparation gives each photograph an input of its own size, the network is read at the size for this one.
_TYPICAL_SIDES = (480, 640)
_USUAL_LABELS = dict.fromkeys(FACE_PREPARATIONS, FACE_LABELS) | {"text_regions": {0: "text"}}


class HeadPipeline(NamedTuple):
    description: PipelineDescription
    is_shipped: bool


class Processing(NamedTuple):
    input: ImageInput
    # The usual size of that input.
    size: Shape
    # Each photograph gets an input of its own size.
    follows_photograph: bool
    head: str
    pipeline: PipelineDescription
    is_shipped: bool
    outputs: Mapping[str, str]
    # The shape of what feeds each of the head's inputs, at the usual size.
    wired: Mapping[str, Shape]
    labels: Labels
    # None where the shapes do not show it.
    classes: int | None
    # None for the network's own.
    precision: str | None
    params: Mapping[str, Any]
    # Where the head, the outputs, the labels and each parameter came from.
    sources: Mapping[str, str]


def _said(evidence: Sequence[Evidence], key: str) -> Iterator[tuple[Any, str]]:
    return ((getattr(each.says, key), each.source) for each in evidence if getattr(each.says, key) is not None)


def _stated(source: str, params: Mapping[str, Any]) -> Evidence:
    return Evidence(source, Description(params=dict(params)))


def _configurations_for(head: str | None, found: Configurations) -> list[Evidence]:
    """Those for another kind of head say nothing of this one."""
    said = found.model and found.model.says.head
    is_converted = said not in (None, CLASSIFY) and head in ("labelled_detect", "decoded_detect")
    if head and said and said != head and not is_converted:
        return []
    is_prepared = head is None or head in _CONFIGURED or is_converted or task_with_head(head)
    return [each for each in (found.preprocessor if is_prepared else None, found.model) if each]


def _require_passable(own: Sequence[Evidence], evidence: Sequence[Evidence]) -> None:
    given = {*merged(own).sources, *(["head"] if _stated_head(own)[0] else [])}
    for unimplemented in (each.unimplemented for each in evidence if each.unimplemented):
        if unimplemented.key not in given:
            raise UnstatedError(unimplemented.cause, unimplemented.line)


class _Sources(NamedTuple):
    """In every list of evidence, that which counts most comes first."""

    # The request and the description.
    own: Sequence[Evidence]
    image: ImageInput
    metadata: Metadata | None
    configurations: Configurations
    # What the last layers prove counts more than a configuration, which describes the network before its export.
    proven: Mapping[str, Any] = {}

    def stated(self, head: str | None) -> list[Evidence]:
        image, metadata = self.image, self.metadata
        fixed = {"input_size": list(image.sides)} if min(image.sides) > 0 else {}
        levels = {"mean": 0, "std": 1} if image.port.bare_dtype == "uint8" else {}
        configured = [] if metadata and metadata.task else _configurations_for(head, self.configurations)
        described = [metadata.evidence] if metadata else []
        return [
            *self.own,
            _stated("the network's input", fixed | levels),
            *described,
            _stated(_STRUCTURE, self.proven),
            *configured,
        ]

    def settings(self, head: str | None, *inferred: Evidence) -> Settings:
        return merged([*self.stated(head), *inferred, _stated(_USUAL, usual_params(head))])

    def size(self, head: str | None, *inferred: Evidence) -> Shape:
        settings = self.settings(head, *inferred)
        # Only a classifier is likely to have a preparation and no head.
        if head is None and settings.sources["input_size"] == _USUAL and "mean" in merged(self.own).sources:
            return (USUAL_CLASSIFIER_SIDE,) * 2
        size = settings.input_size_for(_TYPICAL_SIDES)
        if settings.sources["input_size"] == _USUAL:
            # A reader of text fixes its height alone.
            return tuple(own if own > 0 else usual for own, usual in zip(self.image.sides, size, strict=True))
        return size

    def states_preparation(self, head: str, *inferred: Evidence) -> bool:
        """Levels that the input's type proves do not say how the image is fitted."""
        others = [each for each in self.stated(head) if each.source != "the network's input"]
        given = merged([*others, *inferred]).sources
        return given.keys() >= {"mean", "std"} or (self.image.port.bare_dtype == "uint8" and "letterbox" in given)


def _as_embedding(graph: LayerGraph, found: Configurations) -> UnstatedError | None:
    if sign := f"its {MODEL_FILE} names {found.backbone}" if found.backbone else sign_of_embedding(graph):
        cause = f"{shapes_of(graph)} seems to be an embedding, since {sign}."
        return UnstatedError(cause, "`task: embed`, or `head: classify` if it is no embedding after all,")
    return None


def _classifier(graph: LayerGraph, sources: _Sources) -> tuple[Reading, str]:
    """For a network whose one output is one row, which may as well be an embedding."""
    (output,), found = graph.outputs.values(), sources.configurations
    labels, source = next(_said(sources.stated(None), "labels"), ({}, ""))
    if len(labels) == output.spec.size:
        return Reading(CLASSIFY), source
    if refusal := _as_embedding(graph, found):
        raise refusal
    if found.model and (found.model.says.head == CLASSIFY or found.classes == output.spec.size):
        return Reading(CLASSIFY), found.model.source
    if gives_scores(graph):
        return Reading(CLASSIFY), _STRUCTURE
    own = merged(sources.own).sources
    # A preparation is all that the last refusal below asks of such a network.
    is_answered = own.keys() & {"letterbox", "mean"} and ends_as_a_classifier(graph)
    if is_answered or "activation" in own or any(_said(sources.own, "labels")):
        return Reading(CLASSIFY), next(iter(own.values()), source)
    if sources.states_preparation(CLASSIFY):
        cause = f"{shapes_of(graph)} may be a classifier's scores, or an embedding. {AS_EMBEDDING}"
        raise UnstatedError(cause, "`head: classify`, if it is a classifier,")
    raise unstated_preparation(graph, sources.image, may_embed=True)


def _reading(graph: LayerGraph, size: Shape, sources: _Sources, texts: Mapping[str, str]) -> tuple[Reading, str]:
    metadata, configured = sources.metadata, sources.configurations.model
    if metadata and metadata.task:
        return families.from_metadata(graph, metadata, size), SOURCE
    if configured and (head := configured.says.head) != CLASSIFY and (task := task_with_head(head)):
        return Reading(task.name), configured.source
    if is_recognised(graph, embedder := sources.configurations.embedder):
        return Reading(EMBED), str(embedder.source)
    for task in TASKS.values():
        if (params := task.from_structure(graph, texts)) is not None:
            return Reading(task.name, dict(params)), _STRUCTURE
    if len(graph.outputs) == 1 and is_one_row(*graph.outputs.values()):
        return _classifier(graph, sources)
    has_queries = len(evident_wiring(graph.outputs, ("logits", "boxes"))) == 2
    if configured and (head := configured.says.head) and head in QUERY_HEADS and has_queries:
        return Reading(head), configured.source
    try:
        return families.from_structure(graph, size, max(sources.image.sides) < 0), _STRUCTURE
    except UnstatedError as error:
        if metadata and (reading := families.from_names(graph, metadata, size)):
            return reading, SOURCE
        raise _as_embedding(graph, sources.configurations) or error from None


def _levels_of_family(graph: LayerGraph, head: str, settings: Settings, has_unclaimed: bool) -> dict[str, Any]:
    """For a detector whose mean and deviation only its family implies: what the graph changes of those."""
    if has_unclaimed and head in _CONFIGURED:
        line = "`params: {mean: MEAN, std: DEVIATION}`"
        raise UnstatedError("Nothing of its own says how its images are prepared.", line)
    preset, usual = preset_for_own_scaling(graph), {name: settings.params[name] for name in ("mean", "std")}
    if preset is None or usual == (levels := {name: PRESETS[preset][name] for name in usual}):
        return {}
    if usual == {"mean": 0, "std": 255} and np.allclose(input_arithmetic(graph), (1 / 255, 0), atol=1e-6):
        return levels
    cause = "It scales its pixels itself, so the mean and deviation of its family may not apply."
    raise UnstatedError(cause, f"`params: {{mean: 0, std: {levels['std']}}}`, or what it does take,")


def _translated(
    network: Network, candidates: Sequence[_Sources], head: str | None
) -> tuple[_Sources, Shape, LayerGraph]:
    """Some files leave their sides or their channels free, and work with only one of each."""
    faults: list[Exception] = []
    for sources in candidates:
        image = sources.image
        image.require_fitting(size := sources.size(head))
        try:
            return sources, size, network.layers(image.params, image.specs(size))
        except ServiceError as error:
            cause = f"On an image of {size[0]} by {size[1]}: {error.message}"
            line = "`params: {input_size: SIZE}`, if it needs another,"
            faults.append(error if min(image.sides) > 0 else UnreadableError(cause, line))
    raise faults[0]


def _labels(network: Network, sources: _Sources, head: str, classes: int | None) -> tuple[Labels, str]:
    """A list that names no model is taken to be this one's only if it has its length."""
    lists = listed_labels(network.file.metadata), sources.configurations.labels
    lengths = (1, 2) if (head, classes) == (CLASSIFY, 1) else (classes,)
    if (task := task_with_head(head)) and (own := task.labels_in(network.file.metadata)):
        return next(_said(sources.own, "labels"), (dict(own), SOURCE))
    fitting = [each for each in lists if each and len(each.says.labels or ()) in lengths]
    # transformers makes these up for a model that was given none.
    said = sorted(_said([*sources.stated(head), *fitting], "labels"), key=lambda each: each[0].get(0) == "LABEL_0")
    return next(iter(said), (_USUAL_LABELS[head], _USUAL) if head in _USUAL_LABELS else ({}, "nowhere"))


def _stated_head(own: Sequence[Evidence]) -> tuple[Any, str]:
    """A task that has a head of its own names that. Any other is compared with what the head turns out to give."""
    for each in own:
        if each.says.task is not None and each.says.task not in TASKS:
            raise invalid("params.task", unknown_name("task", each.says.task, TASKS))
        if head := each.says.head or (task_with_head(each.says.task) and each.says.task):
            return head, each.source
    return None, ""


def processing_of(
    network: Network,
    own: Sequence[Evidence],
    metadata: Metadata | None,
    configurations: Configurations,
    head_named: Callable[[str], HeadPipeline],
) -> Processing:
    """`own` is the request and the description."""
    network.require_supported()
    images = ImageInput.candidates(network)
    own = with_presets(own, images[0].port.bare_dtype)
    head, head_source = _stated_head(own)
    # A task that takes a classifier's head is told all that is known of classifiers.
    named, head = head, CLASSIFY if (own_task := task_with_head(head)) and own_task.head is Classify.head else head
    candidates = [_Sources(own, image, metadata, configurations) for image in images]
    (sources, size, graph), inferred = _translated(network, candidates, head), []
    own_reading = Reading("")
    try:
        reading, source = _reading(graph, size, sources, network.file.metadata)
        head, head_source = head or reading.head, head_source or source
        if reading.head == head:
            own_reading, inferred = reading, [_stated(source, reading.params)]
    except UnreadableError:
        _require_passable(own, sources.stated(head))
        if head is None:
            raise
    _require_passable(own, sources.stated(head))
    if own_reading.unprepared and not sources.states_preparation(head):
        raise own_reading.unprepared
    image, (pipeline, is_shipped), task = sources.image, head_named(head), task_with_head(head)
    finds_boxes = task is None
    given, outputs_source = next(_said(own, "outputs"), ({}, "the outputs' names and shapes"))
    evident = task.wiring({name: value.shape for name, value in graph.outputs.items()}) if task and not given else {}
    if head == EMBED:
        output = embedding_output(graph, given, merged(own).params.get("pooling"), configurations.embedder)
        evident, inferred = {FEATURES: output.name}, [*inferred, output.evidence]
    wiring = wiring_for(graph.outputs, pipeline, given or evident or own_reading.outputs)
    wired = {port: graph.outputs[name] for port, name in wiring.items()}
    shapes = {port: value.shape for port, value in wired.items()}
    if head == CLASSIFY and not is_one_row(wired["logits"]):
        raise invalid("params.head", f"A classifier gives one row of scores, and this gives {list(shapes['logits'])}.")
    if task and not ("std" in task.usual_params or sources.states_preparation(head, *inferred)):
        raise unstated_preparation(graph, image, may_embed=False)
    is_letterboxed = finds_boxes and "letterbox" not in merged(inferred).sources
    if metadata and metadata.stride and min(image.sides) < 0 and is_letterboxed:
        inferred.append(_stated(SOURCE, {"stride": metadata.stride}))
    sources = sources._replace(proven=evident_params(graph, head, wired, pipeline.params))
    if head in PICTURE_HEADS:
        sources = sources._replace(proven=proven_of_picture(head, wired, size, image.channels_first))
    if finds_boxes and (settings := sources.settings(head, *inferred)).sources["std"] in (_USUAL, _STRUCTURE):
        inferred.insert(0, _stated(_STRUCTURE, _levels_of_family(graph, head, settings, configurations.has_unclaimed)))
    params, origins, follows_photograph = settings = sources.settings(head, *inferred)
    require_evident(head, graph, wiring, params)
    settings.require_one_size()
    if head in PICTURE_HEADS:
        require_stated_for_picture(head, params, follows_photograph or origins["input_size"] != _USUAL)
    if finds_boxes:
        require_restorable(params, head)
    classes = None
    # A parameter of the wrong type is named when the graph is compiled.
    with suppress(*FAULTS):
        classes = (classes_of_map if head in PICTURE_HEADS else count_classes)(head, wired, pipeline.params | params)
    labels, labels_source = _labels(network, sources, head, classes)
    if task:
        gives_probabilities = all(first_element(value).is_probability for value in wired.values())
        task.require_readable(ModelFacts(image.sides, shapes, gives_probabilities, labels, params))
    origins |= {"head": head_source, "outputs": outputs_source, "labels": labels_source}
    precision = next(_said(own, "precision"), (None,))[0]
    size = sources.size(head, *inferred)
    return Processing(
        image,
        size,
        follows_photograph,
        named or head,
        pipeline,
        is_shipped,
        wiring,
        shapes,
        labels,
        classes,
        precision,
        params,
        origins,
    )
