"""Gives the type float16 to the images of networks whose weights have it.

This is for GPUs, which convert for nothing and are short of bandwidth. A CPU would convert in its innermost loop.
"""

from ..kernels.network.assembly import Assembly
from ..kernels.network.convolution import Convolution
from ..kernels.network.elementwise import Elementwise
from ..kernels.network.operation import NetworkOperation
from ..kernels.network.rearrangement import Rearrangement
from ..kernels.network.reduction import Reduction
from ..kernels.primitive import Step
from .program import Program


def _halves(program: Program) -> set[str | None]:
    """What only chains, reductions and moves read stays in float32, since that is how boxes are decoded."""
    networks = {
        step.nodes for step in program.steps if isinstance(step.operation, Convolution) and step.operation.half_weights
    }
    wanted: set[str | None] = set()
    barred: set[str | None] = {None, *program.inputs, *program.constants}
    barred |= {output.buffer for output in program.outputs.values()}
    for step in program.steps:
        operation = step.operation
        if step.nodes in networks and isinstance(operation, NetworkOperation) and operation.float_reads:
            barred.update(name for name, read in zip(step.reads, operation.float_reads, strict=True) if not read)
            if not isinstance(operation, Elementwise | Reduction | Assembly | Rearrangement):
                wanted.update(step.reads)
        else:
            barred.update(step.reads, step.writes)
    return wanted - barred


def with_half_storage(program: Program) -> Program:
    if not (halves := _halves(program)):
        return program

    def converted(step: Step) -> Step:
        if halves.isdisjoint((*step.reads, *step.writes)) or not isinstance(step.operation, NetworkOperation):
            return step
        target, *reads = ("float16" if name in halves else "float32" for name in (*step.writes, *step.reads))
        return step._replace(operation=step.operation.with_types(reads, target))

    buffers = {
        name: spec._replace(dtype="float16") if name in halves else spec for name, spec in program.buffers.items()
    }
    return program._replace(buffers=buffers, steps=tuple(map(converted, program.steps)))
