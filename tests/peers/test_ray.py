"""The example for Ray Data, on a Ray of its own. It needs the extra `ray`."""

import importlib.util
import os
import signal
import sys

import numpy as np
import pytest
from PIL import Image

from clserve import Client
from tests.models import building

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def example(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # In spite of its name, this keeps Ray on loopback on Linux too.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray

    # Even without a dashboard or statistics, that process asks the clouds' metadata addresses where it is.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
    ray.init("local", num_cpus=4, include_dashboard=False, object_store_memory=200 << 20)
    spec = importlib.util.spec_from_file_location("ray_folder", "examples/ray_folder.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    yield module
    ray.shutdown()


def test_each_file_has_one_row_despite_bad_files_and_a_killed_worker(example, monkeypatch, tmp_path):
    from pyarrow import parquet

    model, folder, killed = (
        building.saved(building.yolo(), tmp_path / "yolo.onnx"),
        tmp_path / "in",
        tmp_path / "killed",
    )
    good = [folder / str(number % 3) / f"{number}.{'JPG' if number % 2 else 'png'}" for number in range(150)]
    for number, path in enumerate(good):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(building.photograph(48, 64, number)).save(path)
    bad = {
        folder / "text.jpg": b"no picture",
        folder / "cut.png": good[0].read_bytes()[:200],
        folder / "empty.jpg": b"",
    }
    for path, content in (bad | {folder / "notes.txt": b"passed over"}).items():
        path.write_bytes(content)

    class Dying(example.Predictor):
        def row(self, path, content):
            if path.endswith("/100.png") and not killed.exists():
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().row(path, content)

    monkeypatch.setattr(example, "Predictor", Dying)
    monkeypatch.setattr(sys, "argv", ["", str(model), str(folder), str(tmp_path / "out"), "--actors", "2"])
    example.main()

    assert killed.exists()
    rows = parquet.read_table(tmp_path / "out").to_pylist()
    assert sorted(each["path"] for each in rows) == sorted(map(str, [*good, *bad]))
    assert {each["path"] for each in rows if each["error"]} == set(map(str, bad))
    by_path = {each["path"]: each["predictions"] for each in rows}
    with Client.local(models=model) as client:
        for path, found in zip(good, client.predict_many("yolo", good), strict=True):
            scores = [[each["score"] for each in own] for own in (by_path[str(path)], found.predictions)]
            assert scores[0]
            np.testing.assert_allclose(*scores, atol=1e-4)
    with pytest.raises(ValueError, match="already exists"):
        example.main()
