"""The small operations that between them reach every kernel, for warming up and for `doctor`."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

import numpy as np

from ..kernels.network.table import NETWORK_OPERATIONS, SINGLE_OPERATIONS
from ..kernels.primitive import Primitive, Step
from ..kernels.selector import Candidate
from ..plan import DeviceTraits
from .lower import lower_primitive


def sample_steps(primitive: Primitive[Any]) -> Iterator[Step]:
    for sample in primitive.samples(np.random.default_rng(0)):
        yield from lower_primitive(primitive, sample.params, sample.specs).steps


def network_steps(*names: str) -> Iterator[Step]:
    """By default, of all the operations of networks in float32."""
    for name in names or SINGLE_OPERATIONS:
        samples, variants = NETWORK_OPERATIONS[name]
        yield from (Step(sample, variants, (), ()) for sample in samples)


def candidates_for(steps: Iterable[Step], device: DeviceTraits) -> Iterator[Candidate]:
    """Every variant that can take one of them, and a general one with each value that it might choose."""
    for step in steps:
        for variant in step.variants:
            if variant.refusal(step.operation, device) is None:
                tunables = variant.tunables(step.operation, device) if variant.general else {}
                for values in product(*tunables.values()):
                    yield Candidate.of(step.operation, variant, device, dict(zip(tunables, values, strict=True)))
