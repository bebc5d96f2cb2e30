"""How one model's images are prepared and its outputs are read, from all the evidence, and with no silent guess."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..compiler.network import Network
from ..errors import ServiceError, clipped, invalid, unknown_name
from ..fields import validated
from ..graph.format import PipelineDescription
from ..graph.values import LayerGraph, Value
from ..kernels.detection.prepare_image import NetworkInput
from ..kernels.detection.prepare_photograph import SIZES
from ..tensor import Shape
from . import families
from .configurations import Configurations
from .description import Description, Labels
from .evidence import CLASSIFY, Evidence, UnreadableError
from .image_input import ImageInput
from .metadata import SOURCE, Metadata
from .wiring import evident_params, evident_wiring

_USUAL, _STRUCTURE = "what is usual for this head", "the network's outputs and last layers"
# The heads of the libraries that write configurations.
_CONFIGURED = (CLASSIFY, "detr_detect", "rtdetr_detect", "labelled_detect")


class Recipe(NamedTuple):
    input: ImageInput
    head: str
    pipeline: PipelineDescription
    outputs: Mapping[str, str]
    # What feeds each of the head's inputs, at the usual size.
    wired: Mapping[str, Value]
    labels: Labels
    # None for the network's own.
    precision: str | None
    params: Mapping[str, Any]
    # Where the head, the outputs, the labels and each parameter came from.
    sources: Mapping[str, str]


def input_size_of(params: Mapping[str, Any]) -> Shape:
    return validated(NetworkInput, {"input_size": params["input_size"]}, "params").input_size


def _said(evidence: Sequence[Evidence], key: str) -> Iterator[tuple[Any, str]]:
    return ((getattr(each.says, key), each.source) for each in evidence if getattr(each.says, key) is not None)


def _stated(source: str, params: Mapping[str, Any]) -> Evidence:
    return Evidence(source, Description(params=dict(params)))


def _merged(evidence: Sequence[Evidence]) -> tuple[dict[str, Any], dict[str, str]]:
    """The parameters, and where each came from."""
    pairs = [(key, value, each.source) for each in reversed(evidence) for key, value in each.says.params.items()]
    return {key: value for key, value, _ in pairs}, {key: source for key, _, source in pairs}


def _configurations_for(head: str | None, found: Configurations) -> list[Evidence]:
    """Several models may share a folder, so those for another kind of head are another model's."""
    said = found.model and found.model.says.head
    if head and said and said != head and (said, head) != ("rtdetr_detect", "labelled_detect"):
        return []
    is_prepared = head is None or head in _CONFIGURED
    return [each for each in (found.preprocessor if is_prepared else None, found.model) if each]


def _require_passable(own: Sequence[Evidence], evidence: Sequence[Evidence]) -> None:
    given = {*_merged(own)[0], *(["head"] if any(_said(own, "head")) else [])}
    for obstacle in (each.obstacle for each in evidence if each.obstacle):
        if obstacle.key not in given:
            raise UnreadableError(obstacle.cause, obstacle.line)


def _reading(
    graph: LayerGraph, size: Shape, metadata: Metadata | None, evidence: Sequence[Evidence]
) -> tuple[families.Reading, str]:
    if metadata and metadata.task:
        return families.from_metadata(graph, metadata), SOURCE
    head, source = next(_said([each for each in evidence if each.source.endswith(".json")], "head"), (None, ""))
    if head == CLASSIFY and families.is_classifier(graph):
        return families.Reading(head), source
    if head not in (None, CLASSIFY) and len(evident_wiring(graph.outputs, ("logits", "boxes"))) == 2:
        return families.Reading(str(head)), source
    return families.from_structure(graph, size, len(next(_said(evidence, "labels"), ({},))[0])), _STRUCTURE


