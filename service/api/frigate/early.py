"""Answers Frigate's greetings while the server starts, however long that takes.

A greeting may have waited for most of Frigate's 30 s before anything listened, and one that goes unanswered stops that
detector for good. So it is told at once that its model is there. Its frames get no answer, so it soon greets again.
The same goes for a file that the server before this one asked for.
"""

import asyncio
import socket
import threading
from contextlib import suppress

from ...errors import ServiceError
from .messages import Detection, read_message
from .router import Message, Router

_LOOKING_SECONDS = 0.01


def _answer(message: Message) -> None:
    with suppress(ServiceError):
        if not isinstance(content := read_message(message.frames), Detection):
            message.reply(content.reply(True))


class _EarlyRouter(Router):
    taken_over: threading.Event

    def _accept(self) -> None:
        if not self.taken_over.is_set():
            super()._accept()


def greet_until(listening: socket.socket, taken_over: threading.Event, largest: int) -> None:
    """On a thread of its own. It then takes no new connection, but closing the others might lose a greeting."""

    async def greet(router: Router) -> None:
        router.start()
        while not taken_over.is_set():
            await asyncio.sleep(_LOOKING_SECONDS)
        router.close_listener()
        while router.peers:
            await asyncio.wait(router.peers.values())

    router = _EarlyRouter(listening.dup(), largest, _answer, lambda peer, fault: None)
    router.taken_over = taken_over
    threading.Thread(target=asyncio.run, args=(greet(router),), name="clserve-greet", daemon=True).start()
