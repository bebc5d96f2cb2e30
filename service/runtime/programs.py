"""Kernel source, and building it."""

import hashlib
import logging
import re
import warnings
from functools import cache
from pathlib import Path

import pyopencl as cl

from service.plan import KernelSpec
from service.runtime.devices import Device
from service.runtime.files import write_atomically

logger = logging.getLogger("clserve")

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries the folder inside the package; a checkout has it beside.
SOURCE_FOLDER = _PACKAGE / "cl" if (_PACKAGE / "cl").is_dir() else _PACKAGE.parent / "cl"

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)

# Drivers remark on successful builds, and pyopencl turns any remark into a warning.
warnings.filterwarnings("ignore", category=cl.CompilerWarning)


@cache
def _expanded(file: str) -> str:
    """Includes are pasted in, since drivers key their caches on the text that they are given."""
    return _INCLUDE.sub(lambda match: _expanded(match[1]), (SOURCE_FOLDER / file).read_text(encoding="utf-8"))


def source_of(spec: KernelSpec) -> str:
    constants = (("GROUP_SIZE", spec.group_size), *spec.constants)
    return "".join(f"#define {name} {value:d}\n" for name, value in constants) + _expanded(spec.file)


def source_digest() -> str:
    return hashlib.sha256(
        "".join(_expanded(path.name) for path in sorted(SOURCE_FOLDER.glob("*.cl"))).encode()
    ).hexdigest()


def has_own_cache(device: Device) -> bool:
    return device.driver.startswith(("PoCL", "NVIDIA"))


def build_kernel(context: cl.Context, device: Device, spec: KernelSpec, binaries: Path | None) -> cl.Kernel:
    """`binaries` is where to keep programs across restarts, for a driver that does not."""
    options = ["-w"]
    if device.handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")
    if "cl_nv_device_attribute_query" in device.handle.extensions:
        options.append(f"-DCOMPUTE_CAPABILITY={device.handle.compute_capability_major_nv:d}")
    source = source_of(spec)
    if binaries is None:
        return cl.Kernel(cl.Program(context, source).build(options), spec.entry)

    path = binaries / hashlib.sha256(f"{device}{options}{source}".encode()).hexdigest()
    if binary := _read_binary(path):
        try:
            return cl.Kernel(cl.Program(context, [device.handle], [binary]).build(options), spec.entry)
        except cl.Error as error:
            logger.warning("The driver rejects its stored build of %s, which is built again: %s", spec, error)
    program = cl.Program(context, source).build(options)
    try:
        binary = program.binaries[0]
        write_atomically(path, hashlib.sha256(binary).digest() + binary)
    except OSError as error:
        logger.warning("A built kernel cannot be stored: %s", error)
    return cl.Kernel(program, spec.entry)


def _read_binary(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    # Drivers trust a binary, and may crash on a damaged one.
    return stored[32:] if hashlib.sha256(stored[32:]).digest() == stored[:32] else None
