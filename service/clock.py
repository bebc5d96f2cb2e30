"""Times, as replies give them."""

from time import perf_counter


def elapsed_ms(since: float) -> float:
    """To the microsecond, on the clock of `perf_counter`."""
    return round((perf_counter() - since) * 1e6) / 1e3
