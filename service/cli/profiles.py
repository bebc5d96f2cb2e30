"""The time of each launch of a model's network, on the kernels that would serve it."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from statistics import median
from time import monotonic, sleep
from typing import Any, NamedTuple

import numpy as np

from ..client import Client
from ..errors import SetupError
from ..tensor import DTYPES

_RUNS = 5


class Profile(NamedTuple):
    device: str
    # As a reply's `kernels`, with median times, and each with the name of its `kernel`.
    launches: list[dict[str, Any]]
    selection: list[dict[str, Any]]

    def steps(self) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
        """The selection's entry for the variant that serves each, with its launches."""
        chosen = [each for each in self.selection if each["chosen"]]
        bounds = pairwise([*(each["launch"] for each in chosen), len(self.launches)])
        return ((each, self.launches[first:end]) for each, (first, end) in zip(chosen, bounds, strict=True))


def profile_of(client: Client, entry: Mapping[str, Any], patience: float) -> Profile:
    """It waits for better kernels for at most `patience` seconds."""
    if "launches" not in entry["memory"]:
        raise SetupError("--profile needs a model that runs, and whose inputs have known shapes.")
    random, shapes = np.random.default_rng(0), entry["memory"]["shapes"]
    inputs = {
        port["name"]: random.random(shapes[port["name"]]).astype(DTYPES[port["bare_dtype"]]) for port in entry["inputs"]
    }
    deadline = monotonic() + patience
    while monotonic() < deadline and any(
        each["reason"] == "it is not built yet"
        for each in client.model(entry["name"], inputs, profile=True, explain=True).selection or ()
    ):
        sleep(0.1)
    *_, last = runs = [client.model(entry["name"], inputs, profile=True, explain=True) for _ in range(_RUNS)]
    assert last.plan is not None
    # Better kernels may have been swapped in between two runs.
    times = zip(*(run.kernels for run in runs if run.plan == last.plan), strict=True)
    launches = [
        each[-1] | {"ms": median(run["ms"] for run in each), "kernel": planned["kernel"].partition("(")[0]}
        for each, planned in zip(times, last.plan["launches"], strict=True)
    ]
    return Profile(last.device, launches, last.selection or [])
