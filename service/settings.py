"""Every setting, once. The command line's flags and the environment's variables are both made from this."""

import re
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Literal

from platformdirs import user_cache_path, user_data_path
from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from .fields import Precision, one_of

MAX_WORKERS = 8
ENVIRONMENT_PREFIX = "CLSERVE_"

Location = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
LogLevel = Annotated[
    Literal["debug", "info", "warning", "error"], one_of("level", ("debug", "info", "warning", "error"))
]

Loading = Annotated[Literal["start", "on-demand"], one_of("time", ("start", "on-demand"))]
Compression = Annotated[Literal["asked", "offered", "never"], one_of("policy", ("asked", "offered", "never"))]


def _entries(given: object) -> object:
    """A flag repeats, and a variable has commas."""
    return [entry.strip() for entry in given.strip(", ").split(",")] if isinstance(given, str) else given


def _device_names(given: object) -> object:
    """A name as `clserve devices` prints it may have commas between brackets."""
    return [each.strip() for each in re.split(r",(?![^(]*\))", given.strip(", "))] if isinstance(given, str) else given


def _size(given: object) -> object:
    """pydantic reads as much of the text as it can, and so would take 1,5GiB for one byte."""
    if not isinstance(given, str):
        return given
    if not (match := re.fullmatch(r"\s*(?:([0-9]+)\s*b?|([0-9]+\.?[0-9]*\s*[kmgt]i?)b?)\s*", given, re.IGNORECASE)):
        raise ValueError("a size is a whole number of bytes, or like 512MiB, 1.5GB or 2Gi")
    return f"{match[1] or match[2]}B"


def _key_pattern(text: str) -> str:
    if re.search("[/,]", text.lstrip("/")) or text.lower() in ("", "0", "1", "false", "true", "no", "yes", "off", "on"):
        raise ValueError("it takes a pattern for the keys that clients may register, such as '/input*', and repeats")
    return text


def _url(text: str) -> str:
    if not re.match("https?://", text):
        raise ValueError("it must be a URL, such as http://localhost:4318")
    return text


def _endpoint(text: str) -> str:
    """localhost might also stand for IPv6's address."""
    match = re.fullmatch(r"ipc://.+|tcp://(?:[^\s/:]+|\[[^\s/]+\]):([0-9]{1,5})/?", text)
    if not match or int(match[1] or 0) > 65535:
        raise ValueError("it must be like tcp://127.0.0.1:5555, tcp://*:5555 or ipc:///tmp/cache/zmq_detector")
    return re.sub("(?i)^tcp://localhost:", "tcp://127.0.0.1:", text.rstrip("/"))


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


def _origin(text: str) -> str:
    """As a browser writes it."""
    origin = text.strip().lower().rstrip("/")
    if origin != "*" and not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/\s*]+", origin):
        raise ValueError("an origin is like https://app.example.com, or * for all")
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin)


Entries = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_entries)]
Devices = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], NoDecode, BeforeValidator(_device_names)]
Origins = Annotated[tuple[Annotated[str, AfterValidator(_origin)], ...], NoDecode, BeforeValidator(_entries)]
Patterns = Annotated[tuple[Annotated[str, AfterValidator(_key_pattern)], ...], NoDecode, BeforeValidator(_entries)]
Size = Annotated[ByteSize, BeforeValidator(_size)]
Seconds = Annotated[float, Field(ge=0, le=86_400)]


class DeviceSettings(BaseSettings):
    """What every command that opens a device needs."""

    model_config = SettingsConfigDict(
        env_prefix=ENVIRONMENT_PREFIX, env_ignore_empty=True, frozen=True, str_strip_whitespace=True, defer_build=True
    )

    device: Devices = Field(
        ("auto",),
        min_length=1,
        description="A device to use: auto, gpu, gpus (all of them), cpu, or a number or name from `clserve devices`.",
    )
    cache_dir: Location = Field(
        default_factory=lambda: user_cache_path("clserve"),
        description="The folder for compiled kernels, plans and tuning results.",
    )
    max_cache_bytes: Size = Field(ByteSize(2**28), description="The most disk space that compiled kernels may take.")
    log_level: LogLevel = Field("info", description="How much to log: debug, info, warning or error.")


class PipelineSettings(DeviceSettings):
    pipelines: Location | None = Field(None, description="A folder of pipeline files, in JSON or YAML.")
    models: Entries = Field((), description="A model to load: an ONNX file, a folder of them, or hf://OWNER/REPO/FILE.")
    precision: Precision = Field(
        "model", description="`model` keeps the file's own precision. `float16` is faster on a GPU."
    )


