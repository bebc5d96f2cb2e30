"""What pictures and answers mean. A new task is a file here, and an entry in this table."""

from collections.abc import Collection

from .classify import Classify
from .depth import Depth
from .detect import Detect
from .embed import Embed
from .image import ImageToImage
from .matte import Matte
from .obb import RotatedBoxes
from .pose import Pose
from .read_text import ReadText
from .segment import Segment
from .semantic import Semantic
from .task import Task
from .text_regions import TextRegions

TASKS: dict[str, Task] = {
    each.name: each
    for each in (
        Classify(),
        Embed(),
        Segment(),
        Pose(),
        RotatedBoxes(),
        Detect(),
        TextRegions(),
        ReadText(),
        Semantic(),
        Depth(),
        Matte(),
        ImageToImage(),
    )
}


def task_with_head(head: str | None) -> Task | None:
    """The task that brings this head along, and has its name."""
    task = TASKS.get(head or "")
    return task if task and task.head else None


def task_of(head: str, outputs: Collection[str]) -> Task:
    """A pipeline as a head serves the first task that has all its outputs there, and otherwise finds boxes."""
    fitting = (each for each in TASKS.values() if each.head is None and set(each.outputs) <= set(outputs))
    return task_with_head(head) or next(fitting, TASKS[Detect.name])
