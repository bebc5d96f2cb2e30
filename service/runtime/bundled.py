"""The PoCL build that comes with the install, and the one repair that it needs."""

import ctypes
from pathlib import Path

import pyopencl as cl

# No query names a driver's file, but the wheel is the only published build of this release candidate.
_VERSION = "3.0-rc2"
# Where that build's device keeps pointers to its target triple and, next, to the name of its processor.
_TRIPLE_OFFSET = 632
_TRIPLE = "x86_64-unknown-linux-gnu"
# The processors that its libraries of built-ins were compiled for, and the features that each needs.
_TARGETS = {
    b"skylake-avx512": {"avx512f", "avx512cd", "avx512vl", "avx512bw", "avx512dq"},
    b"haswell": {"avx2", "fma", "f16c", "bmi2"},
    b"x86-64": set(),
}


def is_bundled(device: cl.Device) -> bool:
    return device.platform.name == "Portable Computing Language" and device.driver_version == _VERSION


def name_the_processor(device: cl.Device) -> None:
    """Its LLVM calls a processor newer than itself, such as Zen 5, "generic", and then refuses to compile for that.
    It takes Zen 4 for Zen 3, and so leaves AVX-512 unused.

    It has no setting for the name: POCL_LLVM_CPU_NAME came in a later release, and no build option can name one.
    So this writes an older one with the same features into the device's own record.
    """
    name = device.version.rpartition(f"{_TRIPLE}-")[2]
    if name in ("generic", "znver3"):
        triple, processor = (ctypes.c_char_p.from_address(device.int_ptr + _TRIPLE_OFFSET + step) for step in (0, 8))
        if (triple.value, processor.value) == (_TRIPLE.encode(), name.encode()):
            features = set(Path("/proc/cpuinfo").read_text().split())
            # The key is a constant of this module, and so outlives the driver's use of it.
            best = next(target for target, needed in _TARGETS.items() if needed <= features)
            if name == "generic" or "avx512f" in features:
                processor.value = best
