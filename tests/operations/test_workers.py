"""Several processes behind one port answer as one server does."""

import json
import os
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

from clserve import Client
from clserve.api.workers.connection import prediction_length
from tests.models import building
from tests.models.test_many_predictions import jpeg
from tests.serving import UNSPECIALISED, raw_reply, raw_request, running_server, wait_until

PATH = "/v1/models/yolo/predict?score_threshold=0.01"
KEY = {"Authorization": "Bearer key"}
PREDICTION = raw_request(PATH, jpeg(1), KEY)
LISTING = b"GET /v1/tensors HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer key\r\n\r\n"
# As many as a GPU with 8 cores would get, and as soon as there is any load.
ON_DEMAND = """
from clserve.api.workers import pool
from clserve.cli import main
pool.WorkerPool.most = staticmethod(lambda state: 2)
pool._BUSY_SHARE, pool._BUSY_PREDICTIONS, pool._IDLE_SECONDS = 0, 3, 1
main()
"""
LOSING = """
import sys
if "clserve.api.workers.process" in sys.orig_argv:
    from clserve.engine.service import Service
    Service.is_lost = True
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return building.saved(building.yolo(), tmp_path_factory.mktemp("models") / "yolo.onnx")


def workers_of(server):
    tasks = Path(f"/proc/{server.process.pid}/task").glob("*/children")
    found = []
    for task in tasks:
        with suppress(OSError):
            children = task.read_text().split()
            found += [int(each) for each in children if b"workers" in Path(f"/proc/{each}/cmdline").read_bytes()]
    return found


def holder_of(server, connection):
    """The process that has the other end of this connection."""
    own = f"0100007F:{connection.getsockname()[1]:04X}"

    def holders():
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        inodes = [f"socket:[{row[9]}]" for row in rows if row[2] == own and row[3] == "01"]
        found = []
        for process in (server.process.pid, *workers_of(server)):
            for link in Path(f"/proc/{process}/fd").iterdir():
                with suppress(OSError):
                    found += [process] * (os.readlink(link) in inodes)
        return len(found) == 1 and found[0]

    return wait_until(holders)


def await_workers(server, count=2):
    wait_until(lambda: server.http.get("/health").json()["workers"] == count)


@contextmanager
def with_workers(model, *flags):
    with running_server("--models", model, "--workers", "2", "--api-key", "key", *flags) as server:
        server.http.headers.update(KEY)
        await_workers(server)
        yield server


@pytest.fixture(scope="module")
def server(model, cache_folder):
    with with_workers(model, "--allow-model-upload", "--max-jobs", "2", "--max-wait", "0.3") as server:
        yield server


def answer(connection, request=PREDICTION):
    connection.sendall(request)
    return raw_reply(connection)


def successes(server):
    found = re.search(r'requests_total{primitive="model/yolo",status="200"} (\S+)', server.http.get("/metrics").text)
    return float(found[1]) if found else 0


def test_workers_take_turns_and_give_the_same_answers(server, model):
    with Client.local(models=model) as local:
        expected = local.predict("yolo", jpeg(1), {"score_threshold": 0.01}).predictions
    holders = set()
    for _ in range(2):
        with server.connect() as connection:
            found = answer(connection).json()["predictions"]
            holders.add(holder_of(server, connection))
        rows = ([[each["class"], each["score"], *each["box"]] for each in own] for own in (found, expected))
        np.testing.assert_allclose(*rows, atol=0.01)
    assert expected
    assert holders == set(workers_of(server))


def test_one_connection_reaches_stored_tensors_between_predictions(server):
    with Client(server.url, api_key="key") as client, server.connect() as connection:
        frame = client.put("frame", building.photograph())
        for _ in range(3):
            assert answer(connection).status_code == 200
            assert holder_of(server, connection) != server.process.pid
            assert "frame" in answer(connection, LISTING).text
            assert holder_of(server, connection) == server.process.pid
        text = json.dumps({"inputs": {"image": {"ref": frame.ref}}}).encode()
        stored = raw_request(PATH, text, KEY | {"Inference-Header-Content-Length": str(len(text))})
        assert answer(connection).status_code == answer(connection, stored).status_code == 200


@pytest.mark.parametrize("piece", [7, 1000, 10**6])
def test_pipelined_requests_are_answered_in_order_however_they_arrive(server, piece):
    with Client(server.url, api_key="key") as client, server.connect() as connection:
        client.put("piped", np.zeros(1))
        assert answer(connection).status_code == 200
        sent = (PREDICTION * 2 + LISTING) * 2 + PREDICTION
        for start in range(0, len(sent), piece):
            connection.sendall(sent[start : start + piece])
        replies = connection.makefile("rb")
        for wanted in (b"predictions", b"predictions", b"piped") * 2 + (b"predictions",):
            head = b"".join(iter(replies.readline, b"\r\n"))
            assert wanted in replies.read(int(re.search(rb"content-length: (\d+)", head)[1]))
        replies.close()


def test_a_worker_reads_no_further_than_it_answers(server):
    def backlog():
        return max(int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{each}/status").read_text())[1]) for each in workers)

    padded, workers = raw_request(PATH, jpeg(1) + bytes(2**18), KEY), workers_of(server)
    with server.connect() as connection, ThreadPoolExecutor(1) as thread:
        assert answer(connection, padded).status_code == 200
        before, replies = backlog(), connection.makefile("rb")
        thread.submit(lambda: [connection.sendall(padded) for _ in range(300)])
        for _ in range(300):
            head = b"".join(iter(replies.readline, b"\r\n"))
            assert b"predictions" in replies.read(int(re.search(rb"content-length: (\d+)", head)[1]))
            assert backlog() - before < 30_000
        replies.close()


def test_a_worker_checks_keys(server):
    with server.connect() as connection:
        assert answer(connection, raw_request(PATH, jpeg(1), {"Authorization": "Bearer other"})).status_code == 401
        assert holder_of(server, connection) != server.process.pid
        assert answer(connection).status_code == 200


def test_metrics_and_the_log_have_every_request(server):
    def predict(number):
        with server.connect() as connection:
            return answer(connection, raw_request(PATH, jpeg(1), KEY | {"X-Request-ID": f"counted {number}"}))

    # Each worker has then reported whatever it did before.
    assert [predict(name).status_code for name in ("first", "second")] == [200] * 2
    wait_until(lambda: {"counted first", "counted second"} <= {line.get("id") for line in server.lines()})
    before = successes(server)
    assert [predict(number).status_code for number in range(20)] == [200] * 20
    wait_until(lambda: sum(line.get("id", "").startswith("counted") for line in server.lines()) == 22)
    assert successes(server) == before + 20
    assert "clserve_workers 2.0" in server.http.get("/metrics").text


def test_the_limit_on_jobs_is_for_all_processes_together(server):
    padded = raw_request(PATH, jpeg(1) + bytes(2**17), KEY)
    with server.connect() as first, server.connect() as second, server.connect() as third:
        for jobs, connection in enumerate((first, second), 1):
            connection.sendall(padded[:-1])
            wait_until(lambda jobs=jobs: server.http.get("/health").json()["admission"]["jobs"] == jobs)
        assert holder_of(server, first) != holder_of(server, second)
        assert "--max-jobs" in answer(third, padded).json()["error"]
        assert answer(second, padded[-1:]).status_code == 200
        assert answer(third, padded).status_code == answer(first, padded[-1:]).status_code == 200


def test_no_model_answers_once_it_has_been_deleted(server):
    path = "/v1/models/other/predict?score_threshold=0.01"
    assert server.http.put("/v1/models/other", content=building.yolo().SerializeToString()).is_success
    with server.connect() as busy, server.connect() as idle:
        request = raw_request(path, jpeg(1), KEY)
        for each in busy, idle:
            wait_until(lambda each=each: answer(each, request) and holder_of(server, each) != server.process.pid)
        old = set(workers_of(server))
        assert server.http.delete("/v1/models/other").is_success
        assert answer(busy, request).status_code == 404
        wait_until(lambda: old.isdisjoint(workers_of(server)))
        assert answer(idle).status_code == 200
    await_workers(server)
    assert "model/other" not in server.http.get("/metrics").text


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_the_server_outlives_a_worker(model, cache_folder, fate):
    with with_workers(model, "--kernel-timeout", "3") as server:
        os.kill(workers_of(server)[0], fate)
        await_workers(server, 0)
        assert server.http.post(PATH, content=jpeg(1)).status_code == 200
        wait_until(lambda: any("worker has ended with status -9" in line.get("message", "") for line in server.lines()))


def test_a_workers_lost_device_fails_the_servers_liveness(model, cache_folder, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(LOSING)
    flags, environment = ("--models", model, "--workers", "1"), {"PYTHONPATH": str(tmp_path)}
    with running_server(*flags, environment=environment) as server:
        wait_until(lambda: server.http.get("/health/live").status_code == 503)


def has_ended(process):
    with suppress(OSError):
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    return True


def test_stopping_finishes_the_workers_requests(model, cache_folder):
    with with_workers(model) as server, server.connect() as connection:
        workers = workers_of(server)
        connection.sendall(PREDICTION[:-1])
        wait_until(lambda: holder_of(server, connection) in workers)
        server.process.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            server.process.wait(0.7)
        assert answer(connection, PREDICTION[-1:]).status_code == 200
        assert server.process.wait(30) == 0
        assert all(map(has_ended, workers))
        assert [line["status"] for line in server.lines() if "predict" in line.get("path", "")] == [200]


def test_workers_end_with_a_server_that_is_killed(model, cache_folder):
    with with_workers(model) as server:
        workers = workers_of(server)
        os.kill(workers[0], signal.SIGSTOP)
        server.process.kill()
        wait_until(lambda: all(map(has_ended, workers)))


def test_workers_come_with_load_and_go_with_it_and_no_request_is_lost(model, cache_folder):
    with running_server("--models", model, command=[UNSPECIALISED[0], "-c", ON_DEMAND]) as server:
        assert not workers_of(server)

        def until_moved(_):
            with server.connect() as connection:
                wait_until(
                    lambda: (
                        answer(connection).json()["predictions"] and holder_of(server, connection) != server.process.pid
                    )
                )
                await_workers(server, 0)
                return answer(connection).status_code

        with ThreadPoolExecutor(3) as threads:
            assert list(threads.map(until_moved, range(3))) == [200] * 3


@pytest.mark.parametrize(
    ("start", "length"),
    [
        (b"POST /v1/models/a/predict HTTP/1.1\r\nContent-LENGTH: 5 \r\n\r\nab", 63),
        (b"POST /v1/vision/detection?a=b HTTP/1.1\r\ncontent-length:0\r\n\r\n", 60),
        (b"POST /v1/models/a/predict HTTP/1.1\r\nContent-Length: 5\r\n", None),
        (b"POST /v1/models/a/predict HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n", None),
        (b"POST /v1/models/a/predict HTTP/1.1\r\nUpgrade: h2c\r\nContent-Length: 5\r\n\r\n", None),
        (b"POST /v1/models/a/predict HTTP/1.1\r\nHost: a\r\n\r\n\r\nContent-Length: 5\r\n\r\n", None),
        (b"POST /v1/models/predict HTTP/1.1\r\nContent-Length: 5\r\n\r\n", None),
        (b"PUT /v1/models/a/predict HTTP/1.1\r\nContent-Length: 5\r\n\r\n", None),
    ],
)
def test_only_a_prediction_of_known_length_moves(start, length):
    assert prediction_length(start, set()) == length


def test_workers_follow_loads_and_unloads_and_keep_their_models_from_being_idle(model):
    other = building.saved(building.yolo(), model.with_name("other.onnx"))
    flags = "--models", model, "--models", other, "--workers", "1", "--load", "on-demand", "--idle-unload", "3"
    with running_server(*flags) as server:

        def answerer(name):
            with server.connect() as connection:
                connection.sendall(raw_request(PATH.replace("yolo", name), jpeg(1), {}))
                assert raw_reply(connection).json()["predictions"]
                return holder_of(server, connection)

        def models():
            return server.http.get("/health").json()["models"]

        assert answerer("yolo") == server.process.pid
        first = wait_until(lambda: (found := answerer("yolo")) != server.process.pid and found)
        deadline = time.monotonic() + 5
        while time.monotonic() < deadline:
            assert answerer("yolo") == first
        assert (models()["loads"], models()["unloads"]) == (1, 0)
        assert answerer("other") == server.process.pid
        assert wait_until(lambda: (found := answerer("other")) != server.process.pid and found) != first
        wait_until(lambda: models()["states"]["unloaded"] == 2 and not workers_of(server))
