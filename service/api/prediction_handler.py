"""A request for a prediction: an image file, a form that holds one or a text, or a frame as a tensor."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import orjson
from starlette.responses import Response

from ..clock import elapsed_ms
from ..engine.calls import Call
from ..engine.entries import ModelEntry
from ..engine.parser import Parser
from ..engine.predictions import PHOTOGRAPH, Prediction, options_of
from ..errors import ServiceError, invalid
from ..graph.nodes import require_inputs
from ..models.chain import Link
from ..models.images import FIELD
from ..models.model import Model
from ..models.photograph_file import PhotographFile
from ..models.prediction_graph import IMAGE
from ..tensor import Array, Shape
from ..wire.messages import LENGTH_HEADER
from ..wire.parameters import parameters_of
from ..wire.pictures import PICTURE, png_of, with_picture_as_text
from .body import Body, Chunks
from .forms import Parts, file_in, is_form, is_query_with, parts_of, query_parts
from .replies import bytes_reply, json_reply
from .request_context import RequestContext
from .run_handler import RunHandler, timing_header
from .server_state import ServerState

Pairs = list[tuple[str, str]]

_TEXT = "text"
# Enough for 1080p in RGB.
_FRAME_BYTES = 2**23


def _given_and_fields(content_type: bytes, pieces: list[bytes]) -> tuple[bytes | str, Parts]:
    """The image's file, or a text. This empties `pieces` as it goes, so that the body is not held twice."""
    if is_form(content_type):
        parts = parts_of(content_type, pieces)
    elif is_query_with(_TEXT, content_type, body := b"".join(pieces)):
        parts = query_parts(body)
    else:
        parts = [(FIELD, body)]
    pieces.clear()
    fields = [part for part in parts if part[0] not in (FIELD, _TEXT)]
    if not (texts := [value for name, value in parts if name == _TEXT]):
        return file_in(parts, FIELD), fields
    if len(parts) - len(fields) > 1:
        raise invalid(_TEXT, f"The form must have one {_TEXT} or one {FIELD}, and not several.")
    return text_of(texts[0]), fields


def text_of(field: bytes) -> str:
    try:
        return field.decode()
    except UnicodeError:
        raise invalid(_TEXT, "The text is not in UTF-8.") from None


def _prefers_png(accepted: bytes) -> bool:
    return accepted.partition(b",")[0].partition(b";")[0].strip().lower() == b"image/png"


def _working_bytes(prediction: Prediction, call: Call) -> int:
    return call.working_bytes + prediction.step.host_bytes


def _picture_reply(reply: Mapping[str, Any], wants_png: bool) -> Response:
    headers = timing_header(reply)
    if not wants_png:
        return bytes_reply([orjson.dumps(with_picture_as_text(reply))], headers, "application/json")
    if "range" in reply:
        headers["Picture-Range"] = ", ".join(map(repr, reply["range"]))
    return bytes_reply([png_of(reply[PICTURE])], headers, "image/png")


