"""Mixed traffic, with every answer checked, while the server's resources are watched: python -m benchmarks.soak."""

import argparse
import http.client
import json
import multiprocessing
import os
import secrets
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import servers
from benchmarks.servers import Server
from benchmarks.timing import report
from benchmarks.traffic import Traffic

THREADS = 4
STAGES = 10


def _client(port: int, key: str, requests: int, number: int) -> Counter:
    traffic, counts = Traffic(port, key, number), Counter()
    while counts.total() < requests:
        kind = traffic.draw()
        counts[kind.__name__] += kind() or 1
    traffic.close()
    return counts


def _clients(port: int, key: str, requests: int, first: int) -> Counter:
    with ThreadPoolExecutor(THREADS) as threads:
        return sum(threads.map(partial(_client, port, key, requests), range(first, first + THREADS)), Counter())


def _at_rest(server: Server, key: str) -> dict:
    """Between stages, once the last abandoned request has been noticed."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    for _ in range(100):
        connection.request("GET", "/health", headers={"Authorization": f"Bearer {key}"})
        health = json.load(connection.getresponse())
        if not health["admission"]["jobs"]:
            break
        time.sleep(0.05)
    connection.close()
    assert health["admission"]["bytes"] == health["queue"]["depth"] == health["store"]["tensors"] == 0, health
    assert not health["cache"]["set_aside"], health
    pools = health["memory"]["pools"]
    return {
        "resident_mb": round(server.status("VmRSS") / 1e6),
        "of_which_pooled_mb": round(sum(pools["host"].values()) / 1e6),
        "pools_in_use_kb": sum(pool["used_bytes"] for pool in pools.values()) // 1000,
        "descriptors": len(os.listdir(f"/proc/{server.process_id}/fd")),
        "threads": server.status("Threads"),
        "kernels": health["cache"]["kernels"],
        "building": health["cache"]["building"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--requests", type=int, default=120_000)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--output", type=Path, help="a JSON file for the results")
    options = parser.parse_args()

    key, counts, stages = secrets.token_hex(16), Counter(), []
    each = -(-options.requests // (STAGES * options.processes * THREADS))
    with (
        servers.clserve("--device", options.device, "--api-key", key, "--memory-budget", "128MiB") as server,
        ProcessPoolExecutor(options.processes, multiprocessing.get_context("spawn")) as processes,
    ):
        began = time.perf_counter()
        for stage in range(STAGES):
            firsts = [(stage * options.processes + place) * THREADS for place in range(options.processes)]
            counts += sum(processes.map(partial(_clients, server.port, key, each), firsts), Counter())
            stages.append(
                {"requests": counts.total(), "seconds": round(time.perf_counter() - began), **_at_rest(server, key)}
            )
            print(stages[-1], flush=True)
        time.sleep(0.2)
        lines = [json.loads(line) for line in server.log.read_text().splitlines()]
    statuses = Counter(line["status"] for line in lines if "status" in line and not line["path"].startswith("/health"))
    print(dict(counts), dict(sorted(statuses.items())), sep="\n")
    report({"stages": stages, "kinds": counts, "statuses": statuses}, options.output)
    faults = [line for line in lines if line["level"] != "info" or line.get("status") == 500]
    assert not faults, faults[:3]
    print("Every answer was right, and the server logged no fault.")


if __name__ == "__main__":
    main()
