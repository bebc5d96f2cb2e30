"""The log, traces, and the files that watch the metrics."""

import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.serving import running_server, wait_until

BODY = '{"inputs": {"indices": [1]}, "params": {"depth": 2}}'


def line_of(server, identifier):
    (line,) = wait_until(lambda: [line for line in server.lines() if line.get("id") == identifier])
    return line


def test_a_request_is_one_line_with_its_id_and_times(server):
    reply = server.send("one_hot", BODY)
    line = line_of(server, reply.headers["X-Request-ID"])
    assert line.items() >= {"status": 200, "path": "/v1/primitives/one_hot", **reply.json()["timing"]}.items()


def test_a_refusal_is_logged_with_its_reason_and_a_probe_not_at_all(server):
    for path in ("/health/ready", "/v2/models/nms/ready", "/v2/models/nms/versions/1/ready"):
        server.http.get(path, headers={"X-Request-ID": "probe"})
    reply = server.send("one_hot", BODY.replace("2", "-2"))
    assert line_of(server, reply.headers["X-Request-ID"]).items() >= reply.json().items()
    assert "probe" not in [line.get("id") for line in server.lines()]


def test_users_text_stays_text_in_the_log(server):
    server.http.get('/a%0A%C2%85%E2%80%A8{"forged":%FF1}?token=hidden', headers={"X-Request-ID": '"} {'})
    line = line_of(server, '"} {')
    assert (line["path"], line["code"], "hidden" in str(line)) == (
        '/a\n\x85\u2028{"forged":\ufffd1}',
        "not_found",
        False,
    )


def test_a_span_joins_the_callers_trace():
    spans = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            export = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            spans.extend((self.path, span) for span in export.resource_spans[0].scope_spans[0].spans)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        with running_server("--otlp-endpoint", f"http://127.0.0.1:{collector.server_port}") as server:
            server.http.get("/health/live")
            timing = server.send("one_hot", BODY, {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}).json()["timing"]
        collector.shutdown()
    ((path, span),) = spans
    assert (path, span.name, span.trace_id.hex(), span.parent_span_id.hex()) == (
        "/v1/traces",
        "POST /v1/primitives/one_hot",
        "ab" * 16,
        "cd" * 8,
    )
    assert {each.key: each.value.double_value for each in span.attributes}["clserve.kernel_ms"] == timing["kernel_ms"]


def test_the_alerts_and_the_dashboard_name_only_metrics_that_exist(server):
    server.send("one_hot", BODY)
    served = set(re.findall(r"^(?:# TYPE )?(clserve_\w+)", server.http.get("/metrics").text, re.MULTILINE))
    for name in ("alerts.yaml", "dashboard.json"):
        named = set(
            re.findall(r"clserve_\w+", (Path(__file__).parents[2] / "deploy" / "monitoring" / name).read_text())
        )
        assert set() < named <= served
