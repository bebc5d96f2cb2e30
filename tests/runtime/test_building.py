import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from clserve.errors import SetupError
from clserve.kernels.primitive import Sample
from clserve.kernels.selector import Candidate
from clserve.plan import POISON, Dispatch, KernelSpec, Launch, Plan, Trial
from clserve.runtime import programs
from clserve.runtime.builder import Builder
from clserve.runtime.context import DeviceContext
from clserve.runtime.devices import list_devices, matching_devices
from clserve.runtime.executor import Executor
from clserve.tensor import DTYPES, FLOAT_TYPES, TensorSpec
from tests.harness import program_of, sample_candidates


def written_kernel(folder, body):
    """A kernel that should copy four bytes, with what makes its trial."""
    path, values = folder / "test.cl", np.uint8([1, 2, 3, 4])
    arguments = "__global uchar *source, __global uchar *target, uint none, BYTE_OFFSETS"
    path.write_text(f'#include "common.cl"\nKERNEL copy({arguments}) {{ PLACE(0, source); PLACE(1, target); {body} }}')
    spec, buffers = KernelSpec(str(path), "copy", (), 1), dict.fromkeys(("input", "output"), TensorSpec.of(values))
    plan = Plan(buffers, (Launch(Dispatch(spec, 1, bytes(4)), tuple(buffers)),), ["input"], ["output"])
    return {spec: lambda spec: Trial(plan, {"input": values}, {"output": values}, 0)}


COPY = "for (int index = 0; index < 4; index++) target[index] = source[index];"


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        (COPY, None),
        (COPY + "target[4] = 0;", "byte 4 of output was overwritten"),
        (COPY + "target[-1] = 0;", "byte -1 of output was overwritten"),
        (COPY + "source[0] += 1;", "byte 0 of input was overwritten"),
        (COPY.replace("4", "3"), "1 of 4 values differ"),
    ],
)
def test_the_check_catches_stray_and_missing_writes(context, tmp_path, body, fault):
    (build,) = Builder(context).build(written_kernel(tmp_path, body))
    assert (build.program is None) == bool(fault)
    assert (build.verdict.fault or "").startswith(fault or "")


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_a_float_left_unwritten_does_not_pass_for_a_small_one(dtype):
    unwritten = np.full(8, POISON, np.uint8).view(DTYPES[dtype])
    assert Trial(None, {}, {"output": np.zeros_like(unwritten)}, 100).fault({"output": unwritten})


def test_a_pass_does_not_speak_for_another_install(context, tmp_path, monkeypatch):
    (build,) = (builder := Builder(context)).build(written_kernel(tmp_path, COPY))
    assert builder.has_passed(build.spec)
    monkeypatch.setattr("pyopencl.__file__", str(tmp_path))
    assert not builder.has_passed(build.spec)


@pytest.fixture
def on_cpu(context):
    if context.device.compiles_at_launch:
        return context
    return DeviceContext(matching_devices("pocl", list_devices())[0], context.cache_folder)


def test_a_kernel_that_kills_pocl_kills_only_the_process_that_checks_it(on_cpu, tmp_path):
    (tmp_path / "good").mkdir()
    trials = written_kernel(tmp_path, "__builtin_trap();") | written_kernel(tmp_path / "good", COPY)
    crashed, good = Builder(on_cpu).build(trials)
    assert crashed.verdict.fault.startswith("it crashed")
    assert good.verdict.fault is None


def test_a_kernel_that_has_passed_is_not_checked_again_unless_its_source_changes(context, tmp_path, monkeypatch):
    ((spec, make),) = written_kernel(tmp_path, f"{COPY} /* {tmp_path} */").items()
    made = []
    wanted = {spec: lambda spec: made.append(spec) or make(spec)}
    assert all(Builder(context).build(wanted)[0].program for _ in range(2))
    assert len(made) == 1
    source_of = programs.source_of
    monkeypatch.setattr(programs, "source_of", lambda spec: source_of(spec).replace("< 4", "< 3"))
    assert "differ" in Builder(context).build(wanted)[0].verdict.fault


