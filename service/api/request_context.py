"""One request, as every layer sees it: who sent it, what memory it holds, and how long its client may dawdle."""

import asyncio
import random
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from time import perf_counter
from urllib.parse import parse_qsl

from starlette.types import Message, Receive, Scope, Send

from ..engine.model_manager import Lease
from ..errors import CLIENT_LEFT, STATUSES, Code, ServiceError, client_left, too_late
from ..settings import Settings
from .admission import Admission, Ticket
from .connection import SCOPE_KEY, Connection
from .shedding import LoadShedder, Turn, take_turn

_KEY = "clserve.context"
_USABLE_ID = re.compile(rb"[\x20-\x7e]{1,256}")


class RequestContext:
    # The digest of its API key.
    owner = b""
    # What came of it.
    status: int | None = None
    refusal: Mapping[str, str] = {}
    timing: Mapping[str, float] = {}
    answered = False
    # Of a request that runs something, while it is being answered.
    lease: Lease

    _turn: tuple[LoadShedder, Turn] | None = None
    _waiting_since: float | None = None
    _receiving = _sending = _too_slow = _unframed = False

    def __init__(self, scope: Scope, receive: Receive, send: Send, settings: Settings, admission: Admission) -> None:
        scope[_KEY] = self
        self.arrived = perf_counter()
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.query: bytes = scope.get("query_string", b"")
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        given = self.headers.get(b"x-request-id")
        self.id = given if given and _USABLE_ID.fullmatch(given) else b"%032x" % random.getrandbits(128)
        self.reply_headers = [(b"x-request-id", self.id)]
        self.unread = b"transfer-encoding" in self.headers or self.headers.get(b"content-length", b"0") != b"0"
        self._receive, self._send, self._settings, self._admission = receive, send, settings, admission
        self._connection: Connection | None = scope.get(SCOPE_KEY)
        self._old_protocol = scope["http_version"] == "1.0"
        self._task = asyncio.current_task()
        self._ticket = Ticket()
        # Waiting on the client spends these seconds, and its bytes earn them back.
        self._patience = settings.transfer_timeout

    @property
    def is_deepstack(self) -> bool:
        return self.path.startswith("/v1/vision/")

    def query_pairs(self) -> list[tuple[str, str]]:
        return parse_qsl(self.query.decode(errors="replace"), keep_blank_values=True)

    def gone(self) -> bool:
        """For any thread."""
        return self._connection is not None and self._connection.lost

    def begin_work(self) -> None:
        """Until `end_work`, its task is cancelled if its client leaves."""
        if self._connection and self._task:
            self._connection.on_lost = partial(self._task.cancel, CLIENT_LEFT)

    def end_work(self, is_answered: bool) -> None:
        if self._turn:
            self._turn[0].end(self._turn[1], self.gone())
            self._turn = None
        if self._connection:
            self._connection.on_lost, self._connection.was_answered = None, is_answered

    async def take_turn(self, shedder: LoadShedder, seconds_left: float | None) -> None:
        """Once for a request, before its first costly step."""
        if self._turn is None:
            if self.gone() or (seconds_left or 0) < 0:
                raise client_left() if self.gone() else too_late()
            deadline = None if seconds_left is None else perf_counter() + seconds_left
            self._turn = shedder, Turn(self.arrived, deadline, bool(self._connection and self._connection.was_answered))
            await take_turn(*self._turn, self._admission, self._ticket)

    @property
    def held_bytes(self) -> int:
        return self._ticket.size

    async def hold(self, size: int, seconds_left: float | None = None) -> None:
        self._ticket.owner = self.owner
        await self._admission.hold(self._ticket, size, seconds_left, not self.unread)

    def note_little_to_move(self) -> None:
        self._admission.note_little_to_move(self._ticket)

    def release(self) -> None:
        self._admission.release(self._ticket)

    async def receive(self) -> Message:
        self._receiving = True
        self._waiting_since = began = perf_counter()
        try:
            message = await self._receive()
        except asyncio.CancelledError:
            if not (self._too_slow and self._task) or self._task.uncancel():
                raise
            rate, seconds = self._admission.least_rate(self._ticket), self._settings.transfer_timeout
            raise ServiceError(
                Code.TOO_SLOW,
                f"The body came too slowly. It needs {rate:.0f} bytes a second, and no stall of {seconds:g} s.",
            ) from None
        finally:
            self._waiting_since = None
        self.unread = message.get("more_body", False)
        if self.unread:
            self._account(began, message)
        return message

    def read_waiting(self, target: memoryview) -> int:
        """Fills what it can with the body's next bytes, and never waits."""
        count = self._connection.read_waiting(target) if self._connection else 0
        # However much had piled up, it earns no longer a stall than any other.
        earned, most = count / self._admission.least_rate(self._ticket), self._settings.transfer_timeout
        self._patience = min(self._patience + earned, max(self._patience, most))
        return count

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._start(message)
        elif self.unread and not message.get("more_body"):
            await self.send({**message, "more_body": True})
            self.answered = not self.gone()
            await self._drain()
            message = {"type": "http.response.body"}
        if self._unframed and self._connection:
            self._connection.expect_unframed(len(message.get("body", b"")))
        self._waiting_since = began = perf_counter()
        try:
            await self._send(message)
        finally:
            self._waiting_since = None
        if message.get("more_body"):
            self._account(began, message)
        elif message["type"] == "http.response.body":
            self.answered |= not self.gone()

    def _start(self, message: Message) -> None:
        self.status, self._patience, self._sending = message["status"], self._settings.transfer_timeout, True
        message["headers"] = headers = [*message["headers"], *self.reply_headers]
        self._unframed = self._old_protocol and b"content-length" not in dict(headers)
        if too_slow := self.status == STATUSES[Code.TOO_SLOW]:
            self.unread = False
        # A client that was never told to continue may send its body or its next request, and nothing shows which.
        if too_slow or (self.unread and not self._receiving and b"expect" in self.headers):
            headers.append((b"connection", b"close"))

    async def _drain(self) -> None:
        """Closing on a client that is still sending would reset the connection and lose it the reply."""
        self.release()
        hurry_from = perf_counter() + self._settings.transfer_timeout / 2
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.transfer_timeout):
                while (message := await self._receive()).get("more_body"):
                    haste = 1 if perf_counter() < hurry_from else 6
                    await asyncio.sleep(self._admission.pause_after_discarding(len(message["body"]) // haste))
        self.unread = False

    def _account(self, began: float, message: Message) -> None:
        earned = len(message.get("body", b"")) / self._admission.least_rate(self._ticket)
        self._patience = min(
            self._patience - (perf_counter() - began) + earned, max(self._settings.transfer_timeout, earned)
        )

    def cut_off_if_slow(self, now: float) -> None:
        if self._waiting_since is None or now - self._waiting_since <= self._patience:
            return
        if self._sending and self._connection:
            self._connection.transport.abort()
        elif self._task and not self._too_slow:
            self._too_slow = True
            self._task.cancel()


def context_of(scope: Scope) -> RequestContext:
    context: RequestContext = scope[_KEY]
    return context
