"""Checks every variant of every operation against NumPy on a device."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from ..compiler.samples import candidates_for, network_steps, sample_steps
from ..kernels import INTERNAL, PRIMITIVES
from ..kernels.network.table import NETWORK_OPERATIONS
from ..kernels.selector import Candidate
from ..runtime.builder import Builder
from ..runtime.context import DeviceContext
from .fitting import check_fitted


class Finding(NamedTuple):
    operation: str
    variant: str
    # Whether the variant takes any of the samples on this device.
    applies: bool
    # Those that were checked.
    kernels: int
    seconds: float
    faults: list[str]


def _in_short(candidates: list[Candidate]) -> list[Candidate]:
    """Those that a server builds as it starts, or one of any other variant that it might choose."""
    first = [each for each in candidates[:1] if each.device.kind in each.variant.made_for]
    return [each for each in candidates if each.variant.general] or first


def examine(context: DeviceContext, is_full: bool) -> Iterator[Finding]:
    families = {name: (list(sample_steps(each)), each.variants) for name, each in (PRIMITIVES | INTERNAL).items()}
    families |= {name: (list(network_steps(name)), variants) for name, (_, variants) in NETWORK_OPERATIONS.items()}
    rows = {
        (name, variant.name): [each for each in candidates_for(steps, context.device.traits) if each.variant is variant]
        for name, (steps, variants) in families.items()
        for variant in variants
        if steps
    }
    chosen = {row: candidates if is_full else _in_short(candidates) for row, candidates in rows.items()}
    fitted = iter(check_fitted(chain(*chosen.values()), Builder(context).check))
    for row, candidates in chosen.items():
        verdicts = {
            spec: verdict for each in islice(fitted, len(candidates)) for spec, verdict in each.verdicts.items()
        }
        faults = [f"{spec}: {each.fault}" for spec, each in verdicts.items() if each.fault]
        yield Finding(*row, bool(rows[row]), len(verdicts), sum(each.seconds for each in verdicts.values()), faults)
