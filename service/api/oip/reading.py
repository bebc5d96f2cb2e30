"""From an inference request to the /v1 request that it means."""

import json
import re
from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

from service.core.catalogue import Entry
from service.core.reading import MAX_REMEMBERED_BYTES, Description, Reading, remember
from service.errors import ServiceError, clipped, invalid, unknown_name
from service.fields import validated
from service.kernels.primitive import port_of
from service.tensor import TensorSpec
from service.wire.document import Splitter, parse_description, split_inference
from service.wire.inference import InferInput, InferRequest, InSharedMemory, ProtocolParameters

_LEADING_ID = re.compile(rb'\{\s*"id"\s*:\s*"([ !#-\[\]-~]{0,1024})"\s*,')
_EXTENSIONS = ("sequence_id", "sequence_start", "sequence_end", "priority", "headers")


class Place(NamedTuple):
    """In a region of shared memory."""

    region: str
    offset: int
    size: int
    field: str


class Wish(NamedTuple):
    """How an output is to come back."""

    binary: bool
    place: Place | None


class _Translation(NamedTuple):
    description: Description
    shared: dict[str, tuple[TensorSpec, Place]]
    wishes: dict[str, Wish]
    id: str | None


class Inference(NamedTuple):
    reading: Reading
    shared: dict[str, tuple[TensorSpec, Place]]
    wishes: dict[str, Wish]
    id: str | None


class InferenceReader:
    """For one model, and any thread. As in /v1, a description that repeats is not validated again."""

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._ports = {port["name"]: port for port in entry.description["inputs"]}
        schemas = entry.description["params"]["properties"]
        self._takes_text = {name for name, schema in schemas.items() if _types(schema) - {"null"} == {"string"}}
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
            reading = translation.description.located(document.values)
            if translation.shared:
                specs = {name: spec for name, (spec, _) in translation.shared.items()}
                reading = reading._replace(specs=reading.specs | specs, refs={})
            inference = Inference(reading, *translation[1:])
            if not reading.located.in_json:
                remember(self._inferences, whole, inference)
        return inference._replace(id=leading[1].decode()) if leading else inference

    def read_raw(self, size: int) -> Inference:
        """A body that is nothing but the bytes of the model's one input."""
        ports = [port for port in self._ports.values() if port["required"]]
        if (
            len(ports) != 1
            or len(ports[0]["dtypes"]) != 1
            or (shape := ports[0]["shape"]) is None
            or shape.count(-1) > 1
        ):
            rule = "needs one required input, with a declared type and a shape that has at most one free dimension"
            raise invalid("inputs", f"A length header of 0 means a body with no JSON, for which the model {rule}.")
        name, dtype = ports[0]["name"], ports[0]["dtypes"][0]
        step = abs(prod(shape)) * TensorSpec(dtype, ()).width
        spec = TensorSpec(dtype, tuple(size // max(step, 1) if length < 0 else length for length in shape))
        if spec.nbytes != size:
            raise invalid(f"inputs.{name}", f"The body has {size} bytes, which do not make {dtype} {shape}.")
        tensor = {"name": name, "datatype": dtype, "shape": spec.shape, "parameters": {"binary_data_size": size}}
        return self.read(json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode())

    def _translate(self, fields: object) -> _Translation:
        request = validated(InferRequest, fields)
        own, params = self._parameters(request.parameters)
        tensors: dict[str, dict[str, Any]] = {}
        shared, offset = {}, 0
        for given in request.inputs:
            name = self._name_of(given, tensors)
            spec, size, field = (
                TensorSpec(given.datatype, given.shape),
                given.parameters.binary_data_size,
                f"inputs.{name}",
            )
            place = _place(given.parameters, field)
            if (given.data, size, place).count(None) != 2:
                raise invalid(field, f"{field} needs exactly one of data, binary_data_size and shared_memory_region.")
            if (stated := place.size if place else size) not in (None, spec.nbytes):
                raise invalid(field, f"{field} gives {stated} bytes, but {spec} takes {spec.nbytes}.")
            if place:
                spec.require_within_limits(field, field)
                # To the model's reader, a ref is a tensor whose values come from elsewhere.
                tensors[name], shared[name] = {"ref": "shared"}, (spec, place)
            elif size is None:
                tensors[name] = {**spec._asdict(), "data": given.data}
            else:
                tensors[name] = {**spec._asdict(), "offset": offset, "bytes": size}
                offset += size
        options = {"timeout_ms": min(own.timeout / 1e3, 2**31)} if own.timeout else {}
        description = self._entry.reader.describe({"inputs": _listed(tensors), "params": params, "options": options})
        wishes = _wishes(request, description.graph.outputs, own.binary_data_output)
        return _Translation(description._replace(graph=description.graph.only(wishes)), shared, wishes, request.id)

    def _name_of(self, given: InferInput, earlier: Mapping[str, object]) -> str:
        port = self._ports.get(port_of(given.name))
        if port is None or ("." in given.name and not port["variadic"]):
            raise invalid(f"inputs.{clipped(given.name)}", unknown_name("input", given.name, self._ports))
        name = f"{given.name}.0" if port["variadic"] and "." not in given.name else given.name
        if name in earlier:
            advice = f"; a list's tensors are named {port['name']}.0, {port['name']}.1 and so on" * port["variadic"]
            raise invalid(f"inputs.{clipped(name)}", f"Input {clipped(name)!r} is given twice{advice}.")
        return name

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
            else:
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


def _listed(tensors: Mapping[str, object]) -> dict[str, object]:
    inputs = {name: tensor for name, tensor in tensors.items() if "." not in name}
    for port in {port_of(name) for name in tensors} - inputs.keys():
        names = [f"{port}.{place}" for place in range(sum(port_of(name) == port for name in tensors))]
        if missing := next((name for name in names if name not in tensors), None):
            raise invalid(f"inputs.{port}", f"Input {missing!r} is missing: a list's tensors are numbered from 0.")
        inputs[port] = [tensors[name] for name in names]
    return inputs


def _wishes(request: InferRequest, outputs: Mapping[str, str], binary: bool) -> dict[str, Wish]:
    wishes: dict[str, Wish] = {}
    for output in request.outputs:
        field, parameters = f"outputs.{clipped(output.name)}", output.parameters
        if output.name not in outputs:
            raise invalid(field, unknown_name("output", output.name, outputs))
        if output.name in wishes:
            raise invalid(field, f"Output {output.name!r} is asked for twice.")
        if parameters.classification:
            raise invalid(field, f"{field} asks for classification, an extension of Triton's that is not supported.")
        place = _place(parameters, field)
        if place and parameters.binary_data:
            raise invalid(field, f"{field} cannot come back both in shared memory and as binary_data.")
        in_binary = binary if parameters.binary_data is None else parameters.binary_data
        wishes[output.name] = Wish(in_binary and not place, place)
    return wishes or dict.fromkeys(outputs, Wish(binary, None))
