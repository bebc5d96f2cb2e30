"""Telling a classifier from a network that embeds, and what to ask of one that nothing describes."""

import re

from ..errors import clipped
from ..graph import layers
from ..graph.values import LayerGraph, Value
from .evidence import UnstatedError
from .image_input import ImageInput
from .presets import PRESETS
from .tracing import PROBABILITIES, Tracer, first_element

_SCORE_NAMES = re.compile("logit|prob|score|softmax|predictions", re.IGNORECASE)
_EMBEDDING_NAMES = re.compile("embed|feat|pooler|hidden|descriptor|latent", re.IGNORECASE)
_NORMALISED = {"layer_norm", "normalised"}
AS_EMBEDDING = "An embedding cannot be predicted yet, so run it on raw tensors."


def is_one_row(value: Value) -> bool:
    return value.rank > 0 and value.spec.size == max(value.shape) and value.shape[0] == 1


def gives_scores(graph: LayerGraph) -> bool:
    """Whether its one output's name, or its last layer, says so. Many sigmoids may just as well be coordinates."""
    ((name, value),) = graph.outputs.items()
    kind = first_element(value).kind
    return bool(_SCORE_NAMES.search(name)) or kind == "softmax" or (kind in PROBABILITIES and value.spec.size == 1)


def sign_of_embedding(graph: LayerGraph) -> str | None:
    ((name, value),) = graph.outputs.items()
    if _EMBEDDING_NAMES.search(name):
        return f"its output is called {clipped(name)!r}"
    last = first_element(value)
    if (term := last.term) and term.kind == "convolution" and not term.value.inputs[3].known.any():
        # CLIP's last layer is a projection with no bias.
        projected = first_element(term.value.inputs[0])
        return "it ends in a projection of normalised features" if _NORMALISED & {*projected.kinds} else None
    return "it ends in a normalisation" if _NORMALISED & {*last.kinds} else None


def _likeliest_preset(graph: LayerGraph, image: ImageInput) -> str:
    """From the arithmetic before its first convolution, and from the layout, since Keras puts channels last."""
    first = next((each for each in graph.layers() if isinstance(each.layer, layers.Convolving)), None)
    if image.port.bare_dtype == "uint8" or first is None:
        return "raw" if first else "unit"
    source, weights = first.inputs[:2]
    while isinstance(source.layer, layers.Padding):
        source = source.inputs[0]
    pixel = Tracer().trace(source, (0,) * source.rank)
    gain = abs(next(iter(pixel.terms.values()), 1))
    if gain < 0.1 or abs(pixel.constant) > 50:
        return "raw"
    if image.channels != 3 or gain > 1.5 or pixel.constant:
        return "unit"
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
    return UnstatedError(
        f"Its output may be a classifier's scores, or an embedding. {AS_EMBEDDING} {cause}" if may_embed else cause,
        line,
    )
