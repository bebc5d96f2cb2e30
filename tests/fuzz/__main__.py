"""Fuzzes each parser with atheris, then a live server with schemathesis. Findings are left in build/fuzz."""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.serving import running_server

FOLDER = Path("build/fuzz").absolute()
PARSERS = ("pipelines", "tensors", "framing", "index", "npy_files", "models")
# The name is one that most routes know. A deadline of 0 rightly gets a 504, and a full store a 507.
SCHEMATHESIS = """
[parameters]
"path.name" = "one_hot"
[checks]
not_a_server_error.expected-statuses = ["2xx", "4xx", "504", "507"]
"""


def fuzz_parser(name, seconds):
    # A model may spend 512 MiB on its constants, and NumPy needs room to work in.
    timeout, memory = (10, 2500) if name == "models" else (5, 1500)
    limits = f"-max_total_time={seconds}", f"-timeout={timeout}", f"-rss_limit_mb={memory}", "-max_len=8192"
    command = [
        sys.executable,
        "-m",
        "tests.fuzz.parsers",
        name,
        FOLDER / name,
        *limits,
        f"-artifact_prefix={FOLDER}/{name}-",
    ]
    finished = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    print(f"{name}:", *finished.stdout.splitlines()[-40 if finished.returncode else -1 :], sep="\n    ", flush=True)
    return finished.returncode


def fuzz_api(examples):
    limits = "--max-output-bytes", "16MiB", "--max-intermediate-bytes", "64MiB", "--max-store-bytes", "64MiB"
    with running_server(
        *limits, "--allow-reload", "--allow-model-upload", "--shared-memory", "clserve_fuzz_none"
    ) as server:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
        checks = "--checks", "not_a_server_error,response_schema_conformance", "--phases", "examples,coverage,fuzzing"
        caps = "--max-examples", str(examples), "--request-timeout", "30", "--suppress-health-check", "all"
        (FOLDER / "schemathesis.toml").write_text(SCHEMATHESIS)
        status = subprocess.run([*command, *checks, *caps], cwd=FOLDER, timeout=3600).returncode
        faults = [line for line in server.lines() if line["level"] == "error"]
        print(*faults[:5], sep="\n")
        return status or len(faults) or server.http.get("/health/ready").is_error


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--seconds", type=int, default=60, help="for each parser")
    parser.add_argument("--examples", type=int, default=40, help="for each route")
    options = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(2) as threads:
        api = threads.submit(fuzz_api, options.examples)
        statuses = [*threads.map(fuzz_parser, PARSERS, [options.seconds] * len(PARSERS)), api.result()]
    raise SystemExit(any(statuses))


if __name__ == "__main__":
    main()
