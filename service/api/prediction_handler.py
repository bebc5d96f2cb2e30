"""A request for a prediction: an image file, a form that holds one, or a frame as a tensor."""

import asyncio
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

import numpy as np
from PIL import Image
from python_multipart import create_form_parser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File
from starlette.responses import Response

from ..core.calls import Call
from ..core.parser import Parser
from ..core.predictions import PHOTOGRAPH, Prediction, request_for
from ..errors import Code, ServiceError, clipped, invalid
from ..models.images import FIELD, decoding_bytes, open_image, pixels_of
from ..models.model import Model
from ..models.prediction_graph import IMAGE
from ..tensor import Array, TensorSpec
from ..wire.messages import LENGTH_HEADER
from ..wire.parameters import parameters_of
from .body import Body, Chunks
from .replies import json_reply
from .request_context import RequestContext
from .run_handler import RunHandler, timing_header
from .server_state import ServerState

_MAX_PARTS = 100

Pairs = list[tuple[str, str]]


def _from_form(content_type: bytes, content: bytes) -> tuple[bytes, Pairs]:
    """The image, and any other fields, which are parameters."""
    parts: list[tuple[str, bytes]] = []

    def add(name: bytes | None, value: bytes | None) -> None:
        parts.append(((name or b"").decode(errors="replace"), value or b""))
        if len(parts) > _MAX_PARTS:
            raise ServiceError(Code.TOO_LARGE, f"The form has more than {_MAX_PARTS} fields.")

    def add_file(file: File) -> None:
        file.file_object.seek(0)
        add(file.field_name, file.file_object.read())

    def add_field(field: Field) -> None:
        add(field.field_name, field.value)

    try:
        parser = create_form_parser(
            {"Content-Type": content_type}, add_field, add_file, config={"MAX_MEMORY_FILE_SIZE": len(content)}
        )
        parser.write(content)
        parser.finalize()
    except (FormParserError, ValueError) as error:
        raise ServiceError(Code.UNREADABLE, f"The form cannot be read: {clipped(str(error), 200)}") from None
    images = [value for name, value in parts if name == FIELD]
    if len(images) != 1:
        names = clipped(", ".join(name for name, _ in parts), 200) or "none"
        raise invalid(FIELD, f"The form must have one file named image, and its fields are {names}.")
    return images[0], [(name, value.decode(errors="replace")) for name, value in parts if name != FIELD]


class PredictionHandler(RunHandler):
    def __init__(self, state: ServerState, label: str, model: Model) -> None:
        super().__init__(state, label)
        self._model = model
        self._parser = Parser(PHOTOGRAPH)

    async def _run(self, context: RequestContext) -> Response:
        pairs = parse_qsl(context.query.decode(errors="replace"), keep_blank_values=True)
        is_tensor = LENGTH_HEADER.lower().encode() in context.headers
        prediction, call, arrays = await (self._receive_frame if is_tensor else self._receive_file)(context, pairs)
        result = await self._execute(context, call, {**arrays, **prediction.task.arrays})
        reply = prediction.reply(call.specs[IMAGE].shape, result, call.options.profile)
        return json_reply(reply, headers=timing_header(reply))

    async def _receive_frame(
        self, context: RequestContext, pairs: Pairs
    ) -> tuple[Prediction, Call, Mapping[str, Array]]:
        body = Body(context, self._state.settings)
        text = await body.read_json()
        parsed = await self._state.with_json(len(text), lambda: self._parser.read(text))
        prediction = await self._prediction({**parameters_of(pairs), **parsed.request.params})
        call = await self._accept(context, body, parsed._replace(request=prediction.request(parsed.request)))
        return prediction, call, await self._receive(context, body, parsed, call)

    async def _prediction(self, params: Mapping[str, Any]) -> Prediction:
        if self._model.has_predictor(params):
            return Prediction.of(self._model, params)
        return await asyncio.to_thread(Prediction.of, self._model, params)

    async def _receive_file(
        self, context: RequestContext, pairs: Pairs
    ) -> tuple[Prediction, Call, Mapping[str, Array]]:
        service = self._state.service
        content = await Chunks(context, self._state.settings, binary=True).read_on(b"", None)
        if (content_type := context.headers.get(b"content-type", b"")).lower().startswith(b"multipart/form-data"):
            content, fields = await asyncio.to_thread(_from_form, content_type, content)
            pairs = pairs + fields
        if not content:
            raise invalid(FIELD, "The body is empty, but it must be an image file, or a form with the file as image.")
        prediction = await self._prediction(parameters_of(pairs))
        image = await asyncio.to_thread(open_image, content)
        # Whether the photograph is turned changes neither the executable nor its memory.
        spec = TensorSpec("uint8", (image.height, image.width, 3))
        _, intermediates, outputs = (
            await self._accept_request(context, prediction.request(request_for(spec)))
        ).compilation.schedule.memory
        await context.hold(len(content) + decoding_bytes(image) + intermediates + outputs)

        def decoded(image: Image.Image) -> Array:
            pixels = pixels_of(image)
            staged = service.executor.stage(TensorSpec.of(pixels))
            np.copyto(staged, pixels)
            return staged

        pixels = await asyncio.to_thread(decoded, image)
        return (
            prediction,
            await self._accept_request(context, prediction.request(request_for(TensorSpec.of(pixels)))),
            {IMAGE: pixels},
        )
