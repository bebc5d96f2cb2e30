"""The client's calls, as requests to a server."""

from collections.abc import Mapping
from secrets import token_hex
from typing import Any
from urllib.parse import quote, urlencode

import numpy as np
import orjson

from ..tensor import DTYPES, Array, Handle
from ..wire import npy
from ..wire.messages import LENGTH_HEADER, Parts, Payload
from ..wire.pictures import with_picture_as_array
from .calls import Arguments, Collection, Given, Result, Several, json_of, result_of
from .connections import Connections

_BINARY = {"Content-Type": "application/octet-stream"}
# Proxies refuse much longer ones, such as a list of labels would make.
_MAX_QUERY_LENGTH = 4000


def _path(collection: Collection, name: str) -> str:
    return f"/v1/{collection}/{quote(name, safe='')}"


def _tensor_of(described: dict[str, Any], payload: Array) -> Array | Handle:
    if "ref" in described:
        return Handle(described["dtype"], tuple(described["shape"]), described["ref"])
    values = payload[described["offset"] : described["offset"] + described["bytes"]]
    return values.view(DTYPES[described["dtype"]]).reshape(described["shape"])


def _framed(arguments: Arguments) -> tuple[Parts, dict[str, str]]:
    payload = Payload()

    def described(given: Given) -> object:
        if isinstance(given, Several):
            return list(map(described, given))
        if isinstance(given, Handle):
            return {"ref": given.ref, "dtype": given.dtype, "shape": given.shape}
        return payload.add(given) if isinstance(given, np.ndarray) else given

    inputs = {name: described(given) for name, given in arguments.inputs.items()}
    document = {"inputs": inputs, "params": arguments.params, "options": arguments.options}
    inline = {} if arguments.pipeline is None else {"pipeline": arguments.pipeline}
    parts = payload.after(json_of(document | inline))
    return parts, {LENGTH_HEADER: str(len(parts[0])), **_BINARY}


def _form(fields: Mapping[str, bytes]) -> tuple[Parts, dict[str, str]]:
    boundary, parts = token_hex(), list[Any]()
    for name, content in fields.items():
        heading = f'--{boundary}\r\nContent-Disposition: form-data; name="{quote(name)}"\r\n\r\n'
        parts += heading.encode(), content, b"\r\n"
    return [*parts, f"--{boundary}--\r\n".encode()], {"Content-Type": f"multipart/form-data; boundary={boundary}"}


class Remote:
    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    def run(self, collection: Collection, name: str | None, arguments: Arguments) -> Result:
        """With no name, the call has its own pipeline."""
        path = "/v1/run" if name is None else _path(collection, name)
        stores = bool(arguments.options.get("keep"))
        _, headers, body = self._connections.exchange("POST", path, *_framed(arguments), stores)
        length = int(headers[LENGTH_HEADER])
        report, payload = orjson.loads(body[:length].data), body[length:]
        return result_of({name: _tensor_of(each, payload) for name, each in report["outputs"].items()}, report)

    def predict(self, name: str, given: bytes | Array | str, params: dict[str, Any]) -> Mapping[str, Any]:
        """Of a file, a frame or a text."""
        path, headers = _path("models", name) + "/predict", _BINARY
        if isinstance(given, bytes | str):
            # In a query, a bare number would be read as a label.
            listed = {"classes": [params["classes"]]} if isinstance(params.get("classes"), int) else {}
            fields = {key: json_of(value) for key, value in (params | listed).items() if value is not None}
            if isinstance(given, str):
                parts, headers = _form(fields | {"text": given.encode(errors="surrogatepass")})
            elif len(query := urlencode(fields)) > _MAX_QUERY_LENGTH:
                parts, headers = _form(fields | {"image": given})
            else:
                parts, path = [given], path + f"?{query}" * bool(query)
        else:
            parts, headers = _framed(Arguments({"image": given}, params, {}))
        return with_picture_as_array(orjson.loads(self._connections.exchange("POST", path, parts, headers).body.data))

    def put(self, name: str, array: Array, ttl: float | None) -> Handle:
        query = "" if ttl is None else "?" + urlencode({"ttl": ttl})
        self._connections.exchange("PUT", _path("tensors", name) + query, npy.file_parts(array), _BINARY, stores=True)
        return Handle(array.dtype.name, array.shape, name)

    def get(self, name: str) -> Array:
        return npy.read_file(self._connections.exchange("GET", _path("tensors", name), [], {}).body)

    def delete(self, name: str) -> None:
        self._connections.exchange("DELETE", _path("tensors", name), [], {}, stores=True)

    def listing(self, collection: Collection) -> list[dict[str, Any]]:
        reply = self._connections.exchange("GET", f"/v1/{collection}", [], {})
        entries: list[dict[str, Any]] = orjson.loads(reply.body.data)[collection]
        return entries

    def describe_model(self, name: str) -> dict[str, Any]:
        reply = self._connections.exchange("GET", f"{_path('models', name)}?load=true", [], {})
        entry: dict[str, Any] = orjson.loads(reply.body.data)
        return entry

    def health(self) -> dict[str, Any]:
        health: dict[str, Any] = orjson.loads(self._connections.exchange("GET", "/health", [], {}).body.data)
        return health

    def close(self) -> None:
        self._connections.close()
