"""Work sizes for the kernels that include group.cl, and so go round their work with however many groups they get."""

from typing import NamedTuple

from ..plan import DeviceTraits, Dispatch
from .variant import kernel


class Grid(NamedTuple):
    """How many work-groups a launch can keep busy."""

    on_cpu: int
    on_gpu: int
    # On a GPU. A CPU's groups are single work items.
    group_size: int = 256

    def dispatch(self, file: str, device: DeviceTraits, arguments: bytes, **constants: int) -> Dispatch:
        if device.kind == "cpu":
            # A whole number for each core, or one would work on alone at the end.
            cores = device.compute_units
            group_size, groups = 1, min(self.on_cpu // cores * cores or self.on_cpu, 4 * cores)
        else:
            group_size = min(self.group_size, 1 << device.max_group_size.bit_length() - 1)
            groups = min(self.on_gpu, 4096 * device.compute_units // group_size)
        return Dispatch(kernel(file, group_size, **constants), groups, arguments)
