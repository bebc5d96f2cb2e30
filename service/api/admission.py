"""Admits requests by the memory that they will need and by their number, before their tensors are read.

Small and large requests wait apart. A part of the budget is kept for the small, so that a flood of large ones cannot
shut them out. They may use the rest too, but not while a large one waits. In each queue, the API key that holds the
least memory goes first, and a key's own requests go in order of arrival. With several keys, the last quarter of the
memory and of the jobs is only for a key that holds none, since what the others hold may not be free for a long time.

Large requests are also paced. Moving many at once is slower than moving a few, since they push each other out of the
processor's caches, and it holds up the probes. So past a few, another starts only when the event loop has time to
spare, as it does when clients are slow. One that has little to move, such as a camera's frame, is neither paced nor
counted, or frames could not gather into batches.

With workers, each process admits its own requests, and counts what the others have admitted.
"""

import asyncio
from bisect import insort
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf
from time import perf_counter, thread_time
from typing import NamedTuple

from ..errors import Code, ServiceError, too_late
from ..settings import Settings
from .shared_usage import SharedUsage, Usage

_FEW = 2
_PACE_SECONDS = 0.004
# However busy the loop is, a large request starts this often.
_SLOWEST_PACE_SECONDS = 0.1
# Reading refused bodies faster than this would take the cores from the requests that were admitted.
_DISCARDED_BYTES_PER_SECOND = 2**27
# While memory is short, a client must move its tensors at a rate that frees them in this time.
_HOLDING_SECONDS = 60
_TINY_BYTES = 2**18
_RESERVE = 1 / 4
# Other processes then admit no later large request. Keeping that order always would have each wait for the others.
_STARVING_SECONDS = 0.1
_UNUSED = Usage()

_MEMORY, _JOBS, _ORDER, _PACE = (
    "its memory budget is in use",
    "it has as many requests under way as --max-jobs allows",
    "earlier requests are waiting",
    "it is too busy",
)


@dataclass(eq=False)
class _Share:
    used: int = 0
    used_by_key: Counter[bytes] = field(default_factory=Counter)
    jobs: int = 0
    # Those of its jobs that have little to move.
    light: set["Ticket"] = field(default_factory=set)
    waiting: list["_Waiter"] = field(default_factory=list)

    @property
    def running(self) -> int:
        return self.jobs - sum(each.ticket.share is not None for each in self.waiting)


class Ticket:
    """What one request holds."""

    # The digest of its API key.
    owner = b""
    size = 0
    share: _Share | None = None
    # When it first had to wait or was admitted, which is its place in the queue.
    since: float | None = None
    has_little_to_move = False


class _Waiter(NamedTuple):
    ticket: Ticket
    since: float
    size: int
    admitted: asyncio.Future[None]


