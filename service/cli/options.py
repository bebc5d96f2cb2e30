"""Makes a command's flags from a settings model, so that flags, variables and defaults cannot drift apart."""

import inspect
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from pydantic import ByteSize, ValidationError

from ..errors import SetupError, clipped
from ..settings import ENVIRONMENT_PREFIX, DeviceSettings
from .config_file import read_config

SettingsType = TypeVar("SettingsType", bound=DeviceSettings)

# What most people need comes first in the help.
_FIRST = ("models", "device", "precision", "host", "port", "api_key", "zmq", "pipelines")
_PLACEHOLDERS: dict[object, str] = {ByteSize: "SIZE", int: "NUMBER", float: "SECONDS"}
_OWN_PLACEHOLDERS = {
    **dict.fromkeys(("tls_certificate", "tls_key"), "FILE"),
    **dict.fromkeys(("pipelines", "cache_dir", "model_store"), "FOLDER"),
    "models": "PATH",
    "zmq": "ENDPOINT",
    "otlp_endpoint": "URL",
    "compress_replies": "WHEN",
    "shared_memory": "PATTERN",
}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _variable(name: str) -> str:
    return ENVIRONMENT_PREFIX + name.upper()


def _shown(default: object) -> str:
    if isinstance(default, ByteSize):
        return default.human_readable()
    return "off" if default is False else str((",".join(default) if isinstance(default, tuple) else default) or "none")


def with_settings(model: type[SettingsType]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """The command's first argument becomes the settings, and any others stay flags of its own."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        def run(**flags: Any) -> None:
            given = {name: value for name in model.model_fields if (value := flags.pop(name)) is not None}
            config = flags.pop("config")
            try:
                settings = _settings(model, given, config)
                logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
                logging.getLogger("clserve").setLevel(settings.log_level.upper())
                command(settings, **flags)
            except SetupError as error:
                typer.echo(f"clserve: {error}", err=True)
                raise typer.Exit(1) from None

        parameters = list(inspect.signature(command).parameters.values())[1:]
        for name in dict.fromkeys(each for each in (*_FIRST, *model.model_fields) if each in model.model_fields):
            field = model.model_fields[name]
            default = field.get_default(call_default_factory=True)
            repeats = " Can be repeated." if isinstance(default, tuple) else ""
            help_text = f"{field.description}{repeats} [{_variable(name)}; default {_shown(default)}]"
            own = _OWN_PLACEHOLDERS.get(name) or name.rpartition("_")[2].upper()
            option = typer.Option(_flag(name), help=help_text, metavar=_PLACEHOLDERS.get(field.annotation, own))
            kind = bool if isinstance(default, bool) else list[str] if isinstance(default, tuple) else str
            annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
            parameters.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            )
        config_help = f"A YAML file of flags. Flags and variables win over it. [{_variable('config')}]"
        option = typer.Option(
            "--config", metavar="FILE", envvar=_variable("config"), show_envvar=False, help=config_help
        )
        annotation = Annotated[Path | None, option]  # type: ignore[misc,assignment]
        parameters.append(
            inspect.Parameter("config", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        )
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        run.__name__, run.__doc__ = command.__name__, command.__doc__
        return run

    return decorate


def _settings(model: type[SettingsType], given: dict[str, Any], config: Path | None) -> SettingsType:
    """One file may serve every command, so its flags for the others are passed over."""
    in_file = {
        name: value
        for name, value in (read_config(config.expanduser()) if config else {}).items()
        if name in model.model_fields and name not in given and not os.environ.get(_variable(name))
    }
    try:
        return model(**in_file, **given)
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0])
        source = _variable(name) if name not in given and os.environ.get(_variable(name)) else _flag(name)
        source = f"In {config}, {source[2:]}" if name in in_file else source
        rule = fault["msg"].removeprefix("Value error, ")
        raise SetupError(f"{source} is {clipped(str(fault['input']))!r}: {rule}") from None
