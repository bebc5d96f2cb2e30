"""The progress bar of `clserve predict`, its faults and its closing line. All go to standard error."""

import sys
from contextlib import ExitStack
from time import monotonic

from .reports import printable
from .sources import Source, shown


class Progress(ExitStack):
    """A photograph and a frame count alike on the bar. The closing line counts files."""

    def __init__(self, inputs: int, passed_over: int, resumed: int) -> None:
        super().__init__()
        self.done = self.failed = 0
        self._passed_over, self._resumed = passed_over, resumed
        self._total: int | None = inputs
        self._pictures, self._started, self._bar = 0, monotonic(), None
        if sys.stderr.isatty():
            # Importing it would be a tenth of a short run's time.
            from rich import progress
            from rich.console import Console

            columns = progress.BarColumn(), progress.MofNCompleteColumn(), "{task.description}"
            own = progress.Progress(
                *columns,
                progress.TimeRemainingColumn(),
                console=Console(stderr=True, soft_wrap=True),
                transient=True,
                redirect_stdout=sys.stdout.isatty(),
            )
            self._bar = self.enter_context(own), own.add_task("", total=inputs)

    def _rate(self) -> str:
        return f"{self._pictures / max(monotonic() - self._started, 1e-3):,.1f} images a second"

    def expect_frames(self, count: int | None) -> None:
        """Of a video that has just been opened. None for a live stream."""
        self._total = None if count is None or self._total is None else self._total + count - 1

    def advance(self) -> None:
        self._pictures += 1
        if self._bar:
            bar, task = self._bar
            bar.tasks[task].total = self._total
            bar.update(task, completed=self._pictures + self.failed, description=self._rate())

    def fail(self, source: Source, cause: object) -> None:
        self.failed += 1
        print(f"clserve: {printable(shown(source))}: {cause}", file=sys.stderr)

    def closing_line(self) -> str:
        reasons = {"done by an earlier run": self._resumed, "outputs or other kinds of file": self._passed_over}
        why = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)
        counts = f"{self.done:,} done, {self.failed:,} failed, {sum(reasons.values()):,} skipped{why and f' ({why})'}"
        return f"{counts}, in {monotonic() - self._started:,.1f} s: {self._rate()}."
