"""The client."""

import os
from collections.abc import Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from numpy.typing import ArrayLike

from ..errors import invalid
from ..tensor import Array, Handle, TensorSpec
from .calls import Arguments, Inputs, Result, as_tensor, given_inputs, plain
from .connections import Connections, Progress
from .in_order import in_order
from .predictions import ImageLike, Photograph, Predictions, own_copy, parameters_for, photograph_of, predictions_of
from .remote import Remote

if TYPE_CHECKING:
    from .local import Local

DEFAULT_URL = "http://127.0.0.1:8000"

_Location = str | os.PathLike[str]


class Options(TypedDict, total=False):
    keep: Mapping[str, str]
    ttl: float
    explain: bool
    profile: bool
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
        self._open: Remote | Local | None = Remote(Connections(url, timeout, retries, affinity, progress, api_key))

    @classmethod
    def local(
        cls,
        device: int | str | Sequence[int | str] | None = None,
        **settings: int | _Location | Sequence[_Location] | None,
    ) -> Self:
        """The settings are flags of `clserve serve`, such as `models`, `pipelines` and `max_store_bytes`."""
        from .local_settings import begin_opening

        checked = begin_opening({"device": device, **settings})
        from .local import Local

        client = cls.__new__(cls)
        client._open = Local(checked)
        return client

    @property
    def _backend(self) -> "Remote | Local":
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
        given = given_inputs(inputs, lambda port: (name, port) in self._variadic_inputs)
        return self._backend.run("primitives", name, Arguments(given, *_plain(params, options)))

    def pipeline(
        self,
        pipeline: str | Mapping[str, Any],
        inputs: Inputs,
        params: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Result:
        """Runs a named pipeline, or one that is described here."""
        name, described = (pipeline, None) if isinstance(pipeline, str) else (None, plain(pipeline))
        arguments = Arguments(given_inputs(inputs), *_plain(params, options), described)
        return self._backend.run("pipelines", name, arguments)

    def model(self, name: str, inputs: Inputs, **options: Unpack[Options]) -> Result:
        """Runs a model on raw tensors, by its file's own names."""
        return self._backend.run("models", name, Arguments(given_inputs(inputs), *_plain(None, options)))

    def predict(
        self,
        name: str,
        image: "ImageLike | None" = None,
        params: Mapping[str, Any] | None = None,
        *,
        text: str | None = None,
    ) -> Predictions:
        """`image` is a path, a file's bytes, a Pillow image, or a uint8 array of [H, W, 3] in RGB. Or give `text`."""
        if text is not None:
            if image is not None or not isinstance(text, str):
                raise invalid("text", "text must be one string, and cannot come with an image.")
            return predictions_of(self._backend.predict(name, text, plain(params or {})), None)
        photograph, given = photograph_of(image), plain(parameters_for(image, params))
        return predictions_of(self._backend.predict(name, photograph, given), photograph, given)

    def predict_many(
        self, name: str, images: Iterable[ImageLike], params: Mapping[str, Any] | None = None
    ) -> Generator[Predictions, None, None]:
        """In the order of `images`, several of which are under way at once. One that fails raises in its turn."""

        if isinstance(images, str | bytes | os.PathLike) or getattr(images, "ndim", None) == 3:
            raise TypeError("predict_many takes several images, such as a list of paths. For one, use predict.")

        def predicted(given: tuple[Photograph | Path, dict[str, Any]]) -> Predictions:
            return self.predict(name, *given)

        owned = ((own_copy(image), parameters_for(image, params)) for image in images)
        with closing(in_order(predicted, owned)) as outcomes:
            yield from map(Future.result, outcomes)

    def put(self, name: str, array: ArrayLike, ttl: float | None = None) -> Handle:
        """Stores a copy on the device, until it has gone unused for `ttl` seconds."""
        return self._backend.put(name, as_tensor(array, "tensor"), ttl)

    def get(self, tensor: Handle | str) -> Array:
        array = self._backend.get(_name_of(tensor))
        if isinstance(tensor, Handle) and (spec := TensorSpec.of(array)) != (tensor.dtype, tensor.shape):
            raise invalid("tensor", f"{tensor.ref!r} is now {spec}, which is not what the handle says.")
        return array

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

    def models(self) -> dict[str, dict[str, Any]]:
        """What `clserve inspect` shows of each, by name."""
        return {entry["name"]: entry for entry in self._backend.listing("models")}

    def describe_model(self, name: str) -> dict[str, Any]:
        """One model's entry in full, for which it is loaded."""
        return self._backend.describe_model(name)

    def health(self) -> dict[str, Any]:
        """What `/health` gives: the devices, with their kernels and memory."""
        return self._backend.health()

    def close(self) -> None:
        """Tensors on a server outlive the client; local ones go with it."""
        backend, self._open = self._open, None
        if backend:
            backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _plain(params: Mapping[str, Any] | None, options: Options) -> tuple[Any, dict[str, Any]]:
    if "binary" in options:
        raise TypeError("The client takes no binary option: its tensors always travel in binary.")
    return {} if params is None else plain(params), plain(options) if options else {}


def _name_of(tensor: Handle | str) -> str:
    return tensor.ref if isinstance(tensor, Handle) else tensor
