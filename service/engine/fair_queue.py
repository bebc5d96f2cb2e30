"""Threads that each do one job at a time, such as those that do the device's work.

Each API key that has jobs waiting gets equal time. Within a key, small jobs and large ones each go in order of arrival,
and when both wait they get equal time too.
"""

import asyncio
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from queue import SimpleQueue
from time import perf_counter
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from ..errors import CLIENT_LEFT, stopping

Value = TypeVar("Value")

_POLLING_SECONDS = 0.002


class Job(Generic[Value]):
    def __init__(self, work: Callable[[], Value], outcome: asyncio.Future[Value] | Future[Value]) -> None:
        self._outcome = outcome
        # Whoever pops this, the thread or `withdraw`, has the job; a pop is atomic.
        self._unclaimed = [work]
        self._is_settled = False

    @property
    def is_waiting(self) -> bool:
        return bool(self._unclaimed)

    def withdraw(self) -> bool:
        """False if the work has started."""
        try:
            self._unclaimed.pop()
        except IndexError:
            return False
        return True

    async def give_up(self, cancellation: asyncio.CancelledError) -> None:
        """Work that has started for a client that left holds its memory, so its request must go on counting that."""
        if not self.withdraw() and cancellation.args == (CLIENT_LEFT,):
            while not self._is_settled:
                await asyncio.sleep(_POLLING_SECONDS)

    def perform(self) -> None:
        try:
            work = self._unclaimed.pop()
        except IndexError:
            return
        self.answer(work)

    def answer(self, work: Callable[[], Value]) -> None:
        """For whoever has the job."""
        try:
            self._settle(self._outcome.set_result, work())
        except Exception as error:
            self.fail(error)

    def fail(self, error: Exception) -> None:
        self._settle(self._outcome.set_exception, error)

    def _settle(self, settle: Callable[[Any], None], value: object) -> None:
        def unless_cancelled() -> None:
            if not outcome.done():
                settle(value)

        self._is_settled = True
        if isinstance(outcome := self._outcome, Future):
            with suppress(InvalidStateError):
                settle(value)
            return
        # A loop that has closed wants no answer.
        with suppress(RuntimeError):
            outcome.get_loop().call_soon_threadsafe(unless_cancelled)


@dataclass
class _KeyQueue:
    small: deque[Job[Any]] = field(default_factory=deque)
    large: deque[Job[Any]] = field(default_factory=deque)
    seconds_used: float = 0.0
    owed_to_small: float = 0.0


class FairQueue:
    """Leaner than an executor, whose bookkeeping holds the GIL just when the event loop has been woken to want it."""

    def __init__(self, name: str, threads: int = 1) -> None:
        self._keys: defaultdict[bytes, _KeyQueue] = defaultdict(_KeyQueue)
        # What the key that was chosen last had used. One that has been idle starts from there, and has saved nothing.
        self._seconds_used = 0.0
        self._unanswered: WeakSet[Job[Any]] = WeakSet()
        # True for each job, and False for each thread to end.
        self._signals: SimpleQueue[bool] = SimpleQueue()
        self._choosing = threading.Lock()
        self._is_closed = False
        self._began = [inf] * threads
        self._threads = [
            threading.Thread(target=self._serve, args=(number,), name=f"clserve-{name}", daemon=True)
            for number in range(threads)
        ]
        for thread in self._threads:
            thread.start()

    def offer(self, job: Job[Any], small: bool, owner: bytes = b"", ends_turn: bool = False) -> None:
        """With `ends_turn`, a thread is woken once the event loop has dealt with all that is ready now."""
        with self._choosing:
            if self._is_closed:
                raise stopping()
            self._unanswered.add(job)
            key = self._keys[owner]
            key.seconds_used = max(key.seconds_used, self._seconds_used)
            (key.small if small else key.large).append(job)
        if ends_turn:
            asyncio.get_running_loop().call_soon(self._signals.put, True)
        else:
            self._signals.put(True)

    def submit(self, work: Callable[[], Value], small: bool, owner: bytes = b"") -> asyncio.Future[Value]:
        """The work is done even if nobody waits for it any longer."""
        outcome: asyncio.Future[Value] = asyncio.get_running_loop().create_future()
        self.offer(Job(work, outcome), small, owner)
        return outcome

    async def run(self, work: Callable[[], Value], owner: bytes, small: bool = False) -> Value:
        outcome: asyncio.Future[Value] = asyncio.get_running_loop().create_future()
        self.offer(job := Job(work, outcome), small, owner)
        try:
            return await outcome
        except asyncio.CancelledError as cancellation:
            await job.give_up(cancellation)
            raise

    def waiting(self, owner: bytes) -> int:
        with self._choosing:
            return len(self._keys[owner].small) + len(self._keys[owner].large)

    def busy_seconds(self) -> float:
        """With the job that has been running the longest."""
        return max(perf_counter() - min(self._began), 0.0)

    def abandon(self, make_error: Callable[[], Exception]) -> None:
        """Answers every job, though those that are running cannot be stopped."""
        with self._choosing:
            jobs = list(self._unanswered)
        for job in jobs:
            job.withdraw()
            job.fail(make_error())

    def _serve(self, number: int) -> None:
        while self._signals.get():
            with self._choosing:
                waiting = (key for key in self._keys.values() if key.small or key.large)
                key = min(waiting, key=lambda each: each.seconds_used)
                self._seconds_used = key.seconds_used
                small = bool(key.small) and (key.owed_to_small > 0 or not key.large)
                job = (key.small if small else key.large).popleft()
            self._began[number] = began = perf_counter()
            job.perform()
            seconds, self._began[number] = perf_counter() - began, inf
            with self._choosing:
                key.seconds_used += seconds
                key.owed_to_small = max(key.owed_to_small - seconds, 0) if small else seconds
            # The job holds its tensors, which must return to their pool while the thread waits.
            del job

    def close(self) -> None:
        with self._choosing:
            self._is_closed = True
        for _ in self._threads:
            self._signals.put(False)
        for thread in self._threads:
            thread.join()
        self.abandon(stopping)
