"""Telling a classifier from a network that embeds, and what to ask of one that nothing describes."""

import re

from ..errors import clipped
from ..graph.values import LayerGraph, Value
from .evidence import UnstatedError
from .image_input import ImageInput
from .preparation import PRESETS, preset_for_own_scaling
from .tracing import convolutions, first_element

_SCORE_NAMES = re.compile("logit|prob|score|softmax|predictions", re.IGNORECASE)
_EMBEDDING_NAMES = re.compile("embed|feat|pooler|hidden|descriptor|latent", re.IGNORECASE)
_NORMALISED = {"layer_norm", "normalised"}
AS_EMBEDDING = "For an embedding, give `task: embed`."


def is_one_row(value: Value) -> bool:
    return value.spec.size == max(value.shape, default=1) and (value.shape or (1,))[0] == 1


def gives_scores(graph: LayerGraph) -> bool:
    """Whether its one output's name, or its last layer, says so. Many sigmoids may just as well be coordinates."""
    ((name, value),) = graph.outputs.items()
    last = first_element(value)
    is_scored = last.is_probability and ("softmax" in last.kinds or value.spec.size == 1)
    return is_scored or bool(_SCORE_NAMES.search(name))


def ends_as_a_classifier(graph: LayerGraph) -> bool:
    """In one linear layer, and perhaps an activation. Features end in a pool of activations, or in a residual sum."""
    last = first_element(*graph.outputs.values())
    return last.kinds == ["convolution"] or last.is_probability or not convolutions(graph)


def sign_of_embedding(graph: LayerGraph) -> str | None:
    name, value = next(iter(graph.outputs.items()))
    if all(map(_EMBEDDING_NAMES.search, graph.outputs)):
        return f"its output is called {clipped(name)!r}"
    last = first_element(value)
    if (term := last.term) and term.kind == "convolution" and not term.value.inputs[3].known.any():
        # CLIP's last layer is a projection with no bias.
        projected = first_element(term.value.inputs[0])
        return "it ends in a projection of normalised features" if _NORMALISED & {*projected.kinds} else None
    return "it ends in a normalisation" if _NORMALISED & {*last.kinds} else None


def _likeliest_preset(graph: LayerGraph, image: ImageInput) -> str:
    """From the arithmetic before its first convolution, and from the layout, since Keras puts channels last."""
    if image.port.bare_dtype == "uint8":
        return "raw"
    weights = next((each.inputs[1] for each in convolutions(graph)), None)
    if (preset := preset_for_own_scaling(graph)) or image.channels != 3 or weights is None:
        return preset or "unit"
    if image.channels_first:
        return "inception" if weights.shape[2] >= 14 else "imagenet"
    # As ResNet and VGG begin.
    return "caffe" if weights.shape[0] == 64 else "inception"


def unstated_preparation(graph: LayerGraph, image: ImageInput, may_embed: bool) -> UnstatedError:
    likeliest = _likeliest_preset(graph, image)
    names = [likeliest, *(name for name in PRESETS if name != likeliest)]
    if image.channels != 3:
        names = [name for name in names if not isinstance(PRESETS[name]["mean"], list)]
    cause = (
        "Nothing says how its images are prepared. It needs the preset that it was trained with. "
        f"The presets are {', '.join(names)}, with the likeliest first."
    )
    line = f"`params: {{preset: {likeliest}}}`, or another preset,"
    if may_embed:
        cause = f"Its output may be a classifier's scores, or an embedding. {AS_EMBEDDING} {cause}"
        line = line if ends_as_a_classifier(graph) else f"`head: classify` and {line}"
    return UnstatedError(cause, line)
