"""From a text and a request's parameters to what the device runs."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple, cast

import numpy as np
from pydantic import Field

from ..compiler.network import Network
from ..disk_cache import DiskCache
from ..errors import clipped, invalid, unknown_name
from ..fields import Positive, validated
from ..graph.format import PipelineDescription
from ..graph.nodes import Params
from ..graph.unchosen_model import ModelParameters
from ..kernels import INTERNAL, PRIMITIVES
from ..kernels.detection.pool_tokens import PoolingParameters
from ..plain_data import as_json, from_json
from ..tasks import TASKS
from ..tasks.embed import FEATURES, HEAD, read_embedding
from ..tasks.embed import MASK as POOLING_MASK
from ..tasks.task import PREFIX, TaskStep
from ..tensor import TensorSpec
from .advice import shapes_of
from .classifiers import is_one_row
from .embedders import Embedder
from .embeddings import EMBED, embedding_output, is_recognised
from .evidence import Evidence, UnreadableError, UnstatedError
from .prediction_graph import NETWORK, PredictionGraph, wired_head
from .preparation import merged
from .tokenising import MASK, TOKENIZER_FILE, TextInput, Tokenising, Tokenizer, bucket, require_text

# Attention's time grows with the square of the length.
_MAX_LENGTH = 8192
TYPICAL_TEXT = "a photograph"


class TextParameters(PoolingParameters):
    max_length: Annotated[Positive, Field(le=_MAX_LENGTH)] | None = None
    prefix: str = ""


class TextProcessing(NamedTuple):
    output: str
    # Its tokens are not pooled, so padding would show in the embedding.
    is_flattened: bool
    params: Mapping[str, Any]
    # Where the head, the output and each parameter came from.
    sources: Mapping[str, str]


def tokenising_of(embedder: Embedder) -> Tokenising:
    if embedder.tokenising is None:
        lack = f"It takes tokens, and has no {TOKENIZER_FILE} of its own to make them from text."
        raise UnstatedError(embedder.fault or lack)
    return embedder.tokenising


def _first(own: Sequence[Evidence], *keys: str) -> tuple[Any, str]:
    said = ((getattr(each.says, key), each.source) for each in own for key in keys)
    return next((each for each in said if each[0] is not None), (None, ""))


def _processing(network: Network, own: Sequence[Evidence], embedder: Embedder) -> TextProcessing:
    network.require_supported()
    tokenising, tokens = tokenising_of(embedder), TextInput.of(network)
    head, head_source = _first(own, "head", "task")
    if head not in (None, EMBED):
        raise UnreadableError(f"It takes text, whose only task is {EMBED}, and not {clipped(head)}.")
    stated = merged(own)
    length = tokens.length or bucket(1, tokenising.max_length or _MAX_LENGTH)
    if tokenising.padding == "full":
        length = tokens.length or tokenising.max_length or length
    specs = {port.name: TensorSpec(port.bare_dtype, (1, length)) for port in tokens.ports.values()}
    graph = network.layers(ModelParameters(), specs)
    if not (head or "pooling" in stated.params or is_recognised(graph, embedder)):
        cause = f"{shapes_of(graph)} may hold an embedding, but nothing says so."
        pooling = " and `params: {pooling: mean}`, or `first`," * any(each.rank == 3 for each in graph.outputs.values())
        raise UnstatedError(cause, f"`task: {EMBED}`{pooling}")
    given, outputs_source = _first(own, "outputs")
    output = embedding_output(graph, given or {}, stated.params.get("pooling"), embedder)
    params: dict[str, Any] = {"pooling": output.pooling}
    sources = {"head": head_source or embedder.source or stated.sources["pooling"], "pooling": output.source}
    sources["outputs"] = outputs_source or "the outputs' names and shapes"
    if tokenising.max_length:
        params["max_length"], sources["max_length"] = min(tokenising.max_length, _MAX_LENGTH), tokenising.length_source
    if tokens.length and tokens.length <= params.get("max_length", tokens.length):
        params["max_length"], sources["max_length"] = tokens.length, "the network's input"
    if tokenising.prefix:
        params["prefix"], sources["prefix"] = tokenising.prefix, "its default prompt"
    if "max_length" not in (params := params | stated.params):
        raise UnstatedError("Nothing says how many tokens it takes.", "`params: {max_length: TOKENS}`")
    is_flattened = output.pooling == "none" and not is_one_row(graph.outputs[output.name])
    return TextProcessing(output.name, is_flattened, params, sources | stated.sources)


def _stored_processing(
    network: Network, own: Sequence[Evidence], embedder: Embedder, cache: DiskCache | None
) -> TextProcessing:
    """Working it out means translating the network."""
    key = (network.file.digest, "text", own, embedder)
    if cache and (stored := cache.read(key)):
        return cast(TextProcessing, from_json(stored))
    processing = _processing(network, own, embedder)
    if cache:
        cache.write(key, as_json(processing))
    return processing


def _graph(network: Network, tokens: TextInput, output: str, precision: str | None) -> PredictionGraph:
    head = wired_head(HEAD, {FEATURES: output}, {}, "", TASKS[EMBED].outputs)
    inputs = {port.name: role for role, port in tokens.ports.items()}
    description = {
        "inputs": dict.fromkeys(tokens.ports) | head.inputs,
        "params": HEAD.params,
        "nodes": [
            {"name": "network", "model": NETWORK, "inputs": inputs, "params": {"precision": precision}},
            *head.nodes,
        ],
        "outputs": head.outputs,
    }
    graph = PredictionGraph(validated(PipelineDescription, description), {NETWORK: network}, PRIMITIVES | INTERNAL)
    graph.is_batchable = True
    return graph


class TextPredictor:
    """For any thread."""

    def __init__(
        self,
        network: Network,
        own: Sequence[Evidence],
        embedder: Embedder,
        tokenizer: Tokenizer,
        cache: DiskCache | None,
    ) -> None:
        """`own` is the request and the description."""
        self.task, self.processing = TASKS[EMBED], _stored_processing(network, own, embedder, cache)
        self._tokenizer, self._input = tokenizer, TextInput.of(network)
        self._graph = _graph(network, self._input, self.processing.output, _first(own, "precision")[0])
        settings = tokenizer.settings
        self._is_always_padded = bool(self._input.length) or settings.padding == "full"
        if self._is_always_padded and tokenizer.pad_id is None:
            cause = "Its texts must be padded, and its tokenizer_config.json names no pad_token that its tokenizer has."
            raise UnstatedError(cause)
        is_hidden = settings.padding == "causal" or (settings.padding == "masked" and MASK in self._input.ports)
        is_shown = settings.pads_left or self.processing.is_flattened
        self._has_buckets = is_hidden and not is_shown
        self._parameters({})

    @property
    def params(self) -> dict[str, Any]:
        """Each that a request may give, with its default."""
        return self._parameters({}).model_dump()

    @property
    def description(self) -> dict[str, Any]:
        outputs, evidence = {FEATURES: self.processing.output}, dict(self.processing.sources)
        return {
            "task": EMBED,
            "head": EMBED,
            "outputs": outputs,
            "labels": {},
            "params": self.params,
            "evidence": evidence,
        }

    @property
    def typical_inputs(self) -> dict[str, TensorSpec]:
        """Those of the network, by its own names."""
        arrays = self.step(TYPICAL_TEXT, {}).arrays
        return {port.name: TensorSpec.of(arrays[role]) for role, port in self._input.ports.items()}

    def _parameters(self, params: Params) -> TextParameters:
        given = {**self.processing.params, **{name: value for name, value in params.items() if value is not None}}
        for name in given.keys() - TextParameters.model_fields.keys():
            raise invalid(
                f"params.{clipped(name)}", unknown_name("parameter for text,", name, TextParameters.model_fields)
            )
        own = validated(TextParameters, given, "params")
        require_text(own.prefix, "params.prefix")
        least = self._tokenizer.special_tokens + 1
        most = self._input.length or self._tokenizer.settings.positions or _MAX_LENGTH
        if not least <= (own.max_length or 0) <= most:
            raise invalid(
                "params.max_length", f"max_length is {own.max_length}, but the model takes {least} to {most}."
            )
        return own

    def _length(self, count: int, most: int) -> int:
        if self._is_always_padded:
            return self._input.length or max(most, self._tokenizer.settings.max_length or most)
        return bucket(count, max(most, self.processing.params["max_length"])) if self._has_buckets else count

    def step(self, text: str, params: Params) -> TaskStep:
        require_text(text, "text")
        own = self._parameters(params)
        assert own.max_length
        ids, types = self._tokenizer.ids(text, own.max_length, own.prefix)
        if not ids:
            raise invalid("text", "The text has no tokens, so it has no embedding.")
        rows = self._tokenizer.padded(ids, types, self._length(len(ids), own.max_length))
        arrays = self._input.arrays(rows)
        if own.pooling == "mean":
            arrays[PREFIX + POOLING_MASK] = np.array([rows[MASK]], np.float32)
        return TaskStep(self._graph, own.model_dump(include=set(HEAD.params)), arrays, read_embedding)
