"""A call as the caller gives it and gets it back."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal, NamedTuple, cast
from uuid import UUID

import numpy as np
import orjson
from numpy.typing import ArrayLike

from ..errors import Code, ServiceError, invalid
from ..tensor import DTYPES, Array, Handle, TensorSpec
from ..wire.document import MAX_NESTING
from ..wire.messages import Outputs

TensorLike = Handle | ArrayLike
Inputs = Mapping[str, TensorLike | Sequence[TensorLike] | None]
Collection = Literal["primitives", "pipelines", "models", "tensors"]

_NATIVE = frozenset(DTYPES.values())
_JSON_SCALARS = frozenset({int, float, str, bool, type(None)})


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
    # The nodes that found more than max_detections.
    limited: tuple[str, ...] = ()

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
    explanation = report.get("selection"), report.get("plan")
    notices = tuple(report.get("truncated", ())), tuple(report.get("limited", ()))
    return Result(arrays, kept, report["device"], report["kernels"], report["timing"], *explanation, *notices)


def as_tensor(value: Any, field: str) -> Array:
    """Contiguous and in this machine's byte order, which takes no copy if it is already."""
    array = np.asarray(None if isinstance(value, bytes) else value)
    if array.dtype.kind in "SUO":
        first = value if isinstance(value, bytes) else next(iter(array.flat), None)
        if isinstance(first, str | bytes | os.PathLike):
            given = "bytes" if isinstance(first, bytes) else "a path or text"
            advice = (
                "Load it first, with numpy.load or Pillow. To find what is in photographs, give predict one at a time."
            )
            raise invalid(field, f"{field} is {given}, but it must be an array. {advice}")
        raise invalid(field, f"{field} is or holds a {type(first).__name__}, but it must be an array of numbers.")
    if array.dtype not in _NATIVE:
        if array.dtype.name not in DTYPES:
            raise invalid(field, f"{field} holds {array.dtype}, and the types are {', '.join(DTYPES)}.")
        array = array.astype(DTYPES[array.dtype.name], order="C")
    TensorSpec.of(array).require_within_limits(field, field)
    return np.asarray(array, order="C")


def plain(value: Any, depth: int = 0) -> Any:
    """In JSON's types, which is how a server would get it."""
    kind = type(value)
    if kind in _JSON_SCALARS:
        return value
    if depth > MAX_NESTING:
        raise ServiceError(Code.UNREADABLE, f"The request nests deeper than the limit of {MAX_NESTING} levels.")
    if kind is dict or isinstance(value, Mapping):
        return {key if type(key) is str else str(plain(key)): plain(each, depth + 1) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [each if type(each) in _JSON_SCALARS else plain(each, depth + 1) for each in value]
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist(), depth + 1)
    if isinstance(value, Enum | UUID):
        return plain(value.value, depth + 1) if isinstance(value, Enum) else str(value)
    for base in (int, float, str):
        if isinstance(value, base):
            return base(value)
    raise invalid(None, f"A {kind.__name__} cannot be sent: only numbers, text, lists and arrays can.")


def json_of(document: object) -> bytes:
    """Of plain values. orjson is ten times as fast, but it writes NaN as null and refuses integers of over 64 bits."""
    try:
        text = orjson.dumps(document)
        if b"null" not in text:
            return text
    except orjson.JSONEncodeError:
        pass
    return json.dumps(document, separators=(",", ":"), check_circular=False).encode()


class Several(tuple["Given", ...]):
    """The tensors of a variadic input."""


# Python's own lists and numbers stay as they are, so that they get the type that the input gives them.
Given = Array | Handle | Several | list[Any] | float


class Arguments(NamedTuple):
    inputs: dict[str, Given]
    params: Any
    options: dict[str, Any]
    # Where the call describes one, and names none.
    pipeline: object = None


def given_inputs(inputs: Inputs, is_variadic: Callable[[str], bool] = lambda _: False) -> dict[str, Given]:
    def given(name: str, value: Any, in_list: bool = False) -> Given:
        if isinstance(value, Handle) or type(value) in (int, float, bool):
            return cast(Given, value)
        if isinstance(value, list | tuple):
            if not in_list and any(isinstance(each, Handle) or getattr(each, "ndim", 0) for each in value):
                if is_variadic(name):
                    return Several(given(f"{name}.{place}", each, True) for place, each in enumerate(value))
                if any(isinstance(each, Handle) for each in value) or len(set(map(np.shape, value))) > 1:
                    message = f"inputs.{name} takes one tensor, so a list must hold arrays of one shape to stack."
                    raise invalid(f"inputs.{name}", message)
                return given(name, np.stack(value))
            return cast(Given, plain(value))
        if isinstance(value, Mapping):
            raise invalid(f"inputs.{name}", f"inputs.{name} is a mapping, but it must be an array, a list or a Handle.")
        return as_tensor(value, f"inputs.{name}")

    if type(inputs) is not dict and not hasattr(inputs, "items"):
        raise invalid("inputs", f"inputs is a {type(inputs).__name__}, but it must be a dict from names to arrays.")
    return {
        name: value if type(value) is Handle else given(name, value)
        for name, value in inputs.items()
        if value is not None
    }
