"""The package's own records as JSON, and back. Reading builds nothing else, so it runs no stored code."""

import json
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache, partial
from importlib import import_module
from types import MappingProxyType
from typing import Any

from pydantic import BaseModel

# For the types that are no plain data: what stands for a value, and what makes the value again from that.
Referrers = Mapping[type, Callable[[Any], tuple[Any, ...]]]
Resolvers = Mapping[type, Callable[..., Any]]

_NONE: Mapping[type, Any] = MappingProxyType({})
_ATOMS = frozenset({type(None), bool, int, float, str})
_BUILT_IN: dict[str, Callable[..., Any]] = {
    "list": lambda *entries: list(entries),
    "set": lambda *entries: frozenset(entries),
    "dict": lambda *pairs: dict(pairs),
    "bytes": bytes.fromhex,
    "range": range,
}


def name_of(kind: type) -> str:
    if not kind.__module__.startswith(f"{__package__}."):
        raise TypeError(f"{kind.__name__} is not a class of this package")
    return f"{kind.__module__.partition('.')[2]}:{kind.__name__}"


@cache
def class_named(name: str) -> type:
    module, _, own = name.partition(":")
    kind: type = getattr(import_module(f".{module}", __package__), own)
    if name_of(kind) != name:
        raise TypeError(f"{name} is not defined there")
    return kind


def _parts_of(record: Any) -> tuple[Any, ...]:
    if isinstance(record, BaseModel):
        return sorted(record.model_fields_set), {name: getattr(record, name) for name in type(record).model_fields}
    if isinstance(record, tuple):
        # A subclass of a named tuple may have attributes besides.
        return *record, getattr(record, "__dict__", None)
    return tuple(getattr(record, each.name) for each in fields(record) if each.init)


def _record_of(kind: type, *parts: Any) -> Any:
    if issubclass(kind, BaseModel):
        # Its fields were validated when it was made, and validating may change a value.
        return kind.model_construct(set(parts[0]), **parts[1])
    if issubclass(kind, tuple):
        record = kind(*parts[:-1])
        if parts[-1]:
            vars(record).update(parts[-1])
        return record
    if is_dataclass(kind):
        return kind(*parts)
    raise TypeError(f"{kind.__name__} is not plain data")


def as_json(value: object, referrers: Referrers = _NONE) -> bytes:
    """A tuple is an array. Anything else that is not JSON's own is an object, with its kind and its parts."""

    def encoded(value: Any) -> Any:
        if (kind := type(value)) in _ATOMS:
            return value
        if kind is tuple:
            return list(map(encoded, value))
        if base := next((each for each in kind.__mro__ if each in referrers), None):
            name, parts = name_of(base), referrers[base](value)
        elif kind in (dict, MappingProxyType):
            name, parts = "dict", value.items()
        elif kind in (list, set, frozenset):
            name, parts = "list" if kind is list else "set", value
        elif kind is bytes:
            name, parts = "bytes", (value.hex(),)
        elif kind is range:
            name, parts = "range", (value.start, value.stop, value.step)
        else:
            name, parts = name_of(kind), _parts_of(value)
        return {name: list(map(encoded, parts))}

    return json.dumps(encoded(value), separators=(",", ":")).encode()


def from_json(text: bytes | memoryview, resolvers: Resolvers = _NONE) -> Any:
    makers = _BUILT_IN | {name_of(kind): resolve for kind, resolve in resolvers.items()}

    def decoded(value: Any) -> Any:
        if (kind := type(value)) is list:
            return tuple(map(decoded, value))
        if kind is not dict:
            return value
        ((name, parts),) = value.items()
        if name not in makers:
            makers[name] = partial(_record_of, class_named(name))
        return makers[name](*map(decoded, parts))

    return decoded(json.loads(bytes(text)))
