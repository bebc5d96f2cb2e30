"""What one source says of how a model's images are prepared and its outputs are read."""

from typing import NamedTuple

from ..errors import ServiceError, invalid
from ..tasks.classify import Classify
from .description import Description

CLASSIFY = Classify.name
# Data that a stranger wrote fails in any of these ways when it is not what it should be.
FAULTS = (
    ServiceError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    SyntaxError,
    RecursionError,
    ArithmeticError,
)


class UnreadableError(Exception):
    """Why a model makes no predictions, and the line of a description that would settle it."""

    def __init__(self, cause: str, line: str | None = None) -> None:
        self.cause, self.line = cause, line

    def of(self, name: str, remark: str = "") -> ServiceError:
        advice = f" Add {self.line} to {name}.yaml beside the model, or give it as a parameter." if self.line else ""
        message = f"Model {name!r} cannot make predictions. {self.cause}{advice}{remark} It still runs on raw tensors."
        return invalid("params.head", message)


class UnstatedError(UnreadableError):
    """Nothing that is said of the model is wrong, but more must be said. So it is loaded, and a request may say it."""


class Unimplemented(NamedTuple):
    # The key or parameter that a user can give to pass it.
    key: str
    cause: str
    line: str


class Evidence(NamedTuple):
    source: str
    says: Description
    unimplemented: Unimplemented | None = None
