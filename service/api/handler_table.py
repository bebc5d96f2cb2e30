"""The handler behind each path that runs something."""

from ..core.parser import Parser
from .oip.inference_handler import VERSION, InferenceHandler
from .oip.regions import Regions
from .prediction_handler import PredictionHandler
from .run_handler import RunHandler, TensorHandler
from .server_state import ServerState


class HandlerTable:
    def __init__(self, state: ServerState) -> None:
        self._state = state
        self.regions = Regions(state.settings.shared_memory, state.settings.max_regions)
        # Always this one object, which `Envelope` holds.
        self.by_path: dict[str, RunHandler] = {}
        self.refresh()

    def refresh(self) -> None:
        state, catalogue, handlers = self._state, self._state.service.catalogue, self.by_path
        handlers.clear()
        handlers["/v1/run"] = TensorHandler(state, "run", Parser(catalogue.inline))
        for section in (catalogue.primitives, catalogue.pipelines, catalogue.models):
            for name, entry in section.entries.items():
                handlers[f"/v1/{section.kind}s/{name}"] = TensorHandler(state, entry.label, Parser(entry.source))
        for name, entry in catalogue.models.entries.items():
            handlers[f"/v1/models/{name}/predict"] = PredictionHandler(state, entry.label, catalogue.model(name))
        for name, entry in catalogue.everything.entries.items():
            handler = InferenceHandler(state, self.regions, entry)
            handlers[f"/v2/models/{name}/infer"] = handlers[f"/v2/models/{name}/versions/{VERSION}/infer"] = handler
