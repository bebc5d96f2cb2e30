"""Folders of models as people have them, with bad files in them, and as they change under a server."""

import json
import os
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from clserve import Client, ServiceError, SetupError
from clserve.engine import model_manager
from clserve.engine.service import Service
from clserve.models.files import ModelFiles, stamp_of
from clserve.models.model import ModelParts
from clserve.settings import Settings
from tests.cameras.test_frigate import refusal
from tests.models import building
from tests.models.test_changing import ONES, scaling, single
from tests.serving import running_server, wait_until


def write(folder, files):
    """A number is a model with that gain."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(scaling(content).SerializeToString() if isinstance(content, int) else content)
    return folder


def gain(client, name):
    return client.model(name, ONES)["y"][0, 0] ** 0.5


@pytest.mark.parametrize(
    ("given", "files", "expected"),
    [
        (
            ".",
            ["a/model.onnx", "b/model.onnx", "c/best.onnx", "d.onnx", ".e/model.onnx"],
            {"a": 0, "b": 1, "c": 2, "d": 3},
        ),
        (".", ["a/onnx/model_fp16.onnx", "a/onnx/model.onnx", "b/onnx/model.onnx"], {"a": 1, "b": 2}),
        (".", ["a/2/model.onnx", "a/10/model.onnx", "a/11/notes", "b/1/model.onnx/model.onnx"], {"a": 1, "b": 3}),
        (".", ["a/lines.onnx", "a/reader.onnx", "b/reader.onnx"], {"a-lines": 0, "a-reader": 1, "b": 2}),
        (".", ["a/text_model.onnx", "a/vision_model.onnx"], {"a-text_model": 0, "a-vision_model": 1}),
        (".", ["a/model.onnx", "a.onnx", "nms.onnx"], {"a": 1}),
        ("clone", ["clone/onnx/model.onnx"], {"clone": 0}),
        ("yolo", ["yolo/1/model.onnx", "yolo/2/model.onnx"], {"yolo": 1}),
        ("all", ["all/onnx/a.onnx", "all/b/model.onnx"], {"all": 0, "b": 1}),
        ("all", ["all/1/model.onnx", "all/2/model.onnx", "all/b/model.onnx"], {"all": 1, "b": 2}),
        ("alone", ["alone/model.onnx", "alone/model_fp16.onnx"], {"model": 0, "model_fp16": 1}),
    ],
)
def test_names(tmp_path, given, files, expected):
    named = ModelFiles([str(write(tmp_path, dict.fromkeys(files, b"")) / given)], ["nms"]).named()
    assert {name: file.path for name, file in named.items()} == {
        name: tmp_path / files[each] for name, each in expected.items()
    }


@pytest.mark.parametrize("place", ["model.onnx", "onnx/model.onnx", "1/model.onnx"])
def test_a_subfolders_configuration_is_its_models(tmp_path, place):
    files = {f"{name}/{place}": building.classifier().SerializeToString() for name in "ab"}
    named = ModelFiles([str(write(tmp_path, files | {"a/labels.txt": b"cat", "labels.txt": b"dog"}))]).named()
    assert [each.folders for each in named.values()] == [[tmp_path / "a"], []]


def test_a_chain_in_a_subfolder_goes_to_the_file_beside_it(tmp_path):
    files = {"a/lines.onnx": 1, "a/reader.onnx": 2, "reader.onnx": 3, "a/lines.yaml": b"then: reader.onnx"}
    assert (
        ModelParts.read(ModelFiles([str(write(tmp_path, files))]).named()["a-lines"]).description.then.name
        == "a-reader"
    )


def test_a_model_that_is_too_deep_or_cannot_be_listed_is_named(tmp_path, monkeypatch, caplog):
    files = ["a/1/model.onnx", "a/2/model.onnx", "runs/train/weights/best.onnx", "locked/b.onnx", "lost+found/c"]
    write(tmp_path, dict.fromkeys(files, b""))
    listed = Path.iterdir

    def list_unless_locked(folder):
        if folder.name in ("locked", "lost+found"):
            raise PermissionError
        return listed(folder)

    monkeypatch.setattr(Path, "iterdir", list_unless_locked)
    ModelFiles([str(tmp_path)]).warn_of_deep_files()
    assert caplog.messages == [
        f"The folder {tmp_path / 'locked'} cannot be read, so no model in it is served.",
        f"{tmp_path / files[2]} is not served, since it lies too deep. Give its folder to --models.",
    ]


@pytest.mark.parametrize(("model", "data"), [("a.onnx", "a.data"), ("a/model.onnx", "a/weights.bin")])
def test_changed_external_data_changes_only_its_own_model(tmp_path, model, data):
    files = ModelFiles([str(write(tmp_path, {model: b"", data: b"old", "b.onnx": b""}))]).named()
    before = {name: stamp_of(file) for name, file in files.items()}
    write(tmp_path, {data: b"newer"})
    assert [name for name, file in files.items() if stamp_of(file) != before[name]] == ["a"]


BAD = {
    "cut.onnx": scaling(2).SerializeToString()[:-999],
    "operator.onnx": single(lambda b, x: b.Hardmax(x)),
    "described/model.onnx": 2,
    "described/model.yaml": b"head: [",
    "large.onnx": single(lambda b, x: b.ReduceSum(b.Exp(b.Tile(x, [2**16, 1])), [0])),
}


def test_a_bad_file_spoils_only_itself_and_changes_are_picked_up(tmp_path):
    write(tmp_path, {"good.onnx": 2, "triton/1/model.onnx": 3, **BAD})
    with (
        running_server("--models", tmp_path, "--max-model-bytes", "4MiB") as server,
        Client(server.url, retries=0) as client,
    ):

        def failed():
            return {name: each["error"] for name, each in client.models().items() if each["state"] == "failed"}

        assert (gain(client, "good"), server.http.get("/health/ready").status_code) == (2, 200)
        assert (errors := failed()).keys() == {"cut", "operator", "described", "large"}
        assert ("Hardmax" in errors["operator"], str(tmp_path) in json.dumps(errors)) == (True, False)
        assert {each["name"]: each["error"] for each in client.health()["models"]["failed"]} == errors
        assert 'clserve_model_failed{model="cut"} 1' in server.http.get("/metrics").text
        with pytest.raises(ServiceError, match="cut short"):
            gain(client, "cut")

        write(tmp_path, {"good.onnx": 4, "triton/2/model.onnx": 5, "cut.onnx": 6, "new/model.onnx": 7})
        write(tmp_path, {"described/model.yaml": b""})
        (tmp_path / "operator.onnx").unlink()
        wait_until(lambda: failed().keys() == {"large"} and "new" in client.models())
        expected = {"good": 4, "triton": 5, "cut": 6, "new": 7, "described": 2}
        wait_until(lambda: {name: gain(client, name) for name in expected} == expected)

        write(tmp_path, {"good.onnx": b"half a file"})
        wait_until(lambda: "The changed model 'good' is not served" in server.log.read_text())
        assert gain(client, "good") == 4
        # As when a backup is put back, with its old time and the same size.
        times = (tmp_path / "cut.onnx").stat()
        os.utime(write(tmp_path, {"cut.onnx": 8}) / "cut.onnx", ns=(times.st_atime_ns, times.st_mtime_ns))
        wait_until(lambda: gain(client, "cut") == 8)


def test_what_stops_start_up(tmp_path):
    write(
        tmp_path, {"bad/cut.onnx": b"?", "bad/operator.onnx": BAD["operator.onnx"], "empty/notes": b"", "good.onnx": 2}
    )
    assert "has no .onnx file" in refusal("--models", tmp_path / "empty")
    with pytest.raises(SetupError, match="has no model that can be used"):
        Client.local(models=[tmp_path / "bad", tmp_path / "good.onnx"])
    with pytest.raises(SetupError, match=r"cut\.onnx cannot be used"):
        Client.local(models=[tmp_path, tmp_path / "bad/cut.onnx"])


def test_a_server_is_not_ready_while_none_of_its_models_can_be_used(tmp_path):
    with running_server("--models", write(tmp_path, {"a.onnx": b"?"}), "--load", "on-demand") as server:
        assert (
            server.http.post("/v1/models/a", json={}).status_code == server.http.get("/health/ready").status_code == 503
        )
        write(tmp_path, {"a.onnx": 2})
        wait_until(lambda: server.http.get("/health/ready").status_code == 200)


def test_models_that_do_not_fit_together_take_turns(tmp_path):
    write(tmp_path, {f"{name}.onnx": single(lambda b, x: b.MatMul(x, np.full((64, 2000), 2.0))) for name in "abc"})
    with Client.local(models=tmp_path, max_model_bytes=1_200_000) as client:
        assert [each["state"] for each in client.models().values()] == ["ready", "ready", "unloaded"]
        assert [client.model(name, ONES)["y"][0, 0] for name in "cabc"] == [128] * 4
        assert client.health()["models"]["bytes"] <= 1_200_000


def test_a_server_that_is_short_of_memory_unloads_what_has_long_been_idle(tmp_path, monkeypatch):
    settings = Settings(models=[str(write(tmp_path, {"idle.onnx": 2, "busy.onnx": 3}))])
    with closing(Service(settings, is_server=True)) as service:
        service.warm_up()
        busy, idle = service.catalogue.models.entries.values()
        idle.last_used -= 3600
        service.models._relieve_memory()
        assert idle.state == "ready"
        monkeypatch.setattr(model_manager, "free_bytes", lambda: 0)
        wait_until(lambda: idle.state == "unloaded")
        service.models._relieve_memory()
        assert busy.state == "ready"


def test_a_description_is_parsed_again_only_once_it_has_changed(tmp_path, monkeypatch):
    write(tmp_path, {"a.onnx": b"", "b.onnx": b"", "a.yaml": b"labels: [cat]", "names.txt": b"dog"})
    files = ModelFiles([str(tmp_path / "a.onnx")])

    def look():
        return {name: [path.name for path, *_ in stamp_of(file)] for name, file in files.named().items()}

    assert look() == {"a": ["a.onnx", "a.yaml"]}
    with monkeypatch.context() as patches:
        patches.setattr("clserve.models.description.read_document", None)
        assert look() == {"a": ["a.onnx", "a.yaml"]}
    write(tmp_path, {"a.yaml": b"labels: names.txt\nthen: b"})
    assert look() == {"a": ["a.onnx", "a.yaml", "names.txt"], "b": ["b.onnx"]}
