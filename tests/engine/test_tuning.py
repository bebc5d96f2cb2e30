import json
from contextlib import closing

import pytest
from typer.testing import CliRunner

from clserve import Client
from clserve.cli import app
from clserve.engine.requests import NO_OPTIONS, Request
from clserve.engine.service import Service
from clserve.engine.tuner import Tuner
from clserve.engine.tuning_store import TuningStore
from clserve.kernels import PRIMITIVES
from clserve.kernels.measurements import Measurement, Measurements, shipped_defaults
from clserve.kernels.primitive import Workload
from clserve.kernels.selector import rank
from clserve.runtime import programs
from clserve.runtime.context import DeviceContext
from clserve.settings import Settings
from clserve.tensor import TensorSpec
from tests.kernels.test_selector import CPU, GPU, WORKLOADS, ranking_of
from tests.models.building import Builder, answers, assert_close, saved

ONE_HOT = PRIMITIVES["one_hot"]
WORKLOAD = Workload({"depth": 21}, {"indices": TensorSpec("int64", (20_000,))})
CLASS = "one-hot 4-byte shallow rows"


@pytest.fixture
def one_class(monkeypatch):
    monkeypatch.setattr("clserve.engine.tuner.PRIMITIVES", {"one_hot": ONE_HOT})
    monkeypatch.setattr(type(ONE_HOT), "workloads", lambda self, batch: iter([WORKLOAD]))


@pytest.mark.usefixtures("one_class")
def test_tune_stores_what_a_server_then_uses(tmp_path):
    def sources():
        with closing(Service(Settings(cache_dir=tmp_path))) as service:
            source, specs = (
                service.catalogue.primitives.find("one_hot").source,
                {"indices": TensorSpec("int32", (3, 50_000))},
            )
            compilation = service.accept(Request(source, {"depth": 19}, NO_OPTIONS, specs), 0).compilation
            return {each.source for each in compilation.rankings[0].candidates}, service.health()["tuning"]["classes"]

    assert "Measured 0 of 1" in CliRunner().invoke(app, ["tune", "--budget", "0", "--cache-dir", tmp_path]).output
    assert sources() == ({"default"}, 0)
    assert "Measured 1 of 1" in CliRunner().invoke(app, ["tune", "--cache-dir", tmp_path]).output
    assert sources() == ({"measured"}, 1)


@pytest.mark.usefixtures("one_class")
def test_a_wrong_kernel_is_never_timed(context, tmp_path, monkeypatch):
    source_of = programs.source_of

    def wrong_when_tuned(spec):
        return source_of(spec).replace("position, INDEX_TYPE)", "position, INDEX_TYPE) + 1")

    monkeypatch.setattr(programs, "source_of", wrong_when_tuned)
    tuner = Tuner(DeviceContext(context.device, tmp_path), TuningStore(context.device, tmp_path))
    assert tuner.tune(tuner.primitives_steps()[0]).winner == "general"
    assert list(tuner.store.classes[CLASS]) == ["general"]


def format_1(device):
    """As the first release wrote it. Never edit this: later formats get a function of their own."""
    return {
        "format": 1,
        "device": device.name,
        "driver": device.driver,
        "kernel_source": "af25158a91193bafd1d1d671f1d540d6875e18df320f35d4f54950eb2c96216e",
        "classes": {CLASS: {"rows": {"tuning": {"stage_bytes": 1024}, "bytes_per_ms": 2.5e7}}},
    }


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda text: text, None),
        (lambda text: "\ufeff" + text.replace(', "', ',\r\n"'), None),
        (lambda text: text[:-9], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: text.replace("25000000.0", "0"), "damaged"),
        (lambda text: text.replace('"format": 1', '"format": 3'), "format"),
        (lambda text: text.replace('"driver": "', '"driver": "older '), "another device"),
    ],
)
def test_a_store_opens_whole_or_is_reported(context, tmp_path, caplog, damage, problem):
    path = TuningStore(context.device, tmp_path).path
    path.parent.mkdir()
    path.write_text(damage(json.dumps(format_1(context.device))), encoding="utf-8")
    store = TuningStore(context.device, tmp_path)
    if problem:
        assert (store.classes, problem in store.problem, problem in caplog.text) == ({}, True, True)
    else:
        assert store.classes == {CLASS: {"rows": Measurement(tuning={"stage_bytes": 1024}, bytes_per_ms=2.5e7)}}
    store.record("other", {})
    assert TuningStore(context.device, tmp_path).classes == store.classes
    assert list(path.parent.iterdir()) == [path]


