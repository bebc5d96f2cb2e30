"""A live server with little room, and clients that are many, slow or gone."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

from clserve.client import Client, ServiceError
from tests.serving import decoded, framed, raw_reply, raw_request, running_server, wait_until

ARRAY = np.arange(2**22, dtype=np.int32)
REVERSE = {"index": "::-1"}
LARGE = raw_request("/v1/primitives/strided_slice", *framed({"data": ARRAY}, REVERSE))


@pytest.fixture(scope="module")
def tight(cache_folder):
    """Room for one large request at a time."""
    with running_server("--memory-budget", "48MiB", "--max-wait", "0.2", "--transfer-timeout", "2") as server:
        yield server
        wait_until(lambda: admitted(server) == 0, 10)
        assert "error" not in {line["level"] for line in server.lines()}


def admitted(server):
    return server.http.get("/health").json()["admission"]["bytes"]


def staged(server):
    return server.http.get("/health").json()["memory"]["pools"]["host"]["used_bytes"]


def test_past_the_budget_a_client_that_is_still_sending_reads_a_503_and_small_requests_go_on(tight):
    with tight.connect() as holder, Client(tight.url, retries=0) as client:
        holder.sendall(LARGE[:1000])
        wait_until(lambda: admitted(tight) > ARRAY.nbytes)
        reply = tight.post_binary("strided_slice", {"data": ARRAY}, REVERSE)
        assert (reply.status_code, reply.json()["code"], reply.headers["Retry-After"]) == (503, "overloaded", "1")
        holder.sendall(LARGE[1000 : 2**20])
        for refused in (
            lambda: client.put("large", ARRAY),
            lambda: client.primitive("one_hot", {"indices": [1]}, {"depth": 2**23}),
        ):
            with pytest.raises(ServiceError, match="no room"):
                refused()
        holder.sendall(LARGE[2**20 : 2**21])
        assert tight.send("transpose", b" " * 2**23).status_code == 503
        assert tight.post("one_hot", {"indices": [1]}, {"depth": 2**23}, timeout_ms=20).status_code == 504
        assert client.primitive("one_hot", {"indices": [1]}, {"depth": 2})["output"].tolist() == [[0, 1]]
        holder.sendall(LARGE[2**21 :])
        assert (decoded(raw_reply(holder))[1] == ARRAY[::-1]).all()


def test_a_crowd_gets_right_answers_or_503s(tight):
    def outcome(number):
        try:
            return (
                client.primitive("strided_slice", {"data": ARRAY + number}, REVERSE)["output"] == ARRAY[::-1] + number
            ).all()
        except ServiceError as error:
            return error.status

    with Client(tight.url, retries=0) as client, ThreadPoolExecutor(12) as threads:
        assert {True} <= set(threads.map(outcome, range(24))) <= {True, 503}
    assert sum(tight.http.get("/health").json()["memory"]["pools"]["host"].values()) <= 48 * 2**20


def test_a_sender_that_trickles_gets_a_408_and_loses_its_memory(tight):
    with tight.connect() as connection:
        connection.sendall(LARGE[:1000])
        wait_until(lambda: admitted(tight))
        with suppress(OSError):
            wait_until(lambda: not admitted(tight) or connection.sendall(b"0"), 30)
        reply = raw_reply(connection)
    assert (reply.status_code, reply.json()["code"]) == (408, "too_slow")
    wait_until(lambda: staged(tight) < ARRAY.nbytes, 5)


def test_a_sender_that_pauses_but_keeps_the_rate_is_served(tight):
    with tight.connect() as connection:
        for start in range(0, len(LARGE), 2**22):
            connection.sendall(LARGE[start : start + 2**22])
            time.sleep(0.6)
        assert raw_reply(connection).status_code == 200


def test_a_reader_that_stalls_is_cut_off(tight):
    with tight.connect() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        connection.sendall(LARGE)
        wait_until(lambda: admitted(tight))
        wait_until(lambda: not admitted(tight) and staged(tight) < ARRAY.nbytes, 30)


@pytest.mark.parametrize("start", [b"", b"POST /v1/run HTTP/1.1\r\nX-Slow: "])
def test_a_connection_that_never_finishes_its_headers_is_closed(tight, start):
    with tight.connect() as connection, suppress(ConnectionResetError):
        connection.sendall(start)
        assert connection.recv(1) == b""


@pytest.mark.parametrize(
    "start", [b"GET / HTTP/1.1\r\n", b"POST /v1/run HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n0\r\n"]
)
def test_endless_headers_and_trailers_are_refused(tight, start):
    with tight.connect() as connection, pytest.raises(ConnectionError):
        connection.sendall(start + b"X-Long: " + b"x" * 2**26)


def test_work_for_a_client_that_has_gone_is_dropped(tight):
    """It waits for a build, so the server has time to see it go."""
    options = {"variant": "tiles", "keep": {"output": "orphan"}}
    request = raw_request("/v1/primitives/transpose", *framed({"data": ARRAY.reshape(2048, -1)}, {}, options))
    with tight.connect() as connection:
        connection.sendall(request.replace(b"Host:", b"X-Request-ID: left\r\nHost:", 1))
    (line,) = wait_until(lambda: [line for line in tight.lines() if line.get("id") == "left"])
    assert (line["status"], "kernel_ms" in line) == (499, False)
    assert tight.http.get("/v1/tensors/orphan").status_code == 404
    wait_until(lambda: staged(tight) < ARRAY.nbytes, 5)
