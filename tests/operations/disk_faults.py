"""Starts a server on disks that are really full or read-only, and after kills: python -m tests.operations.disk_faults.

Each start is in mount and network namespaces of its own, so this needs Linux, `unshare` and `ip`.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

READ_ONLY, FULL = "mount -t tmpfs -o ro none", "mount -t tmpfs -o size=64k none"
# What to do to the cache folder and the temporary one, and what the server must then say.
CASES = {
    "a read-only cache": (f"{READ_ONLY} cache", ["cannot be written", "Ready on"]),
    "a full cache": (f"{FULL} cache", ["bytes are free", "Ready on"]),
    "only the cache writable": (f"{READ_ONLY} $TMPDIR; {READ_ONLY} /var/tmp", ["Ready on"]),
    "both full": (f"{FULL} cache; {FULL} $TMPDIR", ["give another with --cache-dir"]),
}


def start(folder, preparation="true"):
    serve = f"exec {sys.executable} -m clserve serve --host 0.0.0.0 --cache-dir cache"
    command = ["unshare", "-rmn", "sh", "-ec", f"ip link set lo up; {preparation}; {serve}"]
    environment = os.environ | {"TMPDIR": str(folder / "temporary"), "CLSERVE_DRAIN_DELAY": "0"}
    return subprocess.Popen(
        command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True, start_new_session=True
    )


def expect(name, process, words):
    said = ""
    for line in process.stderr:
        said += line
        if "Ready on" in line:
            process.terminate()
    status = process.wait()
    assert all(word in said for word in words), said
    assert ("has no --api-key" in said, status) == ((True, 0) if "Ready on" in words else (False, 1)), said
    assert "Traceback" not in said, said
    assert "set aside" not in said, said
    print(f"With {name}, it {'starts' if status == 0 else 'says: ' + said.splitlines()[-1]}", flush=True)


def kill_with_its_builder(process):
    children = [
        int(each) for path in Path(f"/proc/{process.pid}/task").glob("*/children") for each in path.read_text().split()
    ]
    for leader in (process.pid, *children):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(leader, signal.SIGKILL)
    process.communicate()


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "cache").mkdir()
        (folder / "temporary").mkdir()
        for seconds in (4.1, 4.7, 5.3, 5.9):
            process = start(folder)
            time.sleep(seconds)
            kill_with_its_builder(process)
        expect("four kills in mid-build", start(folder), ["Ready on"])
        for case, (preparation, words) in CASES.items():
            expect(case, start(folder, preparation), words)


if __name__ == "__main__":
    main()
