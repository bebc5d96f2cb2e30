"""The server's log: a line of JSON for each request and each event, on standard error.

A thread writes them in batches, so that a slow or stuck reader of the log never holds up a request.
"""

import logging
import os
import re
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from time import perf_counter, time
from typing import Any

import orjson

from ..errors import CLIENT_LEFT, clipped
from .access import IMMICH_PING, PROBES
from .request_context import RequestContext

_MAX_WAITING = 16_384
_FLUSH_SECONDS = 0.05
# JSON may leave these unescaped, but some readers end a line at them.
_BREAKS = re.compile("\x85|\u2028|\u2029".encode())

Line = dict[str, Any]


def _is_probe(context: RequestContext) -> bool:
    """Triton's clients poll a model's readiness as a kubelet does the server's, and Immich pings."""
    is_of_model = context.path.startswith("/v2/models/") and context.path.endswith("/ready")
    is_polled = is_of_model or context.path == IMMICH_PING
    return context.path in PROBES or (is_polled and context.status in (200, 503))


class JsonLog(logging.Handler):
    def __init__(self, logs_requests: bool, trace: Callable[[Line], None] | None = None, writes: bool = True) -> None:
        """A worker's lines are taken to its server, since two processes' writes to a pipe could mix."""
        super().__init__()
        self.dropped = 0
        self._logs_requests = logs_requests
        self._trace = trace
        self.notes_requests = logs_requests or trace is not None
        self._lines: deque[Line] = deque()
        self._finished = threading.Event()
        self._writer = threading.Thread(target=self._write_until_finished, name="clserve-log", daemon=True)
        if writes:
            self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        self.add(
            {"time": record.created, "level": record.levelname.lower(), "message": clipped(self.format(record), 2**16)}
        )

    def note(self, context: RequestContext) -> None:
        """Of a request's body, query or key, only what a refusal quotes is noted. Probes come too often to be."""
        if self.notes_requests and not _is_probe(context):
            line = {
                "time": time(),
                "level": "info",
                "id": context.id.decode(),
                "method": context.method,
                "path": context.path[:256],
                "status": context.status if context.answered else CLIENT_LEFT,
                "ms": round((perf_counter() - context.arrived) * 1e3, 3),
                **context.timing,
            }
            line |= context.refusal
            if parent := context.headers.get(b"traceparent"):
                line["traceparent"] = parent[:128].decode("latin-1")
            self.add(line)

    def add(self, *lines: Line) -> None:
        if len(self._lines) < _MAX_WAITING:
            self._lines += lines
        else:
            self.dropped += len(lines)

    def take(self) -> list[Line]:
        return [self._lines.popleft() for _ in range(len(self._lines))]

    def _write_until_finished(self) -> None:
        while not self._finished.wait(_FLUSH_SECONDS):
            self._write()
        self._write()

    def _write(self) -> None:
        texts = []
        for line in self.take():
            if self._trace and "id" in line:
                self._trace(line)
            if self._logs_requests or "id" not in line:
                line["time"] = datetime.fromtimestamp(line["time"], UTC)
                texts.append(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z))
        rest = memoryview(_BREAKS.sub(lambda match: b"\\u%04x" % ord(match[0].decode()), b"".join(texts)))
        # Past Python's buffer, whose lock a stuck write would hold at exit.
        with suppress(OSError):
            while rest:
                rest = rest[os.write(sys.stderr.fileno(), rest) :]

    def finish(self) -> None:
        self._finished.set()
        self._writer.join(1)
