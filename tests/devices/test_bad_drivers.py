"""Drivers that crash, hang, give wrong answers or are missing."""

import json
import pickle
from contextlib import closing
from dataclasses import replace
from importlib import import_module
from unittest.mock import Mock

import pyopencl as cl
import pytest
from typer.testing import CliRunner

from clserve.cli import app
from clserve.engine.device_setup import open_context
from clserve.engine.service import Service
from clserve.errors import SetupError
from clserve.runtime import programs
from clserve.runtime.builder import Builder
from clserve.runtime.check_process import BACKGROUND, URGENT, YIELDING, CheckProcesses
from clserve.runtime.checks import Check, Verdict
from clserve.runtime.context import DeviceContext
from clserve.runtime.disk import discard_kernel
from clserve.runtime.missing_drivers import missing_drivers
from clserve.settings import DeviceSettings, ServiceSettings
from tests.devices.stand_ins import MALI
from tests.models import building
from tests.runtime.test_building import COPY, written_kernel

ENDLESS = "while (*(volatile __global uchar *)source) target[0]++;"
NVIDIA = "NVIDIA CUDA 580"


def test_a_check_that_hangs_costs_one_kernel(cpu, tmp_path, monkeypatch):
    (tmp_path / "good").mkdir()
    good = written_kernel(tmp_path / "good", COPY)
    Builder(cpu).build(good)
    monkeypatch.setattr("clserve.runtime.check_process.SECONDS_FOR_EACH", 10)
    endless = written_kernel(tmp_path, ENDLESS)
    hung, passed = Builder(cpu).check(endless | good).values()
    assert (hung.fault, passed.fault) == ("it did not end within 10 s", None)


def test_a_slow_check_in_the_background_is_tried_again_at_full_priority(context, tmp_path, monkeypatch):
    outcomes = [TimeoutError, Verdict()]
    monkeypatch.setattr("clserve.runtime.check_process._next_verdict", Mock(side_effect=outcomes))
    assert list(Builder(context).check(written_kernel(tmp_path, COPY), BACKGROUND).values()) == [Verdict()]


def test_a_hung_check_ends_by_itself_if_its_parent_does_not_end_it(context, tmp_path, monkeypatch):
    monkeypatch.setattr("clserve.runtime.check_process.SECONDS_FOR_EACH", -2)
    monkeypatch.setattr("clserve.runtime.check_process._next_verdict", lambda _, output: pickle.load(output))
    monkeypatch.setattr("clserve.runtime.check_process._kill", lambda _: None)
    ((spec, make),) = written_kernel(tmp_path, ENDLESS).items()
    check = Check(spec, make(spec), {spec: programs.source_of(spec)})
    (verdict,) = CheckProcesses(context.device, context.cache_folder).run([check], 0)
    assert "exit status 1" in verdict.fault


def test_a_kernel_is_held_to_the_devices_local_memory(context, tmp_path, monkeypatch):
    monkeypatch.setattr("clserve.runtime.devices.Device.reports_kernel_limits", True)
    small = DeviceContext(replace(context.device, traits=MALI), context.cache_folder)
    body = "volatile __local uchar room[20000]; room[source[0]] = 1; target[0] = room[source[1]];"
    (build,) = Builder(small).build(written_kernel(tmp_path, body))
    assert "bytes of local memory, and the device has 16384" in build.verdict.fault


def with_driver(context, driver, **others):
    return DeviceContext(replace(context.device, driver=driver, **others), context.cache_folder)


def copies(folder, *bodies):
    wanted = {}
    for number, body in enumerate(bodies):
        (own := folder / str(number)).mkdir()
        wanted |= written_kernel(own, body)
    return wanted


@pytest.mark.parametrize(("driver", "serves"), [(NVIDIA, True), ("Oclgrind", False)])
def test_only_nvidia_s_figures_for_a_kernel_are_not_believed(context, tmp_path, monkeypatch, driver, serves):
    monkeypatch.setattr("pyopencl.Kernel.get_work_group_info", lambda *_: 2**30)
    (verdict,) = Builder(with_driver(context, driver)).check(written_kernel(tmp_path, COPY)).values()
    assert (verdict.fault is None, verdict.is_over_limits) == (serves, not serves)


