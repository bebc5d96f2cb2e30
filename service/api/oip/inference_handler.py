"""One inference request, from its first byte to its last."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, cast

import orjson
from starlette.responses import Response

from ...engine.calls import Call
from ...engine.entries import Entry
from ...errors import Code, ServiceError
from ...kernels.primitive import Arrays
from ...wire.inference import Answer, frame_response, write_response
from ...wire.json_encoder import PIECE_SIZE
from ...wire.messages import LENGTH_HEADER, Parts
from ..body import Body
from ..compression import compressed, reply_coding
from ..replies import bytes_reply, json_pieces_reply
from ..request_context import RequestContext
from ..run_handler import RunHandler, timing_header
from ..server_state import ServerState
from .inference_parser import Inference, InferenceParser
from .regions import Regions, Span

VERSION = "1"

# Less shared memory than this is copied sooner than a thread could be woken for it.
_INLINE_COPY_BYTES = 2**20


class InferenceHandler(RunHandler):
    def __init__(self, state: ServerState, regions: Regions, entry: Entry) -> None:
        super().__init__(state, entry)
        self._regions = regions
        self._entry = entry

    async def _run(self, context: RequestContext) -> Response:
        try:
            return await self._infer(context)
        except ServiceError as error:
            raise error.renamed({"params": "parameters", "options.timeout_ms": "parameters.timeout"}) from None

    async def _read(self, context: RequestContext, parser: InferenceParser, given: bytes | int) -> Inference:
        """From the JSON, or from the length of a body that has none."""
        if isinstance(given, int):
            return parser.read_raw(given)
        return await self._state.host.with_json(context.owner, len(given), lambda: parser.read(given))

    async def _infer(self, context: RequestContext) -> Response:
        body, parser = Body(context, self._state.settings), self._entry.derived(InferenceParser)
        given = await body.raw_length() if body.json_length == 0 else await body.read_json()
        inference = await self._read(context, parser, given)
        if await self._has_had_to_load(context, inference.parsed.request):
            inference = await self._read(context, self._entry.derived(InferenceParser), given)
        span = partial(self._regions.span, owner=context.owner)
        sources = {name: span(place) for name, place in inference.shared.items()}
        targets = {name: span(place) for name, (_, place) in inference.requested.items() if place}
        shared = sum(place.size for place in inference.shared.values())
        if shared > (limit := self._state.settings.max_binary_bytes):
            raise ServiceError(Code.TOO_LARGE, f"The inputs take {shared} bytes, and the limit is {limit}.")

        call = await self._accept(context, body, inference.parsed)
        for name, target in () if call.compilation.program.rest else targets.items():
            _, spec, rows = call.compilation.program.outputs[name]
            target.require_room(0 if rows else spec.nbytes)
        accepted, policy = context.headers.get(b"accept-encoding", b"identity"), self._state.settings.compress_replies
        coding = None if accepted == b"identity" else reply_coding(accepted.decode("latin-1"), policy)
        arrays = await self._receive(context, body, inference.parsed, call, _reply_bytes(inference, call, coding))
        if sources:
            await self._state.host.run(context.owner, lambda: _fetch(sources, arrays), shared <= _INLINE_COPY_BYTES)
        result = await self._execute(context, call, arrays, lambda part: _reply_bytes(inference, part, coding))
        outputs = cast(Arrays, result.outputs)
        if targets:
            size = sum(outputs[name].nbytes for name in targets)
            await self._state.host.run(context.owner, lambda: _deliver(targets, outputs), size <= _INLINE_COPY_BYTES)
        return await self._reply(context.owner, inference, outputs, result.report, coding)

    def _fields(self, inference: Inference, report: Mapping[str, Any]) -> dict[str, Any]:
        parameters = {"device": report["device"], **report["timing"]}
        for notice in ("truncated", "limited"):
            if notice in report:
                parameters[notice] = orjson.dumps(report[notice]).decode()
        fields = {"model_name": self._entry.name, "model_version": VERSION, "parameters": parameters}
        return fields if inference.id is None else fields | {"id": inference.id}

    async def _reply(
        self, owner: bytes, inference: Inference, outputs: Arrays, report: Mapping[str, Any], coding: str | None
    ) -> Response:
        fields, headers, requested = self._fields(inference, report), timing_header(report), inference.requested
        answers = [Answer(name, outputs[name], binary, bool(place)) for name, (binary, place) in requested.items()]
        values = sum([answer.array.size for answer in answers if not (answer.binary or answer.placed)])
        headers |= {"Content-Encoding": coding, "Vary": "Accept-Encoding"} if coding else {}
        run: Callable[..., Awaitable[Parts]] = partial(self._state.host.run, owner)
        if any(answer.binary for answer in answers):
            parts = await run(lambda: frame_response(fields, answers), values <= PIECE_SIZE)
            headers[LENGTH_HEADER] = str(len(parts[0]))
            return bytes_reply(await run(partial(compressed, parts, coding)) if coding else parts, headers)
        pieces = write_response(fields, answers)
        if coding:
            return bytes_reply(await run(partial(compressed, pieces, coding)), headers, "application/json")
        return json_pieces_reply(pieces, values, headers)


def _reply_bytes(inference: Inference, call: Call, coding: str | None) -> int:
    """A reply is made whole before it is sent if it is compressed, or if binary follows its JSON."""
    requested = inference.requested
    if call.compilation.program.rest or (not coding and len(requested) == 1):
        return 0
    outputs = call.compilation.program.outputs
    specs = {name: output.spec for name, output in outputs.items() if not requested[name].place}
    in_binary = [spec.nbytes for name, spec in specs.items() if requested[name].binary]
    as_text = sum(spec.size * (2 + 6 * spec.width) for name, spec in specs.items() if not requested[name].binary)
    return 2 * as_text + sum(in_binary) if coding else 2 * as_text * bool(in_binary)


def _fetch(sources: Mapping[str, Span], arrays: Arrays) -> None:
    for name, source in sources.items():
        source.read(arrays[name])


def _deliver(targets: Mapping[str, Span], arrays: Arrays) -> None:
    """Nothing is written unless all of it fits."""
    for name, target in targets.items():
        target.require_room(arrays[name].nbytes)
        target.require_whole()
    for name, target in targets.items():
        target.write(arrays[name])
