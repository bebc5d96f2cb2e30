"""A model: its network, and all that is known of what that network's inputs and outputs mean."""

import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from os.path import expanduser
from typing import NamedTuple, cast

from cachetools import LRUCache

from ..compiler.network import Network
from ..disk_cache import DiskCache
from ..errors import ServiceError, SetupError, invalid
from ..fields import validated
from ..graph.nodes import Params
from ..graph.onnx.file import OnnxFile, read_onnx
from ..plain_data import as_json, from_json
from ..tasks import task_with_head
from ..tasks.task import Task, TaskStep
from ..tensor import TensorSpec
from .configurations import MODEL_FILE, Configurations, ModelFile, has_configurations, read_configurations
from .description import Description, read_description
from .evidence import Evidence, UnreadableError, UnstatedError
from .metadata import read_metadata
from .predictor import Predictor
from .processing import HeadPipeline, Processing, processing_of
from .text import TextParameters, TextPredictor, tokenising_of
from .tokenising import Tokenising, Tokenizer
from .towers import towers_of

logger = logging.getLogger("clserve")

# The keys of a description that a request may give among its parameters.
_DESCRIBING = ("task", "head", "outputs", "labels", "precision", "configuration")
# Parameters that may settle what the other evidence leaves open.
_SETTLING = (
    *("preset", "sizing", "input_size", "letterbox", "crop_fraction", "resize", "mean", "std"),
    *("layout", "keypoint_shape", "end_channel", "activation", "background", "pooling", "max_length"),
    "output_range",
)
_MAX_PREDICTORS = 8
# The parameter that is about the request, and not about the model.
TIMEOUT = "timeout_ms"


def _describing(params: Params) -> dict[str, object]:
    said = {key: params[key] for key in _DESCRIBING if params.get(key) is not None}
    settling = {key: params[key] for key in _SETTLING if params.get(key) is not None}
    return said | ({"params": settling} if settling else {})


def _rest(params: Params) -> Params:
    return {name: params[name] for name in params if name not in (*_DESCRIBING, *_SETTLING)}


class ModelParts(NamedTuple):
    name: str
    # How errors refer to it.
    origin: str
    file: OnnxFile
    description: Description
    configurations: Configurations = Configurations()
    # Those that may be another model's, by their folder. A request can claim them.
    unclaimed: Mapping[str, Configurations] = {}

    @classmethod
    def read(cls, file: ModelFile) -> "ModelParts":
        path, folders = file.path, file.folders
        onnx, description = read_onnx(path), read_description(path)
        lengths = [length for port in onnx.inputs.values() for length in (port.shape or ())[2:]]
        fixed = tuple(each for each in lengths if isinstance(each, int))
        if description.configuration is not None:
            folders = [path.parent / expanduser(description.configuration)]
            if not has_configurations(folders[0]):
                raise SetupError(f"The description of {path} names a configuration folder with no {MODEL_FILE} in it.")
        unclaimed = {}
        if file.unclaimed and description.configuration is None:
            unclaimed[file.unclaimed] = read_configurations([path.parent / file.unclaimed], fixed)
        own = read_configurations(folders, fixed)._replace(has_unclaimed=bool(unclaimed))
        if (then := description.then) and then.name in file.names and not file.is_upload:
            description = description.model_copy(
                update={"then": then.model_copy(update={"model": file.names[then.name]})}
            )
        return cls(file.name, repr(file.name) if file.is_upload else str(path), onnx, description, own, unclaimed)


