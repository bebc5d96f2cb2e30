"""Commands that were installed with the older name start here."""

from clserve.cli import main

__all__ = ["main"]
