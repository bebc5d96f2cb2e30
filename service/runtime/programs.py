"""Kernel source, and building it."""

import hashlib
import logging
import re
import warnings
from collections import deque
from functools import cache
from importlib.resources import files
from pathlib import Path

import pyopencl as cl

from ..files import write_atomically
from ..plan import KernelSpec
from .devices import Device
from .hopper import with_own_instructions
from .invokers import share_invokers
from .sequence_source import with_parts

logger = logging.getLogger("clserve")

SOURCE_FOLDER = files("clserve.cl")

_MAX_REGISTERS = re.compile(r"^#define MAX_REGISTERS (\d+)$", re.MULTILINE)
_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)

# Drivers remark on successful builds, and pyopencl turns any remark into a warning.
warnings.filterwarnings("ignore", category=cl.CompilerWarning)
share_invokers()


class Program:
    """A built kernel. Each launch of each executable has a kernel object of its own, which keeps its arguments."""

    def __init__(self, built: cl.Program, spec: KernelSpec) -> None:
        self.spec = spec
        self._built = built
        # Those of a dropped executable are used again.
        self.idle = deque([cl.Kernel(built, spec.entry)])

    def excess_over(self, device: Device) -> str | None:
        """Each kernel has limits of its own. One that needs many registers may have only a small work-group."""
        self.idle.append(kernel := self.kernel())
        info = cl.kernel_work_group_info
        largest = min(kernel.get_work_group_info(info.WORK_GROUP_SIZE, device.handle), device.traits.max_group_size)
        local_bytes = kernel.get_work_group_info(info.LOCAL_MEM_SIZE, device.handle)
        if self.spec.group_size > largest:
            return f"it needs work-groups of {self.spec.group_size}, and may have {largest} here"
        if local_bytes > device.traits.local_memory_bytes:
            return (
                f"it needs {local_bytes} bytes of local memory, and the device has {device.traits.local_memory_bytes}"
            )
        return None

    def kernel(self) -> cl.Kernel:
        try:
            return self.idle.pop()
        except IndexError:
            return cl.Kernel(self._built, self.spec.entry)


@cache
def _expanded(file: str) -> str:
    """Includes are pasted in, each once, since drivers key their caches on the text that they are given."""
    seen = set()

    def text_of(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        return _INCLUDE.sub(lambda match: text_of(match[1]), (SOURCE_FOLDER / name).read_text(encoding="utf-8"))

    return text_of(file)


def source_of(spec: KernelSpec) -> str:
    constants = (("GROUP_SIZE", spec.group_size), *spec.constants)
    source = "".join(f"#define {name} {value:d}\n" for name, value in constants) + _expanded(spec.file)
    return with_parts(source, spec, source_of) if spec.parts else source


@cache
def source_digest(file: str) -> str:
    return hashlib.sha256(_expanded(file).encode()).hexdigest()[:16]


def kernel_files() -> list[str]:
    folders = (folder for folder in SOURCE_FOLDER.iterdir() if folder.is_dir())
    return [f"{folder.name}/{file.name}" for folder in folders for file in folder.iterdir() if file.name[-3:] == ".cl"]


def uses_sub_groups(source: str) -> bool:
    return "get_sub_group_local_id" in source


def build(context: cl.Context, device: Device, source: str, binaries: Path | None) -> cl.Program:
    """`binaries` is where to keep programs across restarts. NVIDIA's own cache takes ten times as long to find one."""
    options = ["-w"]
    if device.handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")
    if "cl_nv_device_attribute_query" in device.handle.extensions:
        options.append(f"-DCOMPUTE_CAPABILITY={device.handle.compute_capability_major_nv:d}")
        # Its own constants come before the first comment, and those of a sequence's parts after it.
        options += [f"-cl-nv-maxrregcount={count}" for count in _MAX_REGISTERS.findall(source.partition("//")[0])]
    if device.is_software_gpu:
        options.append("-DLLVMPIPE=1")
    if uses_sub_groups(source):
        options.append(f"-cl-std={device.sub_groups_language}")
    if binaries is None:
        return _from_source(context, device, source, options)

    path = binaries / hashlib.sha256(f"{device}{options}{source}".encode()).hexdigest()
    if binary := _read_binary(path):
        try:
            return _built(cl.Program(context, [device.handle], [binary]), options)
        except cl.Error as error:
            logger.warning("The driver rejects a stored build, which is built again: %s", error)
    program = _from_source(context, device, source, options)
    try:
        binary = program.binaries[0]
        write_atomically(path, hashlib.sha256(binary).digest() + binary)
    except OSError as error:
        logger.warning("A built kernel cannot be stored: %s", error)
    return program


def _from_source(context: cl.Context, device: Device, source: str, options: list[str]) -> cl.Program:
    program = _built(cl.Program(context, source), options)
    if device.traits.has_warpgroups and (binary := with_own_instructions(program.binaries[0])):
        return _built(cl.Program(context, [device.handle], [binary]), options)
    return program


def _built(program: cl.Program, options: list[str]) -> cl.Program:
    program.build(options)
    return program


def _read_binary(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    # Drivers trust a binary, and may crash on a damaged one.
    return stored[32:] if hashlib.sha256(stored[32:]).digest() == stored[:32] else None