class Model:
    """For any thread."""

    def __init__(
        self,
        parts: ModelParts,
        head_named: Callable[[str], HeadPipeline],
        others: dict[str, Network],
        precision: str,
        cache: DiskCache | None = None,
    ) -> None:
        """`others` is the networks that a head may use."""
        self.parts = parts
        self.name, self.origin, self.description = parts.name, parts.origin, parts.description
        if (timeout_ms := self.description.params.get(TIMEOUT)) is not None:
            others = {name: each for name, each in self.description.params.items() if name != TIMEOUT}
            self.description = self.description.model_copy(update={"params": others})
        self.timeout_ms = timeout_ms
        self.network = Network(self.name, parts.file, parts.description.precision or precision)
        self.towers = towers_of(self.network)
        self._metadata = read_metadata(parts.file.metadata)
        self._head_named = head_named
        self._others = others
        self._cache = cache if parts.file.digest else None
        self._lock = threading.Lock()
        self._predictors: LRUCache[str, Predictor] = LRUCache(_MAX_PREDICTORS)
        self._text_predictors: LRUCache[str, TextPredictor] = LRUCache(_MAX_PREDICTORS)
        self._tokenizers: dict[Tokenising, Tokenizer] = {}

    @property
    def weight_bytes(self) -> int:
        return self.network.weight_bytes

    @property
    def image_network(self) -> Network:
        return self.towers.image or self.network

    @property
    def is_described(self) -> bool:
        return bool(self.description.model_fields_set - {"format", "precision"})

    @cached_property
    def finds_boxes(self) -> bool:
        with suppress(ServiceError):
            return self.predictor().task.finds_boxes
        return False

    @property
    def takes_text(self) -> bool:
        """Whether it has a tower for tokens. `text_step` says so if its tokenizer or a setting is missing."""
        return self.towers.text is not None

    def has_text_predictor(self, params: Params) -> bool:
        return repr(_describing(params)) in self._text_predictors

    def has_predictor(self, params: Params) -> bool:
        return repr(_describing(params)) in self._predictors

    def predictor(self, params: Params | None = None) -> Predictor:
        """Making one takes as long as translating the network."""
        try:
            return self._predictor(params or {})
        except UnreadableError as error:
            raise self._refusal(error) from None

    def _refusal(self, error: UnreadableError) -> ServiceError:
        if not (self.parts.unclaimed and isinstance(error, UnstatedError)):
            return error.of(self.name)
        files = "The configuration files near it may be another model's, and are not used."
        return error.of(
            self.name, f" {files} If they are its own, add `configuration: {min(self.parts.unclaimed)}` instead."
        )

    def _evidence(self, said: Mapping[str, object], for_text: bool) -> tuple[list[Evidence], Configurations]:
        """The request and the description, and the configuration files that those claim."""
        asked = Evidence("the request", validated(Description, said, "params"))
        if (folder := asked.says.configuration) not in (None, *self.parts.unclaimed):
            raise invalid("params.configuration", "Only a description can name that folder as its configuration.")
        description = self.towers.description_for(for_text, self.description, TextParameters.model_fields)
        own = [asked, Evidence(f"{self.name}.yaml", description)]
        return own, self.parts.unclaimed[folder] if folder else self.parts.configurations

    def text_predictor(self, params: Params | None = None) -> TextPredictor:
        """Making one takes as long as translating the network and reading its tokenizer."""
        try:
            return self._text_predictor(params or {})
        except UnreadableError as error:
            raise self._refusal(error) from None

    def _text_predictor(self, params: Params) -> TextPredictor:
        network, said = self.towers.required(self.name, for_text=True), _describing(params)
        with self._lock:
            predictor = self._text_predictors.get(key := repr(said))
        if predictor is None:
            own, configurations = self._evidence(said, for_text=True)
            settings = tokenising_of(embedder := configurations.embedder)
            tokenizer = self._tokenizers.get(settings) or self._tokenizers.setdefault(settings, Tokenizer(settings))
            predictor = TextPredictor(network, own, embedder, tokenizer, self._cache)
            with self._lock:
                self._text_predictors[key] = predictor
        return predictor

    def text_step(self, text: str, params: Params) -> tuple[Task, TaskStep]:
        """The step's arrays are all of its inputs."""
        predictor = self.text_predictor(params)
        return predictor.task, predictor.step(text, _rest(params))

    def _predictor(self, params: Params) -> Predictor:
        network, said = self.towers.required(self.name, for_text=False), _describing(params)
        with self._lock:
            predictor = self._predictors.get(key := repr(said))
        if predictor is None:
            own, configurations = self._evidence(said, for_text=False)
            asked, predictor = own[0], Predictor(network, self._processing(network, own, configurations), self._others)
            if (
                stated := asked.says.task or (not asked.says.head and self.description.task)
            ) and stated != predictor.task.name:
                cause = f"Its task is given as {stated}, but its head is for {predictor.task.name}."
                raise UnreadableError(cause, "`head: PIPELINE`")
            with self._lock:
                self._predictors[key] = predictor
        return predictor

    def _processing(self, network: Network, own: list[Evidence], configurations: Configurations) -> Processing:
        """It is stored, since working it out means translating the network. A head may have changed since."""
        cache, key = self._cache, (network.file.digest, own, configurations)
        if cache and (text := cache.read(key)):
            stored, head = from_json(text)
            if repr(now := self._head(stored.head)) == head:
                return cast(Processing, stored._replace(pipeline=now.description))
        processing = processing_of(network, own, self._metadata, configurations, self._head)
        if cache:
            cache.write(key, as_json((processing._replace(pipeline=None), repr(self._head(processing.head)))))  # type: ignore[arg-type]
        return processing

    def _head(self, name: str) -> HeadPipeline:
        task = task_with_head(name)
        return HeadPipeline(task.head, True) if task and task.head else self._head_named(name)

    def predictor_and_rest(self, params: Params) -> tuple[Predictor, Params]:
        """With the parameters that are left for each of its predictions."""
        return self.predictor(params), _rest(params)

    def forget_heads(self, using: Network | None = None) -> None:
        vars(self).pop("finds_boxes", None)
        with self._lock:
            for key, predictor in list(self._predictors.items()):
                if using is None or using in predictor.graph.uses:
                    del self._predictors[key]

    def require_usable(self) -> None:
        """A model that nothing describes may be for raw tensors alone. What a description does say must be right."""
        try:
            self.network.require_supported()
            if self.is_described and (self.towers.image or not self.takes_text):
                self._predictor({})
            if self.is_described and self.takes_text:
                self._text_predictor({})
        except UnstatedError as error:
            logger.warning("%s", self._refusal(error))
        except (ServiceError, UnreadableError) as error:
            refusal = self._refusal(error) if isinstance(error, UnreadableError) else error
            raise SetupError(f"The model {self.origin} cannot be used. {refusal}") from None

    def typical_inputs(self, guess: int = -1) -> dict[str, TensorSpec] | None:
        """With the least batch, and an image's usual size. None if another length is free, and has no `guess`."""
        with suppress(ServiceError):
            specs = self.text_predictor().typical_inputs if self.takes_text else {}
            if specs.keys() != self.network.ports.keys() or not specs:
                image, size = self.predictor().processing[:2]
                specs |= image.specs(size) | {image.port.name: TensorSpec(image.port.bare_dtype, image.shape(size))}
                batch = (self.network.ports[image.port.name].shape or (1,))[0]
                specs = {name: spec.with_rows(batch) if batch > 1 else spec for name, spec in specs.items()}
            return specs
        specs = {}
        for port in self.network.inputs:
            if port.shape is None:
                return None
            shape = [length if length >= 0 else guess if axis else 1 for axis, length in enumerate(port.shape)]
            if -1 in shape:
                return None
            specs[port.name] = TensorSpec(port.bare_dtype, tuple(shape))
        return specs
