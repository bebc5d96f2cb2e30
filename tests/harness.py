"""Runs a request through every variant that takes it, between guard bytes, and compares with NumPy."""

from functools import cache

import numpy as np

from clserve.compiler.lower import lower_primitive
from clserve.compiler.samples import candidates_for, sample_steps
from clserve.compiler.schedule import schedule
from clserve.fields import validated
from clserve.kernels import INTERNAL, PRIMITIVES
from clserve.kernels.primitive import Sample
from clserve.kernels.selector import Candidate, trial_of
from clserve.plan import Trial
from clserve.runtime.executor import Executor
from clserve.tensor import viewed_as

EVERY_PRIMITIVE = PRIMITIVES | INTERNAL


def sample_candidates(name, device):
    return list(candidates_for(sample_steps(EVERY_PRIMITIVE[name]), device))


def general(program, device):
    return [Candidate.of(step.operation, step.variants[0], device) for step in program.steps]


def define(name, params, inputs):
    primitive = EVERY_PRIMITIVE[name]
    return primitive.defined(validated(primitive.parameters, params), inputs)[primitive.outputs[0]]


def program_of(name, params, inputs):
    return lower_primitive(EVERY_PRIMITIVE[name], params, Sample(params, inputs).specs)


class Harness:
    def __init__(self, context):
        self.context = context
        self.device = context.device.traits
        self.executor = Executor(context, 2**28)
        self.build = cache(context.build)
        self.simulated = context.device.driver.startswith("Oclgrind")
        if self.simulated:
            # Oclgrind sees a stray read only where the buffer really ends.
            self.executor.guard_bytes = 0

    def ways(self, program):
        """Each variant's candidates, with the general one filling in for steps that it refuses."""
        device = self.device
        first, *others = program.steps[-1].variants
        # The general variant has a form for each kind of device. Some forms for CPUs need a CPU's compiler.
        needs_cpu = ".detection." in type(first).__module__
        for kind in ("gpu",) if needs_cpu and device.kind == "gpu" else ("cpu", "gpu"):
            yield f"general/{kind}", general(program, device._replace(kind=kind))
        for variant in others:
            for traits in dict.fromkeys((device, device._replace(kind=variant.made_for[-1]))):
                takes = [variant.refusal(step.operation, device) is None for step in program.steps]
                if any(takes):
                    pairs = zip(program.steps, takes, strict=True)
                    chosen = [
                        Candidate.of(step.operation, variant if taken else first, traits) for step, taken in pairs
                    ]
                    yield f"{variant.name}/{traits.kind}", chosen

    def programs(self, candidates):
        return {spec: self.build(spec) for each in candidates for spec in each.kernels}

    def fault(self, candidate):
        """On its own operation, with random inputs."""
        return self.executor.fault(trial_of([candidate]), self.programs([candidate]))

    def run(self, program, candidates, inputs, guarded=True):
        executable = self.executor.load(schedule(program, candidates).plan, self.programs(candidates), guarded)
        outcome = self.executor.run(executable, inputs)
        program.check_findings(outcome.outputs)
        return {
            name: viewed_as(outcome.outputs[buffer], spec.with_rows(outcome.counts[rows][0]) if rows else spec)
            for name, (buffer, spec, rows) in program.outputs.items()
        }

    def check(self, name, params, inputs):
        """Returns the output, or several by name, which must be the same bits from every variant."""
        program, primitive = program_of(name, params, inputs), EVERY_PRIMITIVE[name]
        expected = primitive.defined(validated(primitive.parameters, params), inputs)
        tolerance, first = program.steps[-1].operation.tolerance if program.steps else 0, None
        for way, candidates in self.ways(program) if program.steps else [("no launch", [])]:
            outputs = self.run(program, candidates, inputs)
            context = f"{way} on {params}, {program.buffers}"
            fault = Trial(None, inputs, expected, tolerance).fault(outputs)
            assert fault is None, f"{fault}: {context}"
            first = first or outputs
            assert not tolerance or all(np.array_equal(outputs[key], first[key], equal_nan=True) for key in first), (
                context
            )
        return first if len(first) > 1 else first[primitive.outputs[0]]
