"""A request's work on the host that would hold up the event loop. API keys get equal time for it."""

from collections.abc import Callable
from typing import TypeVar

from ..engine.fair_queue import FairQueue
from ..errors import Code, ServiceError
from ..host import usable_cores

# Less JSON than this is read sooner than a thread could be woken for it.
_INLINE_BYTES = 2**14
_LONG_BYTES = 2**20
# So that on a small machine, a few huge photographs do not hold up everybody else's.
_LEAST_HELPERS = 6

Value = TypeVar("Value")


class HostWork:
    def __init__(self, max_waiting: int) -> None:
        self._max_waiting = max_waiting
        self._helpers = FairQueue("helper", max(usable_cores(), _LEAST_HELPERS))
        # These hold the GIL, so more threads would be no faster, and would each take a turn before the probes.
        self._long_json = FairQueue("json")
        self._compiler = FairQueue("compile")

    async def run(self, owner: bytes, work: Callable[[], Value], inline: bool = False) -> Value:
        return work() if inline else await self._helpers.run(work, owner)

    async def with_json(self, owner: bytes, size: int, work: Callable[[], Value]) -> Value:
        """Does work on this many bytes of JSON where it holds up the least."""
        if size > _LONG_BYTES:
            return await self._long_json.run(work, owner)
        return await self.run(owner, work, size <= _INLINE_BYTES)

    async def compile(self, owner: bytes, work: Callable[[], Value]) -> Value:
        """This comes before admission, and so has a bound of its own."""
        if (waiting := self._compiler.waiting(owner)) >= self._max_waiting:
            raise ServiceError(Code.OVERLOADED, f"{waiting} requests are waiting to be compiled already; try again.")
        return await self._compiler.run(work, owner)
