"""The measurements of one device and driver, on disk."""

import hashlib
import logging
from pathlib import Path

from pydantic import ValidationError

from ..errors import SetupError
from ..files import write_atomically
from ..kernels.measurements import Classes, Measurement, Measurements, TuningFile, shipped_defaults
from ..runtime.devices import Device
from ..runtime.programs import kernel_files, source_digest

logger = logging.getLogger("clserve")


class TuningStore:
    """A file that cannot be trusted counts as empty, and `problem` says why."""

    def __init__(self, device: Device, cache_folder: Path) -> None:
        self._device = device
        identity = hashlib.sha256(f"{device} {device.traits.compute_units}".encode()).hexdigest()[:16]
        self.path = cache_folder / "tuning" / f"{identity}.json"
        self.classes: Classes = {}
        # The classes and variants whose kernels have changed since they were measured.
        self.hints: set[tuple[str, str]] = set()
        self.problem = self._load()
        if self.problem:
            logger.warning("The tuning store %s is ignored: %s. `clserve tune` replaces it.", self.path, self.problem)

    def _load(self) -> str | None:
        try:
            stored = TuningFile.model_validate_json(self.path.read_text(encoding="utf-8-sig"))
        except FileNotFoundError:
            return None
        except (OSError, UnicodeError) as error:
            return f"it cannot be read ({error})"
        except ValidationError as error:
            fault = error.errors()[0]
            if fault["loc"] == ("format",) and fault["type"] != "missing":
                return "its format is not one that this release reads"
            return f"it is damaged ({fault['msg']})"
        if (stored.device, stored.driver) != (self._device.name, self._device.driver):
            return "it was measured on another device or driver"
        self.classes = stored.classes
        known = set(kernel_files())
        self.hints = {
            (shape_class, variant)
            for shape_class, measurements in stored.classes.items()
            for variant, each in measurements.items()
            if not each.sources
            or any(file not in known or source_digest(file) != digest for file, digest in each.sources.items())
        }
        return None

    def is_current(self, shape_class: str) -> bool:
        return shape_class in self.classes and not any(hinted == shape_class for hinted, _ in self.hints)

    def measurements(self) -> Measurements:
        traits = self._device.traits
        return Measurements(self.classes, shipped_defaults(traits.kind) if traits.is_familiar else {}, self.hints)

    def record(self, shape_class: str, measurements: dict[str, Measurement]) -> None:
        self.classes[shape_class] = measurements
        self.hints -= {hint for hint in self.hints if hint[0] == shape_class}
        stored = TuningFile(format=2, device=self._device.name, driver=self._device.driver, classes=self.classes)
        try:
            write_atomically(self.path, stored.model_dump_json(indent=1).encode() + b"\n")
        except OSError as error:
            raise SetupError(f"The tuning store cannot be written: {error}") from None
