"""The files that release ca05543 read or wrote still work."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

from clserve import Client
from clserve.engine.tuning_store import TuningStore

RELEASE = Path(__file__).with_name("ca05543")
BOXES = np.float32([[0, 0, 9, 9], [1, 1, 9, 9], [20, 20, 30, 30], [21, 20, 30, 30]])


@pytest.mark.parametrize(
    ("inputs", "params", "rows", "marks"),
    [
        ({}, {}, [1, 2], [[1, 0, 0], [0, 1, 0]]),
        ({}, {"overlap": 0.95}, [1, 0, 2, 3], [[1, 0, 0], [0, 0, 1], [0, 1, 0], [0, 1, 0]]),
        ({}, {"least": 0.5, "depth": 4}, [1], [[1, 0, 0, 0]]),
        ({"classes": [0, 1, 0, 0]}, {}, [1, 0, 2], [[1, 0, 0], [0, 0, 1], [0, 1, 0]]),
    ],
)
def test_its_pipeline_file_gives_what_it_gave(inputs, params, rows, marks):
    with Client.local(pipelines=RELEASE / "pipelines") as client:
        found = client.pipeline("crowd", {"boxes": BOXES, "scores": [0.8, 0.9, 0.3, 0.2]} | inputs, params)
    np.testing.assert_array_equal(found["boxes"], BOXES[rows].astype(np.float16), strict=True)
    np.testing.assert_array_equal(found["marks"], np.uint8(marks), strict=True)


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
