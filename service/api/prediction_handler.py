"""A request for a prediction: an image file, a form that holds one, or a frame as a tensor."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from starlette.responses import Response

from ..engine.calls import Call
from ..engine.parser import Parser
from ..engine.predictions import PHOTOGRAPH, Prediction
from ..graph.nodes import require_inputs
from ..models.images import FIELD
from ..models.model import Model
from ..models.photograph_file import PhotographFile
from ..models.prediction_graph import IMAGE
from ..tensor import Array, Shape
from ..wire.messages import LENGTH_HEADER
from ..wire.parameters import parameters_of
from .body import Body, Chunks
from .forms import file_and_fields, is_form
from .replies import json_reply
from .request_context import RequestContext
from .run_handler import RunHandler, timing_header
from .server_state import ServerState

Pairs = list[tuple[str, str]]

# Enough for 1080p in RGB.
_FRAME_BYTES = 2**23


class PredictionHandler(RunHandler):
    def __init__(self, state: ServerState, label: str, model: Model) -> None:
        super().__init__(state, label)
        self._model = model
        self._parser = Parser(PHOTOGRAPH)

    async def _run(self, context: RequestContext) -> Response:
        pairs = context.query_pairs()
        if LENGTH_HEADER.lower().encode() in context.headers:
            reply = await self._predict(context, *await self._receive_frame(context, pairs))
        else:
            chunks = Chunks(context, self._state.settings, binary=True)
            if (chunks.length or 0) <= _FRAME_BYTES:
                context.note_little_to_move()
            pieces = [await chunks.read_on(b"", None)]
            kind = context.headers.get(b"content-type", b"")
            content, fields = await self._state.host.run(
                context.owner, lambda: file_and_fields(kind, pieces, FIELD), not is_form(kind)
            )
            params = parameters_of(pairs + [(name, value.decode(errors="replace")) for name, value in fields])
            reply = await self.predict_file(context, content, params)
        return json_reply(reply, headers=timing_header(reply))

    async def predict_file(self, context: RequestContext, content: bytes, params: Mapping[str, Any]) -> dict[str, Any]:
        # It has arrived, and the rest is work for the decoders' threads and not for the event loop.
        context.note_little_to_move()
        return await self._predict(context, *await self._decode(context, content, params))

    async def _predict(
        self, context: RequestContext, prediction: Prediction, call: Call, arrays: Mapping[str, Array]
    ) -> dict[str, Any]:
        context.note_little_to_move()
        while True:
            result = await self._execute(context, call, {**arrays, **prediction.step.arrays})
            read = partial(prediction.after, result, call.options.profile)
            outcome = await self._state.host.run(context.owner, read, not prediction.task.is_slow_to_read)
            if not isinstance(outcome, Prediction):
                context.timing = outcome["timing"]
                return outcome
            prediction, arrays, request = outcome, {}, outcome.request()
            call = await self._accept_request(context, request)
            await context.hold(request.nbytes + sum(call.compilation.schedule.memory[1:]))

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
        return prediction, call, await self._receive(context, body, parsed, call)

    async def _prediction(
        self, context: RequestContext, params: Mapping[str, Any], image: Shape, is_decoded: bool
    ) -> Prediction:
        model = self._model
        return await self._state.host.run(
            context.owner, lambda: Prediction.of(model, params, image, is_decoded), model.has_predictor(params)
        )

    async def _decode(
        self, context: RequestContext, content: bytes, params: Mapping[str, Any]
    ) -> tuple[Prediction, Call, Mapping[str, Array]]:
        host, owner = self._state.host, context.owner
        file = await host.run(owner, lambda: PhotographFile(content), PhotographFile.opens_at_once(content))
        prediction, call = await self._accept_photograph(context, params, file.sides)
        working_bytes, pixels = len(content) + sum(call.compilation.schedule.memory[1:]), None
        for peak_bytes, decode in file.decoders(prediction.decoding):
            await context.hold(working_bytes + peak_bytes)
            if (pixels := await host.run(owner, partial(decode, call.engine.executor.stage))) is not None:
                break
        assert pixels is not None
        if pixels.shape[:2] != file.sides:
            prediction, call = await self._accept_photograph(context, params, pixels.shape)
        return prediction, call, {IMAGE: pixels}

    async def _accept_photograph(
        self, context: RequestContext, params: Mapping[str, Any], shape: Shape
    ) -> tuple[Prediction, Call]:
        prediction = await self._prediction(context, params, shape, True)
        return prediction, await self._accept_request(context, prediction.request_for_file(shape))
