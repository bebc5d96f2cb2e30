"""Regions of POSIX shared memory that clients have registered.

They are read and written by position and never mapped: a client may shrink its object at any time, which would kill a
process that touched the mapping, or change values after they have been checked.
"""

import os
import stat
import weakref
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from ...errors import Code, ServiceError, clipped, invalid
from ...fields import Count, Model
from ...tensor import Array, as_bytes
from ...wire.inference import Text
from .inference_parser import Place

_FOLDER = "/dev/shm"


class Registration(Model):
    key: Text
    offset: Count = 0
    byte_size: Count


class Region:
    """Its file stays open while any request refers to it, whatever becomes of its name."""

    def __init__(self, descriptor: int, registration: Registration) -> None:
        self.descriptor, self.registration = descriptor, registration
        self.key = registration.key.lstrip("/")
        weakref.finalize(self, os.close, descriptor)


class Span:
    """One tensor's place in a region."""

    def __init__(self, region: Region, place: Place) -> None:
        self._region, self._place, self._start = region, place, region.registration.offset + place.offset

    def read(self, array: Array) -> None:
        target, position = as_bytes(array).data, self._start
        while target:
            if not (count := os.preadv(self._region.descriptor, [target], position)):
                raise self._shrunk()
            target, position = target[count:], position + count

    def require_room(self, size: int) -> None:
        if size > self._place.size:
            field = self._place.field
            raise invalid(field, f"{field} takes {size} bytes, but its shared_memory_byte_size is {self._place.size}.")

    def require_whole(self) -> None:
        """A write past the object's end would make it grow."""
        if os.fstat(self._region.descriptor).st_size < self._start + self._place.size:
            raise self._shrunk()

    def write(self, array: Array) -> None:
        source, position = as_bytes(array).data, self._start
        while source:
            try:
                count = os.pwrite(self._region.descriptor, source, position)
            except OSError as error:
                message = f"{self._place.field} cannot be written to shared memory: {error.strerror}."
                raise ServiceError(Code.STORE_FULL, message, self._place.field) from None
            source, position = source[count:], position + count

    def _shrunk(self) -> ServiceError:
        message = f"The object behind region {clipped(self._place.region)!r} has shrunk since it was registered."
        return invalid(self._place.field, message)


class Regions:
    """For the event loop. Each owner has names of its own."""

    def __init__(self, allowed: Sequence[str], limit: int) -> None:
        self._allowed = [pattern.lstrip("/") for pattern in allowed]
        self._limit = limit
        self._regions: dict[tuple[bytes, str], Region] = {}

    def require_enabled(self) -> None:
        if not self._allowed:
            raise ServiceError(Code.FORBIDDEN, "Shared memory is off; the server's --shared-memory turns it on.")

    def register(self, name: str, registration: Registration, owner: bytes) -> None:
        if not (name.isprintable() and len(name) <= 1024):
            raise invalid("name", "A region's name must have at most 1024 printable characters.")
        if (owner, name) in self._regions:
            raise invalid("name", f"A region is named {clipped(name)!r} already; unregister it first.")
        if len(self._regions) >= self._limit:
            raise ServiceError(Code.STORE_FULL, f"There are {self._limit} regions, the limit; unregister one first.")
        region = self._opened(registration)
        if any(each.key == region.key and holder != owner for (holder, _), each in self._regions.items()):
            raise ServiceError(Code.FORBIDDEN, "That object is registered under another API key.", "key")
        self._regions[owner, name] = region

    def _opened(self, registration: Registration) -> Region:
        key, shown = registration.key.lstrip("/"), repr(clipped(registration.key))
        if "/" in key or key in ("", ".", "..") or not key.isprintable():
            raise invalid("key", f"key is {shown}, but it must be one printable name, with no slash inside.")
        if not any(fnmatchcase(key, pattern) for pattern in self._allowed):
            raise ServiceError(Code.FORBIDDEN, f"The server's --shared-memory does not allow the key {shown}.", "key")
        try:
            descriptor = os.open(f"{_FOLDER}/{key}", os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError as error:
            raise invalid("key", f"The shared-memory object {shown} cannot be opened: {error.strerror}.") from None
        region, status = Region(descriptor, registration), os.fstat(descriptor)
        # A second name could be that of an object which is not allowed.
        if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
            raise invalid("key", f"{shown} is not a plain shared-memory object with one name.")
        if (end := registration.offset + registration.byte_size) > status.st_size:
            raise invalid("byte_size", f"The region ends at byte {end}, but {shown} has {status.st_size}.")
        return region

    def _names(self, name: str | None, owner: bytes) -> list[str]:
        return [each for holder, each in self._regions if holder == owner] if name is None else [name]

    def unregister(self, name: str | None, owner: bytes) -> None:
        """With no name, all. As in Triton, an unknown name is no error: clients tidy up before they begin."""
        for each in self._names(name, owner):
            self._regions.pop((owner, each), None)

    def status(self, name: str | None, owner: bytes) -> list[dict[str, Any]]:
        return [
            {"name": each, **self._named(each, owner, None).registration.model_dump()}
            for each in self._names(name, owner)
        ]

    def span(self, place: Place, owner: bytes) -> Span:
        self.require_enabled()
        region = self._named(place.region, owner, place.field)
        if (end := place.offset + place.size) > (size := region.registration.byte_size):
            message = f"{place.field} ends at byte {end} of region {clipped(place.region)!r}, which has {size}."
            raise invalid(place.field, message)
        return Span(region, place)

    def _named(self, name: str, owner: bytes, field: str | None) -> Region:
        if (owner, name) not in self._regions:
            raise ServiceError(Code.NOT_FOUND, f"No shared-memory region is named {clipped(name)!r}.", field)
        return self._regions[owner, name]
