"""--config."""

import pytest
import typer
from typer.testing import CliRunner

from clserve.cli.options import with_settings
from clserve.settings import DeviceSettings, Settings


@pytest.fixture
def read(tmp_path):
    def settings_of(text, *flags, kind=Settings, **variables):
        (path := tmp_path / "clserve.yaml").write_bytes(text.encode())
        app, found = typer.Typer(), []
        app.command()(with_settings(kind)(lambda settings: found.append(settings)))
        result = CliRunner().invoke(app, flags, env={"CLSERVE_CONFIG": str(path), **variables}, catch_exceptions=False)
        return found[0] if found else result.stderr

    return settings_of


def test_a_flag_wins_over_a_variable_and_that_over_the_file(read):
    text = "port: 1\nmax-jobs: 1\nmax_queue: 1\n"
    found = read(text, "--port", "3", CLSERVE_PORT="2", CLSERVE_MAX_JOBS="2")
    assert (found.port, found.max_jobs, found.max_queue) == (3, 2, 1)


def test_values_as_people_write_them(read, tmp_path):
    lines = (
        "\ufeff--api-key: [0123, 1e3]",
        "allow-model-upload: yes",
        "memory-budget: 2Gi",
        "zmq:",
        "load: on-demand  # later",
    )
    found = read("\r\n".join([*lines, "models: [a.onnx, /b, 'hf://c/d/e.onnx']", "model-store: store"]))
    assert (found.api_key, found.allow_model_upload, found.memory_budget, found.zmq) == (
        ("0123", "1e3"),
        True,
        2**31,
        None,
    )
    assert (found.models, found.model_store) == (
        (str(tmp_path / "a.onnx"), "/b", "hf://c/d/e.onnx"),
        tmp_path / "store",
    )


def test_one_file_serves_every_command(read):
    assert read("port: 1\nlog-level: debug", kind=DeviceSettings).log_level == "debug"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("prot: 1", "did you mean 'port'"),
        ("port: many", "clserve.yaml, port is 'many'"),
        ("api-key:", "api-key is empty"),
        ("api-key: []", "api-key is empty"),
        ("max-jobs: 1\nmax_jobs: 2", "given once"),
        ("port: {a: 1}", "a value or a list"),
        ("- port", "a line such as"),
        ("port: 1\napi-key: 'secret", "not valid YAML"),
    ],
)
def test_a_bad_file_is_refused(read, text, cause):
    assert cause in (message := read(text))
    assert "secret" not in message


def test_a_last_comma_does_not_serve_the_files_own_folder(read, tmp_path):
    assert read("models: a.onnx, b.onnx,").models == (str(tmp_path / "a.onnx"), str(tmp_path / "b.onnx"))
