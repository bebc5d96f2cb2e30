"""What all of a server's routes share."""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from ..engine.entries import Entry
from ..engine.service import Service, total_health
from ..settings import Settings
from .admission import Admission
from .host_work import HostWork
from .json_log import JsonLog
from .metrics import Metrics
from .shedding import LoadShedder


class ServerState:
    def __init__(self, service: Service, settings: Settings, log: JsonLog | None, owners: Sequence[bytes]) -> None:
        self.service = service
        self.models = service.models
        self.settings = settings
        self.log = log
        self.admission = Admission(settings, owners)
        self.metrics = Metrics(self.health, log)
        self.worker_health: list[dict[str, Any]] = []
        # Called when a model or a pipeline has changed.
        self.on_change: Callable[[], None] = lambda: None
        service.bound(settings.memory_budget, settings.kernel_timeout)
        self.host = HostWork(settings.max_queue)
        self._shedders: WeakKeyDictionary[Entry, dict[bytes, LoadShedder]] = WeakKeyDictionary()

    def shedder(self, entry: Entry, owner: bytes) -> LoadShedder:
        """One key's impatient clients hold up no other key's."""
        own = self._shedders.get(entry) or self._shedders.setdefault(entry, {})
        return own.get(owner) or own.setdefault(owner, LoadShedder(self.settings.max_queue))

    def health(self) -> dict[str, Any]:
        """Counts since the start are this process's own, since a worker's would end with it."""
        health = self.service.health()
        health |= {"admission": self.admission.usage(), "workers": len(self.worker_health)}
        for each in self.worker_health:
            for part, key in ("queue", "depth"), ("cache", "building"), ("memory", "pools"):
                health[part] = health[part] | {key: total_health(health[part][key], each[part][key])}
        return health
