"""The thread that does device work, one job at a time.

Small jobs and large ones each go in order of arrival, and when both wait they get equal time.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from time import perf_counter
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class Job(Generic[Value]):
    def __init__(self, work: Callable[[], Value]) -> None:
        self.outcome: asyncio.Future[Value] = asyncio.get_running_loop().create_future()
        # Whoever pops this, the thread or `withdraw`, has the job; a pop is atomic.
        self._unclaimed = [work]

    def withdraw(self) -> bool:
        """False if the work has started."""
        try:
            self._unclaimed.pop()
        except IndexError:
            return False
        return True

    def perform(self) -> None:
        try:
            work = self._unclaimed.pop()
        except IndexError:
            return
        try:
            self._settle(self.outcome.set_result, work())
        except Exception as error:
            self.fail(error)

    def fail(self, error: Exception) -> None:
        self._settle(self.outcome.set_exception, error)

    def _settle(self, settle: Callable[[Any], None], value: object) -> None:
        def unless_cancelled() -> None:
            if not self.outcome.done():
                settle(value)

        # A loop that has closed wants no answer.
        with suppress(RuntimeError):
            self.outcome.get_loop().call_soon_threadsafe(unless_cancelled)


class DeviceQueue:
    """Leaner than an executor, whose bookkeeping holds the GIL just when the event loop has been woken to want it."""

    def __init__(self) -> None:
        self._small: deque[Job[Any]] = deque()
        self._large: deque[Job[Any]] = deque()
        # True for each job, and False to end.
        self._signals: SimpleQueue[bool] = SimpleQueue()
        self._running: tuple[Job[Any], float] | None = None
        self._thread = threading.Thread(target=self._serve, name="clserve-device", daemon=True)
        self._thread.start()

    def submit(self, work: Callable[[], Value], small: bool) -> Job[Value]:
        job = Job(work)
        (self._small if small else self._large).append(job)
        self._signals.put(True)
        return job

    def busy_seconds(self) -> float:
        """With the job that is running."""
        running = self._running
        return perf_counter() - running[1] if running else 0.0

    def abandon(self, make_error: Callable[[], Exception]) -> None:
        """Answers every job, though the one that is running cannot be stopped."""
        running = self._running
        for job in (*(running[:1] if running else ()), *self._small.copy(), *self._large.copy()):
            job.withdraw()
            job.fail(make_error())

    def _serve(self) -> None:
        owed_to_small = 0.0
        while self._signals.get():
            small = bool(self._small) and (owed_to_small > 0 or not self._large)
            self._running = (self._small if small else self._large).popleft(), perf_counter()
            self._running[0].perform()
            owed_to_small = max(owed_to_small - self.busy_seconds(), 0) if small else self.busy_seconds()
            # The job holds its tensors, which must return to their pool while the thread waits.
            self._running = None

    def close(self) -> None:
        self._signals.put(False)
        self._thread.join()
