"""Finding the OpenCL devices, and choosing one."""

import ctypes
import logging
import re
from dataclasses import dataclass

import pyopencl as cl

from ..errors import Code, ServiceError, SetupError, clipped
from ..plan import DeviceKind, DeviceTraits
from ..tensor import TensorSpec
from .bundled import is_bundled, name_the_processor
from .library import RELEASING_THE_GIL

logger = logging.getLogger("clserve")

# Mesa's imitation of a GPU. It runs work items in the lanes of vectors, so the kernels for GPUs suit it.
_SOFTWARE_GPU = "llvmpipe"

_NVIDIA, _AMD, _INTEL = 0x10DE, 0x1002, 0x8086
_BLOCK_READS = frozenset({"cl_intel_subgroups", "cl_intel_subgroups_short", "cl_intel_required_subgroup_size"})

EVERY_GPU = "gpus"
NO_DEVICE = (
    "No OpenCL device was found. For a CPU, install PoCL: `apt-get install pocl-opencl-icd`, or on x86-64 Linux "
    "`pip install pocl-binary-distribution`. For a GPU, `clserve doctor` says what to install."
)


@dataclass(frozen=True)
class Device:
    index: int
    name: str
    driver: str
    bundled: bool
    traits: DeviceTraits
    memory_bytes: int
    handle: cl.Device

    def __str__(self) -> str:
        return f"{self.name} ({self.driver})"

    @property
    def is_software_gpu(self) -> bool:
        return self.name.startswith(_SOFTWARE_GPU)

    @property
    def kind(self) -> DeviceKind:
        """What it is made of. The kind in its traits is that of the kernels that suit it."""
        return "cpu" if self.is_software_gpu else self.traits.kind

    @property
    def compiles_at_launch(self) -> bool:
        return self.driver.startswith("PoCL")

    @property
    def checks_apart(self) -> bool:
        """Whether kernels are always checked in another process.

        On NVIDIA's driver one takes two seconds to start, and Oclgrind watches only its own.
        """
        return not self.driver.startswith(("NVIDIA", "Oclgrind"))

    @property
    def builds_hold_up_launches(self) -> bool:
        """Those of the same process, for most of a second. Loading what another process has built does not."""
        return self.driver.startswith("NVIDIA")

    @property
    def reports_kernel_limits(self) -> bool:
        """NVIDIA's driver gives every kernel a limit of 256 work items, and adds some bytes to its local memory.

        Kernels that are over those figures run well, so there the figures count only if a launch fails.
        """
        return not self.driver.startswith("NVIDIA")

    @property
    def sub_groups_language(self) -> str:
        """Unless it is told, a driver compiles OpenCL C 1.2, which has none."""
        return f"CL{min(_major_version(self.handle), 3)}.0"

    def require_room(self, name: str, spec: TensorSpec) -> None:
        if spec.nbytes > (largest := self.traits.max_buffer_bytes):
            message = f"{name}, {spec}, takes {spec.nbytes} bytes, and the device's largest buffer is {largest}."
            raise ServiceError(Code.TOO_LARGE, message)


def list_devices() -> list[Device]:
    handles: list[cl.Device] = []
    # A driver takes a tenth of a second to load, during which other threads can work.
    RELEASING_THE_GIL.clGetPlatformIDs(0, None, ctypes.byref(ctypes.c_uint()))
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return []
    for platform in platforms:
        try:
            handles += platform.get_devices()
        except cl.Error as error:
            logger.debug("%s offers no device: %s", platform.name, error)
    return [_describe(index, handle) for index, handle in enumerate(handles)]


def _major_version(handle: cl.Device) -> int:
    return int(match[1]) if (match := re.match(r"OpenCL (\d+)", handle.version)) else 1


