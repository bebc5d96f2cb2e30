"""Logging the mistakes of camera software, which shows its users no error, and repeats each many times a second."""

import logging
from collections import defaultdict

from cachetools import TTLCache

logger = logging.getLogger("clserve")

_QUIET_SECONDS = 60
_MAX_FOR_EACH_CAUSE = 16


class ThrottledLog:
    """Each text is logged once a minute. Causes are the server's own words, and one cannot crowd another out."""

    def __init__(self, protocol: str) -> None:
        self._protocol = protocol
        self._recent: defaultdict[str, TTLCache[str, None]]
        self._recent = defaultdict(lambda: TTLCache(_MAX_FOR_EACH_CAUSE, _QUIET_SECONDS))

    def log(self, cause: str, text: str, level: int = logging.WARNING) -> None:
        if text not in (recent := self._recent[cause]) and len(recent) < _MAX_FOR_EACH_CAUSE:
            recent[text] = None
            logger.log(level, "%s: %s", self._protocol, text, exc_info=level == logging.ERROR)
