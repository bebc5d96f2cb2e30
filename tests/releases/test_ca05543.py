"""What was written against release ca05543, or stored with it, still works."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from clserve import Client
from clserve.core.tuning_store import TuningStore
from tests.serving import running_server

RELEASE = Path(__file__).with_name("ca05543")
CHECKOUT = Path(__file__).parents[2]


def printed(*arguments, folder):
    finished = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=folder, timeout=900)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_its_program_and_its_pipeline_file_give_what_they_gave(tmp_path):
    with running_server("--pipelines", RELEASE / "pipelines", command=(sys.executable, "-m", "service")) as server:
        found = json.loads(printed(RELEASE / "program.py", server.url, folder=tmp_path))
    assert found == json.loads((RELEASE / "expected.json").read_text())


def test_its_tuning_store_stays_as_hints_and_is_written_anew_whole(context, tmp_path):
    device, stored = context.device, json.loads((RELEASE / "tuning.json").read_text())
    rows = stored["classes"]["copy 4-byte spaced, long rows, as 4-byte"]
    winner, tuning = ("rows", rows["rows"]["tuning"]) if device.traits.kind == "cpu" else ("vector", {"items": 4})
    rows.setdefault(winner, {"tuning": tuning, "bytes_per_ms": 1e9})
    rows["a variant that is gone"] = {"tuning": {"unheard_of": 1}, "bytes_per_ms": 1e12}
    identity = hashlib.sha256(f"{device.name} ({device.driver}) {device.traits.compute_units}".encode()).hexdigest()
    path = tmp_path / "tuning" / f"{identity[:16]}.json"
    path.parent.mkdir()
    path.write_text(json.dumps(stored | {"device": device.name, "driver": device.driver}))

    with Client.local(cache_dir=tmp_path) as client:
        data = np.zeros((3, 1280, 1280), np.float32)
        first = client.primitive("strided_slice", {"data": data}, {"index": "..., ::2, ::2"}, explain=True).selection[0]
    assert (first["variant"], first["source"], first["chosen"]) == (winner, "hint", True)
    assert first["tuning"].items() >= tuning.items()

    store = TuningStore(device, tmp_path)
    assert store.problem is None
    store.record("another class", {})
    again = TuningStore(device, tmp_path)
    assert (again.problem, again.classes, again.hints) == (None, store.classes, store.hints)
    assert again.classes.keys() > stored["classes"].keys()


@pytest.mark.parametrize("folder", ["elsewhere", "checkout"])
def test_the_older_name_has_the_same_classes(tmp_path, folder):
    program = (
        "import clserve, service.client as old\n"
        "print(all(getattr(old, name) is getattr(clserve, name) for name in old.__all__), len(old.__all__) >= 7)"
    )
    assert printed("-c", program, folder=CHECKOUT if folder == "checkout" else tmp_path) == "True True\n"


def test_the_client_works_beside_a_user_s_own_service_py(server, tmp_path):
    (tmp_path / "service.py").write_text("raise SystemExit('The wrong module was imported.')")
    (tmp_path / "program.py").write_text(
        "from clserve import Client\n"
        f"for client in Client({server.url!r}), Client.local(cache_dir={os.fspath(tmp_path / 'cache')!r}):\n"
        "    print(client.primitive('one_hot', {'indices': [1]}, {'depth': 2})['output'].tolist())\n"
    )
    assert printed("program.py", folder=tmp_path) == "[[0.0, 1.0]]\n" * 2
