"""A call as the caller gives it and gets it back, and what a backend must do with one."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal, NamedTuple, Protocol
from uuid import UUID

import numpy as np
import orjson
from numpy.typing import ArrayLike

from service.errors import invalid
from service.tensor import DTYPES, Array, Handle, TensorSpec
from service.wire.messages import Outputs, Payload

TensorLike = Handle | ArrayLike
Inputs = Mapping[str, TensorLike | Sequence[TensorLike] | None]
Collection = Literal["primitives", "pipelines", "tensors"]

_NATIVE = frozenset(DTYPES.values())
_ONLY_PLAIN = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS


@dataclass(frozen=True, slots=True)
class Result:
    """`result[name]` is `result.outputs[name]`."""

    outputs: dict[str, Array]
    kept: dict[str, Handle]
    device: str
    kernels: list[dict[str, Any]]
    timing: dict[str, float]
    selection: list[dict[str, Any]] | None = None
    plan: dict[str, Any] | None = None
    # The nodes whose capacity cut candidates.
    truncated: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> Array:
        return self.outputs[name]

    def __contains__(self, name: object) -> bool:
        return name in self.outputs


def result_of(outputs: Outputs, report: Mapping[str, Any]) -> Result:
    """Fields that a later server adds are passed over."""
    arrays, kept = {}, {}
    for name, each in outputs.items():
        if isinstance(each, Handle):
            kept[name] = each
        else:
            arrays[name] = each
    return Result(
        arrays,
        kept,
        report["device"],
        report["kernels"],
        report["timing"],
        report.get("selection"),
        report.get("plan"),
        tuple(report.get("truncated", ())),
    )


def as_tensor(value: Any, field: str) -> Array:
    """Contiguous and in this machine's byte order, which takes no copy if it is already."""
    array = np.asarray(value)
    if array.dtype not in _NATIVE:
        if array.dtype.name not in DTYPES:
            raise invalid(field, f"{field} holds {array.dtype}, and the types are {', '.join(DTYPES)}.")
        array = array.astype(DTYPES[array.dtype.name], order="C")
    TensorSpec.of(array).require_within_limits(field, field)
    return np.asarray(array, order="C")


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value.items())
    # orjson takes these by itself, and both writers must agree.
    if isinstance(value, Enum | UUID):
        return value.value if isinstance(value, Enum) else str(value)
    raise invalid(None, f"A {type(value).__name__} cannot be sent: only numbers, text, lists and arrays can.")


def _json_of(document: object) -> bytes:
    """orjson is ten times as fast, but it writes NaN as null and refuses integers of over 64 bits."""
    try:
        text = orjson.dumps(document, _plain, _ONLY_PLAIN)
        if b"null" not in text:
            return text
    except orjson.JSONEncodeError:
        pass
    return json.dumps(document, default=_plain, separators=(",", ":"), check_circular=False).encode()


class Request(NamedTuple):
    text: bytes
    payload: Payload
    arrays: dict[str, Array]


def request_of(
    inputs: Inputs, rest: Mapping[str, Any], is_variadic: Callable[[str], bool] = lambda _: False
) -> Request:
    """Python's own lists and numbers go as they are, so that they get the type that the input gives them."""
    payload, arrays = Payload(), {}

    def describe(name: str, value: object) -> object:
        if isinstance(value, Handle):
            return {"ref": value.ref}
        if isinstance(value, list | tuple):
            if "." not in name and any(isinstance(each, Handle) or getattr(each, "ndim", 0) for each in value):
                if is_variadic(name):
                    return [describe(f"{name}.{place}", each) for place, each in enumerate(value)]
                if any(isinstance(each, Handle) for each in value) or len(set(map(np.shape, value))) > 1:
                    message = f"inputs.{name} takes one tensor, so a list must hold arrays of one shape to stack."
                    raise invalid(f"inputs.{name}", message)
                return describe(name, np.stack(value))
            return value
        if isinstance(value, Mapping):
            raise invalid(f"inputs.{name}", f"inputs.{name} is a mapping, but it must be an array, a list or a Handle.")
        if value is None or type(value) in (int, float, bool):
            return value
        arrays[name] = as_tensor(value, f"inputs.{name}")
        return payload.add(arrays[name])

    described: dict[str, object] = {}
    for name, value in inputs.items():
        described[name] = {"ref": value.ref} if type(value) is Handle else describe(name, value)
    return Request(_json_of({"inputs": described, **rest}), payload, arrays)


class Backend(Protocol):
    def run(self, collection: Collection, name: str | None, request: Request) -> Result:
        """With no name, the request holds its own pipeline."""

    def put(self, name: str, array: Array, ttl: float | None) -> Handle: ...

    def get(self, name: str) -> Array: ...

    def delete(self, name: str) -> None: ...

    def listing(self, collection: Collection) -> list[dict[str, Any]]: ...

    def close(self) -> None: ...
