"""One request to run something, from its first byte to its last."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ..clock import elapsed_ms
from ..engine.calls import Call, Result
from ..engine.catalogue import Catalogue
from ..engine.entries import Entry, ModelEntry
from ..engine.parser import Parsed, Parser
from ..engine.requests import Request as RunRequest
from ..errors import CLIENT_LEFT, ServiceError, client_left, drop_tracebacks
from ..graph.pipeline import Pipeline
from ..tensor import Array
from .body import Body
from .replies import error_reply, tensor_reply
from .request_context import RequestContext, context_of
from .schemas import Timing
from .server_state import ServerState

_SERVER_TIMING = ", ".join(f"{stage.removesuffix('_ms')};dur=%({stage})f" for stage in Timing.model_fields)
# Compiling more than this at once would hold up the probes.
_INLINE_EDGES = 64


def timing_header(report: Mapping[str, Any]) -> dict[str, str]:
    return {"Server-Timing": _SERVER_TIMING % report["timing"]}


class RunHandler(ABC):
    """It has no entry if its requests bring their own pipelines."""

    def __init__(self, state: ServerState, entry: Entry | None) -> None:
        self._state = state
        self._needs = entry
        self._label = entry.label if entry else "run"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reply = await self.answer(context_of(scope), self._run)
        await reply(scope, receive, send)

    async def endpoint(self, request: Request) -> Response:
        return await self.answer(context_of(request.scope), self._run)

    async def answer(self, context: RequestContext, run: Callable[[RequestContext], Awaitable[Response]]) -> Response:
        """Counts what comes of it."""
        context.begin_work()
        reply = None
        try:
            self._state.service.require_ready()
            with self._state.models.lease() as context.lease:
                # Before the body is read, so that those who wait for a load take none of the others' room.
                if self._needs:
                    await context.lease.cover(self._needs)
                reply = await run(context)
        except asyncio.CancelledError as cancellation:
            if cancellation.args != (CLIENT_LEFT,):
                raise
            drop_tracebacks(cancellation)
            self._state.metrics.count_failure(self._label, client_left(), elapsed_ms(context.arrived))
            return self._refusal(context, client_left())
        except Exception as error:
            self._state.metrics.count_failure(self._label, error, elapsed_ms(context.arrived))
            if isinstance(error, ServiceError):
                return self._refusal(context, error)
            raise
        finally:
            context.end_work(reply is not None)
        self._state.metrics.record(self._label, context.timing)
        return reply

    def _refusal(self, context: RequestContext, error: ServiceError) -> Response:
        return error_reply(error)

    @abstractmethod
    async def _run(self, context: RequestContext) -> Response: ...

    async def _has_had_to_load(self, context: RequestContext, request: RunRequest) -> bool:
        """Takes the models that only the request names. If it was read without one of them, it must be read again."""
        if not isinstance(request.source, Pipeline):
            return False
        await context.lease.cover(request.source, request.params)
        return bool(request.source.unloaded_models(request.params))

    async def _accept(self, context: RequestContext, body: Body, parsed: Parsed) -> Call:
        body.require_room_for(parsed.located.in_binary)
        return await self._accept_request(context, parsed.request)

    async def _accept_request(self, context: RequestContext, request: RunRequest) -> Call:
        service = self._state.service
        given = request, context.arrived, context.owner, context.gone
        if request.source.edges <= _INLINE_EDGES:
            return service.accept(*given)
        call = service.accept_if_compiled(*given)
        return call or await self._state.host.compile(context.owner, lambda: service.accept(*given))

    async def _receive(
        self, context: RequestContext, body: Body, parsed: Parsed, call: Call, more: int = 0
    ) -> dict[str, Array]:
        """`more` is the memory that the reply will need beyond its tensors'."""
        await body.finish_if_short()
        await context.hold(body.held_bytes + parsed.request.nbytes + call.working_bytes + more, call.seconds_left())
        arrays = {name: await call.engine.stage(spec) for name, spec in parsed.request.specs.items()}
        await body.read_tensors(parsed.located.in_binary, arrays)
        if parsed.located.in_json:
            await self._state.host.with_json(context.owner, body.json_bytes, lambda: parsed.read_json_tensors(arrays))
        return arrays

    async def _take_turn(self, context: RequestContext, seconds_left: float | None) -> None:
        if isinstance(self._needs, ModelEntry):
            await context.take_turn(self._state.shedder(self._needs, context.owner), seconds_left)

    async def _execute(
        self, context: RequestContext, call: Call, arrays: dict[str, Array], more: Callable[[Call], int] = lambda _: 0
    ) -> Result:
        """`more` is as for `_receive`, of a part after a cut."""
        await self._take_turn(context, call.seconds_left())
        others = context.held_bytes - call.working_bytes

        async def admit(part: Call) -> None:
            size = others + part.request.nbytes + part.working_bytes + more(part)
            if size > context.held_bytes:
                await context.hold(size, part.seconds_left())

        result = await self._state.service.run(call, arrays, admit)
        context.timing = result.report["timing"]
        return result


def _parser_of(entry: Entry) -> Parser:
    return Parser(entry.source)


def _inline_parser_of(catalogue: Catalogue) -> Parser:
    return Parser(catalogue.inline)


class TensorHandler(RunHandler):
    """For /v1's requests of tensors."""

    def _parser(self) -> Parser:
        entry = self._needs
        return entry.derived(_parser_of) if entry else self._state.service.catalogue.derived(_inline_parser_of)

    async def _run(self, context: RequestContext) -> Response:
        """The description first, and only once that is accepted and admitted, the tensors, straight into staging."""
        body, parser, host = Body(context, self._state.settings), self._parser(), self._state.host
        text = await body.read_json()
        parsed = await host.with_json(context.owner, len(text), lambda: parser.read(text))
        if await self._has_had_to_load(context, parsed.request):
            parsed = await host.with_json(context.owner, len(text), lambda: self._parser().read(text))
        call = await self._accept(context, body, parsed)
        outputs, report = await self._execute(context, call, await self._receive(context, body, parsed, call))
        binary = body.json_length is not None if call.options.binary is None else call.options.binary
        return tensor_reply(outputs, report, binary, timing_header(report))
