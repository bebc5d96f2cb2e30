import pytest

from clserve.host import cpu_limits, free_bytes


@pytest.mark.parametrize(
    ("files", "limits"),
    [
        ({}, []),
        ({"cpu.max": "max 100000\n"}, []),
        ({"cpu.max": "250000 100000\n"}, [2.5]),
        ({"pod/cpu.max": "50000 100000\n", "pod/own/cpu.max": "max 100000\n", "other/cpu.max": "1 2"}, [0.5]),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, []),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, [3]),
    ],
)
def test_the_limits_of_control_groups(tmp_path, files, limits):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": "0::/pod/own\n"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cpu_limits(tmp_path)) == limits


@pytest.mark.parametrize(("limit", "free"), [("max", 5 * 1024), ("1000", 400)])
def test_cached_files_count_as_free_memory(tmp_path, limit, free):
    group = {"max": limit, "current": "900", "stat": "anon 500\nactive_file 100\ninactive_file 300\n"}
    files = {f"sys/fs/cgroup/own/memory.{name}": text for name, text in group.items()}
    for name, text in (files | {"proc/self/cgroup": "0::/own\n", "proc/meminfo": "MemAvailable: 5 kB"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert free_bytes(tmp_path) == free
