"""What the commands that run something share: a client, here or of a server, and its parameters."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..client import Client, ServiceError, SetupError
from ..client.connections import Progress
from ..settings import PipelineSettings
from ..wire.parameters import parameters_of


def pairs_of(texts: list[str], form: str) -> Iterator[tuple[str, str]]:
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals:
            raise SetupError(f"{text!r} must have the form {form}.")
        yield key.strip(), value


def prediction_parameters(texts: list[str]) -> dict[str, Any]:
    params = parameters_of(pairs_of(texts, "--param KEY=VALUE"))
    if isinstance(labels := params.get("labels"), str):
        from ..models.description import read_labels, reads_text

        params["labels"] = read_labels(Path(labels).expanduser(), reads_text(params))
    return params


def is_fault_of_image(error: ServiceError | OSError) -> bool:
    """As against one of the model, the parameters or the server."""
    if isinstance(error, ServiceError):
        return error.field in ("image", "inputs.image")
    return not isinstance(error, ConnectionError | TimeoutError)


def with_model(settings: PipelineSettings, model: str, url: str | None = None) -> tuple[PipelineSettings, str]:
    """Settings that load the model if it is to run in this process, and its name."""
    if url is not None:
        if "/" in model:
            raise SetupError(f"With --url, give the name of a model on that server, such as {Path(model).stem!r}.")
        return settings, model
    if Path(model).is_dir():
        raise SetupError(f"{model} is a folder, but the model must be one ONNX file.")
    return settings.model_copy(update={"models": (*settings.models, model)}), Path(model).stem


@contextmanager
def open_client(
    settings: PipelineSettings, url: str | None, api_key: str | None, progress: Progress | None = None
) -> Iterator[Client]:
    try:
        client = (
            Client.local(**settings.model_dump(), load="start")
            if url is None
            else Client(url, api_key=api_key, progress=progress)
        )
    except ValueError as error:
        raise SetupError(str(error)) from None
    try:
        with client:
            yield client
    except (ServiceError, ConnectionError, TimeoutError) as error:
        raise SetupError(str(error)) from None
