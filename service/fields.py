"""Building blocks of the pydantic models that describe a request, and the errors that they give."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, Strict, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from .errors import ServiceError, clipped, invalid, unknown_name
from .tensor import DTYPE_ALIASES, DTYPES


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


# Integer fields take 2.0, but neither true nor "2".
Whole = BeforeValidator(_whole)
Integer = Annotated[int, Strict(), Field(ge=-(2**63), lt=2**63), Whole]
Count = Annotated[int, Strict(), Field(ge=0, lt=2**63), Whole]
Positive = Annotated[int, Strict(), Field(ge=1, lt=2**31), Whole]
FreeLength = Annotated[int, Strict(), Field(ge=-1, lt=2**63), Whole]
Flag = Annotated[bool, Strict()]


def explained(message: str, field: str | None = None) -> PydanticCustomError:
    return PydanticCustomError("explained", "{message}", {"message": message, "field": field})


def one_of(kind: str, names: tuple[str, ...], aliases: Mapping[str, str] | None = None) -> BeforeValidator:
    """Takes a name in any letter case, and answers a wrong one with the nearest."""

    def normalise(value: object) -> object:
        if not isinstance(value, str):
            return value
        name = value.strip().lower()
        name = (aliases or {}).get(name, name)
        if name not in names:
            raise explained(unknown_name(kind, value, names))
        return name

    return BeforeValidator(normalise)


DType = Annotated[str, Field(json_schema_extra={"enum": list(DTYPES)}), one_of("type", tuple(DTYPES), DTYPE_ALIASES)]


# Building every model's validator on import would be a tenth of a short command's time.
class Model(BaseModel):
    """Frozen, with no unknown fields. A null stands for a field left out, as many clients' serialisers write it."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, fields: object) -> object:
        return known_fields(cls, fields)


_schemas: dict[type[BaseModel], dict[str, Any]] = {}


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    """Callers share it, and must not change it."""
    return _schemas.get(model) or _schemas.setdefault(model, model.model_json_schema())


def known_fields(model: type[BaseModel], fields: object) -> object:
    if not isinstance(fields, dict):
        return fields
    for name in fields.keys() - model.__pydantic_fields__.keys():
        raise explained(unknown_name("field", name, model.__pydantic_fields__), clipped(name))
    return {name: value for name, value in fields.items() if value is not None}


ModelType = TypeVar("ModelType", bound=BaseModel)

_RULES = {"model_type": "should be an object", "dict_type": "should be an object", "tuple_type": "should be a list"}


def validated(model: type[ModelType], fields: object, within: str | None = None) -> ModelType:
    """`within` is the field that holds these."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise first_fault(error, within) from None


def first_fault(error: ValidationError, within: str | None = None) -> ServiceError:
    fault = error.errors(include_url=False)[0]
    context = fault.get("ctx", {})
    place = [part for part in (within, *fault["loc"]) if part not in (None, "[key]")]
    field = ".".join(clipped(part, 200) for part in (*place, context.get("field")) if isinstance(part, str)) or None
    if fault["type"] == "explained":
        return invalid(field, context["message"])
    subject = "".join(f".{clipped(part, 200)}" if isinstance(part, str) else f"[{part}]" for part in place)
    subject = subject.removeprefix(".") or "The request"
    if fault["type"] == "missing":
        return invalid(field, f"{subject} is required.")
    if fault["type"] == "value_error":
        rule = str(context["error"])
    elif fault["type"] in ("too_short", "too_long"):
        bound = f"least {context['min_length']}" if fault["type"] == "too_short" else f"most {context['max_length']}"
        rule = f"should have at {bound} entries"
    else:
        rule = _RULES.get(fault["type"]) or "should " + fault["msg"].partition("should ")[2]
    return invalid(field, f"{subject} is {_shown(fault['input'])}, but it {rule}.")


def _shown(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"a list of {len(value)}"
    return clipped(json.dumps(value)) if isinstance(value, str | int | float | None) else "an object"


Precision = Annotated[
    Literal["model", "float16"], one_of("precision", ("model", "float16"), {"fp16": "float16", "half": "float16"})
]
