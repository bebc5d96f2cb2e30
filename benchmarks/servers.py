"""Servers on loopback, and one plain client for all of them."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson

LENGTH_HEADER = "Inference-Header-Content-Length"
ROOT = Path(__file__).resolve().parent.parent


class Server(NamedTuple):
    port: int
    process_id: int
    seconds_to_ready: float
    log: Path

    def status(self, field: str) -> int:
        """From Linux's account of the process, with sizes in bytes."""
        number, unit = re.search(
            rf"{field}:\s*(\d+)( kB)?", Path(f"/proc/{self.process_id}/status").read_text()
        ).groups()
        return int(number) * (1024 if unit else 1)

    def get(self, path: str) -> bytes:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET", path)
            return connection.getresponse().read()

    def health(self) -> dict:
        return json.loads(self.get("/health"))

    def forget_peak_memory(self) -> None:
        Path(f"/proc/{self.process_id}/clear_refs").write_text("5")


def _answers(port: int, path: str) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    try:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


@contextmanager
def started(command: list[str], probe: str, port: int | None = None) -> Iterator[Server]:
    """The port is appended to the command."""
    port = port or free_port()
    with tempfile.TemporaryDirectory() as folder, open(Path(folder) / "log", "w+") as log:
        began = time.perf_counter()
        process = subprocess.Popen([*command, str(port)], cwd=folder, stdout=log, stderr=log)
        try:
            while not _answers(port, probe):
                if process.poll() is not None or time.perf_counter() - began > 120:
                    raise SystemExit(f"{command} did not start:\n{Path(log.name).read_text()[-2000:]}")
                time.sleep(0.02)
            yield Server(port, process.pid, time.perf_counter() - began, Path(log.name))
        finally:
            process.terminate()
            process.wait()


def clserve(*flags: str, port: int | None = None):
    return started([sys.executable, "-m", "clserve", "serve", *flags, "--port"], "/health/ready", port)


def echo():
    return started([sys.executable, os.fspath(ROOT / "benchmarks" / "echo.py")], "/openapi.json")


def peer(name: str, python: str):
    return started([python, os.fspath(ROOT / "benchmarks" / "peers" / "serve.py"), name], "/v2/models/halve/ready")


class Message(NamedTuple):
    path: str
    body: bytes
    headers: dict[str, str]

    def on_the_wire(self) -> bytes:
        fields = {"Host": "localhost", "Content-Length": str(len(self.body)), **self.headers}
        return "\r\n".join([f"POST {self.path} HTTP/1.1", *map(": ".join, fields.items()), "", ""]).encode() + self.body


def _message(path: str, document: dict, arrays: list[np.ndarray]) -> Message:
    text = orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
    if not arrays:
        return Message(path, text, {"Content-Type": "application/json"})
    return Message(path, b"".join([text, *(array.data for array in arrays)]), {LENGTH_HEADER: str(len(text))})


def clserve_message(primitive: str, inputs: dict[str, np.ndarray], params: dict, binary: bool = True) -> Message:
    described, offset = {}, 0
    for name, array in inputs.items():
        place = {"offset": offset, "bytes": array.nbytes} if binary else {"data": array.reshape(-1)}
        described[name] = {"dtype": array.dtype.name, "shape": array.shape, **place}
        offset += array.nbytes
    arrays = list(inputs.values()) if binary else []
    return _message(f"/v1/primitives/{primitive}", {"inputs": described, "params": params}, arrays)


def peer_message(array: np.ndarray, binary: bool) -> Message:
    place = {"parameters": {"binary_data_size": array.nbytes}} if binary else {"data": array.reshape(-1)}
    document = {"inputs": [{"name": "x", "datatype": "FP32", "shape": array.shape, **place}]}
    if binary:
        document["parameters"] = {"binary_data_output": True}
    return _message("/v2/models/halve/infer", document, [array] if binary else [])


class Client:
    """Sends a prepared message on a kept connection, and reads the reply into a reused buffer."""

    def __init__(self, server: Server, message: Message) -> None:
        self._port, self._message = server.port, message
        self._buffer = memoryview(b"")
        self._json_length = self._length = 0
        self.connect()

    def connect(self) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", self._port)

    def round_trip_ms(self) -> float:
        began = time.perf_counter()
        self._connection.request("POST", *self._message)
        response = self._connection.getresponse()
        if response.status != 200:
            raise SystemExit(f"{self._message.path} answered {response.status}: {response.read()[:300]!r}")
        if response.length is None or response.length > len(self._buffer):
            self._buffer = memoryview(bytearray(response.read()))
            self._length = len(self._buffer)
        else:
            self._length = response.readinto(self._buffer)
        elapsed = (time.perf_counter() - began) * 1e3
        self._json_length = int(response.headers.get(LENGTH_HEADER, self._length))
        return elapsed

    def timer(self, repeats: int) -> Callable[[], float]:
        def median_ms() -> float:
            # Servers close a connection that has idled while the others took their turns.
            self.connect()
            times = [self.round_trip_ms() for _ in range(repeats + 1)]
            return float(np.median(times[1:] or times))

        return median_ms

    def document(self) -> dict:
        return json.loads(bytes(self._buffer[: self._json_length]))

    def floats(self) -> np.ndarray:
        """The last reply's one output, from /v1 or /v2."""
        outputs = self.document()["outputs"]
        output = outputs["output"] if isinstance(outputs, dict) else outputs[0]
        if output.get("data"):
            return np.array(output["data"], np.float32).reshape(-1)
        return np.frombuffer(self._buffer[self._json_length : self._length], np.float32)
