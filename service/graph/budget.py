"""Bounds the memory and the time that working out a network's constants may take, since anyone may have written it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..cancellation import stop_if_cancelled
from ..errors import Code, ServiceError

# Real files fold a few times their weights, in transposing and dequantising them, and some masks and anchors.
_FREE_BYTES, _TIMES_THE_WEIGHTS = 2**29, 24
# What even the smallest layer costs, so that their number is bounded too.
_LEAST_BYTES = 2**11

_left: ContextVar[int | None] = ContextVar("budget", default=None)


@contextmanager
def limited(weight_bytes: int) -> Iterator[None]:
    token = _left.set(_FREE_BYTES + _TIMES_THE_WEIGHTS * weight_bytes)
    try:
        yield
    finally:
        _left.reset(token)


def bytes_left() -> int:
    return _left.get() or 0


def spend(size: int, overhead: int = _LEAST_BYTES) -> None:
    """Before making that many bytes, or doing work that takes as long."""
    stop_if_cancelled()
    if (left := _left.get()) is not None:
        if size + overhead > left:
            limit = f"{_FREE_BYTES >> 20} MiB and {_TIMES_THE_WEIGHTS} times its weights"
            raise ServiceError(Code.TOO_LARGE, f"Working out the network's constants takes more than {limit}.")
        _left.set(left - size - overhead)


def can_spare(size: int) -> bool:
    """For work that only makes a network faster, and so must never be why it is refused."""
    return (left := _left.get()) is None or left - size > _FREE_BYTES // 2