class ServiceSettings(PipelineSettings):
    """What holds in process too."""

    max_output_bytes: Size = Field(ByteSize(2**30), description="The largest total size of one request's outputs.")
    max_intermediate_bytes: Size = Field(
        ByteSize(2**30), description="The most memory for one request's intermediate results."
    )
    max_model_bytes: Size = Field(
        ByteSize(2**33), description="The most memory for the loaded models' weights and activations."
    )
    load: Loading = Field("start", description="When models are loaded: at the `start`, or `on-demand`.")
    idle_unload: Seconds = Field(
        0, description="Frees a model that has been idle for this many seconds, until its next request. 0 never does."
    )
    max_store_bytes: Size = Field(ByteSize(2**31), description="The most memory for tensors stored on the device.")
    max_store_tensors: int = Field(4096, ge=0, description="How many tensors may be stored on the device.")
    max_queue: int = Field(256, ge=1, description="How many requests may wait in a queue, for each API key.")
    max_kernels: int = Field(256, ge=1, description="How many tuned kernels are kept in memory.")
    max_plan_bytes: Size = Field(
        ByteSize(2**29), description="The most disk space for models' plans and prepared weights. 0 stores none."
    )
    pool_bytes: Size = Field(ByteSize(2**30), description="The most idle memory that each buffer pool keeps.")


class Settings(ServiceSettings):
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="The port to listen on; 0 takes a free one.")
    max_binary_bytes: Size = Field(ByteSize(2**30), description="The largest binary body, such as 512MiB.")
    max_json_bytes: Size = Field(ByteSize(2**25), description="The largest JSON body.")
    memory_budget: Size = Field(
        ByteSize(3 * 2**29), description="The most memory for the images and tensors of all requests in flight."
    )
    max_jobs: int = Field(
        64, ge=1, description="How many requests may be under way. Small and large ones count separately."
    )
    workers: int | None = Field(
        None,
        ge=0,
        le=MAX_WORKERS,
        description="How many further processes answer predictions. With none given, they start when a GPU needs them.",
    )
    max_wait: Seconds = Field(3, description="How long a request may wait for a busy server before it gets a 503.")
    transfer_timeout: Seconds = Field(10, gt=0, description="How long a client may stall while it sends or reads.")
    min_transfer_rate: Size = Field(
        ByteSize(2**18), ge=1, description="The fewest bytes a second that a client must send or read."
    )
    kernel_timeout: Seconds = Field(
        120,
        gt=0,
        description="Liveness fails if a request holds the device this long. One estimated at over half is refused.",
    )
    drain_delay: Seconds = Field(1, description="How long the server still takes new requests after SIGTERM.")
    grace_period: Seconds = Field(25, description="The longest time from SIGTERM until the process exits.")
    api_key: Entries = Field((), repr=False, description="A key that requests must give.")
    api_key_file: Location | None = Field(None, description="A file of API keys, one on each line.")
    allow_origin: Origins = Field((), description="An origin whose web pages may use the server.")
    tls_certificate: Location | None = Field(None, description="A PEM certificate chain, which turns on HTTPS.")
    tls_key: Location | None = Field(None, description="The certificate's private key, if it is in another file.")
    otlp_endpoint: Annotated[str, AfterValidator(_url)] | None = Field(
        None, description="Where to send traces, by OTLP over HTTP."
    )
    compress_replies: Compression = Field(
        "asked",
        description="When to compress /v2 replies: `asked` (for gzip alone, say), `offered` or `never`.",
    )
    allow_reload: bool = Field(False, description="Lets clients reload and unload models and pipelines through /v2.")
    allow_model_upload: bool = Field(False, description="Lets clients add, replace and delete models.")
    model_store: Location | None = Field(
        None, description="The folder that keeps uploaded models. With none given, it is in the user's data folder."
    )
    default_model: str | None = Field(None, description="The model that DeepStack's route /v1/vision/detection runs.")
    zmq: Annotated[str, AfterValidator(_endpoint)] | None = Field(
        None, description="Serves Frigate's zmq detector at this endpoint, such as tcp://127.0.0.1:5555."
    )
    zmq_without_keys: bool = Field(False, description="Lets --zmq listen beyond loopback although HTTP needs a key.")
    immich: Location | None = Field(None, description="Serves Immich's routes, with the model cache in this folder.")
    immich_without_keys: bool = Field(
        False, description="Lets --immich be served beyond loopback although the other routes need a key."
    )
    shared_memory: Patterns = Field(
        (), description="Lets /v2 clients use the shared-memory objects whose names match this pattern."
    )
    max_regions: int = Field(256, ge=0, description="The most regions of shared memory that may be registered.")

    @field_validator("grace_period")
    @classmethod
    def _outlasts_the_delay(cls, seconds: float, others: ValidationInfo) -> float:
        if seconds < others.data.get("drain_delay", 0) + 2:
            raise ValueError("it must be at least 2 s more than --drain-delay")
        return seconds

    @property
    def expects_changes(self) -> bool:
        """Whether clients may bring models later."""
        return self.allow_model_upload or self.allow_reload

    @property
    def store_folder(self) -> Path | None:
        usual = user_data_path("clserve") / "models" / str(self.port)
        return self.model_store or (usual if self.allow_model_upload else None)

    @property
    def on_loopback(self) -> bool:
        return is_loopback(self.host)
