"""The FastAPI application."""

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match

from ..engine.service import Service
from ..errors import Code, ServiceError, clipped, unknown_name
from ..settings import Settings
from ..version import __version__
from .access import IMMICH_OWNER, Access
from .deepstack import add_deepstack_routes
from .docs_page import add_docs_page
from .frigate.detectors import OWNER
from .frigate.endpoint import Endpoint
from .frigate.listener import FrigateListener
from .handler_table import HandlerTable
from .health import add_health_routes
from .immich.routes import GREETING, add_immich_routes
from .json_log import JsonLog
from .middleware import RequestMiddleware
from .oip.routes import add_protocol_routes, lacking_extension
from .page import add_page
from .reference import Reference
from .replies import error_reply
from .request_context import context_of
from .run_routes import add_run_routes
from .server_state import ServerState
from .tensors import add_tensor_routes
from .uploads import add_model_routes


def create_app(
    service: Service, settings: Settings, access: Access, log: JsonLog | None = None, frigate: Endpoint | None = None
) -> FastAPI:
    app = FastAPIOffline(
        title="clserve",
        version=__version__,
        summary="Runs vision models on any OpenCL device, from a photograph to named boxes.",
        docs_url=None,
        redoc_url=None,
        # Many clients do not follow a redirect, and show nothing; a 404 names the right path.
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers={ServiceError: _refuse, HTTPException: _refuse_route},
    )
    # Frigate's detectors count as one more key, and so does Immich.
    keyless = [OWNER] * bool(settings.zmq) + [IMMICH_OWNER] * bool(settings.immich)
    app.state.shared = state = ServerState(service, settings, log, [*(access.digests or [b""]), *keyless])
    app.state.handlers = handlers = HandlerTable(state, app)
    app.state.frigate = FrigateListener(state, handlers, frigate) if frigate else None
    app.add_middleware(RequestMiddleware, state=state, access=access, shortcuts=handlers.by_path)
    add_run_routes(app, state, handlers)
    add_model_routes(app, state, handlers)
    add_tensor_routes(app, state)
    add_health_routes(app, state)
    add_deepstack_routes(app, state, access, handlers)
    if settings.immich:
        add_immich_routes(app, state, settings.immich)
    add_page(app, GREETING if settings.immich else None)
    add_protocol_routes(app, state, handlers)
    add_docs_page(app)
    app.state.reference = Reference(app, service.catalogue, access)
    return app


async def _refuse(request: Request, error: ServiceError) -> Response:
    return error_reply(error)


async def _refuse_route(request: Request, error: HTTPException) -> Response:
    path = request.scope["path"]
    if error.status_code == 405:
        message = f"{clipped(path)} does not take {request.method}."
        # The router names only the first route that fits the path.
        allowed = ", ".join(
            method
            for method in ("DELETE", "GET", "HEAD", "POST", "PUT")
            if any(route.matches({**request.scope, "method": method})[0] is Match.FULL for route in request.app.routes)
        )
        return error_reply(ServiceError(Code.METHOD_NOT_ALLOWED, message), {"Allow": allowed})
    if context_of(request.scope).is_deepstack:
        message = "The routes here are /v1/vision/detection and /v1/vision/custom/. None is for faces or scenes."
        return error_reply(ServiceError(Code.NOT_FOUND, message))
    known = request.app.state.reference.document_for(request)["paths"]
    message = lacking_extension(path) or unknown_name("route", path, known)
    return error_reply(ServiceError(Code.NOT_FOUND, message))
