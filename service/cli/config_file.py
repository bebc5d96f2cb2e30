"""The file of --config: any flags, as YAML."""

import os
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from ..errors import SetupError, unknown_name
from ..settings import Settings

_PATHS = ("models", "pipelines", "cache_dir", "model_store", "immich", "api_key_file", "tls_certificate", "tls_key")
_NOTHING = ("", "~", "null")


def _from_folder(folder: Path, given: str) -> str:
    return given if "://" in given else str(folder / os.path.expanduser(given))


def read_config(path: Path) -> dict[str, Any]:
    """Values stay text, as a flag's are, so that a key such as 0123 or a size such as 1e3 is not read as a number."""
    try:
        document = YAML(typ="base", pure=True).load(path.read_text("utf-8-sig")) or {}
    except (OSError, UnicodeError) as error:
        raise SetupError(f"The configuration {path} cannot be read: {error}") from None
    except YAMLError as error:
        # Its own message quotes the line, which may hold a key.
        mark = getattr(error, "problem_mark", None)
        raise SetupError(
            f"The configuration {path} is not valid YAML{f', at line {mark.line + 1}' if mark else ''}."
        ) from None
    if not isinstance(document, dict):
        raise SetupError(f"The configuration {path} must have a line such as `port: 8000` for each flag.")
    flags: dict[str, Any] = {}
    for key, value in document.items():
        if (name := str(key).lstrip("-").replace("-", "_").lower()) not in Settings.model_fields:
            known = (each.replace("_", "-") for each in Settings.model_fields)
            raise SetupError(f"In {path}: {unknown_name('flag', str(key), known)}")
        values = value if isinstance(value, list) else [value]
        if name in flags or not all(isinstance(each, str) for each in values):
            raise SetupError(f"In {path}, {key} must be given once, as a value or a list of values.")
        if name.startswith("api_key") and (not values or value in _NOTHING):
            raise SetupError(f"In {path}, {key} is empty. Give it a value, or leave it out to serve with no key.")
        if name in _PATHS and value not in _NOTHING:
            values = values if isinstance(value, list) or name != "models" else value.strip(", ").split(",")
            paths = [_from_folder(path.absolute().parent, each.strip()) for each in values]
            value = paths if name == "models" or isinstance(value, list) else paths[0]
        flags[name] = value
    return {name: value for name, value in flags.items() if value not in _NOTHING}
