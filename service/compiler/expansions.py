"""On a CPU, makes one step of a pointwise layer and the depthwise one that follows it."""

from collections import Counter

from ..kernels.network.convolution import Convolution
from ..kernels.network.expansion import EXPANSION_VARIANTS, Expansion, expansion_pays
from ..kernels.primitive import Step
from .program import Program


def with_expansions(program: Program) -> Program:
    uses = Counter(name for step in program.steps for name in (*step.reads, *step.writes))
    uses.update(output.buffer for output in program.outputs.values())
    steps: list[Step] = []
    spared = set()
    for step in program.steps:
        earlier, between = steps[-1] if steps else step, step.reads[:1]
        first, second = earlier.operation, step.operation
        is_pair = earlier.writes == between and uses[between[0]] == 2 and earlier.nodes == step.nodes
        if (
            is_pair
            and isinstance(first, Convolution)
            and isinstance(second, Convolution)
            and expansion_pays(first, second)
        ):
            spared.add(between[0])
            reads, operation = (*earlier.reads[:2], step.reads[1]), Expansion.of(first, second)
            steps[-1] = step._replace(operation=operation, variants=EXPANSION_VARIANTS, reads=reads)
        else:
            steps.append(step)
    buffers = {name: spec for name, spec in program.buffers.items() if name not in spared}
    return program._replace(buffers=buffers, steps=tuple(steps))
