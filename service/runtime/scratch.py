"""Host memory that a library takes for a while, outside the pools. Idle blocks make way for it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

from ..host import return_freed_memory
from .pool import Pool

# Less is left in the heap, where the next frame of a camera finds it.
_WORTH_RETURNING = 2**26

_lock = threading.Lock()
_pools: WeakSet[Pool[Any]] = WeakSet()
_held: list[int] = []


def scratch_bytes() -> int:
    """With an eighth more, for the files that are being read and for what the heap wastes."""
    return sum(_held) * 9 // 8


def make_way_in(pool: Pool[Any]) -> None:
    """Its ceiling must count `scratch_bytes`."""
    with _lock:
        _pools.add(pool)


@contextmanager
def scratch(size: int) -> Iterator[None]:
    with _lock:
        _held.append(size)
        pools = [*_pools]
    try:
        for pool in pools:
            pool.make_way(0)
        yield
    finally:
        if size >= _WORTH_RETURNING:
            return_freed_memory()
        with _lock:
            _held.remove(size)
