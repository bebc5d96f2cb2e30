"""Gathers by the same indices become one launch, as when boxes, scores and classes all follow `nms`."""

from collections.abc import Sequence

from ..kernels.detection.gather import MAX_TABLES, SHARED_READS, RowGather
from ..kernels.primitive import Step


def merge_gathers(steps: Sequence[Step]) -> list[Step]:
    """A step moves up to join the first that takes it, of those that come after all that it reads."""
    result: list[Step] = []
    written: dict[str | None, int] = {}
    for step in steps:
        earliest = max((written.get(name, -1) for name in step.reads if name), default=-1) + 1
        for position in range(earliest, len(result)) if isinstance(step.operation, RowGather) else ():
            if joined := _merged(result[position], step):
                result[position] = joined
                break
        else:
            position = len(result)
            result.append(step)
        written |= dict.fromkeys(step.writes, position)
    return result


def _merged(first: Step, second: Step) -> Step | None:
    one, other = first.operation, second.operation
    if (
        not (isinstance(one, RowGather) and isinstance(other, RowGather))
        or first.reads[:SHARED_READS] != second.reads[:SHARED_READS]
        or one.rows != other.rows
        or len(one.tables + other.tables) > MAX_TABLES
    ):
        return None
    reads, writes = first.reads + second.reads[SHARED_READS:], first.writes + second.writes
    both = RowGather(one.rows, one.tables + other.tables)
    return Step(both, first.variants, reads, writes, first.nodes + second.nodes)