def test_an_entry_depends_on_its_own_kernel_alone(context, tmp_path):
    def measured(file, digest=None):
        return Measurement(tuning={}, bytes_per_ms=1e7, sources={file: digest or programs.source_digest(file)})

    entries = {
        "general": measured("one_hot/one_hot_runs.cl"),
        "rows": measured("one_hot/one_hot_rows.cl", "of an earlier release"),
        "vector": measured("../no such.cl", "0"),
    }
    TuningStore(context.device, tmp_path).record(CLASS, entries)
    store = TuningStore(context.device, tmp_path)
    assert (store.problem, store.hints) == (None, {(CLASS, "rows"), (CLASS, "vector")})
    assert not store.is_current(CLASS)


def test_measurements_come_before_defaults_and_defaults_before_estimates():
    step = ranking_of(*WORKLOADS[0], GPU).step

    def winning(name, **tuning):
        rates = {"vector": Measurement(tuning={}, bytes_per_ms=1e9), name: Measurement(tuning=tuning, bytes_per_ms=2e9)}
        return {step.operation.shape_class: rates}

    def first(measured, defaults):
        candidate = rank(step, GPU, Measurements(measured, defaults)).candidates[0]
        return candidate.source, candidate.variant.name, candidate.kernels[0].group_size

    assert first({}, {}) == ("estimate", "vector", 256)
    assert first({}, winning("gather", group_size=128)) == ("default", "gather", 128)
    assert first(winning("gather", group_size=512), winning("general")) == ("measured", "gather", 512)
    # Values that no tuning run could have chosen never reach a compiler.
    assert first(winning("gather", group_size=7), {}) == ("measured", "vector", 256)
    assert first(winning("gather", unheard_of=1), {}) == ("measured", "vector", 256)


@pytest.mark.parametrize("device", [CPU, GPU], ids=["cpu", "gpu"])
def test_the_shipped_defaults_fit_today_s_classes_and_variants(device):
    classes = set()
    for name, primitive in PRIMITIVES.items():
        for params, specs in primitive.workloads(8 if device is GPU else 1):
            ranking = ranking_of(name, params, specs, device)
            # A variant that was never measured ranks last, however good it is. The tuner takes a class's first case.
            is_tuned_case = (shape_class := ranking.step.operation.shape_class) not in classes
            assert {each.source for each in ranking.candidates[: None if is_tuned_case else 1]} == {"default"}, (
                shape_class
            )
            classes.add(shape_class)
    assert classes == shipped_defaults(device.kind).keys()


def test_tune_measures_a_models_layers_once_and_they_are_then_used(tmp_path):
    build = Builder()
    images = build.conv(build.input("images", [1, 16, 24, 24]), 16, 32, 5)
    model = build.model({"y": build.conv(build.Relu(build.conv(build.Relu(images), 32, 32, 5)), 32, 32, 5)})
    path, inputs = saved(model, tmp_path / "small.onnx"), {"images": build.normal(1, 16, 24, 24)}
    outputs = [
        CliRunner().invoke(app, ["tune", str(path), "--cache-dir", tmp_path, "--budget", budget]).output
        for budget in ("0", "600", "600")
    ]
    assert ["Measured 0 of 2" in outputs[0], "Measured 2 of 2" in outputs[1], "already" in outputs[2]] == [True] * 3
    with Client.local(models=path, cache_dir=tmp_path) as client:
        result = client.model("small", inputs, explain=True)
    assert [each["source"] for each in result.selection if each["variant"] == "specialised"] == ["measured"] * 3
    assert_close(result.outputs, answers(model, inputs))
