"""What planning must read back from the device before it can go on."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from ..tensor import DTYPES, Array
from .lengths import Count
from .values import Value


class Question(NamedTuple):
    # A value's `elements`, or a count: its `number`, or only a `capacity` that wastes little.
    kind: Literal["elements", "number", "capacity"]
    value: Value
    capacity: int = 0

    def answer(self, found: Array) -> bytes:
        """All that planning is told. So the counts that share a capacity share a plan."""
        if self.kind != "capacity":
            return found.tobytes()
        count = int(found.item())
        # 2, 4, 6, 8, 12, 16, 24 and so on. A capacity of 1 could be taken for an axis that broadcasts.
        step = 1 << max(count.bit_length() - 2, 1)
        return np.int64(min(-(-count // step) * step, self.capacity)).tobytes()

    def read(self, answer: bytes) -> Array:
        return np.frombuffer(answer, DTYPES[self.value.spec.dtype]).reshape(self.value.shape)

    @property
    def has_few_answers(self) -> bool:
        return self.kind == "capacity" or (self.value.spec.dtype, self.value.spec.size) == ("bool", 1)


class UnansweredError(Exception):
    """A node cannot be translated until these are answered."""

    def __init__(self, questions: Iterable[Question]) -> None:
        self.questions = list(questions)

    @classmethod
    def for_counts(cls, kind: Literal["number", "capacity"], counts: Iterable[Count]) -> "UnansweredError":
        return cls(Question(kind, each.value, each.capacity) for each in counts)
