"""The client's calls, on a device in this process. They are checked and run by the code that a server uses."""

import threading
import weakref
from collections.abc import Mapping
from copy import deepcopy
from time import perf_counter
from typing import Any

import numpy as np
from cachetools import LRUCache

from ..engine.calls import Call
from ..engine.catalogue import Catalogue
from ..engine.entries import Entry, Section
from ..engine.model_manager import Lease
from ..engine.predictions import Prediction
from ..engine.requests import NO_OPTIONS, Options, Request, Upload, list_entries, port_named
from ..engine.service import Service
from ..errors import invalid
from ..fields import validated
from ..graph.format import PipelineDescription
from ..graph.nodes import Source
from ..graph.pipeline import Pipeline
from ..memo import remember
from ..models.photograph_file import PhotographFile
from ..models.prediction_graph import IMAGE
from ..settings import ServiceSettings
from ..tensor import Array, Handle, Shape, TensorSpec
from ..wire.json_decoder import array_of
from .calls import Arguments, Collection, Result, Several, json_of, result_of
from .local_settings import is_forked, require_unforked

_MAX_INLINE_PIPELINES = 64
# Callers repeat them, and validating them is a tenth of a brief call's time.
_options: dict[bytes, Options] = {}


def request_of(source: Source, arguments: Arguments) -> tuple[Request, dict[str, Array]]:
    """With the arrays that come with it."""
    arrays, handles = {}, {}
    for name, given in arguments.inputs.items():
        port = source.ports.get(name) or port_named(source, name)
        if type(given) is Handle and not port.variadic:
            handles[name] = given
            continue
        if isinstance(given, Several) and not port.variadic:
            raise invalid(f"inputs.{name}", f"inputs.{name} takes one tensor.")
        for entry, each in list_entries(port, given).items() if port.variadic else ((name, given),):
            if isinstance(each, Handle):
                handles[entry] = each
            elif isinstance(each, np.ndarray):
                arrays[entry] = each
            else:
                # A bare list is held to the rules for exact values that it would meet in a request.
                arrays[entry] = array_of(json_of(each), port.bare_dtype, None, f"inputs.{entry}")
    if not isinstance(arguments.params, dict):
        raise invalid("params", "params should be an object.")
    options = NO_OPTIONS
    if arguments.options:
        key = repr(arguments.options).encode()
        options = _options.get(key) or remember(_options, key, validated(Options, arguments.options, "options"))
    specs = {name: TensorSpec.of(array) for name, array in arrays.items()}
    refs = {name: handle.ref for name, handle in handles.items()}
    return Request(source, arguments.params, options, specs, refs, handles), arrays


def _inline_pipelines(_: Catalogue) -> LRUCache[bytes, Source]:
    return LRUCache(_MAX_INLINE_PIPELINES)


class Local:
    """Nothing is warmed: the first call of a kind builds its best kernel, and waits for it."""

    def __init__(self, settings: ServiceSettings) -> None:
        self._opened = service = Service(settings)
        # A client that is dropped unclosed frees its threads and tensors. The collector may strike on one of those.
        weakref.finalize(self, threading.Thread(target=service.close).start).atexit = False
        self._sections: dict[str, Section[Entry]] = {
            "primitives": service.catalogue.primitives,
            "pipelines": service.catalogue.pipelines,
            "models": service.catalogue.models,
        }
        self._lock = threading.Lock()

    @property
    def _service(self) -> Service:
        require_unforked()
        return self._opened

    def _described(self, pipeline: object) -> Source:
        key, catalogue = json_of(pipeline), self._service.catalogue
        with self._lock:
            if key not in (known := catalogue.derived(_inline_pipelines)):
                known[key] = catalogue.inline(validated(PipelineDescription, pipeline, "pipeline"))
            return known[key]

    def _source(self, lease: Lease, collection: Collection, name: str | None, arguments: Arguments) -> Source:
        params = arguments.params if isinstance(arguments.params, dict) else {}
        if name is not None:
            lease.cover_here(entry := self._sections[collection].find(name), params)
            return entry.source
        lease.cover_here(source := self._described(arguments.pipeline), params)
        is_stale = isinstance(source, Pipeline) and source.unloaded_models(params)
        return self._described(arguments.pipeline) if is_stale else source

    def run(self, collection: Collection, name: str | None, arguments: Arguments) -> Result:
        with self._service.models.lease() as lease:
            return self._run(perf_counter(), self._source(lease, collection, name, arguments), arguments)

    def _run(self, arrived: float, source: Source, arguments: Arguments) -> Result:
        service = self._service
        request, arrays = request_of(source, arguments)
        call = service.accept(request, arrived)
        outputs, report = service.run_here(call, arrays)
        for each in call.compilation.twins:
            # As in a reply, no two outputs share memory.
            if isinstance(array := outputs[each], np.ndarray):
                outputs[each] = array.copy()
        return result_of(outputs, report)

    def predict(self, name: str, given: bytes | Array | str, params: dict[str, Any]) -> Mapping[str, Any]:
        """Of a file, a frame or a text."""
        arrived, service = perf_counter(), self._service
        with service.models.lease() as lease:
            prediction, call, arrays = self._accepted(lease, name, given, params, arrived)
            if prediction.step.keeps_photograph:
                prediction = prediction.uploaded(call, arrays)
            result = service.run_here(call, prediction.inputs(arrays), with_others=True)
            while isinstance(outcome := prediction.after(result), Prediction):
                prediction, call = outcome, service.accept(outcome.request(), arrived)
                result = service.run_here(call, prediction.inputs({}), with_others=True)
        return outcome

    def _accepted(
        self, lease: Lease, name: str, given: bytes | Array | str, params: dict[str, Any], arrived: float
    ) -> tuple[Prediction, Call, dict[str, Array]]:
        accept, model = self._service.accept, lease.model_here(name, params)
        if isinstance(given, str):
            prediction = Prediction.of_text(model, params, given)
            return prediction, accept(prediction.request(), arrived), {}
        links = lease.links_here(model, params)
        if not isinstance(given, bytes):
            prediction = Prediction.of(model, params, given.shape, False, links)
            return prediction, accept(prediction.request(TensorSpec.of(given)), arrived), {IMAGE: given}

        def for_file(shape: Shape) -> tuple[Prediction, Call]:
            prediction = Prediction.of(model, params, shape, True, links)
            return prediction, accept(prediction.request_for_file(shape), arrived)

        prediction, call = for_file((file := PhotographFile(given)).sides)
        pixels = file.pixels(prediction.decoding, call.engine.executor.stage)
        return *((prediction, call) if pixels.shape[:2] == file.sides else for_file(pixels.shape)), {IMAGE: pixels}

    def put(self, name: str, array: Array, ttl: float | None) -> Handle:
        upload, spec = validated(Upload, {"name": name, "ttl": ttl}), TensorSpec.of(array)
        self._service.accept_upload(name, spec)
        staged = self._service.first.executor.stage(spec)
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

    def describe_model(self, name: str) -> dict[str, Any]:
        with self._service.models.using(entry := self._service.catalogue.models.find(name)):
            return deepcopy(entry.description)

    def health(self) -> dict[str, Any]:
        return self._service.health()

    def close(self) -> None:
        if not is_forked():
            self._opened.close()
