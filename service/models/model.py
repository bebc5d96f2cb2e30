"""A model: its network, and all that is known of what that network's inputs and outputs mean."""

import threading
from collections.abc import Callable
from contextlib import suppress

from cachetools import LRUCache

from ..compiler.network import Network
from ..errors import ServiceError, SetupError
from ..fields import validated
from ..graph.format import PipelineDescription
from ..graph.nodes import Params
from ..graph.onnx.file import read_onnx
from ..kernels.detection.prepare_image import NetworkInput
from ..tensor import TensorSpec
from .description import Description, read_description
from .evidence import CLASSIFY, Evidence, from_configurations, from_metadata
from .files import ModelFile
from .prediction_graph import CLASSIFIER_HEAD
from .predictor import Predictor, Task
from .recipe import recipe_of

# The keys of a description that a request may give among its parameters.
_DESCRIBING = ("head", "outputs", "labels", "precision")
_MAX_PREDICTORS = 8


def _describing(params: Params) -> dict[str, object]:
    return {key: params[key] for key in _DESCRIBING if params.get(key) is not None}


class Model:
    """For any thread."""

    def __init__(
        self, file: ModelFile, head_named: Callable[[str], PipelineDescription], others: dict[str, Network]
    ) -> None:
        """`others` is the networks that a head may use."""
        self.name, self.path = file.path.stem, file.path
        self.network = Network(self.name, read_onnx(file.path))
        self.description = read_description(file.path)
        own = Evidence(f"{self.name}.yaml", self.description, is_users=True)
        self._evidence = [own, *from_metadata(self.network.file.metadata), *from_configurations(file.folders)]
        self._head_named = head_named
        self._others = others
        self._lock = threading.Lock()
        self._predictors: LRUCache[str, Predictor] = LRUCache(_MAX_PREDICTORS)

    @property
    def weight_bytes(self) -> int:
        return self.network.weight_bytes

    def has_predictor(self, params: Params) -> bool:
        return repr(_describing(params)) in self._predictors

    def predictor(self, params: Params | None = None) -> Predictor:
        """Making one takes as long as translating the network."""
        said = _describing(params or {})
        with self._lock:
            predictor = self._predictors.get(key := repr(said))
        if predictor is None:
            asked = Evidence("the request", validated(Description, said, "params"), is_users=True)
            recipe = recipe_of(self.network, [asked, *self._evidence])
            head = CLASSIFIER_HEAD if recipe.head == CLASSIFY else self._head_named(recipe.head)
            predictor = Predictor(self.network, recipe, head, self._others)
            with self._lock:
                self._predictors[key] = predictor
        return predictor

    def task_of(self, params: Params) -> tuple[Predictor, Task]:
        predictor = self.predictor(params)
        return predictor, predictor.task_of({name: value for name, value in params.items() if name not in _DESCRIBING})

    def forget_heads(self) -> None:
        with self._lock:
            self._predictors.clear()

    def require_usable(self) -> None:
        """A model that nothing describes may well be for raw tensors alone. A description must work."""
        try:
            self.network.require_supported()
            if self.description.model_fields_set - {"format", "precision"}:
                self.predictor()
        except ServiceError as error:
            raise SetupError(f"The model {self.path} cannot be used. {error}") from None

    def typical_inputs(self) -> dict[str, TensorSpec] | None:
        """With a batch of one, and an image's usual size. None where nothing says what a free length might be."""
        sizes: list[int] = []
        with suppress(ServiceError):
            sizes += validated(NetworkInput, {"input_size": self.predictor().params["input_size"]}).input_size
        specs = {}
        for port in self.network.inputs:
            if port.shape is None:
                return None
            shape = [1 if axis == 0 and length < 0 else length for axis, length in enumerate(port.shape)]
            if sizes and -1 in shape:
                shape[1:] = (*sizes, 3) if shape[1] != 3 and shape[3] == 3 else (3, *sizes)
            if -1 in shape:
                return None
            specs[port.name] = TensorSpec(port.bare_dtype, tuple(shape))
        return specs