@pytest.mark.parametrize(
    ("is_for_server", "priority", "apart"),
    [(True, URGENT, True), (True, YIELDING, True), (False, BACKGROUND, True), (False, URGENT, False)],
)
def test_nvidia_s_compiler_runs_apart_whenever_requests_may_be_running(
    context, tmp_path, monkeypatch, is_for_server, priority, apart
):
    monkeypatch.setattr(CheckProcesses, "run", lambda *_: [Verdict("it ran apart", True)])
    builder = Builder(with_driver(context, NVIDIA), is_for_server=is_for_server)
    (verdict,) = builder.check(written_kernel(tmp_path, COPY), priority).values()
    assert verdict.fault == ("it ran apart" if apart else None)


def test_nvidia_s_figures_count_once_a_launch_has_failed(context, tmp_path, monkeypatch):
    monkeypatch.setattr("pyopencl.Kernel.get_work_group_info", lambda *_: 0)
    monkeypatch.setattr(
        "clserve.runtime.run._enqueue", lambda queue, kernel, *_: cl.enqueue_nd_range_kernel(queue, kernel, (3,), (2,))
    )
    (verdict,) = Builder(with_driver(context, NVIDIA)).check(written_kernel(tmp_path, COPY)).values()
    assert verdict.is_over_limits


@pytest.mark.parametrize(("gibibytes", "children"), [(2, 1), (8, 2), (80, 4)])
def test_a_small_nvidia_gpu_gets_fewer_children(context, tmp_path, monkeypatch, gibibytes, children):
    monkeypatch.setattr("clserve.runtime.builder.usable_cores", lambda: 16)
    monkeypatch.setattr(CheckProcesses, "run", run := Mock(side_effect=lambda checks, _: [Verdict()] * len(checks)))
    traits = context.device.traits._replace(compute_units=16)
    gpu = with_driver(context, NVIDIA, traits=traits, memory_bytes=gibibytes * 2**30)
    Builder(gpu, is_for_server=True).check(copies(tmp_path, *[COPY] * 5))
    assert run.call_count == children


@pytest.mark.parametrize(
    "fault",
    [
        "cl.get_platforms = list",
        "cl.Device.name = 'Another device'",
        "cl.Context = lambda devices, real=cl.Context: real([])",
        "cl.Buffer = type('Full', (), {'__init__': Mock(side_effect=MemoryError)})",
    ],
)
def test_what_a_child_cannot_check_on_nvidia_is_checked_in_the_server(context, tmp_path, monkeypatch, caplog, fault):
    started = tmp_path / "started"
    preamble = f"import pyopencl as cl\nfrom unittest.mock import Mock\nopen({str(started)!r}, 'a').write('x')\n"
    (tmp_path / "sitecustomize.py").write_text(preamble + fault)
    monkeypatch.syspath_prepend(tmp_path)
    builder = Builder(with_driver(context, NVIDIA, memory_bytes=2**31), is_for_server=True)
    good, wrong = builder.check(copies(tmp_path, COPY, COPY.replace("4", "3"))).values()
    assert (good.fault, "differ" in wrong.fault, started.read_text()) == (None, True, "x")
    assert "while 2 kernels are checked in this process" in caplog.text


@pytest.mark.parametrize("is_server", [True, False])
def test_a_server_s_own_builds_run_apart_on_nvidia(context, monkeypatch, tmp_path, is_server):
    monkeypatch.setattr("clserve.engine.service.open_contexts", lambda *_: ([with_driver(context, NVIDIA)], {}))
    monkeypatch.setattr(CheckProcesses, "run", lambda *_: [Verdict("it ran apart", True)])
    monkeypatch.setattr("clserve.runtime.checks.Passes.has", lambda *_: False)
    with closing(Service(ServiceSettings(), is_server)) as service:
        (built,) = service.first.cache.demand(written_kernel(tmp_path, COPY))
        assert (built.result() is None) == is_server


def test_passes_go_with_nvidia_s_cache(tmp_path):
    (passed := tmp_path / "passed" / "digest").parent.mkdir()
    passed.touch()
    discard_kernel(tmp_path, "absent")
    assert passed.exists()
    (tmp_path / "nvidia" / "a").mkdir(parents=True)
    discard_kernel(tmp_path, "absent")
    assert not [*tmp_path.glob("*/*")]


