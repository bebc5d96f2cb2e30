"""The model of each primitive's request, for the reference."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any

from pydantic import Field, create_model

from ..engine.requests import NO_OPTIONS, Options
from ..fields import Model
from ..graph.format import MAX_NODES
from ..kernels.primitive import Input, Primitive
from ..wire.tensors import Placeholder, Tensor


def input_description(port: Input) -> str:
    return f"{port.description} A bare list is `{port.bare_dtype}`.".lstrip()


def _input_field(port: Input) -> Any:
    tensor: Any = Tensor | Placeholder
    if port.variadic:
        tensor = Annotated[tuple[tensor, ...], Field(min_length=1, max_length=MAX_NODES)]
    if port.required:
        return tensor, Field(description=input_description(port))
    return tensor | None, Field(None, description=input_description(port))


@cache
def request_model(primitive: Primitive[Any]) -> type[Model]:
    title = type(primitive).__name__
    fields: Mapping[str, Any] = {port.name: _input_field(port) for port in primitive.inputs}
    return create_model(
        f"{title}Request",
        __base__=Model,
        inputs=(create_model(f"{title}Inputs", __base__=Model, **fields), ...),
        params=(primitive.parameters, Field({})),
        options=(Options, NO_OPTIONS),
    )
