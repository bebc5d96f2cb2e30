"""How many cores this process can keep busy."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import ceil
from pathlib import Path


def cpu_limits(root: Path) -> Iterator[float]:
    """In cores, of the control groups that hold this process. A container's limit does not show in its affinity."""
    groups = root / "sys/fs/cgroup"
    # The first version of control groups has two files, and -1 for no limit.
    files = [[groups / "cpu/cpu.cfs_quota_us", groups / "cpu/cpu.cfs_period_us"]]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            if line.startswith("0::/"):
                own = Path(line.removeprefix("0::/"))
                files += [[groups / each / "cpu.max"] for each in (own, *own.parents)]
    for names in files:
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in name.read_text().split())
            if quota > 0:
                yield quota / period


@cache
def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *map(ceil, cpu_limits(Path("/")))])
