"""The one error that users see, and its stable codes."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from enum import StrEnum


class Code(StrEnum):
    UNREADABLE = "unreadable_request"
    UNAUTHORIZED = "unauthorized"
    FORBIDDEN = "forbidden"
    NOT_FOUND = "not_found"
    METHOD_NOT_ALLOWED = "method_not_allowed"
    TOO_SLOW = "too_slow"
    TOO_LARGE = "too_large"
    INVALID = "invalid_request"
    INTERNAL = "internal_error"
    STARTING = "starting"
    STOPPING = "stopping"
    OVERLOADED = "overloaded"
    DEVICE_LOST = "device_lost"
    MODEL_FAILED = "model_failed"
    DEADLINE = "deadline_exceeded"
    STORE_FULL = "store_full"


STATUSES: dict[str, int] = {
    Code.UNREADABLE: 400,
    Code.UNAUTHORIZED: 401,
    Code.FORBIDDEN: 403,
    Code.NOT_FOUND: 404,
    Code.METHOD_NOT_ALLOWED: 405,
    Code.TOO_SLOW: 408,
    Code.TOO_LARGE: 413,
    Code.INVALID: 422,
    Code.INTERNAL: 500,
    Code.STARTING: 503,
    Code.STOPPING: 503,
    Code.OVERLOADED: 503,
    Code.DEVICE_LOST: 503,
    Code.MODEL_FAILED: 503,
    Code.DEADLINE: 504,
    Code.STORE_FULL: 507,
}
# nginx's number for a client that left, which only logs and metrics see.
CLIENT_LEFT = 499


class ServiceError(Exception):
    """A request that cannot be answered. The message gives the value and the rule, and never a tensor."""

    def __init__(self, code: str, message: str, field: str | None = None, status: int | None = None) -> None:
        super().__init__(code, message, field, status)
        self.code = code
        self.message = message
        self.field = field
        self.status = status or STATUSES[code]

    def __str__(self) -> str:
        return self.message

    def renamed(self, fields: Mapping[str, str]) -> "ServiceError":
        """For a transport that has other names for some fields, and so for all that is in them."""
        for own, theirs in fields.items():
            if self.field and f"{self.field}.".startswith(f"{own}."):
                field = theirs + self.field.removeprefix(own)
                return ServiceError(self.code, self.message.replace(self.field, field), field, self.status)
        return self


class SetupError(Exception):
    """The machine cannot run the service. The message says what to install or change."""


def invalid(field: str | None, message: str) -> ServiceError:
    return ServiceError(Code.INVALID, message, field)


@contextmanager
def as_setup_error(preface: str) -> Iterator[None]:
    """For checks that are made for requests, on what comes from a user's file."""
    try:
        yield
    except ServiceError as error:
        raise SetupError(f"{preface} {error}") from None


def stopping() -> ServiceError:
    return ServiceError(Code.STOPPING, "The server is stopping; try another.")


def client_left() -> ServiceError:
    return ServiceError(Code.DEADLINE, "The client left before it could be answered.", status=CLIENT_LEFT)


def too_late() -> ServiceError:
    return ServiceError(Code.DEADLINE, "The deadline passed before the work could start.", "options.timeout_ms")


def drop_tracebacks(error: BaseException) -> None:
    """Their frames hold a request's tensors, in cycles that only the garbage collector would get to."""
    cause: BaseException | None = error
    while cause:
        cause.__traceback__, cause = None, cause.__context__


def clipped(text: str, limit: int = 60) -> str:
    """Users' text, short enough for a message and free of the lone surrogates that JSON cannot carry."""
    short = text if len(text) <= limit else text[:limit] + "..."
    return short.encode(errors="replace").decode()


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> str:
    names = list(valid)
    name = clipped(name)
    nearest = get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    if nearest:
        return f"Unknown {kind} {name!r}; did you mean {nearest[0]!r}?"
    choices = f"the valid ones are {clipped(', '.join(names), 500)}" if names else "there are none"
    return f"Unknown {kind} {name!r}; {choices}."
