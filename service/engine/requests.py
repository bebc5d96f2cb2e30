"""A request to run something, as every transport builds it."""

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Annotated, NamedTuple

from pydantic import Field, Strict

from ..errors import clipped, invalid, unknown_name
from ..fields import Flag, Model
from ..graph.format import MAX_NODES
from ..graph.nodes import Params, Source
from ..kernels.primitive import Input
from ..tensor import Handle, TensorSpec
from ..wire.tensors import Ref, Tensor
from .store import DEFAULT_TTL, MAX_TTL

if TYPE_CHECKING:
    from .engine import Engine

TimeToLive = Annotated[float, Field(gt=0, le=MAX_TTL)]


class Options(Model):
    binary: Flag | None = Field(None, description="Outputs in binary. By default, when the request was binary.")
    variant: Annotated[str, Field(max_length=256)] | None = Field(None, description="Forces a kernel variant.")
    explain: Flag = Field(False, description="Adds `selection` (why each kernel was chosen) and `plan` (the launches).")
    profile: Flag = Field(False, description="Lists and times each launch of a network, and not only the whole.")
    keep: dict[str, Ref] = Field({}, description="Outputs that stay on the device, and the names that they get.")
    ttl: Annotated[TimeToLive, Strict()] = Field(DEFAULT_TTL, description="Seconds that kept outputs live unused.")
    timeout_ms: Annotated[float, Strict(), Field(ge=0, le=2**31)] | None = Field(
        None, description="Work that has not started this long after the request arrived is dropped."
    )


class Upload(Model):
    """Of a tensor that is to stay on the device."""

    name: Ref
    ttl: TimeToLive = DEFAULT_TTL


NO_OPTIONS = Options()


class Request(NamedTuple):
    """All but the values of its tensors."""

    source: Source
    # In JSON's types, and not yet checked.
    params: Params
    options: Options
    # Of the tensors that come with it.
    specs: Mapping[str, TensorSpec]
    # The names of those on the device, and those of them whose type or shape it states.
    refs: Mapping[str, str] = MappingProxyType({})
    claims: Mapping[str, Tensor | Handle] = MappingProxyType({})
    # Where it wants only some.
    outputs: tuple[str, ...] | None = None
    # The one that has some of its inputs already.
    engine: "Engine | None" = None

    @property
    def nbytes(self) -> int:
        return sum([spec.nbytes for spec in self.specs.values()])


def port_named(source: Source, name: str) -> Input:
    if name not in source.ports:
        raise invalid(f"inputs.{clipped(name)}", unknown_name("input", name, source.ports))
    return source.ports[name]


def list_entries(port: Input, given: object) -> dict[str, object]:
    """The tensors of a variadic input, by their names."""
    field = f"inputs.{port.name}"
    if not isinstance(given, list | tuple) or not 1 <= len(given) <= MAX_NODES:
        raise invalid(field, f"{field} should be a list of at least 1 tensor, and at most {MAX_NODES}.")
    return {f"{port.name}.{place}": each for place, each in enumerate(given)}


def require_keepable(outputs: Collection[str], keep: Mapping[str, str]) -> None:
    keepers: dict[str, str] = {}
    for output, ref in keep.items():
        if output not in outputs:
            raise invalid("options.keep", unknown_name("output", output, outputs))
        if keepers.setdefault(ref, output) != output:
            raise invalid("options.keep", f"Outputs {keepers[ref]!r} and {output!r} cannot both be kept as {ref!r}.")
