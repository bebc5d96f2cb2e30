"""The pipeline format. Users keep these files, so every later release must read format 1."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from ..errors import clipped
from ..fields import Count, DType, Flag, FreeLength, Model, explained, first_fault
from ..tensor import MAX_RANK

MAX_NODES = 256
MAX_NAME_LENGTH = 128


def _plain(name: str) -> str:
    if "." in name or not name.isprintable() or not 0 < len(name) <= MAX_NAME_LENGTH:
        raise ValueError(f"should be a name of 1 to {MAX_NAME_LENGTH} printable characters, with no dot")
    return name


def _names(value: object) -> object:
    if isinstance(value, list) and len(value) > MAX_NODES:
        raise ValueError(f"should have at most {MAX_NODES} entries")
    if not all(isinstance(each, str) for each in (value if isinstance(value, list) else [value])):
        raise ValueError("should be the name of an input, a constant or a node, or a list of such names")
    return value


Name = Annotated[str, AfterValidator(_plain)]


class Declaration(Model):
    dtype: DType | None = Field(None, description="By default, any.")
    shape: Annotated[tuple[FreeLength, ...], Field(max_length=MAX_RANK)] | None = Field(
        None, description="A length of -1 is free. By default, any shape."
    )
    optional: Flag = False
    description: str = ""


class Constant(Model):
    dtype: DType
    shape: Annotated[tuple[Count, ...], Field(max_length=MAX_RANK)] | None = None
    data: Any


class NodeDescription(Model):
    name: Name
    primitive: str | None = None
    model: str | None = Field(None, description="A model's name, or `$name` for a parameter, in place of `primitive`.")
    inputs: dict[str, Annotated[str | list[str], BeforeValidator(_names)]]
    params: dict[str, Any] = Field({}, description="`$name` stands for one of the pipeline's parameters.")

    @model_validator(mode="after")
    def _computes_one_thing(self) -> Self:
        if (self.primitive is None) == (self.model is None):
            raise explained("It needs either a primitive or a model.", "primitive")
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _named_in_errors(cls, fields: Any, validate: Callable[[Any], Self]) -> Self:
        try:
            return validate(fields)
        except ValidationError as error:
            if not (isinstance(fields, dict) and isinstance(fields.get("name"), str)):
                raise
            fault = first_fault(error)
            raise explained(f"Node {fields['name'][:MAX_NAME_LENGTH]!r}: {fault.message}", fault.field) from None


class PipelineDescription(Model):
    format: Literal[1] = 1
    summary: str = ""
    # In YAML, an input with nothing after its colon is null.
    inputs: dict[Name, Declaration | None] = Field({}, max_length=MAX_NODES)
    params: dict[Name, Any] = Field({}, description="Defaults, which a request's `params` override.")
    # A bare list takes its type from the node that reads it.
    constants: dict[Name, Any] = Field({}, max_length=MAX_NODES, description="Tensors, written as in a request.")
    nodes: Annotated[tuple[NodeDescription, ...], Field(max_length=MAX_NODES)]
    outputs: dict[Name, str] = Field(min_length=1, max_length=MAX_NODES)
    example: dict[str, Any] | None = Field(None, description="A request that works, for the catalogue.")

    @model_validator(mode="wrap")
    @classmethod
    def _format_first(cls, fields: Any, validate: Callable[[Any], Self]) -> Self:
        """A later format has fields that this release does not know, and its number is the real cause."""
        if isinstance(fields, dict) and fields.get("format") not in (1, None):
            number = clipped(repr(fields["format"]))
            raise explained(f"format is {number}, but 1 is the only format that this release reads.", "format")
        return validate(fields)
