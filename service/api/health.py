"""Routes for probes, people and Prometheus."""

from fastapi import FastAPI
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from starlette.responses import Response

from .replies import json_reply
from .schemas import ErrorReply
from .server_state import ServerState


def add_health_routes(app: FastAPI, state: ServerState) -> None:
    service = state.service

    @app.get("/health", tags=["health"])
    async def health() -> Response:
        """The device, driver, version, kernel cache, queue and memory."""
        return json_reply(state.health())

    @app.get("/health/live", tags=["health"], responses={503: {"model": ErrorReply}})
    async def live() -> Response:
        """503 once the device is lost and the process should be replaced."""
        service.require_live()
        return json_reply({"live": True})

    @app.get("/health/ready", tags=["health"], responses={503: {"model": ErrorReply}})
    async def ready() -> Response:
        """503 until the kernels are built, and once the server is stopping."""
        service.require_open_for_traffic()
        return json_reply({"ready": True})

    # Some load balancers probe with HEAD.
    for path, probe in (("/health", health), ("/health/live", live), ("/health/ready", ready)):
        app.add_api_route(path, probe, methods=["HEAD"], include_in_schema=False)

    @app.get("/metrics", tags=["health"], response_class=Response)
    async def prometheus_metrics() -> Response:
        """Prometheus's text format."""
        return Response(state.metrics.render(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
