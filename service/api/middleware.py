"""What every request goes through: a check of who sent it, a watch on its pace, a uniform error, and the log."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from time import perf_counter

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from ..errors import Code, ServiceError, drop_tracebacks
from .access import Access
from .replies import error_reply
from .request_context import RequestContext
from .server_state import ServerState

logger = logging.getLogger("clserve")

_WATCH_SECONDS = 0.25


class RequestMiddleware:
    """`shortcuts` are POST routes to call without the router, whose layers are a tenth of a small request's time."""

    def __init__(self, app: ASGIApp, state: ServerState, access: Access, shortcuts: Mapping[str, ASGIApp]) -> None:
        self._app = app
        self._state = state
        self._access = access
        self._shortcuts = shortcuts
        self._contexts: set[RequestContext] = set()
        self._watching = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        state = self._state
        context = RequestContext(scope, receive, send, state.settings, state.admission)
        self._contexts.add(context)
        if not self._watching:
            self._watch()
        try:
            if (error := await self._serve(context, scope)) and context.status is None:
                await error_reply(error)(scope, context.receive, context.send)
        finally:
            self._contexts.discard(context)
            context.release()
            if state.log:
                state.log.note(context)

    async def _serve(self, context: RequestContext, scope: Scope) -> ServiceError | None:
        try:
            app = self._access.check(context)
        except ServiceError as refusal:
            self._state.metrics.count("unknown", refusal.status)
            return refusal
        try:
            shortcut = self._shortcuts.get(context.path) if context.method == "POST" else None
            await (app or shortcut or self._app)(scope, context.receive, context.send)
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:
            if not self._state.service.stopping:
                raise
            context.unread = False
            return ServiceError(Code.STOPPING, "The server stopped before this request could finish; try another.")
        except Exception as error:
            logger.exception("Request %s failed.", context.id.decode())
            drop_tracebacks(error)
            return ServiceError(Code.INTERNAL, "The server failed; its log has the cause under the request's id.")
        return None

    def _watch(self) -> None:
        """One timer for all, which costs a request less than timers of its own would."""
        now = perf_counter()
        for context in self._contexts:
            context.cut_off_if_slow(now)
        # This is what answers the requests that wait behind a kernel which never ends.
        with suppress(ServiceError):
            self._state.service.require_live()
        self._watching = bool(self._contexts)
        if self._watching:
            asyncio.get_running_loop().call_later(_WATCH_SECONDS, self._watch)
