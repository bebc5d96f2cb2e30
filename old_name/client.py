"""The client's older name."""

from clserve.client import *  # noqa: F403
from clserve.client import __all__ as __all__
