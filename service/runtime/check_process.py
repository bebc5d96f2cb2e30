"""Kernels' first launches and checks, made in a process of their own.

A compiler that crashes or hangs then costs one kernel, and not the server. The check also leaves its result on disk.
That matters most for PoCL and NVIDIA's driver, which compile under a lock that every other launch needs.
"""

import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from time import monotonic
from typing import IO, NamedTuple

from ..host import python_module
from .checks import Check, Checker, Verdict
from .context import DeviceContext
from .devices import Device, list_devices

SECONDS_FOR_EACH = 120


class Priority(NamedTuple):
    # Each takes some hundreds of megabytes.
    processes: int
    niceness: int


URGENT = Priority(4, 0)
# As quick as that, until something else wants the cores.
YIELDING = Priority(4, 15)
BACKGROUND = Priority(1, 15)


def _file_of(content: bytes) -> IO[bytes]:
    """Unlike a pipe, it never waits for its reader."""
    file = TemporaryFile()  # noqa: SIM115
    file.write(content)
    file.seek(0)
    return file


def _kill(process: subprocess.Popen[bytes]) -> None:
    """With the linker, or whatever else its driver has started."""
    if process.poll() is None and hasattr(os, "killpg"):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()


def _next_verdict(process: subprocess.Popen[bytes], output: IO[bytes]) -> Verdict:
    began, timer = monotonic(), threading.Timer(SECONDS_FOR_EACH, _kill, [process])
    timer.daemon = True
    timer.start()
    try:
        verdict: Verdict = pickle.load(output)
        return verdict
    except (EOFError, pickle.UnpicklingError):
        if monotonic() - began >= SECONDS_FOR_EACH:
            raise TimeoutError from None
        raise
    finally:
        timer.cancel()


class CheckProcesses:
    def __init__(self, device: Device, cache_folder: Path) -> None:
        self._device = device
        self._cache_folder = cache_folder
        self._running: set[subprocess.Popen[bytes]] = set()
        self._stopped = False

    def run(self, checks: Sequence[Check], niceness: int) -> list[Verdict]:
        """Of the first checks. If the process dies, the last verdict is of the one that it died in."""
        device = self._device
        identity = device.index, device.handle.name, device.traits
        job = pickle.dumps((*identity, self._cache_folder, niceness, SECONDS_FOR_EACH, checks))
        command, environment = python_module(__name__)
        verdicts: list[Verdict] = []
        # Its own group keeps a terminal's Ctrl-C from looking like a fault of the kernel. In a session of its own,
        # Linux's autogroups would give it a full share of the cores, however nice it was.
        with (
            _file_of(job) as given,
            TemporaryFile() as errors,
            subprocess.Popen(
                command, stdin=given, stdout=subprocess.PIPE, stderr=errors, env=environment, process_group=0
            ) as process,
        ):
            assert process.stdout is not None
            self._running.add(process)
            try:
                while len(verdicts) < len(checks) and not self._stopped:
                    verdicts.append(_next_verdict(process, process.stdout))
            except TimeoutError:
                if niceness:
                    # It may only have been kept from the cores.
                    return verdicts + self.run([checks[len(verdicts)]], 0)
                return [*verdicts, Verdict(f"it did not end within {SECONDS_FOR_EACH} s", True, SECONDS_FOR_EACH)]
            except (EOFError, pickle.UnpicklingError):
                with suppress(subprocess.TimeoutExpired):
                    process.wait(1)
            finally:
                self._running.discard(process)
                # A driver may hang as it is unloaded, too.
                _kill(process)
            if len(verdicts) < len(checks):
                errors.seek(0)
                last_words = errors.read().decode(errors="replace")[-600:].strip()
                verdicts.append(Verdict(f"it crashed, with exit status {process.wait()}: {last_words}"))
        return verdicts

    def stop(self) -> None:
        self._stopped = True
        for process in list(self._running):
            _kill(process)


def _main() -> None:
    # Drivers write to standard output too.
    verdicts = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    index, name, traits, cache_folder, niceness, seconds, checks = pickle.load(sys.stdin.buffer)
    if hasattr(os, "nice"):
        os.nice(niceness)
    # The parent may be killed first. This watchdog needs no GIL, which a driver that hangs might hold.
    set_deadline = partial(faulthandler.dump_traceback_later, seconds + 5, exit=True)
    set_deadline()
    # A driver that fails to load here leaves its index to another's device.
    if not (same := [each for each in list_devices() if (each.index, each.handle.name) == (index, name)]):
        sys.exit(f"A new process does not find {name}.")
    checker = Checker(DeviceContext(replace(same[0], traits=traits), cache_folder))
    for check in checks:
        pickle.dump(checker.verdict(check), verdicts)
        set_deadline()


if __name__ == "__main__":
    _main()
