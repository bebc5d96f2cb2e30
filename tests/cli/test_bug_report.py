"""The report of `benchmark --json` and `doctor --report`."""

import json
from importlib import import_module
from pathlib import Path

import pytest
from typer.testing import CliRunner

from clserve.cli import app
from clserve.cli.bug_report import anonymous, layer_facts
from clserve.cli.profiles import Profile
from clserve.engine.doctor import Finding
from tests.models import building


@pytest.fixture(autouse=True)
def someone(monkeypatch):
    monkeypatch.setattr("platform.node", lambda: "attic.example.org")
    monkeypatch.setattr("getpass.getuser", lambda: "marguerite")
    monkeypatch.setattr("platform.platform", lambda: "Linux-6.1.0-attic-x86_64")
    monkeypatch.setenv("RUSTICL_SOMEWHERE", "/srv/two words/vendors")
    monkeypatch.setenv("RUSTICL_SOMETHING", "radeonsi")


def test_both_commands_describe_the_machine_alike_and_name_nobody(context, tmp_path, monkeypatch):
    monkeypatch.setattr(import_module("clserve.cli.benchmark"), "_MOST_WARMING_SECONDS", 0)
    fault = f'convolution_tiles(): {context.cache_folder}/a.cl:3: error in "/opt/private/b.h", for marguerite'
    finding = Finding("convolution", "general", True, 1, 0.1, [fault])
    monkeypatch.setattr(import_module("clserve.cli.doctor"), "examine", lambda *_: [finding])
    model = building.yolo()
    for number, node in enumerate(model.graph.node):
        node.name = f"private_{number}"
    path = building.saved(model, tmp_path / "private.onnx")
    timed = CliRunner().invoke(app, ["benchmark", str(path), "--seconds", "0.1", "--json"], catch_exceptions=False)
    CliRunner().invoke(app, ["doctor", "--report", str(tmp_path / "report.json")], catch_exceptions=False)
    report, checked = json.loads(timed.stdout)["report"], json.loads((tmp_path / "report.json").read_text())

    for key in ("versions", "system", "variables", "devices", "advice", "device", "passed_over"):
        assert report[key] == checked[key]
    for word in ("private", "marguerite", "attic", "words", str(tmp_path), str(context.cache_folder)):
        assert word not in json.dumps([report, checked])
    assert checked["results"][0]["faults"] == ['convolution_tiles(): <path> error in "<path>", for <name>']
    assert (report["variables"]["RUSTICL_SOMETHING"], report["set_aside"]) == ("radeonsi", [])
    assert report["speeds"]["operations"] > 0
    assert {"has_sub_groups", "extensions"} <= report["devices"][0].keys()
    times = [each["ms"] for each in report["slowest_layers"]]
    assert (len(times), times) == (10, sorted(times, reverse=True))
    assert any(each["shape_class"].startswith("convolution 3x3") for each in report["slowest_layers"])
    assert sum(each["layers"] for each in report["serving"]) > 10
    assert "tensor_cores" in {each["variant"] for each in report["not_serving"]}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("in /home/Jo Doe/cache/pocl/x.so, at once", "in <path>, at once"),
        (r"error:C:\Users\jo\x.cl and \\nas\jo and ~/x", "error:<path> and <path> and <path>"),
        ("attic.example.org, or attic, but not lattice", "<name>, or <name>, but not lattice"),
        ("network/pool.cl takes 1/2 of /dev/dri/renderD128", "network/pool.cl takes 1/2 of /dev/dri/renderD128"),
    ],
)
def test_messages_lose_paths_and_names(given, expected):
    facts = {"set_aside": [{"reason": given}], "device": "attic"}
    assert anonymous(facts, Path("/home/Jo Doe/cache")) == {"set_aside": [{"reason": expected}], "device": "attic"}


def test_a_layer_of_several_launches_is_timed_as_one():
    launches = [{"kernel": name, "ms": ms} for name, ms in (("pool", 2), ("in", 1), ("product", 1), ("out", 1))]
    selection = [{"launch": first, "chosen": True, "variant": "general"} for first in (0, 1)]
    slowest = layer_facts(Profile("", launches, selection))["slowest_layers"]
    assert [(each["kernels"], each["ms"]) for each in slowest] == [(["in", "product", "out"], 3), (["pool"], 2)]
