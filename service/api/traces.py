"""OpenTelemetry spans, made from the log's lines after each request has ended, so that they cost it nothing."""

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ..version import __version__
from .json_log import Line


class Tracing:
    def __init__(self, endpoint: str) -> None:
        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "clserve"}))
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        endpoint = endpoint.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint, timeout=2)))
        self._tracer = self._provider.get_tracer("clserve", __version__)

    def trace(self, line: Line) -> None:
        if "/health" in line["path"][:10]:
            return
        attributes = {
            "http.request.method": line["method"],
            "http.response.status_code": line["status"],
            "url.path": line["path"],
            **{
                f"clserve.{name}": value
                for name, value in line.items()
                if name in ("id", "code") or name.endswith("_ms")
            },
        }
        # A span's name must come from a small set, and only the path of what has run surely does.
        name = f"{line['method']} {line['path']}" if "kernel_ms" in line else line["method"]
        parent, end = TraceContextTextMapPropagator().extract(line), int(line["time"] * 1e9)
        span = self._tracer.start_span(
            name, parent, SpanKind.SERVER, attributes, start_time=end - int(line["ms"] * 1e6)
        )
        if line["status"] >= 500:
            span.set_status(StatusCode.ERROR)
        span.end(end)

    def finish(self) -> None:
        self._provider.shutdown()
