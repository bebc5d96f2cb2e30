"""What all of a server's routes share."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ..core.service import Service
from ..settings import Settings
from .admission import Admission
from .json_log import JsonLog
from .metrics import Metrics

# Less JSON than this is read sooner than a thread could be woken for it.
_INLINE_BYTES = 2**14
_LONG_BYTES = 2**20

Value = TypeVar("Value")


class ServerState:
    def __init__(self, service: Service, settings: Settings, log: JsonLog | None) -> None:
        self.service = service
        self.settings = settings
        self.log = log
        self.admission = Admission(settings)
        self.metrics = Metrics(service, self.admission, log)
        service.bound(settings.memory_budget, settings.kernel_timeout)
        # It holds the GIL, so more threads would be no faster, and would each take a turn before the probes.
        self._long_json = ThreadPoolExecutor(1, "clserve-json")

    async def with_json(self, size: int, work: Callable[[], Value]) -> Value:
        """Does work on this many bytes of JSON where it holds up the least."""
        if size <= _INLINE_BYTES:
            return work()
        return await asyncio.get_running_loop().run_in_executor(self._long_json if size > _LONG_BYTES else None, work)


async def done(work: Callable[[], Value], inline: bool) -> Value:
    return work() if inline else await asyncio.to_thread(work)
