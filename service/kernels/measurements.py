"""What has been measured of the variants: on this device, and on a typical one of its kind."""

from collections.abc import Container, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field

from ..plan import DeviceKind
from .variant import Operation

Source = Literal["measured", "hint", "default", "estimate"]

# Below this a launch's overhead hides the differences between variants, so measurements of large shapes say nothing.
_LEAST_TRAFFIC = 2**20


class Measurement(BaseModel):
    """A variant at its best. The rate carries the time over to other sizes in the class."""

    tuning: dict[str, int]
    bytes_per_ms: Annotated[float, Field(ge=1, allow_inf_nan=False)]
    # The kernels that were measured: a digest of each one's source, by its file. Format 1 has none.
    sources: dict[str, str] = {}


# By class of shapes, and then by variant.
Classes = dict[str, dict[str, Measurement]]
Known = Mapping[str, tuple[Source, Measurement]]


class TuningFile(BaseModel):
    """Users keep these files, so every later release must read each format that has been released."""

    format: Literal[1, 2]
    device: str
    driver: str
    classes: Classes


class Measurements(NamedTuple):
    measured: Classes
    defaults: Classes
    # The classes and variants whose kernels have changed since. What was best then is still the best guess.
    hints: Container[tuple[str, str]] = ()

    def of(self, operation: Operation) -> Known:
        if max(operation.traffic, operation.arithmetic) < _LEAST_TRAFFIC:
            return {}
        name = operation.shape_class
        if name not in self.measured:
            return {variant: ("default", each) for variant, each in self.defaults.get(name, {}).items()}
        return {
            variant: ("hint" if (name, variant) in self.hints else "measured", each)
            for variant, each in self.measured[name].items()
        }


@cache
def shipped_defaults(kind: DeviceKind) -> Classes:
    """Each file is a store that `clserve tune` wrote."""
    return TuningFile.model_validate_json((Path(__file__).parent / "defaults" / f"{kind}.json").read_bytes()).classes
