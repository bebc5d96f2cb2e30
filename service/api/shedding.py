"""Past capacity, chooses the requests for one model that can still be answered before their clients give up.

In order of arrival, every request's turn would come just too late. So once clients keep leaving, only a few requests
are let through at a time, and they finish soon. The next is one that has time left. Clients do not say how long
they wait, so that is learnt from those who have left. Until then, and again soon after, nobody waits here.
"""

import asyncio
from bisect import insort
from collections import deque
from dataclasses import dataclass
from math import inf
from random import Random
from time import perf_counter

from ..errors import Code, ServiceError, too_late
from .admission import Admission, Ticket

# It starts when so many of the latest requests were given up, and ends when none has been for a while.
_LATEST, _LEAST_LAPSES, _CALM_SECONDS = 16, 6, 2.0
# Shares of the clients' patience: what a request should take once it is let through, and what is kept for the network.
_PASSAGE, _MARGIN = 0.25, 0.15
# A client that is still there after so many times the others' patience has more of its own.
_OUTLASTED = 1.5
# The longest that a client is kept from asking again, in times its patience.
_BACKING_OFF = 5
_MOST_AT_ONCE = 256


@dataclass(eq=False)
class Turn:
    """Times are on the clock of `perf_counter`."""

    arrived: float
    # Where its client has said.
    deadline: float | None = None
    # Its client's last request was answered, so the others' go first.
    was_answered: bool = False
    began: float | None = None
    permission: asyncio.Future[None] | None = None


class LoadShedder:
    """For the event loop."""

    def __init__(self, max_waiting: int) -> None:
        self._max_waiting = max_waiting
        self._waiting: list[Turn] = []
        self._running: set[Turn] = set()
        # How long each of the latest was awaited, if it was given up.
        self._latest: deque[float] = deque(maxlen=_LATEST)
        self._patience, self._until = inf, -inf
        self._at_once, self._passage = 1.0, 0.0
        self._backing_off: deque[asyncio.Future[None]] = deque()
        self._random = Random(0)
        self._timer: asyncio.TimerHandle | None = None

    def begins_at_once(self, turn: Turn) -> bool:
        if (now := perf_counter()) < self._until or self._waiting:
            return False
        turn.began = now
        self._running.add(turn)
        return True

    async def wait(self, turn: Turn) -> None:
        if len(self._waiting) >= self._max_waiting:
            raise ServiceError(Code.OVERLOADED, f"{len(self._waiting)} requests are waiting already; try again.")
        turn.permission = asyncio.get_running_loop().create_future()
        insort(self._waiting, turn, key=lambda each: each.arrived)
        self._let_through()
        try:
            async with asyncio.timeout(None if turn.deadline is None else turn.deadline - perf_counter()):
                await turn.permission
        except TimeoutError:
            raise too_late() from None

    async def back_off(self, most_seconds: float) -> None:
        """For a client that can be kept from asking again, since its requests cost time even if they are not run."""
        if self._waiting or self._backing_off:
            self._backing_off.append(room := asyncio.get_running_loop().create_future())
            try:
                await asyncio.wait([room], timeout=min(_BACKING_OFF * self._patience, most_seconds))
            finally:
                if not room.done():
                    self._backing_off.remove(room)

    def end(self, turn: Turn, is_lapsed: bool) -> None:
        """Of any turn, begun or not. It has lapsed if its client left or its deadline passed."""
        now = perf_counter()
        self._running.discard(turn)
        if turn.began is None and turn in self._waiting:
            self._waiting.remove(turn)
        if is_lapsed or (turn.deadline or inf) < now:
            self._note_lapse(min(now, turn.deadline or inf) - turn.arrived, now)
        else:
            self._latest.append(inf)
        if turn.began is not None and turn.permission:
            self._note_passage(now - turn.began, is_lapsed)
        if self._waiting:
            self._let_through()
        # One comes back for each that ends, so they take turns.
        if self._backing_off and sum(not each.was_answered for each in self._waiting) <= self._at_once:
            self._backing_off.popleft().set_result(None)

    def _note_lapse(self, seconds: float, now: float) -> None:
        self._latest.append(seconds)
        if len(lapses := sorted(each for each in self._latest if each < inf)) >= _LEAST_LAPSES:
            if now >= self._until:
                self._at_once, self._passage = 2, 0
            self._patience = lapses[len(lapses) // 3]
        elif now >= self._until:
            return
        self._until = now + _CALM_SECONDS + 2 * self._patience

    def _note_passage(self, seconds: float, is_lapsed: bool) -> None:
        """As many at once as keep it short. More would only queue again, and fewer would leave the device idle."""
        if is_lapsed or seconds > _PASSAGE * self._patience:
            self._at_once = max(self._at_once - 0.5, 1)
        elif self._waiting:
            self._at_once = min(self._at_once + 0.25, _MOST_AT_ONCE)
        self._passage += (seconds - self._passage) / (2 if seconds > self._passage else 8)

    def _next(self, now: float) -> Turn:
        """If none has time left, the newest has the best chance, and the device is not left idle."""
        needed = 1.25 * self._passage + _MARGIN * self._patience
        oldest = self._waiting[0]
        if now - oldest.arrived > _OUTLASTED * self._patience and now + needed < (oldest.deadline or inf):
            return oldest
        hopeful = [each for each in self._waiting if now + needed < (each.deadline or each.arrived + self._patience)]
        # By lot, since clients that ask again at once would otherwise fall into a rhythm in which some never win.
        owed = [each for each in hopeful if not each.was_answered] or hopeful
        return self._random.choice(owed) if owed else self._waiting[-1]

    def _let_through(self) -> None:
        now = perf_counter()
        # One that takes far longer than the others, such as a huge photograph, does not hold them up.
        running = sum(now - (each.began or 0) < self._patience for each in self._running)
        while self._waiting and (running < int(self._at_once) or now >= self._until):
            self._waiting.remove(turn := self._next(now))
            if turn.permission and not turn.permission.done():
                turn.began, running = now, running + 1
                self._running.add(turn)
                turn.permission.set_result(None)
        if self._waiting and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(max(self._patience / 4, 0.005), self._look_again)

    def _look_again(self) -> None:
        self._timer = None
        self._let_through()


async def take_turn(shedder: LoadShedder, turn: Turn, admission: Admission, ticket: Ticket) -> None:
    """The caller ends it. While it waits it counts as no job, or later requests would grow old before they got here."""
    if not shedder.begins_at_once(turn):
        with admission.parking(ticket):
            await shedder.wait(turn)