class Admission:
    """For the event loop."""

    shared: SharedUsage | None = None

    def __init__(self, settings: Settings, owners: Sequence[bytes] = ()) -> None:
        """`owners` are the digests of the API keys."""
        self._settings = settings
        self._has_several_keys = len(owners) > 1
        # A float holds 52 bits exactly.
        self._bits = {owner: 1 << number % 52 for number, owner in enumerate(owners)}
        self._budget = int(settings.memory_budget)
        self._kept_for_small, self._largest_small = self._budget // 16, self._budget // 256
        self._small, self._large = _Share(), _Share()
        self._parked: set[Ticket] = set()
        self._pacing = self._has_spare_time = False
        self._last_large = self._discarding_until = self._short_until = 0.0

    def usage(self) -> dict[str, int]:
        both = self._own_usage(), self.shared.elsewhere() if self.shared else _UNUSED
        return {
            "bytes": int(sum(each.small_bytes + each.large_bytes for each in both)),
            "budget_bytes": self._budget,
            "jobs": int(sum(each.jobs for each in both)),
            "waiting": int(sum(each.waiting for each in both)),
        }

    def _own_usage(self, wanted: _Share | None = None, size: int = 0) -> Usage:
        """With a request that it is about to admit, so that no two processes take the same room at once."""
        small, large = self._small, self._large
        since = large.waiting[0].since if large.waiting else inf
        small_keys, large_keys = (
            sum({bit for key, bit in self._bits.items() if each.used_by_key[key]}) for each in (small, large)
        )
        return Usage(
            small.used + size * (wanted is small),
            large.used + size * (wanted is large),
            small.running + (wanted is small),
            large.running + (wanted is large),
            small.jobs + large.jobs,
            len(small.waiting) + len(large.waiting),
            small_keys,
            large_keys,
            since if since < perf_counter() - _STARVING_SECONDS else inf,
        )

    def _publish(self) -> None:
        if self.shared:
            self.shared.publish(self._own_usage())

    async def hold(self, ticket: Ticket, size: int, seconds_left: float | None = None, whole: bool = False) -> None:
        """Makes the ticket good for `size` bytes in all. A request with long JSON does so twice, as it learns more.

        A tiny one that has arrived `whole` cannot dawdle, and so is not kept behind those that do.
        """
        ticket.since = ticket.since or perf_counter()
        share = self._small if size <= self._largest_small else self._large
        if ticket.share and size <= ticket.size:
            self._move(ticket, ticket.share, size)
            self._admit_waiting()
        elif (whole and size <= min(_TINY_BYTES, self._kept_for_small - self._small.used, self._largest_small)) or not (
            share.waiting or self._reason_to_wait(ticket, share, size)
        ):
            self._move(ticket, share, size)
            self._publish()
        elif (ahead := sum(each.ticket.owner == ticket.owner for each in share.waiting)) >= self._settings.max_queue:
            self._publish()
            raise ServiceError(Code.OVERLOADED, f"{ahead} requests are waiting already; try again.")
        else:
            waiter = _Waiter(ticket, ticket.since, size, asyncio.get_running_loop().create_future())
            await self._wait(waiter, share, seconds_left)

    async def _wait(self, waiter: _Waiter, share: _Share, seconds_left: float | None) -> None:
        ticket, patience = waiter.ticket, self._settings.max_wait
        if ticket.share:
            self._move(ticket, share, ticket.size)
        insort(share.waiting, waiter, key=lambda each: each.since)
        self._admit_waiting()
        try:
            await asyncio.wait(
                [waiter.admitted], timeout=patience if seconds_left is None else min(patience, seconds_left)
            )
            if waiter.admitted.done():
                return
            if seconds_left is not None and seconds_left <= patience:
                raise too_late()
            cause = self._reason_to_wait(ticket, share, waiter.size) or _ORDER
            message = f"The server found no room for {waiter.size} bytes within {patience:g} s, as {cause}; try again."
            raise ServiceError(Code.OVERLOADED, message)
        finally:
            if not waiter.admitted.done():
                share.waiting.remove(waiter)
                self._admit_waiting()

    def note_little_to_move(self, ticket: Ticket) -> None:
        ticket.has_little_to_move = True
        if ticket.share:
            ticket.share.light.add(ticket)
            self._admit_waiting()

    @contextmanager
    def parking(self, ticket: Ticket) -> Iterator[None]:
        """It holds its memory meanwhile, but does not count against --max-jobs."""
        self._parked.add(ticket)
        self._admit_waiting()
        try:
            yield
        finally:
            self._parked.discard(ticket)

    def release(self, ticket: Ticket) -> None:
        if ticket.share:
            self._move(ticket, None, 0)
            self._admit_waiting()

    def _move(self, ticket: Ticket, share: _Share | None, size: int) -> None:
        if ticket.share:
            ticket.share.used -= ticket.size
            ticket.share.used_by_key[ticket.owner] -= ticket.size
            ticket.share.jobs -= 1
            ticket.share.light.discard(ticket)
        if share:
            share.used += size
            share.used_by_key[ticket.owner] += size
            share.jobs += 1
            if ticket.has_little_to_move:
                share.light.add(ticket)
        if share is self._large:
            self._last_large = perf_counter()
        ticket.share, ticket.size = share, size

    def _reason_to_wait(self, ticket: Ticket, share: _Share, size: int) -> str | None:
        stalled = [each.ticket for each in share.waiting if each.ticket.share and each.ticket is not ticket]
        elsewhere = _UNUSED
        if self.shared:
            self.shared.publish(self._own_usage(share, size))
            elsewhere = self.shared.elsewhere()
        running = share.jobs - len(stalled) - (ticket.share is share)
        others = elsewhere.small_running if share is self._small else elsewhere.large_running
        small = elsewhere.small_bytes + self._small.used - (ticket.size if ticket.share is self._small else 0)
        large = elsewhere.large_bytes + self._large.used - (ticket.size if ticket.share is self._large else 0)
        first = min([ticket.since or inf, *(each.since for each in share.waiting[:1])])
        if share is self._large and elsewhere.starving_since < first:
            return _ORDER
        # Requests that hold memory and wait for more would otherwise wait for each other.
        avoids_deadlock = not (running or others) and (ticket.share is not None or not stalled)
        holds_more = share.used_by_key[ticket.owner] > (ticket.size if ticket.share is share else 0)
        keys = elsewhere.small_keys if share is self._small else elsewhere.large_keys
        holds_more = holds_more or bool(int(keys) & self._bits.get(ticket.owner, 0))
        reserve = _RESERVE if holds_more and self._has_several_keys else 0
        if share is self._small:
            spare = not self._large.waiting and elsewhere.starving_since == inf and small + large + size <= self._budget
            fits = spare or small + size <= self._kept_for_small or avoids_deadlock
        else:
            # With no other large request under way it runs, whatever its size, or it never would.
            alone = avoids_deadlock and small <= self._kept_for_small
            fits = alone or large + size + max(small, self._kept_for_small) <= self._budget * (1 - reserve)
        if not fits:
            self._short_until = perf_counter() + self._settings.transfer_timeout
            return _MEMORY
        if running + others - sum(each.share is share for each in self._parked) >= self._settings.max_jobs * (
            1 - reserve
        ):
            return _JOBS
        is_paced = (
            share is self._large
            and running - len(share.light) >= _FEW
            and self._settings.max_wait > _SLOWEST_PACE_SECONDS
        )
        return _PACE if is_paced and not (self._has_spare_time or ticket.has_little_to_move) else None

    def _admit_waiting(self) -> None:
        for share in (self._large, self._small):
            while share.waiting and (waiter := self._next(share)):
                share.waiting.remove(waiter)
                self._move(waiter.ticket, share, waiter.size)
                waiter.admitted.set_result(None)
                self._has_spare_time = False
        self._publish()
        # Nothing tells this process when another frees memory.
        if (self._large.waiting or (self.shared and self._small.waiting)) and not self._pacing:
            self._pacing = True
            asyncio.get_running_loop().call_later(_PACE_SECONDS, self._pace, perf_counter(), thread_time())

    def _next(self, share: _Share) -> _Waiter | None:
        """The first, unless nothing runs and it must wait for memory that later ones hold."""
        first = min(share.waiting, key=lambda each: share.used_by_key[each.ticket.owner])
        if not self._reason_to_wait(first.ticket, share, first.size):
            return first
        holders = [each for each in share.waiting if each.ticket.share]
        if (
            holders
            and len(holders) == share.jobs
            and not self._reason_to_wait(holders[0].ticket, share, holders[0].size)
        ):
            return holders[0]
        return None

    def _pace(self, began: float, worked: float) -> None:
        """A timer that is late shows that other processes have the cores."""
        now = perf_counter()
        idle = now - began < 1.5 * _PACE_SECONDS and thread_time() - worked < _PACE_SECONDS / 4
        self._pacing, self._has_spare_time = False, idle or now - self._last_large > _SLOWEST_PACE_SECONDS
        self._admit_waiting()
        self._has_spare_time = False

    def least_rate(self, ticket: Ticket) -> float:
        """In bytes a second, for the ticket's client."""
        pressing = ticket.size / _HOLDING_SECONDS if perf_counter() < self._short_until else 0
        return max(self._settings.min_transfer_rate, pressing)

    def pause_after_discarding(self, size: int) -> float:
        """In seconds, for one that is reading the body of a request that has been refused."""
        if not self._large.waiting:
            return 0
        now = perf_counter()
        self._discarding_until = max(self._discarding_until, now) + size / _DISCARDED_BYTES_PER_SECOND
        return self._discarding_until - now
