"""How a request describes a tensor, and where its values are."""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field, WithJsonSchema

from ..errors import invalid
from ..fields import Count, DType, Model
from ..tensor import MAX_RANK, TensorSpec
from .json_decoder import spec_of_values

MAX_REF_LENGTH = 128


def _usable_in_a_path(name: str) -> str:
    if "/" in name or name in (".", "..") or not name.isprintable() or not 0 < len(name) <= MAX_REF_LENGTH:
        raise ValueError(f"should be a name of 1 to {MAX_REF_LENGTH} printable characters, with no slash")
    return name


Ref = Annotated[str, AfterValidator(_usable_in_a_path)]
# By the time pydantic sees a request, split_document has put a placeholder where each list of values was.
Placeholder = Annotated[tuple[int], WithJsonSchema({"type": "array", "items": {}})]


class Tensor(Model):
    """Its values are in `data`, in the `bytes` bytes that start `offset` after the JSON's end, or on the device."""

    dtype: DType | None = Field(None, description="Required, except with `ref`.")
    shape: Annotated[tuple[Count, ...], Field(max_length=MAX_RANK)] | None = Field(
        None, description="By default, the nesting of `data`."
    )
    data: Placeholder | None = Field(None, description="Row-major, flat or nested.")
    offset: Count | None = Field(None, description="A lone binary tensor may leave it out.")
    bytes: Count | None = None
    ref: Ref | None = Field(None, description="A tensor on the device. A `dtype` or `shape` beside it must be its own.")


def described(bare_dtype: str, value: object) -> object:
    """Gives a bare list its type."""
    return {"dtype": bare_dtype, "data": value} if isinstance(value, list) else value


class InJson(NamedTuple):
    spec: TensorSpec
    text: bytes


class InBinary(NamedTuple):
    spec: TensorSpec
    offset: int


class Located(NamedTuple):
    in_json: dict[str, InJson]
    in_binary: dict[str, InBinary]
    on_device: dict[str, Tensor]


def locate_tensors(tensors: Mapping[str, Tensor], values: list[bytes]) -> Located:
    lone = sum(tensor.data is None and tensor.ref is None for tensor in tensors.values()) == 1
    located = Located({}, {}, {})
    for name, tensor in tensors.items():
        field = f"inputs.{name}"
        if tensor.ref is not None:
            if (tensor.data, tensor.offset, tensor.bytes) != (None, None, None):
                raise invalid(field, f"{field} has ref, so it cannot also have data, offset or bytes.")
            located.on_device[name] = tensor
        elif tensor.data is None:
            located.in_binary[name] = _in_binary(tensor, field, lone)
        else:
            located.in_json[name] = in_json(tensor, field, values)
    return located


def _dtype(tensor: Tensor, field: str) -> str:
    if tensor.dtype is None:
        raise invalid(f"{field}.dtype", f"{field}.dtype is required.")
    return tensor.dtype


def in_json(tensor: Tensor, field: str, values: list[bytes]) -> InJson:
    if tensor.data is None:
        raise invalid(f"{field}.data", f"{field}.data is required.")
    if (tensor.offset, tensor.bytes, tensor.ref) != (None, None, None):
        raise invalid(field, f"{field} has data, so it cannot also have offset, bytes or ref.")
    text = values[tensor.data[0]]
    return InJson(spec_of_values(text, _dtype(tensor, field), tensor.shape, field), text)


def _in_binary(tensor: Tensor, field: str, lone: bool) -> InBinary:
    dtype = _dtype(tensor, field)
    if tensor.bytes is None:
        raise invalid(f"{field}.data", f"{field} needs data, or bytes if its values follow in binary.")
    if tensor.shape is None:
        raise invalid(f"{field}.shape", f"{field} is binary, so it needs a shape.")
    if tensor.offset is None and not lone:
        raise invalid(f"{field}.offset", f"{field} is one of several binary tensors, so it needs an offset.")
    spec = TensorSpec(dtype, tensor.shape)
    if tensor.bytes != spec.nbytes:
        raise invalid(f"{field}.bytes", f"{field} gives {tensor.bytes} bytes, but {spec} takes {spec.nbytes}.")
    spec.require_within_limits(field, f"{field}.shape")
    return InBinary(spec, tensor.offset or 0)
