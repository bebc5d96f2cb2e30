"""Small memos of work that requests repeat."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

Value = TypeVar("Value")
Owner = TypeVar("Owner")

# For a memo of which there may be hundreds.
FEW = 32
MAX_REMEMBERED_BYTES = 8192


def remember(memo: dict[bytes, Value], key: bytes, value: Value, most: int = 256) -> Value:
    """A full memo starts again, which unlike evicting needs no lock between threads."""
    if len(key) <= MAX_REMEMBERED_BYTES:
        if len(memo) >= most:
            memo.clear()
        memo[key] = value
    return value


class Derived(Generic[Owner]):
    """What functions have made of something, until that changes. For any thread."""

    def __init__(self) -> None:
        self._made: dict[object, Any] = {}

    def of(self, owner: Owner, make: Callable[[Owner], Value]) -> Value:
        # What is finished only after a change goes where nobody will look.
        made = self._made
        if make not in made:
            made[make] = make(owner)
        return cast(Value, made[make])

    def forget(self) -> None:
        self._made = {}