def test_auto_passes_over_a_device_that_cannot_run_kernels(cpu, monkeypatch, caplog):
    broken = replace(cpu.device, name="Broken", traits=MALI._replace(local_memory_bytes=-1))
    monkeypatch.setattr("clserve.engine.device_setup.list_devices", lambda: [cpu.device, broken])
    assert open_context(DeviceSettings(device="auto")).device == cpu.device
    assert "Passing over Broken" in caplog.text
    assert "local memory" in caplog.text


def break_kernels(monkeypatch, word):
    source_of = programs.source_of
    monkeypatch.setattr(programs, "source_of", lambda spec: source_of(spec) + "#error\n" * (word in spec.entry))


def test_a_device_that_copies_but_cannot_convolve_is_passed_over_and_fails_doctor(context, monkeypatch, tmp_path):
    broken = replace(context.device, name="Broken")
    monkeypatch.setattr("clserve.engine.device_setup.list_devices", lambda: [broken, context.device])
    monkeypatch.setattr(command := import_module("clserve.cli.doctor"), "examine", lambda *_: [])
    monkeypatch.setattr(command, "measure_peaks", lambda _: MALI)
    break_kernels(monkeypatch, "convolution")
    result = CliRunner().invoke(app, ["doctor", "--device", "auto", "--report", str(tmp_path / "report.json")])
    report = json.loads((tmp_path / "report.json").read_text())
    assert (result.exit_code, report["device"]) == (1, str(context.device))
    assert "No kernel for convolution works" in report["passed_over"][str(broken)]


def test_a_server_tries_again_a_device_that_has_passed_before(cpu, monkeypatch):
    other = replace(cpu.device, name="Other")
    monkeypatch.setattr("clserve.engine.device_setup.list_devices", lambda: [cpu.device, other])
    assert open_context(DeviceSettings(device="auto")).device == cpu.device
    monkeypatch.setattr("clserve.runtime.checks.Passes.discard", lambda *_: None)
    monkeypatch.setattr("clserve.runtime.check_process.CheckProcesses.run", lambda *_: [Verdict("it crashed")])
    assert open_context(DeviceSettings(device="auto")).device == cpu.device
    with closing(Service(ServiceSettings(device="auto"), is_server=True)) as service:
        (passed_over,) = service.health()["passed_over"]
        assert (service.first.device, passed_over["device"]) == (other, str(cpu.device))


def free_sided():
    build = building.Builder()
    return build.model({"y": build.conv(build.input("x", [1, 16, "height", "width"]), 16, 16, 3)})


@pytest.mark.parametrize("make", [building.classifier, free_sided])
def test_a_model_whose_kernels_fail_never_turns_ready(monkeypatch, tmp_path, make):
    break_kernels(monkeypatch, "convolution")
    with closing(
        Service(ServiceSettings(models=[str(building.saved(make(), tmp_path / "kinds.onnx"))]), True)
    ) as service:
        with pytest.raises(SetupError, match=r"kinds.onnx cannot be used.*failed its check"):
            service.warm_up()
        assert service.status == "starting"


@pytest.mark.parametrize(
    ("bus", "files", "words"),
    [
        ("pci", {"class": "0x030000\n", "vendor": "0x1002\n"}, "RUSTICL_ENABLE=radeonsi"),
        ("pci", {"class": "0x038000\n", "vendor": "0x8086\n", "drm/renderD128": ""}, "--device /dev/dri"),
        ("platform", {"driver": "panthor"}, "RUSTICL_ENABLE=panfrost"),
        ("pci", {"class": "0x020000\n", "vendor": "0x8086\n"}, None),
    ],
)
def test_advice_for_a_gpu_that_opencl_does_not_list(context, tmp_path, bus, files, words):
    for name, text in files.items():
        (path := tmp_path / "sys/bus" / bus / "devices/one" / name).parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(tmp_path / text) if name == "driver" else path.write_text(text)
    assert [words in each for each in missing_drivers([], tmp_path)] == [True] * bool(words)
    listed = replace(context.device, name="AMD Intel Mali", traits=MALI)
    assert missing_drivers([listed], tmp_path) == []


def test_a_report_is_written_even_with_no_device(tmp_path):
    result = CliRunner().invoke(app, ["doctor", "--device", "absent", "--report", str(tmp_path / "report.json")])
    report = json.loads((tmp_path / "report.json").read_text())
    assert (result.exit_code, "absent" in report["error"], bool(report["devices"][0]["driver"])) == (1, True, True)
