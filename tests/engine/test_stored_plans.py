"""A second start reads its plans and weights from disk, and gives the same answers."""

import json
import os
import shutil
import stat
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import onnx
import pytest

from clserve import Client, ServiceError, disk_cache
from clserve.compiler import network
from clserve.compiler.samples import network_steps, sample_steps
from clserve.disk_cache import DiskCache
from clserve.engine import compilation, plan_store
from clserve.kernels import INTERNAL, PRIMITIVES
from clserve.kernels.selector import Candidate
from clserve.kernels.variant import Variant
from clserve.plain_data import as_json, from_json
from clserve.plan import ANY_DEVICE
from tests.graph.test_varying_shapes import inputs_with, model_of, rows
from tests.models import building
from tests.models.building import Builder, photograph, saved

LOW = {"score_threshold": 0.01}


@pytest.fixture
def plans(tmp_path, monkeypatch):
    """A folder of this test's own, while the kernels stay shared."""
    folder = tmp_path / "plans"
    monkeypatch.setattr("clserve.engine.service.DiskCache", lambda _, limit: DiskCache(folder, limit))
    return folder


@pytest.fixture
def models(tmp_path):
    (folder := tmp_path / "models").mkdir()
    saved(building.yolo(), folder / "yolo.onnx")
    return folder


def opened(models, limit=2**30, **settings):
    return Client.local(models=models, max_plan_bytes=limit, **settings)


def predicted(models, image=None, params=LOW, name="yolo", **settings):
    with opened(models, **settings) as client:
        found = client.predict(name, photograph() if image is None else image, params).predictions
    assert found
    return found


@contextmanager
def without_a_compiler():
    refuse = {"side_effect": AssertionError("it planned")}
    with (
        patch.object(network.Translation, "of", **refuse),
        patch.object(compilation, "lower", **refuse),
        patch.object(compilation, "schedule", **refuse),
    ):
        yield


@pytest.mark.parametrize("precision", ["model", "float16"])
@pytest.mark.parametrize(
    ("model", "description"),
    [
        (building.yolo, ""),
        (lambda: building.yolo("side"), ""),
        (building.classifier, "params: {preset: imagenet}"),
        (building.detr, "head: detr_detect"),
    ],
)
def test_a_warm_start_neither_folds_nor_plans(plans, models, model, description, precision):
    saved(model(), models / "yolo.onnx")
    if description:
        (models / "yolo.yaml").write_text(description)
    expected = predicted(models, precision=precision)
    with without_a_compiler():
        assert predicted(models, precision=precision) == expected


def test_a_stored_plan_takes_other_photographs_and_thresholds(plans, models):
    requests = [(photograph(200, 77, 1), {"score_threshold": 0.3, "iou_threshold": 0.2}), (photograph(), LOW)]
    expected = [predicted(models, *each, limit=0) for each in requests]
    assert not plans.exists()
    predicted(models, *requests[1])
    with without_a_compiler(), opened(models) as client:
        assert [client.predict("yolo", *each).predictions for each in requests * 2] == expected * 2


def test_a_stored_plan_still_checks_indices(plans, models):
    build = Builder()
    gathered = build.Gather(build.normal(5, 3), build.input("rows", [2], "int64"))
    saved(build.model({"y": gathered}), models / "table.onnx")
    with opened(models) as client:
        client.model("table", {"rows": np.array([0, 4])})
    with without_a_compiler(), opened(models) as client, pytest.raises(ServiceError, match="at entry 1"):
        client.model("table", {"rows": np.array([0, 5])})


def test_a_stored_plan_has_counts_and_a_cut_network_is_planned_again(plans, models):
    made = {
        "uncut": model_of(lambda b, x, keep: b.Gather(rows(b, x, keep), [-2]), inputs_with(4)),
        "cut": model_of(lambda b, x, keep: b.Transpose(rows(b, x, keep)), inputs_with(4)),
    }
    for name, model in made.items():
        saved(model, models / f"{name}.onnx")
    for guard, name in (
        (nullcontext, "uncut"),
        (nullcontext, "cut"),
        (nullcontext, "cut"),
        (without_a_compiler, "uncut"),
    ):
        with guard(), opened(models / f"{name}.onnx") as client:
            building.assert_close(
                client.model(name, inputs_with(4)).outputs, building.answers(made[name], inputs_with(4))
            )
    with without_a_compiler(), opened(models / "uncut.onnx") as client, pytest.raises(ServiceError, match="outside"):
        client.model("uncut", inputs_with(1))


def damage(path, kind):
    content = path.read_bytes()
    if kind == "missing":
        path.unlink()
    elif kind == "swapped":
        shutil.copy(max(path.parent.iterdir(), key=lambda each: (each != path, each.name)), path)
    else:
        path.write_bytes(
            {"empty": b"", "cut": content[:-3], "flipped": content[:-2] + bytes([content[-2] ^ 1]) + content[-1:]}[kind]
        )


@pytest.mark.parametrize("kind", ["missing", "empty", "cut", "flipped", "swapped"])
@pytest.mark.parametrize("files", ["plans", "weights"])
def test_damage_is_repaired(plans, models, kind, files):
    expected = predicted(models)
    chosen = [path for path in plans.iterdir() if (b"[" in path.read_bytes()[4:50] and b"Spec" in path.read_bytes())]
    assert chosen
    for path in chosen if files == "plans" else set(plans.iterdir()) - {*chosen}:
        damage(path, kind)
    assert predicted(models) == expected
    with without_a_compiler():
        assert predicted(models) == expected


