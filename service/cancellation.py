"""Stopping long work on another thread, at the next place where it looks."""

from collections.abc import Callable
from contextvars import ContextVar

# Set by whoever starts the work, on its thread.
is_cancelled: ContextVar[Callable[[], bool]] = ContextVar("is_cancelled", default=bool)


class Cancelled(BaseException):
    """No handler of errors may take it for a fault of the model, and remember it."""


def stop_if_cancelled() -> None:
    if is_cancelled.get()():
        raise Cancelled
