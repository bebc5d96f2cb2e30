"""Which of several devices gets a request: the one that holds its tensors, or else the one that would end it first."""

import threading
from collections.abc import Mapping, Sequence
from functools import partial
from weakref import WeakSet

from ..kernels.primitive import Specs
from ..runtime.block import Block
from .calls import Booking, Call
from .engine import Engine
from .requests import Request

# For work that no device has run yet, and the least that any is taken to need.
_USUAL_MS, _LEAST_MS = 1.0, 0.05


class Scheduler:
    """For any thread."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        self._lock = threading.Lock()
        # Of the calls that are accepted and unfinished. One that is dropped on the way takes its booking with it.
        self._bookings: dict[Engine, WeakSet[Booking]] = {engine: WeakSet() for engine in engines}

    def ranked(self, request: Request, specs: Specs, stored: Mapping[str, Block]) -> list[tuple[Engine, float]]:
        """The best first, each with the milliseconds that the request should take there."""
        known = {engine: engine.executables.device_ms(request, specs) for engine in self._bookings}
        # A device that has not run it is hoped to match the best, and so is tried once the others are busy.
        hoped = min((ms for ms in known.values() if ms is not None), default=_USUAL_MS)
        costs = {engine: max(hoped if ms is None else ms, _LEAST_MS) for engine, ms in known.items()}
        with self._lock:
            waits = {engine: sum(each.ms for each in booked) for engine, booked in self._bookings.items()}

        def inferiority(engine: Engine) -> tuple[int, float, bool]:
            to_copy = sum(specs[name].nbytes for name, block in stored.items() if not engine.holds(block))
            return to_copy, waits[engine] + costs[engine], known[engine] is None

        return [(engine, costs[engine]) for engine in sorted(costs, key=inferiority)]

    def booked(self, call: Call, ms: float) -> Call:
        """Stored tensors of another device will be copied through the host, and stay where they are."""
        with self._lock:
            self._bookings[call.engine].add(booking := Booking(ms))
        own = {name: block for name, block in call.residents.items() if call.engine.holds(block)}
        elsewhere = {
            name: partial(self.holder_of(block).executor.fetch, block, call.specs[name])
            for name, block in call.residents.items()
            if name not in own
        }
        return call._replace(residents=own, elsewhere=elsewhere, booking=booking)

    def holder_of(self, block: Block) -> Engine:
        return next(engine for engine in self._bookings if engine.holds(block))
