import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from service.core.planning import sample_candidates
from service.errors import SetupError
from service.kernels import PRIMITIVES
from service.kernels.copy.operation import Copy
from service.kernels.copy.view import View
from service.kernels.primitive import Sample
from service.kernels.selector import Candidate, trial_of
from service.plan import Dispatch, KernelSpec
from service.runtime import programs
from service.runtime.builder import Builder
from service.runtime.devices import choose_device, list_devices
from service.runtime.workbench import Workbench
from tests.harness import program_of


def written_kernel(folder, body):
    """A trial of a kernel that should copy four bytes."""
    path = folder / "test.cl"
    path.write_text(f"__kernel void copy(__global uchar *source, __global uchar *target, uint none) {{ {body} }}")
    return trial_of(Copy(View.whole(4), 1, 4), Dispatch(KernelSpec(str(path), "copy", (), 1), 1, bytes(4)))


COPY = "for (int index = 0; index < 4; index++) target[index] = source[index];"


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        (COPY, None),
        (COPY + "target[4] = 0;", "byte 4 of output was overwritten"),
        (COPY + "target[-1] = 0;", "byte -1 of output was overwritten"),
        (COPY + "source[0] += 1;", "byte 0 of input 0 was overwritten"),
        (COPY.replace("4", "3"), "1 of 4 values differ"),
    ],
)
def test_the_check_catches_stray_and_missing_writes(workbench, tmp_path, body, fault):
    (build,) = Builder(workbench).build([written_kernel(tmp_path, body)])
    assert (build.kernel is None) == bool(fault)
    assert (build.fault or "").startswith(fault or "")


@pytest.fixture
def on_cpu(workbench):
    if workbench.device.compiles_at_launch:
        return workbench
    return Workbench(choose_device("pocl", list_devices()), workbench.cache_folder)


def test_a_kernel_that_kills_pocl_kills_only_its_rehearsal(on_cpu, tmp_path):
    (tmp_path / "good").mkdir()
    trials = [written_kernel(tmp_path, "__builtin_trap();"), written_kernel(tmp_path / "good", COPY)]
    crashed, good = Builder(on_cpu).build(trials)
    assert crashed.fault.startswith("it crashed")
    assert good.fault is None


def test_binaries_are_kept_for_drivers_that_keep_none(workbench, tmp_path):
    candidate = next(sample_candidates(PRIMITIVES["strided_slice"], workbench.device.traits))

    def build_and_check():
        kernel = programs.build_kernel(workbench.context, workbench.device, candidate.kernel, tmp_path)
        assert workbench.fault(candidate.trial(), {candidate.kernel: kernel}) is None
        (path,) = tmp_path.iterdir()
        return path, path.stat().st_ino

    path, first = build_and_check()
    assert build_and_check() == (path, first)
    path.write_bytes(path.read_bytes()[:-9])
    assert build_and_check()[1] != first


def test_the_choice_of_device(workbench):
    def device(index, name, kind, bundled=False, shares=True):
        traits = workbench.device.traits._replace(kind=kind)
        return replace(
            workbench.device,
            index=index,
            name=name,
            driver="d",
            traits=traits,
            bundled=bundled,
            shares_host_memory=shares,
        )

    devices = [
        device(0, "a", "cpu", bundled=True),
        device(1, "b", "cpu"),
        device(2, "Iris", "gpu"),
        device(3, "RTX 4090", "gpu", shares=False),
    ]
    chosen = {wanted: choose_device(wanted, devices).index for wanted in ("auto", "CPU ", "gpu", "0", "iris", "4090")}
    assert chosen == {"auto": 3, "CPU ": 1, "gpu": 3, "0": 0, "iris": 2, "4090": 3}
    with pytest.raises(SetupError, match="vendor's OpenCL driver"):
        choose_device("gpu", devices[:2])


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
    assert on_cpu.fault(candidate.trial(), {candidate.kernel: on_cpu.build(candidate.kernel)}) is None
    monkeypatch.setattr(programs, "source_of", lambda spec: source_of(spec).replace(right, wrong))
    assert "differ" in on_cpu.fault(candidate.trial(), {candidate.kernel: on_cpu.build(candidate.kernel)})


@pytest.mark.parametrize("processor", ["as found", "unknown to the driver"])
def test_the_bundled_driver_compiles_for_a_processor_that_it_does_not_know(tmp_path, processor):
    program = f"""
import ctypes, types, pyopencl as cl
from service.runtime import bundled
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
