"""A pool of memory blocks with a bound on what it keeps idle."""

import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from math import inf
from typing import Generic, NamedTuple, TypeVar

from ..host import return_freed_memory

Block = TypeVar("Block")

# Keeps the search through the idle blocks short.
_MAX_IDLE_BLOCKS = 256
# A block that stays idle from one sweep to the next is freed.
SWEEP_SECONDS = 10.0


class PoolUse(NamedTuple):
    used_bytes: int
    idle_bytes: int


def _capacity(largest_block: int, size: int) -> int:
    """One of eight sizes in each doubling, so that neighbouring shapes share blocks."""
    step = max(1 << size.bit_length() >> 4, 4096)
    # A size past the largest is left for the driver to refuse, since kernels would overrun a shorter block.
    return max(size, min(-(-size // step) * step, largest_block))


class Pool(Generic[Block]):
    """Blocks are not cleared: whoever takes one writes every byte that is later read."""

    def __init__(
        self, allocate: Callable[[int], Block], idle_limit: int, largest_block: int, lasting_bytes: float = inf
    ) -> None:
        """It keeps no more than `lasting_bytes` idle for long."""
        self._allocate = allocate
        self._idle_limit = idle_limit
        self._capacity = lru_cache(1024)(partial(_capacity, largest_block))
        # Idle blocks make way for a new one that would take all of them together past this.
        self.ceiling: Callable[[], float] = lambda: inf
        self._lock = threading.Lock()
        self._idle: list[tuple[int, Block]] = []
        self._returned: deque[tuple[int, Block]] = deque()
        self._used_bytes = self._idle_bytes = 0
        self._lasting_bytes = lasting_bytes
        self._is_sweeping = False
        # How many of the first idle blocks were there at the last sweep.
        self._stale = 0

    def take_idle(self, size: int) -> Block | None:
        capacity, idle = self._capacity(size), self._idle
        with self._lock:
            # The block that came back last may still count as used, and then needs no accounts.
            if self._returned:
                newest = self._returned.pop()
                if newest[0] == capacity:
                    return newest[1]
                self._returned.append(newest)
                self._settle()
            # The newest block is the likeliest to be in a cache.
            for position in range(len(idle) - 1, -1, -1):
                if idle[position][0] == capacity:
                    self._used_bytes += capacity
                    return self._remove(position)
        return None

    def take(self, size: int) -> Block:
        block = self.take_idle(size)
        if block is None:
            self.make_way(self._capacity(size))
            block = self._allocate(self._capacity(size))
            with self._lock:
                self._used_bytes += self._capacity(size)
                self._plan_sweep()
        return block

    def make_way(self, size: int) -> None:
        with self._lock:
            self._settle()
            self._evict(self.ceiling() - self._used_bytes - size)

    def give_back(self, size: int, block: Block) -> None:
        """Never waits for the lock, since the garbage collector may call this on the thread that holds it."""
        capacity = self._capacity(size)
        self._returned.append((capacity, block))
        if (len(self._returned) > 1 or self._idle_bytes + capacity > self._idle_limit) and self._lock.acquire(False):
            try:
                self._settle()
            finally:
                self._lock.release()

    def empty(self) -> None:
        with self._lock:
            self._settle()
            self._evict(0)

    def use(self) -> PoolUse:
        with self._lock:
            self._settle()
            return PoolUse(self._used_bytes, self._idle_bytes)

    def _settle(self) -> None:
        while self._returned:
            capacity, block = self._returned.popleft()
            self._used_bytes -= capacity
            if capacity <= self._idle_limit:
                self._idle.append((capacity, block))
                self._idle_bytes += capacity
        if self._idle_bytes > self._idle_limit or len(self._idle) > _MAX_IDLE_BLOCKS:
            self._evict(self._idle_limit)

    def _evict(self, idle_limit: float) -> None:
        while self._idle_bytes > max(idle_limit, 0) or len(self._idle) > _MAX_IDLE_BLOCKS:
            self._remove(0)

    def _remove(self, position: int) -> Block:
        capacity, block = self._idle.pop(position)
        self._idle_bytes -= capacity
        self._stale -= position < self._stale
        return block

    def _plan_sweep(self) -> None:
        if not self._is_sweeping and self._used_bytes + self._idle_bytes > self._lasting_bytes:
            timer = threading.Timer(SWEEP_SECONDS, _sweep_if_alive, [weakref.ref(self)])
            timer.name, timer.daemon = "clserve-sweep", True
            # If no thread can start now, the next allocation tries again.
            with suppress(RuntimeError):
                timer.start()
                self._is_sweeping = True

    def sweep(self) -> None:
        with self._lock:
            self._settle()
            before = self._idle_bytes
            while self._stale and self._idle_bytes > self._lasting_bytes:
                self._remove(0)
            self._stale, self._is_sweeping, has_freed = len(self._idle), False, self._idle_bytes < before
            self._plan_sweep()
        if has_freed:
            # The requests that needed those blocks have left their files in the heap too.
            return_freed_memory()


def _sweep_if_alive(reference: weakref.ref[Pool[Block]]) -> None:
    if pool := reference():
        pool.sweep()
