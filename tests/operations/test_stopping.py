"""SIGTERM, and a device that never answers."""

import sys

import numpy as np

from tests.serving import decoded, framed, raw_reply, raw_request, running_server, wait_until

ARRAY = np.arange(2**22, dtype=np.int32)
LARGE = raw_request("/v1/primitives/strided_slice", *framed({"data": ARRAY}, {"index": "::-1"}))
SMALL = raw_request("/v1/primitives/one_hot", b'{"inputs": {"indices": [1]}, "params": {"depth": 2}}', {})
# The driver's wait never returns, and as the real one does, it lets go of the GIL.
HANGING = (
    sys.executable,
    "-c",
    "import threading, clserve.cli, clserve.runtime.run as run; finish = run.Run.finish; "
    # Kernels must still pass their checks.
    "run.Run.finish = lambda self: finish(self) if self._before else threading.Event().wait(); clserve.cli.main()",
)


def test_sigterm_turns_it_not_ready_and_every_request_is_finished():
    with running_server("--drain-delay", "2") as server, server.connect() as sending, server.connect() as reading:
        sending.sendall(LARGE[:1000])
        reading.sendall(LARGE)
        server.process.terminate()
        wait_until(lambda: server.http.get("/health/ready").json().get("code") == "stopping")
        assert [server.http.get(path).status_code for path in ("/v2/health/ready", "/health/live")] == [503, 200]
        late = server.post("one_hot", {"indices": [1]}, {"depth": 2})
        assert late.status_code == 200

        def refuses():
            try:
                server.connect().close()
            except ConnectionError:
                return True

        wait_until(refuses)
        sending.sendall(LARGE[1000:])
        for connection in (sending, reading):
            assert (decoded(raw_reply(connection))[1] == ARRAY[::-1]).all()
        assert server.process.wait(30) == 0
        assert [line["status"] for line in server.lines() if line.get("path", "").endswith("slice")] == [200, 200]


def test_the_grace_period_holds_whatever_the_device_does():
    with running_server("--grace-period", "2", command=HANGING) as server, server.connect() as connection:
        connection.sendall(SMALL)
        wait_until(lambda: server.http.get("/health").json()["queue"]["depth"])
        server.process.terminate()
        assert raw_reply(connection).json()["code"] == "stopping"
        assert server.process.wait(30) == 1


def test_a_kernel_that_never_ends_fails_liveness_and_those_behind_it_are_answered():
    with running_server("--kernel-timeout", "1", command=HANGING) as server:
        with server.connect() as stuck, server.connect() as behind:
            stuck.sendall(SMALL)
            behind.sendall(SMALL)
            assert [raw_reply(each).json()["code"] for each in (stuck, behind)] == ["device_lost"] * 2
        assert [server.http.get(path).status_code for path in ("/health/live", "/v2/health/live")] == [503, 503]
        server.process.terminate()
        assert server.process.wait(15) == 1
