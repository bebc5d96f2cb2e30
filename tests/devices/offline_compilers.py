"""Every kernel through the compilers of GPUs that we do not have, and none of the chosen convolutions may spill.

    python -m tests.devices.offline_compilers [MODEL.onnx ...]

With models, it takes the specialised convolutions that would serve them instead, in both precisions.
"""

import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from clserve.compiler.lower import lower_primitive
from clserve.compiler.samples import candidates_for, network_steps, sample_steps
from clserve.engine.catalogue import Catalogue
from clserve.engine.tuner import has_choice
from clserve.kernels.measurements import Measurements
from clserve.kernels.network.table import NETWORK_OPERATIONS
from clserve.kernels.selector import rank
from clserve.plan import DeviceTraits
from clserve.runtime.programs import source_of, uses_sub_groups
from tests.harness import EVERY_PRIMITIVE

TOOL = [Path(__file__).parents[2] / ".ci" / "drivers", "tool"]


def _run(*arguments):
    ended = subprocess.run([*TOOL, *arguments], capture_output=True, text=True, timeout=600)
    if ended.returncode:
        raise RuntimeError((ended.stdout + ended.stderr)[-1500:])
    return ended.stdout + ended.stderr


def intel(model, file):
    """Gives the registers that spilled."""
    language = ("-options", "-cl-std=CL3.0") if uses_sub_groups(file.read_text()) else ()
    said = _run("ocloc", "compile", "-file", file, "-device", model, "-out_dir", file.parent, *language)
    return sum(map(int, re.findall(r"spilled around (\d+)", said)))


def amd(model, file):
    flags = "--target=amdgcn-amd-amdhsa", f"-mcpu={model}", "-nogpulib", "-O3", "-S", "-o", "-"
    flags += ("-include", Path(__file__).with_name("amd_built_ins.cl"))
    flags += ("-cl-std=CL2.0",) if uses_sub_groups(file.read_text()) else ()
    (library,) = Path(sys.prefix).glob("drivers/testing/tree/usr/lib/clc/amdgcn--amdhsa.bc")
    (headers,) = library.parents[1].glob("llvm-*/lib/clang/*")
    linking = "-resource-dir", headers, "-Xclang", "-mlink-builtin-bitcode", "-Xclang", library
    return sum(map(int, re.findall(r"vgpr_spill_count: +(\d+)", _run("clang", *flags, *linking, file))))


_RADEON = DeviceTraits("gpu", 12, 256, 2**16, shares_host_memory=True, has_half_arithmetic=True, has_sub_groups=True)
_UHD = _RADEON._replace(compute_units=24, max_group_size=512, has_few_registers=True, has_block_reads=True)
# An N100's UHD Graphics, an Arc A770, a Radeon 680M, and a Ryzen's Vega, whose sub-groups have 64 lanes.
TARGETS = {
    (intel, "adl-n"): _UHD,
    (intel, "dg2-g10"): _UHD._replace(compute_units=512, max_group_size=1024, shares_host_memory=False),
    (amd, "gfx1035"): _RADEON,
    (amd, "gfx90c"): _RADEON._replace(compute_units=8),
}


def kernels_for(device, models):
    steps = [*(step for each in EVERY_PRIMITIVE.values() for step in sample_steps(each))]
    candidates = [*candidates_for([*steps, *network_steps(*NETWORK_OPERATIONS)], device)]
    chosen = [] if models else [each for each in candidates if "gpu" in each.variant.made_for]
    for path, precision in ((path, precision) for path in models for precision in ("model", "float16")):
        model = Catalogue(None, [path], precision).model(Path(path).stem)
        program = lower_primitive(model.network, {}, model.typical_inputs(), device)
        for step in filter(has_choice, program.steps):
            chosen.append(rank(step, device, Measurements({}, {})).candidates[0])
    return list(dict.fromkeys(spec for each in chosen for spec in each.kernels))


def fault_of(target, spec):
    compile_for, model = target
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "kernel.cl")).write_text(source_of(spec))
        try:
            spilled = compile_for(model, file)
        except RuntimeError as error:
            return f"{spec} does not compile for {model}: {error}"
    return (
        f"{spec} spills {spilled} registers for {model}"
        if spilled and re.search("convolution|depthwise|winograd", spec.entry)
        else None
    )


def main():
    jobs = [(target, spec) for target, device in TARGETS.items() for spec in kernels_for(device, sys.argv[1:])]
    with ThreadPoolExecutor(2) as threads:
        faults = [fault for fault in threads.map(lambda job: fault_of(*job), jobs) if fault]
    print(*faults, f"{len(jobs)} kernels were compiled, and {len(faults)} had a fault.", sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
