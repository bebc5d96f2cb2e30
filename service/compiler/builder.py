"""The buffers, constants, copies and steps of a program, which a pipeline's nodes and a network's layers all add to."""

from collections.abc import Mapping, Sequence

from ..kernels.copy.operation import Copy
from ..kernels.copy.variants import COPY_VARIANTS
from ..kernels.copy.view import View
from ..kernels.network.elementwise import Elementwise
from ..kernels.network.operation import GENERAL, SingleKernel
from ..kernels.network.strided import OUTER_AXES, Strided
from ..kernels.network.typed import Combination
from ..kernels.primitive import Specs, Step
from ..plan import Constant, DeviceTraits
from ..tensor import TensorSpec

# The buffer behind each of a primitive's own names.
Names = Mapping[str, str]


def moving(source: Strided, target: Strided) -> SingleKernel:
    """Between any two layouts."""
    return Elementwise(source, target, (), ()) if source.dtype == "float32" else Combination(source, target)


class Builder:
    def __init__(self, inputs: Specs, constants: Mapping[str, Constant], device: DeviceTraits) -> None:
        self.device = device
        self.buffers = {**inputs, **{name: constant.spec for name, constant in constants.items()}}
        self.constants = dict(constants)
        self.steps: list[Step] = []
        self._by_key: dict[bytes, str] = {}
        self._copies: dict[tuple[str, View], str] = {}

    def new_buffer(self, node: str, spec: TensorSpec) -> str:
        name = node
        while name in self.buffers:
            name += f".{len(self.buffers)}."
        self.buffers[name] = spec
        return name

    def constant(self, node: str, constant: Constant) -> str:
        if (name := self._by_key.get(constant.key)) is None:
            self._by_key[constant.key] = name = self.new_buffer(node, constant.spec)
            self.constants[name] = constant
        return name

    def add_primitive(self, node: str, steps: Sequence[Step], given: Names) -> Names:
        """Its steps use its own names, to which this adds those that they write."""
        names = dict(given)
        for number, step in enumerate(steps):
            reads = tuple(name and names.get(name) for name in step.reads)
            for name, spec in zip(step.writes, step.operation.outputs, strict=True):
                if name:
                    names[name] = self.new_buffer(node, spec)
            writes = tuple(name and names[name] for name in step.writes)
            self.steps.append(step._replace(reads=reads, writes=writes, nodes=(node,), number=number))
        return names

    def copy(self, source: str, view: View, dtype: str, nodes: tuple[str, ...], layer: str | None = None) -> str:
        """A new buffer that holds the view, contiguous.

        A network's own kernel takes halves, and joins sequences on NVIDIA's GPUs. It is slower at large transposes.
        """
        target = self.new_buffer(nodes[-1], spec := TensorSpec(dtype, (view.size,)))
        extent, (lengths, steps) = self.buffers[source].nbytes // spec.width, zip(*view.axes, strict=True)
        is_network_own = layer and self.device.has_tensor_cores and dtype == "float32" and len(steps) <= OUTER_AXES
        if all(steps) and not (is_network_own and (steps[-1] == 1 or view.size <= 2**19)):
            step = Step(Copy(view, spec.width, extent), COPY_VARIANTS, (source,), (target,))
        else:
            operation = moving(Strided(lengths, steps, view.start, extent, dtype), Strided.dense(lengths, dtype=dtype))
            step = Step(operation, GENERAL, operation.bound(source), (target,))
        self.steps.append(step._replace(nodes=nodes, layer=layer and f"{layer} (copy)", number=-1))
        return target

    def laid_out(self, source: str, view: View, dtype: str, nodes: tuple[str, ...], layer: str | None = None) -> str:
        """The same, but one copy serves all who need it."""
        if (source, view) not in self._copies:
            self._copies[source, view] = self.copy(source, view, dtype, nodes, layer)
        return self._copies[source, view]
