"""Many large requests at once, while probes and small requests go on: python -m benchmarks.overload."""

import argparse
import http.client
import json
import multiprocessing
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from benchmarks import servers
from benchmarks.servers import LENGTH_HEADER, Server
from benchmarks.timing import report
from benchmarks.transport import floats, settle, slicing
from clserve.client import Client

SHAPE = (4, 1_000_000)
# Left out of the throughput, though not of the worst times: the clients are touching their memory for the first time.
WARM_UP_SECONDS = 2


def _probe(port: int, pipe: Connection) -> None:
    """Liveness on a new connection each time, as a kubelet asks, and a small request on a kept one."""
    small, times = Client(f"127.0.0.1:{port}", retries=0), []
    pipe.send("ready")
    while not pipe.poll(0.02):
        began, connection = time.perf_counter(), http.client.HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/health/live")
        assert connection.getresponse().status == 200
        probed = time.perf_counter()
        connection.close()
        assert small.primitive("one_hot", {"indices": [1]}, {"depth": 2})["output"].tolist() == [[0, 1]]
        times.append((probed - began, time.perf_counter() - probed))
    pipe.send(times)


@contextmanager
def watched(server: Server) -> Iterator[dict]:
    """The probes have a process of their own, or they would wait for the clients' GIL."""
    context, row = multiprocessing.get_context("spawn"), {}
    ours, theirs = context.Pipe()
    process = context.Process(target=_probe, args=(server.port, theirs))
    process.start()
    theirs.close()
    ours.recv()
    server.forget_peak_memory()
    try:
        yield row
    finally:
        ours.send("stop")
        live, small = np.array(ours.recv()).T * 1e3
        process.join()
    row.update(worst_liveness_ms=live.max(), small_median_ms=np.median(small), worst_small_ms=small.max())
    row["peak_bytes"] = server.status("VmHWM")


def crowd(server: Server, clients: int, seconds: float) -> dict:
    """Each client has values of its own, checks every answer, and after a 503 asks again at once."""
    values = np.random.default_rng(0).integers(0, 2**31, np.prod(SHAPE) + clients, np.int32)

    spare_buffers: list[np.ndarray] = []

    def client_loop(number: int) -> Counter:
        array, outcomes = values[number : number + np.prod(SHAPE)].reshape(SHAPE), Counter()
        tensor = {"dtype": "int32", "shape": SHAPE, "bytes": array.nbytes}
        text = json.dumps({"inputs": {"data": tensor}, "params": {"index": "::-1"}}).encode()
        headers = {LENGTH_HEADER: str(len(text)), "Content-Length": str(len(text) + array.nbytes)}
        with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
            while time.perf_counter() < began + WARM_UP_SECONDS + seconds:
                connection.request("POST", "/v1/primitives/strided_slice", [text, array.data.cast("B")], headers)
                reply = connection.getresponse()
                if reply.status != 200:
                    outcomes[json.load(reply)["code"]] += 1
                    continue
                reply.read(int(reply.headers[LENGTH_HEADER]))
                # The clients share the server's cores, and fresh memory would cost them more than it spends.
                output = spare_buffers.pop() if spare_buffers else np.empty(SHAPE, np.int32)
                whole = reply.readinto(output.data.cast("B")) == array.nbytes
                outcomes["right" if whole and all(map(np.array_equal, output, array[::-1])) else "wrong"] += 1
                outcomes["timed"] += 0 <= time.perf_counter() - began - WARM_UP_SECONDS < seconds
                spare_buffers.append(output)
        return outcomes

    with watched(server) as row, ThreadPoolExecutor(clients) as threads:
        began = time.perf_counter()
        outcomes = sum(threads.map(client_loop, range(clients)), Counter())
        row.update(right_per_second=outcomes.pop("timed") / seconds, **outcomes)
    assert outcomes.keys() <= {"right", "overloaded"}, outcomes
    return {"work": f"{clients} clients of 16 MB", **row}


def long_json(server: Server) -> dict:
    message = slicing(floats((4, 765_000)), "::-1", binary=False)
    assert 31 * 2**20 < len(message.body) <= 32 * 2**20, len(message.body)
    with watched(server) as row:
        row["ms"] = servers.Client(server, message).timer(3)()
    return {"work": "32 MiB of JSON", **row}


def _summed_up(turns: list[dict]) -> dict:
    """The worst of the worst, the total of the counts, and the median of the rest."""

    def summary(name: str) -> object:
        values = [turn.get(name, 0) for turn in turns]
        if name == "work" or name.startswith(("worst", "peak")):
            return max(values)
        return sum(values) if name in ("right", "overloaded") else float(np.median(values))

    return {name: summary(name) for turn in turns for name in turn}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--output", type=Path, help="a JSON file for the results")
    options = parser.parse_args()

    # The last has so little patience that it sheds load.
    settings, rows = ((1536, 3), (256, 0.5)), []
    with ExitStack() as stack:
        running, idle = {}, {}
        for setting in settings:
            flags = "--memory-budget", f"{setting[0]}MiB", "--max-wait", str(setting[1])
            running[setting] = server = stack.enter_context(servers.clserve("--device", options.device, *flags))
            settle(servers.Client(server, slicing(floats((4, 64)), "::-1")))
            idle[setting] = server.status("VmRSS")
            settle(servers.Client(server, slicing(floats(SHAPE), "::-1")))
        crowds = [*((settings[0], clients) for clients in (1, 2, 4, 64)), (settings[1], 64)]
        rounds = [
            [crowd(running[setting], clients, options.seconds) for setting, clients in crowds]
            for _ in range(options.rounds)
        ]
        measured = [(setting, _summed_up(turns)) for (setting, _), *turns in zip(crowds, *rounds, strict=True)]
        for setting, row in [*measured, (settings[0], long_json(running[settings[0]]))]:
            row["peak_above_idle_over_budget"] = (row["peak_bytes"] - idle[setting]) / (setting[0] * 2**20)
            rows.append(row | {"budget_mebibytes": setting[0], "max_wait": setting[1], "idle_bytes": idle[setting]})
            print({name: round(float(each), 2) if isinstance(each, float) else each for name, each in rows[-1].items()})
    report({"rows": rows}, options.output)


if __name__ == "__main__":
    main()
