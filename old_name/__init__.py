"""The package's older name, which programs written for it still import."""

from clserve import __version__

__all__ = ["__version__"]
