"""From a request's JSON to its graph, and to where its tensors are."""

from collections.abc import Callable, Container
from functools import partial
from typing import Any, NamedTuple, TypeVar

from service.core.requests import Options, PipelineRequest, RunRequest, request_model
from service.errors import clipped, invalid, unknown_name
from service.fields import validated
from service.graph.nodes import Graph
from service.graph.pipeline import Pipeline
from service.kernels.primitive import Arrays, Primitive
from service.tensor import TensorSpec
from service.wire.document import Splitter, parse_description, split_document
from service.wire.json_reading import read_values
from service.wire.tensors import Located, Tensor, described, locate_tensors

_MAX_REMEMBERED = 256
MAX_REMEMBERED_BYTES = 8192

Value = TypeVar("Value")


class Description(NamedTuple):
    graph: Graph
    options: Options
    tensors: dict[str, Tensor]

    def located(self, values: list[bytes]) -> "Reading":
        located = locate_tensors(self.tensors, values)
        specs = {name: tensor.spec for name, tensor in (located.in_json | located.in_binary).items()}
        refs = {name: tensor.ref or "" for name, tensor in located.on_device.items()}
        claims = {name: each for name, each in located.on_device.items() if (each.dtype, each.shape) != (None, None)}
        return Reading(self.graph, self.options, located, specs, refs, claims)


class Reading(NamedTuple):
    """All that a request's JSON says, short of its tensors' values."""

    graph: Graph
    options: Options
    located: Located
    # Of the tensors that come with the request.
    specs: dict[str, TensorSpec]
    # The names of those on the device, and those of them whose type or shape it states.
    refs: dict[str, str]
    claims: dict[str, Tensor]

    @property
    def nbytes(self) -> int:
        return sum([spec.nbytes for spec in self.specs.values()])

    def read_json_tensors(self, arrays: Arrays) -> None:
        for name, tensor in self.located.in_json.items():
            read_values(tensor.text, arrays[name], f"inputs.{name}")


class Reader:
    """Reads the requests of one route. For any thread."""

    def __init__(self, describe: Callable[[object], Description], variadic: Container[bytes | None] = ()) -> None:
        self.describe = describe
        self._split = Splitter(partial(split_document, variadic=variadic))
        # Clients repeat a description with new values, and validating it is much of a small request's time.
        self._descriptions: dict[bytes, Description] = {}
        # With binary and resident tensors the whole JSON repeats.
        self._readings: dict[bytes, Reading] = {}

    @classmethod
    def of_primitive(cls, primitive: Primitive[Any]) -> "Reader":
        variadic = {port.name.encode() for port in primitive.inputs if port.variadic}
        return cls(partial(_primitive_request, primitive), variadic)

    @classmethod
    def of_pipeline(cls, pipeline: Pipeline) -> "Reader":
        return cls(lambda fields: _pipeline_request(pipeline, validated(PipelineRequest, fields)))

    @classmethod
    def of_any_pipeline(cls) -> "Reader":
        return cls(_run_request)

    def read(self, text: bytes) -> Reading:
        if len(text) <= MAX_REMEMBERED_BYTES and (reading := self._readings.get(text)):
            return reading
        document = self._split(text)
        known = self._descriptions.get(document.description)
        if known is None:
            known = self.describe(parse_description(document))
            _require_keepable(known.graph, known.options)
            remember(self._descriptions, document.description, known)
        reading = known.located(document.values)
        return reading if reading.located.in_json else remember(self._readings, text, reading)


def _primitive_request(primitive: Primitive[Any], fields: object) -> Description:
    request = validated(request_model(primitive), fields)
    tensors = request.tensors()
    return Description(Graph.of_primitive(primitive, request.params, tensors), request.options, tensors)


def _run_request(fields: object) -> Description:
    request = validated(RunRequest, fields)
    return _pipeline_request(Pipeline(request.pipeline), request)


def _pipeline_request(pipeline: Pipeline, request: PipelineRequest) -> Description:
    bare_dtypes, tensors = {port.name: port.bare_dtype for port in pipeline.inputs}, {}
    for name, value in request.inputs.items():
        if name not in bare_dtypes:
            raise invalid(f"inputs.{clipped(name)}", unknown_name("input", name, bare_dtypes))
        if value is not None:
            tensors[name] = validated(Tensor, described(bare_dtypes[name], value), f"inputs.{name}")
    return Description(pipeline.graph(request.params, tensors), request.options, tensors)


def _require_keepable(graph: Graph, options: Options) -> None:
    keepers: dict[str, str] = {}
    for output, ref in options.keep.items():
        if output not in graph.outputs:
            raise invalid("options.keep", unknown_name("output", output, graph.outputs))
        if keepers.setdefault(ref, output) != output:
            raise invalid("options.keep", f"Outputs {keepers[ref]!r} and {output!r} cannot both be kept as {ref!r}.")


def remember(memo: dict[bytes, Value], key: bytes, value: Value) -> Value:
    """A full memo starts again, which unlike evicting needs no lock between threads."""
    if len(key) <= MAX_REMEMBERED_BYTES:
        if len(memo) >= _MAX_REMEMBERED:
            memo.clear()
        memo[key] = value
    return value