@pytest.mark.parametrize("is_external", [False, True])
def test_other_weights_under_the_same_name_get_a_plan_of_their_own(plans, models, is_external):
    def save(scale):
        build = Builder()
        model = build.model({"y": build.Mul(build.input("x", [4]), np.full(4, scale, np.float32))})
        (models / "weights.bin").unlink(missing_ok=True)
        onnx.save(model, models / "m.onnx", save_as_external_data=is_external, location="weights.bin", size_threshold=0)

    for scale in (2, 3, 2):
        save(scale)
        with opened(models) as client:
            assert client.model("m", {"x": np.ones(4, np.float32)})["y"].tolist() == [scale] * 4


def test_a_changed_description_head_or_precision_is_followed(plans, models, tmp_path):
    first = predicted(models)
    (models / "yolo.yaml").write_text("params: {letterbox: stretch}")
    assert first != (stretched := predicted(models)) == predicted(models, limit=0)
    assert stretched != predicted(models, precision="float16") == predicted(models, precision="float16", limit=0)
    (pipelines := tmp_path / "pipelines").mkdir()
    with opened(models) as client:
        head = client.pipelines()["yolo_detect"]["pipeline"]
    head["params"]["max_detections"] = 2
    (pipelines / "yolo_detect.json").write_bytes(json.dumps(head).encode())
    assert predicted(models, pipelines=pipelines) == stretched[:2] != stretched


def test_a_head_with_other_inputs_is_wired_again(plans, models, tmp_path):
    (pipelines := tmp_path / "pipelines").mkdir()
    with opened(models) as client:
        head = json.dumps(client.pipelines()["yolo_detect"]["pipeline"])
    (models / "yolo.yaml").write_text("head: mine")
    (pipelines / "mine.json").write_text(head)
    expected = predicted(models, pipelines=pipelines)
    (pipelines / "mine.json").write_text(head.replace('"head"', '"rows"'))
    assert predicted(models, pipelines=pipelines) == expected


def test_another_device_plans_again(plans, models):
    predicted(models)
    usual = plan_store.PlanStore.entry

    def on_another(store, key, source, device):
        return usual(store, key, source, replace(device, traits=device.traits._replace(compute_units=77)))

    with (
        patch.object(plan_store.PlanStore, "entry", on_another),
        without_a_compiler(),
        pytest.raises(AssertionError, match="it planned"),
    ):
        predicted(models)


def test_the_estimate_of_time_is_each_photographs_own(models):
    params, small, large = {"resize": "pillow_bicubic"}, photograph(), np.zeros((6000, 8000, 3), np.uint8)
    for images in (small, large, small), (large, small):
        with opened(models, 0) as client:
            client._backend._service.first.kernel_timeout = 0.002
            for image in images:
                with pytest.raises(ServiceError, match="could hold") if image is large else nullcontext():
                    client.predict("yolo", image, params)


def test_another_version_of_the_program_plans_again(plans, models, monkeypatch):
    predicted(models)
    monkeypatch.setattr(disk_cache, "_program_digest", lambda: "another")
    with without_a_compiler(), pytest.raises(AssertionError, match="it planned"):
        predicted(models)


def test_a_plan_follows_a_change_of_tuning(plans, models):
    expected = predicted(models)
    usual = Variant.default_tuning
    with (
        patch.object(Variant, "default_tuning", lambda *given: {**usual(*given), "unread": 1}),
        patch.object(compilation, "schedule", wraps=compilation.schedule) as scheduling,
    ):
        assert predicted(models) == expected
    assert scheduling.called


def test_a_folder_that_cannot_be_written_only_costs_time(plans, models):
    plans.write_text("A file is in its way.")
    assert predicted(models) == predicted(models, limit=0)


def test_the_folder_is_private_and_keeps_to_its_limit(tmp_path):
    cache = DiskCache(folder := tmp_path / "plans", 2**18)
    for number in range(40):
        cache.write(number, bytes(2**14))
        for path in folder.iterdir():
            os.utime(path, (then := path.stat().st_mtime - 1, then))
        assert cache.read(0) is not None
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 2**18
    assert cache.read(39) is not None
    assert cache.read(1) is None
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_every_operation_gives_the_same_launches_once_stored():
    primitives = (*PRIMITIVES.values(), *INTERNAL.values())
    for step in (*(step for each in primitives for step in sample_steps(each)), *network_steps()):
        text = as_json((step.operation, step.variants), plan_store._REFERRERS)
        operation, variants = from_json(text, plan_store._STATELESS)
        for own, read in zip(step.variants, variants, strict=True):
            if own.refusal(step.operation, ANY_DEVICE) is None:
                expected = Candidate.of(step.operation, own, ANY_DEVICE).dispatches
                assert Candidate.of(operation, read, ANY_DEVICE).dispatches == expected


@pytest.mark.parametrize("name", ["files:Path", "files:remove", "files:os", "engine.service:Service"])
def test_reading_builds_only_the_packages_records(name):
    with pytest.raises((TypeError, AttributeError)):
        from_json(b'{"%b": ["x"]}' % name.encode())
