"""The client."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self, TypedDict, Unpack

from numpy.typing import ArrayLike

from service.client.calls import Backend, Inputs, Result, as_tensor, request_of
from service.client.connections import Connections, Progress
from service.client.remote import Remote
from service.tensor import Array, Handle

DEFAULT_URL = "http://127.0.0.1:8000"


class Options(TypedDict, total=False):
    keep: Mapping[str, str]
    ttl: float
    explain: bool
    variant: str
    timeout_ms: float


class Client:
    """Calls a server, or with `Client.local`, a device in this process. Threads may share one."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        api_key: str | None = None,
        timeout: float = 300,
        retries: int = 5,
        affinity: str | None = None,
        progress: Progress | None = None,
    ) -> None:
        """`timeout` is the seconds that the server may stay silent, and `retries` is for when it is busy.

        Clients with the same `affinity` reach the same server behind a proxy, and so the same tensors. `progress` is
        called with "upload" or "download", the bytes moved, and the bytes in all.
        """
        self._open: Backend | None = Remote(Connections(url, timeout, retries, affinity, progress, api_key))

    @classmethod
    def local(cls, device: str | None = None, **settings: str | int | os.PathLike[str] | None) -> Self:
        """The settings are flags of `clserve serve`, such as `pipelines` and `max_store_bytes`."""
        from service.client.local import Local

        client = cls.__new__(cls)
        client._open = Local({"device": device, **settings})
        return client

    @property
    def _backend(self) -> Backend:
        if self._open is None:
            raise RuntimeError("The client is closed.")
        return self._open

    @cached_property
    def _variadic_inputs(self) -> set[tuple[str, str]]:
        entries = self.primitives().items()
        return {(name, port["name"]) for name, entry in entries for port in entry["inputs"] if port["variadic"]}

    def primitive(
        self, name: str, inputs: Inputs, params: Mapping[str, Any] | None = None, **options: Unpack[Options]
    ) -> Result:
        request = request_of(inputs, _rest(params, options), lambda port: (name, port) in self._variadic_inputs)
        return self._backend.run("primitives", name, request)

    def pipeline(
        self,
        pipeline: str | Mapping[str, Any],
        inputs: Inputs,
        params: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Result:
        """Runs a named pipeline, or one that is described here."""
        name, rest = (pipeline, {}) if isinstance(pipeline, str) else (None, {"pipeline": pipeline})
        return self._backend.run("pipelines", name, request_of(inputs, _rest(params, options) | rest))

    def put(self, name: str, array: ArrayLike, ttl: float | None = None) -> Handle:
        """Stores a copy on the device, until it has gone unused for `ttl` seconds."""
        return self._backend.put(name, as_tensor(array, "tensor"), ttl)

    def get(self, tensor: Handle | str) -> Array:
        return self._backend.get(_name_of(tensor))

    def delete(self, tensor: Handle | str) -> None:
        self._backend.delete(_name_of(tensor))

    def tensors(self) -> dict[str, Handle]:
        listing = self._backend.listing("tensors")
        return {each["ref"]: Handle(each["dtype"], tuple(each["shape"]), each["ref"]) for each in listing}

    def primitives(self) -> dict[str, dict[str, Any]]:
        """The catalogue's entries, by name."""
        return {entry["name"]: entry for entry in self._backend.listing("primitives")}

    def pipelines(self) -> dict[str, dict[str, Any]]:
        """The catalogue's entries, by name."""
        return {entry["name"]: entry for entry in self._backend.listing("pipelines")}

    def close(self) -> None:
        """Tensors on a server outlive the client; local ones go with it."""
        backend, self._open = self._open, None
        if backend:
            backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _rest(params: Mapping[str, Any] | None, options: Options) -> dict[str, Any]:
    if "binary" in options:
        raise TypeError("The client takes no binary option: its tensors always travel in binary.")
    return {"params": {} if params is None else params, "options": options}


def _name_of(tensor: Handle | str) -> str:
    return tensor.ref if isinstance(tensor, Handle) else tensor
