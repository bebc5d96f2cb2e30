"""The client's calls, on a device in this process. They are read, checked and run by the code that a server uses."""

import threading
import weakref
from collections.abc import Mapping
from copy import deepcopy
from time import perf_counter
from typing import Any

import numpy as np

from service.client.calls import Collection, Request, Result, result_of
from service.core.requests import Upload
from service.core.service import Service
from service.errors import ServiceError, SetupError, unknown_name
from service.fields import validated
from service.settings import ServiceSettings
from service.tensor import Array, Handle, TensorSpec


class Local:
    """Nothing is warmed: the first call of a kind builds its best kernel, and waits for it."""

    def __init__(self, settings: Mapping[str, object]) -> None:
        for name in settings.keys() - ServiceSettings.model_fields.keys():
            raise SetupError(unknown_name("setting", name, ServiceSettings.model_fields))
        try:
            checked = validated(ServiceSettings, {name: value for name, value in settings.items() if value is not None})
        except ServiceError as error:
            raise SetupError(error.message) from None
        self._service = service = Service(checked)
        # A client that is dropped unclosed frees its threads and tensors. The collector may strike on one of those.
        weakref.finalize(self, threading.Thread(target=service.close).start).atexit = False
        self._sections = {"primitives": service.catalogue.primitives, "pipelines": service.catalogue.pipelines}

    def run(self, collection: Collection, name: str | None, request: Request) -> Result:
        arrived, service = perf_counter(), self._service
        reader = service.catalogue.inline_reader if name is None else self._sections[collection].find(name).reader
        reading = reader.read(request.text)
        call, arrays = service.accept(reading, arrived), request.arrays
        if reading.located.in_json:
            arrays |= {name: service.engine.stage(each.spec) for name, each in reading.located.in_json.items()}
            reading.read_json_tensors(arrays)
        outputs, report = service.run_here(call, arrays)
        for each in call.prepared.twins:
            # As in a reply, no two outputs share memory.
            if isinstance(array := outputs[each], np.ndarray):
                outputs[each] = array.copy()
        return result_of(outputs, report)

    def put(self, name: str, array: Array, ttl: float | None) -> Handle:
        upload, spec = validated(Upload, {"name": name, "ttl": ttl}), TensorSpec.of(array)
        self._service.accept_upload(name, spec)
        staged = self._service.engine.stage(spec)
        np.copyto(staged, array)
        return self._service.put(name, staged, upload.ttl)

    def get(self, name: str) -> Array:
        return self._service.fetch(self._service.store.use(name)).copy()

    def delete(self, name: str) -> None:
        self._service.store.delete(name)

    def listing(self, collection: Collection) -> list[dict[str, Any]]:
        if collection == "tensors":
            return self._service.store.listing()
        return deepcopy(self._sections[collection].descriptions())

    def close(self) -> None:
        self._service.close()
