"""Which of a network's outputs holds its embedding, and how that is pooled."""

from collections.abc import Mapping
from typing import NamedTuple

from ..errors import clipped, invalid, unknown_name
from ..fields import validated
from ..graph.values import LayerGraph, Value
from ..kernels.detection.pool_tokens import PoolingParameters
from ..tasks.embed import FEATURES, Embed
from .classifiers import gives_scores, is_one_row
from .description import Description
from .embedders import OPEN_CLIP, Embedder
from .evidence import Evidence, UnreadableError, UnstatedError

EMBED = Embed.name
_FINISHED = ("sentence_embedding", "image_embeds", "text_embeds")
_POOLER = "pooler_output"
_TOKENS = ("last_hidden_state", "token_embeddings")


class EmbeddingOutput(NamedTuple):
    name: str
    pooling: str
    # Where the pooling came from.
    source: str = "the output's shape"

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.source, Description(params={"pooling": self.pooling}))


def is_recognised(graph: LayerGraph, embedder: Embedder) -> bool:
    """A backbone's configuration often stays beside a network that has been given a head, so the outputs must agree."""
    if embedder.source is None:
        return False
    if embedder.family == OPEN_CLIP or graph.outputs.keys() & {*_FINISHED, _POOLER, *_TOKENS}:
        return True
    has_widths = all(each.rank in (2, 3) and each.shape[-1] in embedder.widths for each in graph.outputs.values())
    return has_widths and not (len(graph.outputs) == 1 and gives_scores(graph))


def _chosen(outputs: Mapping[str, Value], pooling: str | None, embedder: Embedder) -> str:
    rows = [name for name, value in outputs.items() if is_one_row(value)]
    tokens = [name for name, value in outputs.items() if value.rank == 3]
    tokens = [name for name in tokens if name in _TOKENS] or tokens
    finished = [name for name in rows if name in _FINISHED]
    if embedder.has_pooler or pooling == "none":
        finished = finished or [name for name in rows if name == _POOLER]
    if pooling in ("first", "mean"):
        choices = [tokens]
    elif pooling == "none":
        choices = [finished, rows]
    else:
        is_pooled_here = embedder.pooling or embedder.unimplemented or rows in ([], [_POOLER])
        choices = [finished, tokens if is_pooled_here else [], list(outputs)[:1] * (embedder.family == OPEN_CLIP)]
    for names in (*choices, list(outputs)):
        if len(names) == 1:
            return names[0]
    cause = f"Which of its outputs, {clipped(', '.join(outputs), 200)}, holds the embedding?"
    raise UnstatedError(cause, f"`outputs: {{{FEATURES}: OUTPUT}}`")


def embedding_output(
    graph: LayerGraph, given: Mapping[str, str], stated: object, embedder: Embedder
) -> EmbeddingOutput:
    """`given` is the `outputs` of a description or a request, and `stated` is its `pooling`, if it has one."""
    pooling = None if stated is None else validated(PoolingParameters, {"pooling": stated}, "params").pooling
    for port in given.keys() - {FEATURES}:
        raise invalid(f"params.outputs.{clipped(port)}", unknown_name("input of the head,", port, [FEATURES]))
    if (name := given.get(FEATURES) or _chosen(graph.outputs, pooling, embedder)) not in graph.outputs:
        raise invalid(f"params.outputs.{FEATURES}", unknown_name("output", name, graph.outputs))
    value = graph.outputs[name]
    subject = f"Its output {clipped(name)!r} is {value.spec}"
    if value.rank < 2 or value.shape[0] != 1 or "float" not in value.spec.dtype:
        raise UnreadableError(f"{subject}, but an embedding must be floats, with the batch as their first axis.")
    if pooling in ("first", "mean") and value.rank != 3:
        raise invalid("params.pooling", f"{subject}, but the pooling {pooling} takes [1, tokens, width].")
    if pooling or is_one_row(value):
        return EmbeddingOutput(name, pooling or "none")
    if value.rank != 3:
        raise UnstatedError(
            f"{subject}, which is neither one row nor tokens.", "`params: {pooling: none}`, to flatten it,"
        )
    if cause := embedder.fault or embedder.unimplemented:
        raise UnstatedError(cause, "`params: {pooling: mean}`, or `first`, if that is near enough,")
    if embedder.pooling is None:
        pooler = f", or `none` for its {_POOLER}" * (_POOLER in graph.outputs)
        cause = f"{subject}, and nothing says how those tokens become one embedding."
        raise UnstatedError(cause, f"`params: {{pooling: mean}}`, or `first`{pooler},")
    return EmbeddingOutput(name, *embedder.pooling)
