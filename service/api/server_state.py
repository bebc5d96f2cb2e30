"""What all of a server's routes share."""

from ..engine.service import Service
from ..settings import Settings
from .admission import Admission
from .host_work import HostWork
from .json_log import JsonLog
from .metrics import Metrics


class ServerState:
    def __init__(self, service: Service, settings: Settings, log: JsonLog | None, has_several_keys: bool) -> None:
        self.service = service
        self.settings = settings
        self.log = log
        self.admission = Admission(settings, has_several_keys)
        self.metrics = Metrics(service, self.admission, log)
        service.bound(settings.memory_budget, settings.kernel_timeout)
        self.host = HostWork(settings.max_queue)
