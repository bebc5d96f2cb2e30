"""One inference request, from its first byte to its last."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import orjson
from starlette.responses import Response

from ...engine.calls import Call, Result
from ...engine.entries import Entry
from ...errors import Code, ServiceError, invalid
from ...tensor import Array
from ...wire.inference import Answer, frame_response, write_response
from ...wire.json_encoder import PIECE_SIZE
from ...wire.messages import LENGTH_HEADER, Parts
from ..body import Body
from ..compression import compressed, reply_coding
from ..replies import bytes_reply, json_pieces_reply
from ..request_context import RequestContext
from ..run_handler import RunHandler, timing_header
from ..server_state import ServerState
from .inference_parser import Inference, InferenceParser, Place
from .regions import Region, Regions

VERSION = "1"

# Less shared memory than this is copied sooner than a thread could be woken for it.
_INLINE_COPY_BYTES = 2**20


class InferenceHandler(RunHandler):
    def __init__(self, state: ServerState, regions: Regions, entry: Entry) -> None:
        super().__init__(state, entry.label)
        self._regions = regions
        self._entry, self._name = entry, entry.name

    @cached_property
    def _parser(self) -> InferenceParser:
        """Most pipelines are never called this way, and describing them all would delay a server's start."""
        return InferenceParser(self._entry)

    async def _run(self, context: RequestContext) -> Response:
        try:
            return await self._infer(context)
        except ServiceError as error:
            raise error.renamed({"params": "parameters", "options.timeout_ms": "parameters.timeout"}) from None

    async def _infer(self, context: RequestContext) -> Response:
        body = Body(context, self._state.settings)
        if body.json_length == 0:
            inference = self._parser.read_raw(await body.raw_length())
        else:
            text = await body.read_json()
            inference = await self._state.host.with_json(context.owner, len(text), lambda: self._parser.read(text))
        sources = [
            (name, self._regions.holding(place, context.owner), place) for name, (_, place) in inference.shared.items()
        ]
        targets = {
            name: (self._regions.holding(place, context.owner), place)
            for name, (_, place) in inference.requested.items()
            if place
        }
        if (shared := sum(place.size for _, _, place in sources)) > (limit := self._state.settings.max_binary_bytes):
            raise ServiceError(Code.TOO_LARGE, f"The inputs take {shared} bytes, and the limit is {limit}.")

        call = await self._accept(context, body, inference.parsed)
        for name, (_, place) in targets.items():
            _, spec, rows = call.compilation.program.outputs[name]
            _require_room(place, 0 if rows else spec.nbytes)
        accepted, policy = context.headers.get(b"accept-encoding", b"identity"), self._state.settings.compress_replies
        coding = None if accepted == b"identity" else reply_coding(accepted.decode("latin-1"), policy)
        arrays = await self._receive(context, body, inference.parsed, call, _reply_bytes(inference, call, coding))
        if sources:
            await self._state.host.run(context.owner, lambda: _fetch(sources, arrays), shared <= _INLINE_COPY_BYTES)
        result = await self._execute(context, call, arrays)
        answers = _answers(inference, result)
        if targets:
            size = sum(answer.array.nbytes for answer in answers if answer.placed)
            await self._state.host.run(context.owner, lambda: _deliver(answers, targets), size <= _INLINE_COPY_BYTES)
        fields = self._fields(inference, result.report)
        return await self._reply(context.owner, fields, answers, coding, timing_header(result.report))

    def _fields(self, inference: Inference, report: Mapping[str, Any]) -> dict[str, Any]:
        parameters = {"device": report["device"], **report["timing"]}
        for notice in ("truncated", "limited"):
            if notice in report:
                parameters[notice] = orjson.dumps(report[notice]).decode()
        fields = {"model_name": self._name, "model_version": VERSION, "parameters": parameters}
        return fields if inference.id is None else fields | {"id": inference.id}

    async def _compressed(self, owner: bytes, parts: Iterable[bytes | memoryview], coding: str) -> Parts:
        return await self._state.host.run(owner, lambda: compressed(parts, coding))

    async def _reply(
        self,
        owner: bytes,
        fields: Mapping[str, Any],
        answers: list[Answer],
        coding: str | None,
        headers: dict[str, str],
    ) -> Response:
        values = sum([answer.array.size for answer in answers if not (answer.binary or answer.placed)])
        headers |= {"Content-Encoding": coding, "Vary": "Accept-Encoding"} if coding else {}
        if any(answer.binary for answer in answers):
            parts = await self._state.host.run(owner, lambda: frame_response(fields, answers), values <= PIECE_SIZE)
            headers[LENGTH_HEADER] = str(len(parts[0]))
            return bytes_reply(await self._compressed(owner, parts, coding) if coding else parts, headers)
        pieces = write_response(fields, answers)
        if coding:
            return bytes_reply(await self._compressed(owner, pieces, coding), headers, "application/json")
        return json_pieces_reply(pieces, values, headers)


def _reply_bytes(inference: Inference, call: Call, coding: str | None) -> int:
    """A reply is made whole before it is sent if it is compressed, or if binary follows its JSON."""
    requested = inference.requested
    if not coding and len(requested) == 1:
        return 0
    specs = {
        name: output.spec for name, output in call.compilation.program.outputs.items() if not requested[name].place
    }
    in_binary = [spec.nbytes for name, spec in specs.items() if requested[name].binary]
    as_text = sum(spec.size * (2 + 6 * spec.width) for name, spec in specs.items() if not requested[name].binary)
    return 2 * as_text + sum(in_binary) if coding else 2 * as_text * bool(in_binary)


def _answers(inference: Inference, result: Result) -> list[Answer]:
    answers = []
    for name, (binary, place) in inference.requested.items():
        array = result.outputs[name]
        assert isinstance(array, np.ndarray)
        answers.append(Answer(name, array, binary, place is not None))
    return answers


def _require_room(place: Place, size: int) -> None:
    if size > place.size:
        raise invalid(
            place.field, f"{place.field} takes {size} bytes, but its shared_memory_byte_size is {place.size}."
        )


def _fetch(sources: list[tuple[str, Region, Place]], arrays: Mapping[str, Array]) -> None:
    for name, region, place in sources:
        region.read(place, arrays[name])


def _deliver(answers: list[Answer], targets: Mapping[str, tuple[Region, Place]]) -> None:
    """Nothing is written unless all of it fits."""
    deliveries = [(*targets[answer.name], answer.array) for answer in answers if answer.placed]
    for region, place, array in deliveries:
        _require_room(place, array.nbytes)
        region.require_whole(place)
    for region, place, array in deliveries:
        region.write(place, array)