def _wiring(outputs: Mapping[str, Value], head: PipelineDescription, given: Mapping[str, str]) -> dict[str, str]:
    for port, output in given.items():
        if port not in head.inputs:
            raise invalid(f"params.outputs.{clipped(port)}", unknown_name("input of the head,", port, head.inputs))
        if output not in outputs:
            raise invalid(f"params.outputs.{clipped(port)}", unknown_name("output", output, outputs))
    unused = {name: value for name, value in outputs.items() if name not in given.values()}
    wiring = evident_wiring(unused, head.inputs.keys() - given.keys() - {SIZES}) | dict(given)
    lacking = [
        port for port, each in head.inputs.items() if port not in (*wiring, SIZES) and not (each and each.optional)
    ]
    if len(lacking) == len(outputs) == 1 and not wiring:
        wiring[lacking.pop()] = next(iter(outputs))
    if lacking:
        cause = f"Which of its outputs, {clipped(', '.join(outputs), 200)}, is the head's {lacking[0]!r}?"
        raise UnreadableError(cause, f"`outputs: {{{lacking[0]}: OUTPUT}}`")
    for port, output in wiring.items():
        wanted, shape = getattr(head.inputs[port], "shape", None), outputs[output].shape
        if wanted and (
            len(wanted) != len(shape) or any(own not in (-1, it) for own, it in zip(wanted, shape, strict=True))
        ):
            cause = f"Its output {clipped(output)!r} is {list(shape)}, but the head's {port!r} must be {list(wanted)}."
            raise UnreadableError(cause, "`head: PIPELINE`")
    return wiring


def recipe_of(
    network: Network,
    own: Sequence[Evidence],
    metadata: Metadata | None,
    configurations: Configurations,
    head_named: Callable[[str], PipelineDescription],
) -> Recipe:
    """`own` is the request and the description. In every list of evidence, that which counts most comes first."""
    network.require_supported()
    image = ImageInput.of(network)
    fixed = {"input_size": list(image.sides)} if min(image.sides) > 0 else {}
    levels = {"mean": 0, "std": 1} if image.port.bare_dtype == "uint8" else {}
    certain = [*own, _stated("the network's input", fixed | levels), *([metadata.evidence] if metadata else [])]

    def evidence_for(head: str | None, *inferred: Evidence) -> list[Evidence]:
        configured = [] if metadata and metadata.task else _configurations_for(head, configurations)
        return [*certain, *configured, *inferred, _stated(_USUAL, families.usual_params(head))]

    head, head_source = next(_said(own, "head"), (None, ""))
    image.require_fitting(size := input_size_of(_merged(evidence_for(head))[0]))
    graph, inferred = _graph_of(network, image, size, bool(fixed)), []
    try:
        reading, source = _reading(graph, size, metadata, evidence_for(head))
        head, head_source = head or reading.head, head_source or source
        inferred += [_stated(source, reading.params)] * (reading.head == head)
    except UnreadableError:
        _require_passable(own, evidence_for(head))
        if head is None:
            raise
    _require_passable(own, evidence_for(head))
    pipeline = head_named(head)
    given, outputs_source = next(_said(own, "outputs"), ({}, "the outputs' names and shapes"))
    wiring = _wiring(graph.outputs, pipeline, given)
    wired = {port: graph.outputs[name] for port, name in wiring.items()}
    if metadata and metadata.stride and not fixed and head != CLASSIFY and "letterbox" not in _merged(inferred)[0]:
        inferred.append(_stated(SOURCE, {"stride": metadata.stride}))
    evidence = evidence_for(head, *inferred, _stated(_STRUCTURE, evident_params(head, wired, pipeline.params)))
    params, sources = _merged(evidence)
    labels, labels_source = next(_said(evidence, "labels"), ({}, "nowhere"))
    sources |= {"head": head_source, "outputs": outputs_source, "labels": labels_source}
    precision = next(_said(own, "precision"), (None,))[0]
    return Recipe(image, head, pipeline, wiring, wired, labels, precision, params, sources)


def _graph_of(network: Network, image: ImageInput, size: Shape, is_certain: bool) -> LayerGraph:
    """Some files leave their sides free, and work at only one size."""
    try:
        return network.layers(image.params, image.specs(size))
    except ServiceError as error:
        if is_certain:
            raise
        cause = f"On an image of {size[0]} by {size[1]}: {error.message}"
        raise UnreadableError(cause, "`params: {input_size: SIZE}`, if it needs another,") from None