class PredictionHandler(RunHandler):
    def __init__(self, state: ServerState, entry: ModelEntry) -> None:
        super().__init__(state, entry)
        self._entry = entry

    @cached_property
    def _parser(self) -> Parser:
        return Parser(PHOTOGRAPH)

    def _open(self, content: bytes) -> PhotographFile:
        return PhotographFile(content)

    async def _links(self, context: RequestContext, model: Model, params: Mapping[str, Any]) -> list[Link]:
        return await context.lease.links(model, params)

    async def _run(self, context: RequestContext) -> Response:
        pairs = context.query_pairs()
        if not self._state.service.catalogue.is_all_loaded:
            # Waiting for a head's or a chain's models takes no room yet. The body may still choose others.
            with suppress(ServiceError):
                params = parameters_of(pairs)
                await context.lease.links(await context.lease.model(self._entry, params), params)
        if LENGTH_HEADER.lower().encode() in context.headers:
            reply = await self._predict(context, *await self._receive_frame(context, pairs))
        else:
            chunks = Chunks(context, self._state.settings, binary=True)
            if (chunks.length or 0) <= _FRAME_BYTES:
                context.note_little_to_move()
            pieces = [await chunks.read_on(b"", None)]
            kind = context.headers.get(b"content-type", b"")
            host, is_bare = self._state.host, not (is_form(kind) or is_query_with(_TEXT, kind, pieces[0]))
            given, fields = await host.run(context.owner, lambda: _given_and_fields(kind, pieces), is_bare)
            params = parameters_of(pairs + [(name, value.decode(errors="replace")) for name, value in fields])
            if isinstance(given, str):
                reply = await self.predict_text(context, given, params)
            else:
                reply = await self.predict_file(context, given, params)
        if PICTURE not in reply:
            return json_reply(reply, headers=timing_header(reply))
        wants_png = _prefers_png(context.headers.get(b"accept", b""))
        return await self._state.host.run(context.owner, lambda: _picture_reply(reply, wants_png))

    async def predict_text(self, context: RequestContext, text: str, params: Mapping[str, Any]) -> dict[str, Any]:
        model = await context.lease.model(self._entry, params)
        prediction = await self._state.host.run(context.owner, lambda: Prediction.of_text(model, params, text))
        return await self._predict(context, prediction, await self._admitted(context, prediction), {})

    async def _admitted(self, context: RequestContext, prediction: Prediction) -> Call:
        """A step that has all its inputs."""
        call = await self._accept_request(context, request := prediction.request())
        await context.hold(request.nbytes + _working_bytes(prediction, call), call.seconds_left())
        return call

    async def predict_file(self, context: RequestContext, content: bytes, params: Mapping[str, Any]) -> dict[str, Any]:
        # It has arrived, and the rest is work for the decoders' threads and not for the event loop.
        context.note_little_to_move()
        return await self._predict(context, *await self._decode(context, content, params))

    async def _predict(
        self, context: RequestContext, prediction: Prediction, call: Call, arrays: Mapping[str, Array]
    ) -> dict[str, Any]:
        context.note_little_to_move()
        host, has_several_steps = self._state.host, prediction.step.keeps_photograph
        if has_several_steps:
            prediction = await host.run(context.owner, partial(prediction.uploaded, call, arrays))
        while True:
            result = await self._execute(context, call, prediction.inputs(arrays))
            read = partial(prediction.after, result, call.options.profile)
            outcome = await host.run(context.owner, read, not (prediction.task.is_slow_to_read or has_several_steps))
            if not isinstance(outcome, Prediction):
                context.timing = outcome["timing"]
                return outcome
            prediction, arrays, call = outcome, {}, await self._admitted(context, outcome)

    async def _receive_frame(
        self, context: RequestContext, pairs: Pairs
    ) -> tuple[Prediction, Call, Mapping[str, Array]]:
        body = Body(context, self._state.settings)
        text = await body.read_json()
        parsed = await self._state.host.with_json(context.owner, len(text), lambda: self._parser.read(text))
        request = parsed.request
        require_inputs(PHOTOGRAPH.ports, {*request.specs, *request.refs})
        specs = {**request.specs, **self._state.service.store.use_inputs(request.refs, context.owner)[0]}
        prediction = await self._prediction(
            context, {**parameters_of(pairs), **request.params}, specs[IMAGE].shape, False
        )
        call = await self._accept(context, body, parsed._replace(request=prediction.request(given=parsed.request)))
        if request.nbytes <= _FRAME_BYTES:
            context.note_little_to_move()
        return prediction, call, await self._receive(context, body, parsed, call, prediction.step.host_bytes)

    async def _prediction(
        self, context: RequestContext, params: Mapping[str, Any], image: Shape, is_decoded: bool
    ) -> Prediction:
        model = await context.lease.model(self._entry, params)
        links = await self._links(context, model, params)
        is_quick = model.has_predictor(params) and all(link.model.has_predictor(link.then.params) for link in links)
        return await self._state.host.run(
            context.owner, lambda: Prediction.of(model, params, image, is_decoded, links), is_quick
        )

    async def _decode(
        self, context: RequestContext, content: bytes, params: Mapping[str, Any]
    ) -> tuple[Prediction, Call, Mapping[str, Array]]:
        host, owner = self._state.host, context.owner
        timeout_ms = options_of(await context.lease.model(self._entry), params).timeout_ms
        await self._take_turn(context, None if timeout_ms is None else (timeout_ms - elapsed_ms(context.arrived)) / 1e3)
        file = await host.run(owner, lambda: self._open(content), PhotographFile.opens_at_once(content))
        prediction, call = await self._accept_photograph(context, params, file.sides)
        working_bytes, pixels = len(content) + _working_bytes(prediction, call), None
        for peak_bytes, decode in file.decoders(prediction.decoding):
            await context.hold(working_bytes + peak_bytes, call.seconds_left())
            if (pixels := await host.run(owner, partial(decode, call.engine.executor.stage))) is not None:
                break
        assert pixels is not None
        if peak_bytes > max(pixels.nbytes, _FRAME_BYTES):
            await context.hold(working_bytes + pixels.nbytes)
        if pixels.shape[:2] != file.sides:
            prediction, call = await self._accept_photograph(context, params, pixels.shape)
        return prediction, call, {IMAGE: pixels}

    async def _accept_photograph(
        self, context: RequestContext, params: Mapping[str, Any], shape: Shape
    ) -> tuple[Prediction, Call]:
        prediction = await self._prediction(context, params, shape, True)
        return prediction, await self._accept_request(context, prediction.request_for_file(shape))
