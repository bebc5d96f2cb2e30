"""From an inference request to the request that it means, and to where its tensors are."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from math import prod
from typing import Any, NamedTuple

from ...engine.entries import Entry, ModelEntry
from ...engine.parser import Outline, Parsed
from ...engine.requests import Options, Request
from ...errors import ServiceError, clipped, invalid, unknown_name
from ...fields import validated
from ...graph.format import MAX_NODES
from ...kernels import PRIMITIVES
from ...kernels.primitive import port_of
from ...memo import MAX_REMEMBERED_BYTES, remember
from ...tensor import TensorSpec
from ...wire.document import Splitter, parse_description, split_inference
from ...wire.inference import InferInput, InferRequest, InSharedMemory, ProtocolParameters, is_foreign
from ...wire.tensors import Tensor

_LEADING_ID = re.compile(rb'\{\s*"id"\s*:\s*"([ !#-\[\]-~]{0,1024})"\s*,')
_EXTENSIONS = ("sequence_id", "sequence_start", "sequence_end", "priority", "headers")
# Whoever sends one of these expects it to change the answer: Ultralytics' names, a slice's, and our own anywhere.
_NEVER_FOREIGN = {
    *("conf", "iou", "max_det", "imgsz", "agnostic_nms", "classes", "labels", "start", "stop", "step"),
    *Options.model_fields,
    *(name for primitive in PRIMITIVES.values() for name in primitive.parameters.model_fields),
}


class Place(NamedTuple):
    """In a region of shared memory."""

    region: str
    offset: int
    size: int
    field: str


class RequestedOutput(NamedTuple):
    """How an output is to come back."""

    binary: bool
    place: Place | None


class Inference(NamedTuple):
    # The inputs that are in shared memory.
    shared: dict[str, Place]
    requested: dict[str, RequestedOutput]
    id: str | None
    parsed: Parsed


# With what completes it, once it has its values.
_Translation = tuple[Outline, Callable[[Parsed], Inference]]


class InferenceParser:
    """For one model, and any thread. As in /v1, a description that repeats is not validated again."""

    def __init__(self, entry: Entry) -> None:
        self._source = entry.source
        self._ports = entry.source.ports
        schemas = {} if isinstance(entry, ModelEntry) else entry.description["params"]["properties"]
        self._takes_text = {name for name, schema in schemas.items() if _types(schema) - {"null"} == {"string"}}
        self._names = [*schemas, *self._ports, *ProtocolParameters.model_fields]
        self._split = Splitter(split_inference)
        self._translations: dict[bytes, _Translation] = {}
        self._inferences: dict[bytes, Inference] = {}

    def read(self, text: bytes) -> Inference:
        # Clients put the id first, and it must not keep two requests from being seen as alike.
        leading = _LEADING_ID.match(text)
        mark, skipped = (b"+", leading.end()) if leading else (b"-", 0)
        whole = mark + text[skipped : skipped + MAX_REMEMBERED_BYTES]
        inference = self._inferences.get(whole)
        if inference is None:
            document = self._split(text)
            translation = self._translations.get(key := mark + document.description[skipped:])
            if translation is None:
                translation = remember(self._translations, key, self._translate(parse_description(document)))
            outline, complete = translation
            inference = complete(outline.with_values(document.values))
            if not inference.parsed.located.in_json:
                remember(self._inferences, whole, inference)
        return inference._replace(id=leading[1].decode()) if leading else inference

    def read_raw(self, size: int) -> Inference:
        """A body that is nothing but the bytes of the model's one input."""
        ports = [port for port in self._ports.values() if port.required]
        if len(ports) != 1 or len(ports[0].dtypes) != 1 or (shape := ports[0].shape) is None or shape.count(-1) > 1:
            rule = "needs one required input, with a declared type and a shape that has at most one free dimension"
            raise invalid("inputs", f"A length header of 0 means a body with no JSON, for which the model {rule}.")
        name, dtype = ports[0].name, ports[0].dtypes[0]
        step = abs(prod(shape)) * TensorSpec(dtype, ()).width
        spec = TensorSpec(dtype, tuple(size // max(step, 1) if length < 0 else length for length in shape))
        if spec.nbytes != size:
            raise invalid(f"inputs.{name}", f"The body has {size} bytes, which do not make {dtype} {list(shape)}.")
        tensor = {"name": name, "datatype": dtype, "shape": spec.shape, "parameters": {"binary_data_size": size}}
        return self.read(json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode())

    def _translate(self, fields: object) -> _Translation:
        request = validated(InferRequest, fields)
        own, params = self._parameters(request.parameters)
        tensors: dict[str, Tensor] = {}
        specs: dict[str, TensorSpec] = {}
        shared: dict[str, Place] = {}
        offset = 0
        for given in request.inputs:
            name = self._name_of(given, {*tensors, *shared})
            spec, field = TensorSpec(given.datatype, given.shape), f"inputs.{name}"
            size, place = given.parameters.binary_data_size, _place(given.parameters, field)
            if (given.data, size, place).count(None) != 2:
                raise invalid(field, f"{field} needs exactly one of data, binary_data_size and shared_memory_region.")
            if (stated := place.size if place else size) not in (None, spec.nbytes):
                raise invalid(field, f"{field} gives {stated} bytes, but {spec} takes {spec.nbytes}.")
            if place:
                spec.require_within_limits(field, field)
                specs[name], shared[name] = spec, place
            elif size is None:
                tensors[name] = Tensor.model_construct(dtype=spec.dtype, shape=spec.shape, data=given.data)
            else:
                tensors[name] = Tensor.model_construct(dtype=spec.dtype, shape=spec.shape, offset=offset, bytes=size)
                offset += size
        order = self._in_order({*tensors, *shared})
        options = Options(timeout_ms=min(own.timeout / 1e3, 2.0**31) if own.timeout else None)
        requested = _requested_outputs(request, self._source.outputs, own.binary_data_output)
        outputs = tuple(requested) if len(requested) < len(self._source.outputs) else None
        specs = {name: specs[name] for name in order if name in specs}
        tensors = {name: tensors[name] for name in order if name in tensors}
        outline = Outline(Request(self._source, params, options, specs, outputs=outputs), tensors)
        return outline, partial(Inference, shared, requested, request.id)

    def _name_of(self, given: InferInput, earlier: Collection[str]) -> str:
        port = self._ports.get(port_of(given.name, self._ports))
        if port is None or (given.name != port.name and not port.variadic):
            raise invalid(f"inputs.{clipped(given.name)}", unknown_name("input", given.name, self._ports))
        name = f"{given.name}.0" if port.variadic and given.name == port.name else given.name
        if name in earlier:
            advice = f"; a list's tensors are named {port.name}.0, {port.name}.1 and so on" * port.variadic
            raise invalid(f"inputs.{clipped(name)}", f"Input {clipped(name)!r} is given twice{advice}.")
        return name

    def _in_order(self, given: Collection[str]) -> list[str]:
        order = []
        for name, port in self._ports.items():
            count = sum(port_of(each, self._ports) == name for each in given)
            names = [f"{name}.{place}" for place in range(count)] if port.variadic else [name] * count
            if missing := next((each for each in names if each not in given), None):
                raise invalid(f"inputs.{name}", f"Input {missing!r} is missing: a list's tensors are numbered from 0.")
            if count > MAX_NODES:
                raise invalid(f"inputs.{name}", f"{name} has {count} tensors, and the limit is {MAX_NODES}.")
            order += names
        return order

    def _parameters(self, given: Mapping[str, Any]) -> tuple[ProtocolParameters, dict[str, Any]]:
        own, params = {}, {}
        for name, value in given.items():
            if name in ProtocolParameters.model_fields:
                own[name] = value
            elif name in _EXTENSIONS or name.startswith("triton_"):
                # Zero, false and the empty string are how clients say that they do not use one.
                if value:
                    message = f"Parameter {clipped(name)!r} belongs to an extension of Triton's that is not supported."
                    raise invalid(f"parameters.{clipped(name)}", message)
            elif name.lower() in _NEVER_FOREIGN or not is_foreign(name, self._names):
                params[name] = value
                if isinstance(value, str) and value.lstrip().startswith("[") and name not in self._takes_text:
                    params[name] = _list_in(value, f"parameters.{clipped(name)}")
        return validated(ProtocolParameters, own, "parameters"), params


def _types(schema: Mapping[str, Any]) -> set[object]:
    return {each.get("type") for each in schema.get("anyOf", [schema])}


def _list_in(text: str, field: str) -> object:
    try:
        return parse_description(split_inference(text.encode(errors="replace")))
    except ServiceError:
        raise invalid(field, f"{field} is {clipped(text)!r}, which starts as a list but is not one in JSON.") from None


def _place(parameters: InSharedMemory, field: str) -> Place | None:
    region, size = parameters.shared_memory_region, parameters.shared_memory_byte_size
    if region is not None and size is not None:
        return Place(region, parameters.shared_memory_offset or 0, size, field)
    if (region, size, parameters.shared_memory_offset) != (None, None, None):
        raise invalid(field, f"{field} needs both shared_memory_region and shared_memory_byte_size.")
    return None


def _requested_outputs(request: InferRequest, outputs: Collection[str], binary: bool) -> dict[str, RequestedOutput]:
    requested: dict[str, RequestedOutput] = {}
    for output in request.outputs:
        field, parameters = f"outputs.{clipped(output.name)}", output.parameters
        if output.name not in outputs:
            raise invalid(field, unknown_name("output", output.name, outputs))
        if output.name in requested:
            raise invalid(field, f"Output {output.name!r} is asked for twice.")
        if parameters.classification:
            raise invalid(field, f"{field} asks for classification, an extension of Triton's that is not supported.")
        place = _place(parameters, field)
        if place and parameters.binary_data:
            raise invalid(field, f"{field} cannot come back both in shared memory and as binary_data.")
        in_binary = binary if parameters.binary_data is None else parameters.binary_data
        requested[output.name] = RequestedOutput(in_binary and not place, place)
    return requested or dict.fromkeys(outputs, RequestedOutput(binary, None))
