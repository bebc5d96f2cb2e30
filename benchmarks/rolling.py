"""Three replicas behind HAProxy are restarted in turn under load: python -m benchmarks.rolling."""

import argparse
import os
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np

from benchmarks import servers
from clserve.client import Client, ServiceError


def stateless(url: str, stop: threading.Event, number: int) -> Counter:
    """It never asks twice, so that any refusal shows."""
    random, outcomes = np.random.default_rng(number), Counter()
    with Client(url, retries=0) as client:
        while not stop.wait(0.01):
            array = random.integers(0, 2**31, (4, random.choice([4, 4000, 250_000])), np.int32)
            try:
                output = client.primitive("strided_slice", {"data": array}, {"index": "::-1"})["output"]
                outcomes["stateless, right" if np.array_equal(output, array[::-1]) else "WRONG"] += 1
            except (ServiceError, ConnectionError) as error:
                outcomes[f"LOST: {error}"] += 1
    return outcomes


def resident(url: str, stop: threading.Event, number: int) -> Counter:
    array, outcomes = np.arange(6).reshape(2, 3) + number, Counter()
    with Client(url, retries=0) as client:
        handle = client.put(f"of {number}", array)
        while not stop.wait(0.02):
            try:
                output = client.primitive("transpose", {"data": handle})["output"]
                outcomes["resident, right" if np.array_equal(output, array.T) else "WRONG"] += 1
            except ServiceError as error:
                gone = (error.status, error.field) == (404, "inputs.data.ref")
                outcomes["resident, 404 and uploaded again" if gone else f"LOST: {error}"] += 1
                client.put(handle.ref, array)
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()

    with ExitStack() as stack:
        replicas = [stack.enter_context(ExitStack()) for _ in range(3)]
        ports = [each.enter_context(servers.clserve("--device", options.device)).port for each in replicas]
        front = f"127.0.0.1:{servers.free_port()}"
        addresses = {f"REPLICA{number}": f"127.0.0.1:{port}" for number, port in enumerate(ports, 1)}
        command = ["haproxy", "-q", "-db", "-f", servers.ROOT / "deploy" / "haproxy.cfg"]
        proxy = stack.enter_context(subprocess.Popen(command, env=os.environ | addresses | {"FRONT": front}))
        stack.callback(proxy.terminate)
        time.sleep(1)
        stop, threads = threading.Event(), stack.enter_context(ThreadPoolExecutor(18))
        stack.callback(stop.set)
        clients = [threads.submit(stateless if number < 12 else resident, front, stop, number) for number in range(18)]
        for replica, port in zip(replicas, ports, strict=True):
            time.sleep(2)
            began = time.perf_counter()
            replica.close()
            stopped = time.perf_counter() - began
            restarted = replica.enter_context(servers.clserve("--device", options.device, port=port))
            print(f"Stopped in {stopped:.1f} s, and ready again in {restarted.seconds_to_ready:.1f} s.", flush=True)
        time.sleep(2)
        stop.set()
        outcomes = sum((client.result() for client in clients), Counter())
    print(dict(outcomes))
    assert outcomes.keys() == {"stateless, right", "resident, right", "resident, 404 and uploaded again"}


if __name__ == "__main__":
    main()
