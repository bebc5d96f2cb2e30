"""Tensors that stay on the device, by name.

An entry only refers to its memory, as a request in flight does, so replacing or deleting it disturbs nobody.
"""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple

from ..errors import Code, ServiceError, clipped
from ..runtime.block import Block
from ..tensor import TensorSpec

DEFAULT_TTL = 600.0
MAX_TTL = 2**31
_SWEEP_SECONDS = 1


class Resident(NamedTuple):
    spec: TensorSpec
    block: Block


@dataclass(slots=True)
class _Entry:
    spec: TensorSpec
    block: Block
    size: int
    ttl: float
    expires: float


class TensorStore:
    """For any thread. Each owner has names of its own, and all share the limits."""

    def __init__(self, max_bytes: int, max_tensors: int) -> None:
        self._max_bytes = max_bytes
        self._max_tensors = max_tensors
        self._lock = threading.Lock()
        self._entries: dict[tuple[bytes, str], _Entry] = {}
        self._bytes = self._expired = self._refused = 0
        self._closed = threading.Event()
        threading.Thread(target=self._sweep_until_closed, name="clserve-expiry", daemon=True).start()

    def use(self, name: str, owner: bytes = b"") -> Resident:
        with self._lock:
            entry = self._use(name, owner)
            return Resident(entry.spec, entry.block)

    def use_inputs(self, refs: Mapping[str, str], owner: bytes) -> tuple[dict[str, TensorSpec], dict[str, Block]]:
        specs, blocks = {}, {}
        with self._lock:
            for name, ref in refs.items():
                entry = self._use(ref, owner, f"inputs.{name}.ref")
                specs[name], blocks[name] = entry.spec, entry.block
        return specs, blocks

    def delete(self, name: str, owner: bytes = b"") -> None:
        with self._lock:
            self._use(name, owner)
            self._remove((owner, name))

    def has_room(self, size: int, count: int) -> bool:
        """Without replacing or sweeping anything, and so quick to say."""
        return self._bytes + size <= self._max_bytes and len(self._entries) + count <= self._max_tensors

    def require_room(self, specs: Mapping[str, TensorSpec], owner: bytes = b"") -> None:
        """An early word, which reserves nothing."""
        with self._lock:
            self._require_room(specs, owner)

    def put(self, residents: Mapping[str, tuple[TensorSpec, Block]], ttl: float, owner: bytes = b"") -> None:
        """All of them, or none."""
        entries, size, expires = {}, 0, monotonic() + ttl
        for name, (spec, block) in residents.items():
            entries[owner, name] = entry = _Entry(spec, block, spec.nbytes, ttl, expires)
            size += entry.size
        with self._lock:
            if not self.has_room(size, len(entries)):
                self._require_room({name: entry.spec for (_, name), entry in entries.items()}, owner)
            for key in entries:
                if replaced := self._entries.pop(key, None):
                    size -= replaced.size
            self._entries |= entries
            self._bytes += size

    def listing(self, owner: bytes = b"") -> list[dict[str, Any]]:
        with self._lock:
            now = monotonic()
            self._sweep()
            return [
                {
                    "dtype": entry.spec.dtype,
                    "shape": list(entry.spec.shape),
                    "ref": name,
                    "bytes": entry.size,
                    "ttl": entry.ttl,
                    "expires_in": round(entry.expires - now, 3),
                }
                for (holder, name), entry in self._entries.items()
                if holder == owner
            ]

    def usage(self) -> dict[str, int]:
        return {
            "tensors": len(self._entries),
            "bytes": self._bytes,
            "max_tensors": self._max_tensors,
            "max_bytes": self._max_bytes,
            "expired": self._expired,
            "refused": self._refused,
        }

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            self._entries.clear()
            self._bytes = 0

    def _use(self, name: str, owner: bytes, field: str | None = None) -> _Entry:
        entry, now = self._entries.get((owner, name)), monotonic()
        if entry is None or entry.expires <= now:
            message = f"No tensor is named {clipped(name)!r}; it was never stored here, has expired or was deleted."
            raise ServiceError(Code.NOT_FOUND, message, field)
        entry.expires = now + entry.ttl
        return entry

    def _remove(self, key: tuple[bytes, str]) -> None:
        self._bytes -= self._entries.pop(key).size

    def _shortage(self, specs: Mapping[str, TensorSpec], owner: bytes) -> str | None:
        count, size = len(self._entries), self._bytes
        for name, spec in specs.items():
            replaced = self._entries.get((owner, name))
            count += replaced is None
            size += spec.nbytes - (replaced.size if replaced else 0)
        if size > self._max_bytes:
            return f"{size} bytes, and its limit is {self._max_bytes}"
        return f"{count} tensors, and its limit is {self._max_tensors}" if count > self._max_tensors else None

    def _require_room(self, specs: Mapping[str, TensorSpec], owner: bytes) -> None:
        if self._shortage(specs, owner):
            self._sweep()
            if shortage := self._shortage(specs, owner):
                self._refused += 1
                raise ServiceError(Code.STORE_FULL, f"The store would hold {shortage}; delete a tensor first.")

    def _sweep(self) -> None:
        now = monotonic()
        for key in [key for key, entry in self._entries.items() if entry.expires <= now]:
            self._remove(key)
            self._expired += 1

    def _sweep_until_closed(self) -> None:
        while not self._closed.wait(_SWEEP_SECONDS):
            with self._lock:
                self._sweep()
