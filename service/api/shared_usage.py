"""What a server and its workers have each admitted, in memory that they share, so that the limits are for them all."""

import mmap
import os
import struct
from functools import reduce
from math import inf
from operator import or_
from typing import NamedTuple

from ..settings import MAX_WORKERS


class Usage(NamedTuple):
    small_bytes: float = 0
    large_bytes: float = 0
    # Those that hold memory and wait for no more.
    small_running: float = 0
    large_running: float = 0
    jobs: float = 0
    waiting: float = 0
    # A bit for each API key that holds some memory of that kind.
    small_keys: float = 0
    large_keys: float = 0
    # When the large request that has waited too long began to, on a clock that all processes share.
    starving_since: float = inf


_RECORD = struct.Struct(f"{len(Usage._fields)}d")
_VERSION_BYTES = 8


class SharedUsage:
    """Each process writes only its own place, so none ever waits for another."""

    def __init__(self, place: int = 0, descriptor: int | None = None) -> None:
        self._place, size = place, _VERSION_BYTES + _RECORD.size * (MAX_WORKERS + 1)
        self.descriptor = os.memfd_create("clserve-usage") if descriptor is None else descriptor
        os.ftruncate(self.descriptor, size)
        self._memory = mmap.mmap(self.descriptor, size)
        for each in range(MAX_WORKERS + 1) if descriptor is None else ():
            self.clear(each)

    @property
    def version(self) -> int:
        """Of the server's models. A worker reads it before each request, so no model answers once it is gone."""
        return int.from_bytes(self._memory[:_VERSION_BYTES])

    def advance(self) -> None:
        self._memory[:_VERSION_BYTES] = (self.version + 1).to_bytes(_VERSION_BYTES)

    def _write(self, place: int, usage: Usage) -> None:
        start = _VERSION_BYTES + _RECORD.size * place
        self._memory[start : start + _RECORD.size] = _RECORD.pack(*usage)

    def publish(self, usage: Usage) -> None:
        self._write(self._place, usage)

    def clear(self, place: int) -> None:
        self._write(place, Usage())

    def elsewhere(self) -> Usage:
        records = list(_RECORD.iter_unpack(self._memory[_VERSION_BYTES:]))
        del records[self._place]
        *counts, small_keys, large_keys, starving = zip(*records, strict=True)
        keys = (reduce(or_, map(int, each)) for each in (small_keys, large_keys))
        return Usage._make([*map(sum, counts), *keys, min(starving)])
