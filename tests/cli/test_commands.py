import json
import os
import subprocess

import pytest
from numpy.random import default_rng
from typer.testing import CliRunner

from clserve.cli import app
from clserve.kernels import INTERNAL, PRIMITIVES
from clserve.kernels.network.table import NETWORK_OPERATIONS
from clserve.runtime import programs
from clserve.settings import Settings
from tests.serving import COMMAND, running_server


def clserve(*arguments, **variables):
    command = [*COMMAND, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables, timeout=600)


def test_devices_marks_the_chosen_one(context):
    (chosen,) = [line for line in clserve("devices").stdout.splitlines() if line.startswith("*")]
    assert str(context.device) in chosen


@pytest.mark.parametrize(
    ("arguments", "variables", "words"),
    [
        (["serve", "--port", "0", "--device", "no such"], {}, "No OpenCL device matches 'no such'"),
        (["serve", "--port", "0", "--pipelines", "no such"], {}, "folder cannot be read"),
        (["serve", "--port", "http"], {}, "--port is 'http'"),
        (["serve"], {"CLSERVE_MAX_JSON_BYTES": "lots"}, "CLSERVE_MAX_JSON_BYTES is 'lots'"),
        (["devices"], {"POCL_DEVICES": "none", "CUDA_VISIBLE_DEVICES": ""}, "apt-get install pocl-opencl-icd"),
    ],
)
def test_failures_say_what_to_change(arguments, variables, words):
    finished = clserve(*arguments, **variables)
    assert finished.returncode == 1
    assert words in finished.stderr
    assert "Traceback" not in finished.stderr


def test_a_port_in_use(server):
    finished = clserve("serve", "--port", server.url.rpartition(":")[2])
    assert (finished.returncode, "Cannot listen" in finished.stderr) == (1, True)


def test_an_unwritable_cache_folder_is_replaced(tmp_path):
    (tmp_path / "file").touch()
    finished = clserve("devices", "--cache-dir", str(tmp_path / "file" / "cache"), TMPDIR=str(tmp_path))
    assert (finished.returncode, "cannot be written" in finished.stderr) == (0, True)


@pytest.mark.parametrize("ready", [True, False])
def test_sigterm_ends_the_server_cleanly(ready):
    with running_server(command=COMMAND, ready=ready) as server:
        server.process.terminate()
        assert server.process.wait(60) == 0
        assert "Traceback" not in server.log.read_text()


def test_doctor_passes_every_variant_that_the_device_might_get(context, tmp_path):
    finished = clserve("doctor", "--report", str(tmp_path / "report.json"), COLUMNS="200")
    assert finished.returncode == 0, finished.stderr
    assert json.loads((tmp_path / "report.json").read_text())["speeds"]["operations"] > 0
    rows = [[cell.strip() for cell in line.split("│")[1:-1]] for line in finished.stdout.splitlines() if "│" in line]
    results = {(operation, variant): result for operation, variant, *_, result in rows}
    families = {
        name: each.variants for name, each in (PRIMITIVES | INTERNAL).items() if any(each.samples(default_rng()))
    }
    families |= {name: variants for name, (_, variants) in NETWORK_OPERATIONS.items()}
    variants = {(name, each.name): each for name, family in families.items() for each in family}
    assert results.keys() == variants.keys()
    for row, variant in variants.items():
        is_due = variant.general or context.device.traits.kind in variant.made_for
        assert results[row] in ("passed" if is_due else "only with --full", "does not apply"), row


def test_doctor_fails_on_a_miscompiled_kernel(context, monkeypatch):
    source_of = programs.source_of
    monkeypatch.setattr(programs, "source_of", lambda spec: source_of(spec).replace("? (int)index :", "? 0 :"))
    monkeypatch.setattr("clserve.engine.doctor.PRIMITIVES", {"one_hot": PRIMITIVES["one_hot"]})
    monkeypatch.setattr("clserve.engine.doctor.INTERNAL", {})
    monkeypatch.setattr("clserve.engine.doctor.NETWORK_OPERATIONS", {})
    result = CliRunner().invoke(app, ["doctor"])
    (general,) = (line for line in result.output.splitlines() if " general " in line)
    assert (result.exit_code, "FAILED" in general) == (1, True)
    # On a GPU, another variant passes in spite of this fault.
    assert context.device.kind == "gpu" or "passed" not in result.output


@pytest.mark.parametrize(("text", "size"), [("2Gi", 2**31), (" 1.5 gb", 15 * 10**8), ("512MiB", 2**29), ("99", 99)])
def test_sizes_as_people_type_them(text, size):
    assert Settings(memory_budget=text).memory_budget == size


@pytest.mark.parametrize(
    ("flag", "text", "words"),
    [
        ("--memory-budget", "1,5GiB", "like 512MiB"),
        ("--max-store-bytes", "1.5", "like 512MiB"),
        ("--shared-memory", "false", "a pattern"),
        ("--shared-memory", "/a*,/b*", "repeats"),
        ("--drain-delay", "30", "--grace-period is '25'"),
        ("--otlp-endpoint", "localhost:4318", "such as http://"),
        ("--allow-origin", "example.com", "like https://"),
    ],
)
def test_a_setting_that_would_be_misread_is_refused(flag, text, words):
    result = CliRunner().invoke(app, ["serve", "--port", "0", "--device", "none such", flag, text])
    assert (result.exit_code, words in result.output) == (1, True), result.output
