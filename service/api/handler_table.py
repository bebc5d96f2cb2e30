"""The handler behind each path that runs something."""

from fastapi import FastAPI

from ..engine.catalogue import ModelChange
from .model_changes import ModelChanges
from .oip.inference_handler import VERSION, InferenceHandler
from .oip.regions import Regions
from .prediction_handler import PredictionHandler
from .run_handler import RunHandler, TensorHandler
from .server_state import ServerState


class HandlerTable:
    def __init__(self, state: ServerState, app: FastAPI) -> None:
        self._state, self._app = state, app
        self.changes = ModelChanges(state, self.apply)
        self.regions = Regions(state.settings.shared_memory, state.settings.max_regions)
        # Always this one object, which `RequestMiddleware` holds.
        self.by_path: dict[str, RunHandler] = {}
        self.refresh()

    def apply(self, change: ModelChange) -> None:
        """On the event loop, so that a request finds one version or the other, and keeps the one that it found."""
        if change.entry is None:
            self._state.metrics.forget(self._state.service.catalogue.models.find(change.name).label)
        self._state.service.loader.apply(change)
        self.refresh()

    def refresh(self) -> None:
        self._app.openapi_schema = None
        self._state.on_change()
        state, catalogue, handlers = self._state, self._state.service.catalogue, self.by_path
        handlers.clear()
        handlers["/v1/run"] = TensorHandler(state, None)
        for section in (catalogue.primitives, catalogue.pipelines, catalogue.models):
            for name, entry in section.entries.items():
                handlers[f"/v1/{section.kind}s/{name}"] = TensorHandler(state, entry)
        for name, model in catalogue.models.entries.items():
            handlers[f"/v1/models/{name}/predict"] = PredictionHandler(state, model)
        for name, each in catalogue.everything.entries.items():
            handler = InferenceHandler(state, self.regions, each)
            handlers[f"/v2/models/{name}/infer"] = handlers[f"/v2/models/{name}/versions/{VERSION}/infer"] = handler
