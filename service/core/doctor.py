"""Checks every variant of every operation against NumPy on a device."""

from collections.abc import Iterator
from typing import NamedTuple

from ..compiler.samples import candidates_for, network_steps, sample_steps
from ..kernels import INTERNAL, PRIMITIVES
from ..kernels.network.table import NETWORK_OPERATIONS
from ..runtime.builder import Builder
from ..runtime.context import DeviceContext


class Finding(NamedTuple):
    operation: str
    variant: str
    # 0 where the variant takes none of the samples on this device.
    kernels: int
    seconds: float
    faults: list[str]


def examine(context: DeviceContext) -> Iterator[Finding]:
    families = {name: (list(sample_steps(each)), each.variants) for name, each in (PRIMITIVES | INTERNAL).items()}
    families |= {name: (list(network_steps(name)), variants) for name, (_, variants) in NETWORK_OPERATIONS.items()}
    rows = {
        (name, variant.name): {
            spec: each.trial
            for each in candidates_for(steps, context.device.traits)
            if each.variant is variant
            for spec in each.kernels
        }
        for name, (steps, variants) in families.items()
        for variant in variants
        if steps
    }
    wanted = {spec: make for trials in rows.values() for spec, make in trials.items()}
    verdicts = {build.spec: build.verdict for build in Builder(context).build(wanted, checks_all=True)}
    for (name, variant), trials in rows.items():
        faults = [f"{spec}: {verdicts[spec].fault}" for spec in trials if verdicts[spec].fault]
        yield Finding(name, variant, len(trials), sum(verdicts[spec].seconds for spec in trials), faults)
