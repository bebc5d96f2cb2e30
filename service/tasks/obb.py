"""A rotated box for each object."""

from ..kernels.primitive import Arrays
from .detect import Detect
from .task import Fields, TaskRequest


class RotatedBoxes(Detect):
    name = "obb"
    outputs = (*Detect.outputs, "corners")
    geometry = ("box", "corners")
    # A stretched rectangle that is turned is no rectangle.
    allows_stretch = False

    def objects(self, request: TaskRequest, outputs: Arrays) -> list[Fields]:
        rows = zip(super().objects(request, outputs), outputs["corners"].tolist(), strict=True)
        return [each | {"corners": corners} for each, corners in rows]