def _has_sub_groups(handle: cl.Device) -> bool:
    """They are an extension in OpenCL 2, and in OpenCL 3 a feature that need not be listed as one."""
    if _major_version(handle) < 3:
        return _major_version(handle) == 2 and "cl_khr_subgroups" in handle.extensions.split()
    try:
        return any(feature.name == "__opencl_c_subgroups" for feature in handle.opencl_c_features)
    except (cl.Error, AttributeError):
        # pyopencl lacks the query where it was built for an older OpenCL.
        return False


def _describe(index: int, handle: cl.Device) -> Device:
    is_pocl = handle.platform.name == "Portable Computing Language"
    if bundled := is_bundled(handle):
        name_the_processor(handle)
    driver = f"{'PoCL' if is_pocl else handle.platform.name} {handle.driver_version}{', bundled' if bundled else ''}"
    is_cpu = bool(handle.type & cl.device_type.CPU)
    # Rusticl says that local memory is global on every device, so these makers' GPUs are not asked.
    has_local_memory = handle.local_mem_type == cl.device_local_mem_type.LOCAL or (
        not is_cpu and handle.vendor_id in (_NVIDIA, _AMD, _INTEL)
    )
    capability = handle.compute_capability_major_nv if "cl_nv_device_attribute_query" in handle.extensions else 0
    return Device(
        index=index,
        name=handle.name.strip(),
        driver=driver,
        bundled=bundled,
        traits=DeviceTraits(
            "cpu" if is_cpu and not handle.name.startswith(_SOFTWARE_GPU) else "gpu",
            handle.max_compute_units,
            # The kernels divide their work-groups by powers of two.
            1 << (min(handle.max_work_group_size, handle.max_work_item_sizes[0]).bit_length() - 1),
            handle.local_mem_size,
            handle.max_mem_alloc_size,
            is_cpu or bool(handle.host_unified_memory),
            capability >= 8,
            has_local_memory,
            "cl_khr_fp16" in handle.extensions.split(),
            not is_cpu and handle.vendor_id not in (_NVIDIA, _AMD),
            capability == 9,
            has_sub_groups := _has_sub_groups(handle),
            has_sub_groups and _BLOCK_READS.issubset(handle.extensions.split()),
        ),
        memory_bytes=handle.global_mem_size,
        handle=handle,
    )


def matching_devices(wanted: str, devices: list[Device]) -> list[Device]:
    """The best first. `wanted` is auto, gpu, gpus, cpu, an index, or part of a device's or its driver's name."""
    text = wanted.strip().lower()
    if text in ("auto", "gpu", "cpu"):
        matches = [device for device in devices if text in ("auto", device.kind)]
    elif text == EVERY_GPU:
        gpus = [device for device in devices if device.kind == "gpu"]
        # A GPU that two drivers offer is listed twice, so Mesa's are left out beside their maker's own.
        makers = {each.handle.vendor_id for each in gpus if not _is_mesa(each)}
        matches = [each for each in gpus if not (_is_mesa(each) and each.handle.vendor_id in makers)]
    elif text.isdecimal() and len(text) <= 2:
        # Longer numbers are parts of names, such as 4090.
        matches = [device for device in devices if device.index == int(text)]
    else:
        matches = [device for device in devices if text in str(device).lower()]
    if not matches:
        found = "; ".join(f"{device.index}: {device}" for device in devices)
        advice = " A GPU needs its vendor's OpenCL driver, and `clserve doctor` says which." * text.startswith("gpu")
        raise SetupError(f"No OpenCL device matches {clipped(wanted)!r}.{advice} The devices are {found}.")
    return sorted(matches, key=_inferiority)


def _is_mesa(device: Device) -> bool:
    return device.driver.startswith(("rusticl", "Clover"))


def _inferiority(device: Device) -> tuple[bool, ...]:
    """Mesa's drivers come after a vendor's own, and its imitation of a GPU after every real CPU driver."""
    return device.kind != "gpu", device.traits.shares_host_memory, _is_mesa(device), device.bundled
