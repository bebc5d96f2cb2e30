"""Work on several threads, with the results in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from ..host import usable_cores

Item = TypeVar("Item")
Value = TypeVar("Value")

# Two full batches. Each photograph in flight holds its pixels.
_MOST_IN_FLIGHT = 32


def in_flight() -> int:
    """Enough photographs for every core to decode one while as many wait for the device."""
    return min(2 * usable_cores(), _MOST_IN_FLIGHT)


def in_order(
    work: Callable[[Item], Value], items: Iterable[Item], at_once: int | None = None
) -> Generator[Future[Value], None, None]:
    """The first goes alone, since it may have to compile, or show that nothing can work."""
    rest, at_once = iter(items), at_once or in_flight()
    threads = ThreadPoolExecutor(at_once, "clserve-predict")
    pending: deque[Future[Value]] = deque()
    try:
        for item in islice(rest, 1):
            yield threads.submit(work, item)
        try:
            for item in rest:
                pending.append(threads.submit(work, item))
                while pending and (len(pending) == at_once or pending[0].done()):
                    yield pending.popleft()
        except Exception:
            # The items came to a bad end, and those before it are still owed.
            yield from pending
            raise
        yield from pending
    finally:
        threads.shutdown()
