"""From the JSON of /v1 to a request, and to where its tensors are."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from ..fields import Model, validated
from ..graph.format import PipelineDescription
from ..graph.nodes import Source
from ..kernels.primitive import Arrays
from ..memo import MAX_REMEMBERED_BYTES, remember
from ..wire.document import Splitter, parse_description, split_document
from ..wire.json_decoder import read_values
from ..wire.tensors import Located, Placeholder, Tensor, described, locate_tensors
from .requests import NO_OPTIONS, Options, Request, list_entries, port_named


class RequestBody(Model):
    # What is run says what type a bare list has, so these are validated with its help.
    inputs: dict[str, Annotated[Any, BeforeValidator(lambda value: value, Tensor | Placeholder)]] = Field({})
    params: dict[str, Any] = Field({}, description="These override the pipeline's defaults.")
    options: Options = NO_OPTIONS


class RunRequest(RequestBody):
    pipeline: PipelineDescription


class Parsed(NamedTuple):
    request: Request
    located: Located

    def read_json_tensors(self, arrays: Arrays) -> None:
        for name, tensor in self.located.in_json.items():
            read_values(tensor.text, arrays[name], f"inputs.{name}")


class Outline(NamedTuple):
    """A request whose tensors' shapes may still be in their values."""

    request: Request
    tensors: dict[str, Tensor]

    def with_values(self, values: list[bytes]) -> Parsed:
        located, request = locate_tensors(self.tensors, values), self.request
        specs = {name: tensor.spec for name, tensor in (located.in_json | located.in_binary).items()}
        refs = {name: tensor.ref or "" for name, tensor in located.on_device.items()}
        claims = {name: each for name, each in located.on_device.items() if (each.dtype, each.shape) != (None, None)}
        return Parsed(Request(*request[:3], {**request.specs, **specs}, refs, claims, request.outputs), located)


class Parser:
    """Reads the requests of one route. For any thread."""

    def __init__(self, source: Source | Callable[[PipelineDescription], Source]) -> None:
        """A function makes the source of a request that brings its own pipeline."""
        self._source = source
        variadic = () if callable(source) else {name.encode() for name, port in source.ports.items() if port.variadic}
        self._split = Splitter(partial(split_document, variadic=variadic))
        # Clients repeat a description with new values, and validating it is much of a small request's time.
        self._outlines: dict[bytes, Outline] = {}
        # With binary and resident tensors the whole JSON repeats.
        self._parsed: dict[bytes, Parsed] = {}

    def read(self, text: bytes) -> Parsed:
        if len(text) <= MAX_REMEMBERED_BYTES and (parsed := self._parsed.get(text)):
            return parsed
        document = self._split(text)
        outline = self._outlines.get(document.description)
        if outline is None:
            outline = remember(self._outlines, document.description, self._outline(parse_description(document)))
        parsed = outline.with_values(document.values)
        return parsed if parsed.located.in_json else remember(self._parsed, text, parsed)

    def _outline(self, fields: object) -> Outline:
        body: RequestBody
        if callable(self._source):
            body = inline = validated(RunRequest, fields)
            source = self._source(inline.pipeline)
        else:
            body, source = validated(RequestBody, fields), self._source
        tensors = {}
        for name, given in body.inputs.items():
            port = port_named(source, name)
            entries = {} if given is None else list_entries(port, given) if port.variadic else {name: given}
            for entry, tensor in entries.items():
                tensors[entry] = validated(Tensor, described(port.bare_dtype, tensor), f"inputs.{name}")
        return Outline(Request(source, body.params, body.options, {}), tensors)
