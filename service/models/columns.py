"""What the last layers prove of an output that has a row for each box."""

from functools import cached_property
from itertools import takewhile
from math import isclose
from typing import Any, NamedTuple

from ..graph.values import Value
from .tracing import Sum, Tracer

# For all of one output's columns. A class takes about five.
_MAX_STEPS = 2**16
# Several anchors may share a cell.
_NEAR_ROWS = 13


class BoxForm(NamedTuple):
    encoding: str
    normalized: bool
    order: str
    # The kinds of term in a box's width, which tell the families apart.
    width: list[str]
    is_rotated: bool

    @property
    def params(self) -> dict[str, Any]:
        return {"encoding": self.encoding, "normalized": self.normalized, "order": self.order}

    def is_in_pixels(self, encoding: str) -> bool:
        return (self.encoding, self.normalized, self.order) == (encoding, False, "xy")


class Columns:
    """They lie along `axis`, and the rows along the longest of the other axes."""

    def __init__(self, value: Value, axis: int = -1) -> None:
        self._value, self._axis = value, axis % value.rank
        others = (each for each in range(value.rank) if each != self._axis)
        self._row_axis = max(others, key=value.shape.__getitem__, default=self._axis)
        self.rows, self.count = value.shape[self._row_axis], value.shape[axis]
        self._steps = 0

    def _traced(self, tracer: Tracer, column: int, row: int) -> Sum:
        if column >= self.count or not self._value.spec.size or self._steps > _MAX_STEPS:
            return Sum(0, {})
        index = [0] * self._value.rank
        index[self._row_axis], index[self._axis] = row % self.rows, column
        found = tracer.trace(self._value, tuple(index))
        self._steps += tracer.steps
        return found

    def at(self, column: int, row: int = 0) -> Sum:
        return self._traced(Tracer(row), column, row)

    @cached_property
    def are_chosen(self) -> bool:
        """Whether the network picks the rows by their scores."""
        self._traced(tracer := Tracer(), 0, 0)
        return tracer.has_chosen

    @cached_property
    def slack(self) -> float:
        """The share of a cell by which a place may be off. A quantiser rounds some of the anchors and not others."""
        self._traced(tracer := Tracer(), 0, 0)
        return 1 / 3 if tracer.has_rounded else 1e-3

    def probabilities_from(self, first: int) -> int:
        """How many columns in a row are."""
        return len(list(takewhile(lambda column: self.at(column).is_probability, range(first, self.count))))

    @property
    def has_objectness(self) -> bool:
        """Whether the column after the box is 1, or a probability that is made apart from those that follow."""
        first, second = self.at(4), self.at(5)
        if first.term and second.term and first.kind == second.kind == "sigmoid":
            return first.term.value is not second.term.value
        return first == (1, {})

    def box_form(self, first: int = 0) -> BoxForm | None:
        """A decoded box is its anchor's place plus what the network adds, so the places show its form."""
        box = [self.at(first + column) for column in range(4)]
        for row in range(1, _NEAR_ROWS) if all(each.terms for each in box) else ():
            steps = [self.at(first + column, row).constant - each.constant for column, each in enumerate(box)]
            # From one cell to the next on its right.
            if (across := max(steps[:2])) <= 0 or abs(min(steps[:2])) > 1e-3 * across:
                continue
            is_corners = all(isclose(steps[axis], steps[axis + 2], abs_tol=self.slack * across) for axis in (0, 1))
            # A step of 1 is in cells. Where the size does not move the first two, they are a centre and no corner.
            span = box[2].plus(box[0].scaled(-1))
            is_centre = max(map(abs, steps[2:])) < self.slack * across and not span.terms.keys() < box[2].terms.keys()
            if 1 - self.slack <= across < 2 or not (is_corners or is_centre):
                return None
            width = span if is_corners else box[2]
            encoding, order = "corners" if is_corners else "center", "xy" if steps[0] > steps[1] else "yx"
            return BoxForm(encoding, across < 1, order, width.kinds, "product" in box[0].kinds)
        return None

    def query_form(self) -> tuple[str, bool]:
        """The encoding of DETR's kind of box, which an exporter may have converted, and whether it is in fractions."""
        near, far = self.at(0), self.at(2)
        centre, size = near.plus(far).scaled(0.5), far.plus(near.scaled(-1))
        is_corners = bool(centre.terms and size.terms) and centre.terms.keys().isdisjoint(size.terms)
        place = centre if is_corners else near
        return "corners" if is_corners else "center", place.kinds != ["sigmoid"] or place.is_probability

    def finished_row(self, first: int = 0) -> dict[str, int]:
        """Where the box, the score and the class are among six columns, if that is evident."""
        columns = [self.at(first + column) for column in range(6)]
        for box, score, number in ((0, 4, 5), (0, 5, 4), (2, 1, 0), (2, 0, 1)):
            if columns[score].is_probability and columns[number].kind == "integer":
                return {"box_column": first + box, "score_column": first + score, "class_column": first + number}
        return {}
