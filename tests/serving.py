"""A real server in a process of its own, and a client written apart from the server's codec."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2
import numpy as np

from clserve.tensor import DTYPES

LENGTH_HEADER = "Inference-Header-Content-Length"
COMMAND = sys.executable, "-m", "clserve"
# -P keeps the folders of tests off the path, where they would hide packages of the same names.
UNSPECIALISED = sys.executable, "-P", Path(__file__).with_name("unspecialised.py")


def tensor(array):
    values = array.astype(np.float64) if array.dtype.name == "bfloat16" else array
    return {"dtype": array.dtype.name, "shape": list(array.shape), "data": values.reshape(-1).tolist()}


def listed(inputs):
    """Gathers `data.0` and `data.1` into the list that a variadic input takes."""
    gathered = {name: each for name, each in inputs.items() if "." not in name}
    for name in inputs:
        if "." in name:
            gathered.setdefault(name.partition(".")[0], []).append(inputs[name])
    return gathered


def framed(inputs, params, options=None, padding=0):
    """A binary request's body and headers."""
    described, payload = {}, b""
    for name, array in inputs.items():
        payload += bytes(padding)
        described[name] = {
            "dtype": array.dtype.name,
            "shape": array.shape,
            "offset": len(payload),
            "bytes": array.nbytes,
        }
        payload += array.tobytes()
    text = json.dumps({"inputs": listed(described), "params": params, "options": options or {}}).encode()
    return text + payload, {LENGTH_HEADER: str(len(text))}


def raw_request(path, body, headers):
    lines = [
        f"POST {path} HTTP/1.1",
        "Host: localhost",
        f"Content-Length: {len(body)}",
        *map(": ".join, headers.items()),
    ]
    return "\r\n".join([*lines, "", ""]).encode() + body


def raw_reply(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return httpx2.Response(reply.status, headers=reply.getheaders(), content=reply.read())


def decoded(reply, name="output"):
    """The reply's JSON, and one output as an array."""
    assert reply.status_code == 200, reply.text
    length = int(reply.headers.get(LENGTH_HEADER, len(reply.content)))
    document = json.loads(reply.content[:length], parse_constant=_refuse_token)
    output = document["outputs"][name]
    dtype = DTYPES[output["dtype"]]
    if "data" in output:
        values = np.array([float(value) if isinstance(value, str) else value for value in output["data"]], dtype)
    else:
        ends = [each["offset"] + each["bytes"] for each in document["outputs"].values() if "bytes" in each]
        assert len(reply.content) == length + max(ends)
        values = np.frombuffer(reply.content[length + output["offset"] :][: output["bytes"]], dtype)
    return document, values.reshape(output["shape"])


def _refuse_token(token):
    raise AssertionError(f"{token} is not JSON")


class Server:
    def __init__(self, process, url, log):
        self.process, self.url, self.log = process, url, log
        self.http = httpx2.Client(base_url=url, timeout=120, trust_env=False)

    def connect(self):
        """A bare socket, for clients that misbehave."""
        return socket.create_connection(("127.0.0.1", int(self.url.rpartition(":")[2])), timeout=60)

    def lines(self):
        lines = [line for line in self.log.read_text().splitlines(keepends=True) if line.endswith("\n")]
        assert not (others := "".join(line for line in lines if line[0] != "{")), others
        return list(map(json.loads, lines))

    def post(self, name, inputs, params=None, **options):
        inputs = listed({key: tensor(each) if isinstance(each, np.ndarray) else each for key, each in inputs.items()})
        return self.send(name, json.dumps({"inputs": inputs, "params": params, "options": options}))

    def post_binary(self, name, inputs, params=None, **options):
        return self.send(name, *framed(inputs, params, options))

    def send(self, name, body, headers=None):
        return self.http.post(f"/v1/primitives/{name}", content=body, headers=headers)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


@contextmanager
def running_server(*flags, command=UNSPECIALISED, environment=None, ready=True, folder=None):
    with tempfile.NamedTemporaryFile() as file, tempfile.TemporaryDirectory() as data:
        log = Path(file.name)
        environment = os.environ | {"CLSERVE_DRAIN_DELAY": "0", "XDG_DATA_HOME": data} | (environment or {})
        process = subprocess.Popen([*command, "serve", "--port", "0", *flags], stderr=file, env=environment, cwd=folder)

        def announcement():
            assert process.poll() is None, log.read_text()
            return re.search(rf"{'Ready' if ready else 'Listening'} on (https?://[0-9.:]+)", log.read_text())

        try:
            server = Server(process, wait_until(announcement)[1], log)
            with server.http:
                yield server
        finally:
            process.terminate()
            process.wait(60)
