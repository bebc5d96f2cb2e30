"""How many cores this process can keep busy, and how much memory is left for it. A container has limits of its own."""

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import ceil
from pathlib import Path

# From glibc's malloc.h.
_M_ARENA_MAX = -8
_MAX_HEAPS = 4


def _control_files(root: Path, first_version: tuple[str, ...], second_version: tuple[str, ...]) -> list[list[Path]]:
    """These files, for each control group that holds this process."""
    groups = root / "sys/fs/cgroup"
    files = [[groups / name for name in first_version]]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            if line.startswith("0::/"):
                own = Path(line.removeprefix("0::/"))
                files += [[groups / each / name for name in second_version] for each in (own, *own.parents)]
    return files


def _control_numbers(
    root: Path, first_version: tuple[str, ...], second_version: tuple[str, ...]
) -> Iterator[list[int]]:
    """No limit is "max", and is left out."""
    for names in _control_files(root, first_version, second_version):
        with suppress(OSError, ValueError):
            yield [int(word) for name in names for word in name.read_text().split()]


def cpu_limits(root: Path) -> list[float]:
    """In cores. The first version of control groups has -1 for no limit."""
    found = _control_numbers(root, ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"), ("cpu.max",))
    return [quota / period for quota, period in found if quota > 0]


def _kibibytes(file: Path, field: str) -> int:
    return int(re.findall(rf"{field}:\s*([0-9]+)", file.read_text())[0])


def free_bytes(root: Path = Path("/")) -> int:
    """For Linux. A control group's use includes cached files, and those that are not in use count as free."""
    first_version = "memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat"
    free = [1024 * _kibibytes(root / "proc/meminfo", "MemAvailable")]
    for limit, used, details in _control_files(root, first_version, ("memory.max", "memory.current", "memory.stat")):
        with suppress(OSError, ValueError):
            cached = re.findall(r"inactive_file ([0-9]+)", details.read_text())
            free.append(int(limit.read_text()) - int(used.read_text()) + max(map(int, cached), default=0))
    return min(free)


def copies_that_fit(spared_bytes: int, root: Path = Path("/")) -> int:
    """Of this process, in the memory that is free beyond so many bytes. For Linux."""
    return (free_bytes(root) - spared_bytes) // (1024 * _kibibytes(root / "proc/self/status", "VmRSS"))


def return_freed_memory() -> None:
    """glibc keeps what is freed in the midst of its heaps, until it is asked."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def share_heaps() -> None:
    """glibc gives each thread a heap of its own, and keeps up to 64 MiB free at the end of each, even when it is asked.

    It is for a process that is all ours, before its threads start.
    """
    if sys.platform == "linux" and (set_option := getattr(ctypes.CDLL(None), "mallopt", None)):
        set_option(_M_ARENA_MAX, _MAX_HEAPS)


def switch_threads_often() -> None:
    """While a thread plans a graph, the others wait this long each time that they want the GIL back.

    That is dozens of times a request, and Python's own interval is 5 ms. It is for a process that is all ours.
    """
    sys.setswitchinterval(0.00025)


def python_module(name: str) -> tuple[list[str], dict[str, str]]:
    """The command and environment of a child that imports this very package, whatever the working folder."""
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    # NumPy would start a thread for each core in each child, and they spin as they start.
    return [sys.executable, "-P", "-m", name], {**os.environ, "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"}


@cache
def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *map(ceil, cpu_limits(Path("/")))])
