"""The client's and the server's own connections, beside a library's: python -m benchmarks.connections."""

import argparse
import sys
from collections.abc import Mapping
from functools import partial
from statistics import median
from time import process_time, time

import httpx2
import numpy as np
import urllib3

from benchmarks import servers
from benchmarks.service import repeated, sender_of
from benchmarks.transport import settle, slicing
from clserve import Client
from clserve.client.connections import MAX_IDLE, Connections, Reply
from clserve.client.remote import Remote
from clserve.wire.messages import Parts

ROUNDS = 9
# The bytes of a tensor, and the calls in a round.
JOBS = {64: 400, 2**26: 3}
# urllib3 copies what it reads, which costs least while that stays in the cache.
READ_BYTES = 2**18
WITH_UVICORNS_OWN = """
import uvicorn
from clserve.cli import main
configure = uvicorn.Config.__init__
uvicorn.Config.__init__ = lambda self, app, **named: configure(self, app, **named | {"http": "httptools"})
main()
"""


class Library(Connections):
    """In the library's favour, it does not map errors, look for a fork or tell a download's progress."""

    def __init__(self, url: str) -> None:
        super().__init__(url, 300, 5, None, None, None)

    def body(self, parts: Parts):
        return b"".join(parts) if sum(map(len, parts)) <= 2**16 else self._sliced(parts)


class Urllib3(Library):
    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.pool = urllib3.connection_from_url(url, maxsize=MAX_IDLE, timeout=300, retries=False)

    def _once(self, method: str, path: str, parts: Parts, headers: Mapping[str, str]) -> Reply:
        response = self.pool.urlopen(method, path, self.body(parts), headers, redirect=False, preload_content=False)
        body = np.empty(response.length_remaining, np.uint8)
        for start in range(0, len(body), READ_BYTES):
            response.readinto(body[start : start + READ_BYTES].data)
        return Reply(response.status, response.headers, body)


class Httpx(Library):
    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.pool = httpx2.Client(base_url=url, timeout=300, trust_env=False)

    def _once(self, method: str, path: str, parts: Parts, headers: Mapping[str, str]) -> Reply:
        with self.pool.stream(method, path, content=self.body(parts), headers=headers) as response:
            body, start = np.empty(int(response.headers["Content-Length"]), np.uint8), 0
            for piece in response.iter_raw():
                body.data[start : (start := start + len(piece))] = piece
        return Reply(response.status_code, response.headers, body)


def compare_servers(device: str) -> None:
    command = [sys.executable, "-c", WITH_UVICORNS_OWN, "serve", "--device", device, "--port"]
    with servers.clserve("--device", device) as own, servers.started(command, "/health/ready") as plain:
        for shape in (1, 4, 4), (1, 84, 8400), (1, 2000, 2000):
            message = slicing(np.zeros(shape, np.float32), "..., ::8, ::8")
            for server in own, plain:
                settle(servers.Client(server, message))
            senders = [partial(sender_of, server, message) for server in (own, plain)]
            ours, theirs = np.median([[repeated(each, 8, time(), 1) for each in senders] for _ in range(5)], 0)
            print(f"8 clients, {len(message.body):9} bytes: {ours:.0f} a second, and {theirs:.0f} with uvicorn's own")


def compare_clients(device: str) -> None:
    """By their processor time."""
    with servers.clserve("--device", device) as server:
        url = f"http://127.0.0.1:{server.port}"
        clients = {name: Client(url) for name in ("own", "urllib3", "httpx2")}
        clients["urllib3"]._open, clients["httpx2"]._open = Remote(Urllib3(url)), Remote(Httpx(url))
        for size, calls in JOBS.items():
            array, times = np.arange(size // 4, dtype=np.int32), {name: [] for name in clients}
            for _ in range(ROUNDS):
                for name, client in clients.items():
                    call = partial(client.primitive, "strided_slice", {"data": array}, {"index": "::-1"})
                    assert np.array_equal(call()["output"], array[::-1])
                    began = process_time()
                    for _ in range(calls):
                        call()
                    times[name].append((process_time() - began) / calls * 1e3)
            for name, each in times.items():
                print(f"{size:9} bytes  {name:8}{median(each):9.3f} ms {median(each) / median(times['own']):6.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    for compare in compare_clients, compare_servers:
        compare(parser.parse_args().device)