def test_binaries_are_kept_for_drivers_that_keep_none(context, tmp_path):
    candidate = sample_candidates("strided_slice", context.device.traits)[0]
    (spec,) = candidate.kernels

    def build_and_check():
        built = programs.build(context.handle, context.device, programs.source_of(spec), tmp_path)
        assert Executor(context).fault(candidate.trial(spec), {spec: programs.Program(built, spec)}) is None
        (path,) = tmp_path.iterdir()
        return path, path.stat().st_ino

    path, first = build_and_check()
    assert build_and_check() == (path, first)
    path.write_bytes(path.read_bytes()[:-9])
    assert build_and_check()[1] != first


def test_the_choice_of_device(context):
    def device(index, name, kind, bundled=False, shares=True):
        traits = context.device.traits._replace(kind=kind, shares_host_memory=shares)
        return replace(
            context.device,
            index=index,
            name=name,
            driver="d",
            traits=traits,
            bundled=bundled,
        )

    devices = [
        device(0, "a", "cpu", bundled=True),
        device(1, "b", "cpu"),
        device(2, "Iris", "gpu"),
        device(3, "RTX 4090", "gpu", shares=False),
    ]
    chosen = {
        wanted: matching_devices(wanted, devices)[0].index for wanted in ("auto", "CPU ", "gpu", "0", "iris", "4090")
    }
    assert chosen == {"auto": 3, "CPU ": 1, "gpu": 3, "0": 0, "iris": 2, "4090": 3}
    with pytest.raises(SetupError, match="vendor's OpenCL driver"):
        matching_devices("gpu", devices[:2])


TINY_POOLING = Sample(
    {"convention": "detectron2", "pool_size": 2}, {"boxes": np.ones((1, 4)), "p0": np.ones((1, 1, 3, 3), "f4")}
)


@pytest.mark.parametrize(
    ("name", "sample", "right", "wrong"),
    [
        ("pyramid_roi_align", TINY_POOLING, "step, taps.low_weight}", "step, 2 * taps.low_weight}"),
        ("strided_slice", Sample({"index": "::-1"}, {"data": np.ones(3)}), "CHANNELS) = vector;", "CHANNELS) = 0;"),
        ("strided_slice", Sample({"index": "::-1"}, {"data": np.ones(3)}), "(source + done + 32)", "(source + done)"),
        (
            "one_hot",
            Sample({"depth": 40}, {"indices": np.array(0)}),
            "while (marked) stage",
            "while (marked > 1) stage",
        ),
        ("one_hot", Sample({"depth": 2}, {"indices": np.array(0)}), "target + begin * depth", "target + begin"),
    ],
    ids=["tables", "shuffles", "streaming", "pieces", "windows"],
)
def test_a_tiny_first_request_does_not_approve_code_that_it_never_runs(on_cpu, monkeypatch, name, sample, right, wrong):
    (step,) = program_of(name, *sample).steps
    (rows,) = (variant for variant in step.variants if variant.name == "rows")
    many_cores = on_cpu.device.traits._replace(compute_units=64)
    candidate, source_of = Candidate.of(step.operation, rows, many_cores), programs.source_of
    (spec,) = candidate.kernels
    assert Executor(on_cpu).fault(candidate.trial(spec), {spec: on_cpu.build(spec)}) is None
    monkeypatch.setattr(programs, "source_of", lambda spec: source_of(spec).replace(right, wrong))
    assert "differ" in Executor(on_cpu).fault(candidate.trial(spec), {spec: on_cpu.build(spec)})


@pytest.mark.parametrize("processor", ["as found", "unknown to the driver"])
def test_the_bundled_driver_compiles_for_a_processor_that_it_does_not_know(tmp_path, processor):
    program = f"""
import ctypes, types, pyopencl as cl
from clserve.runtime import bundled
(device,) = [each for platform in cl.get_platforms() for each in platform.get_devices() if bundled.is_bundled(each)]
version = device.version
if {processor != "as found"}:
    ctypes.c_char_p.from_address(device.int_ptr + 640).value = name = b"generic"
    version = version.partition("-linux-gnu-")[0] + "-linux-gnu-generic"
bundled.name_the_processor(types.SimpleNamespace(version=version, int_ptr=device.int_ptr))
print(cl.Program(cl.Context([device]), "__kernel void nothing() {{}}").build().num_kernels)
"""
    environment = os.environ | {"POCL_CACHE_DIR": str(tmp_path), "PYOPENCL_NO_CACHE": "1"}
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=environment)
    assert finished.stdout == "1\n", finished.stderr
