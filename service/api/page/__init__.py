"""The page at `/`, where a person tries a model."""

from base64 import b64encode
from collections.abc import Mapping
from hashlib import sha256
from importlib.resources import files

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from ..replies import json_reply

# They become one module, and so share their names. The last one starts the page.
_SCRIPTS = ("server", "orientation", "photograph", "drawing", "state", "view", "predicting", "models", "events")


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")


def _allowing(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"


def add_page(app: FastAPI, greeting: Mapping[str, str] | None = None) -> None:
    """It is one document, so that no other path has to be open to those without a key.

    With a `greeting`, any client that does not ask for HTML gets that instead.
    """
    markup, style = _read("page.html"), _read("page.css")
    script = "\n".join(_read(f"{name}.js") for name in _SCRIPTS)
    document = markup.replace("<style></style>", f"<style>{style}</style>")
    document = document.replace("<script></script>", f'<script type="module">{script}</script>')
    policy = (
        f"default-src 'none'; script-src {_allowing(script)}; style-src {_allowing(style)}; img-src data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def page(request: Request) -> Response:
        headers = {"Vary": "Accept"} if greeting else {}
        if greeting and "text/html" not in request.headers.get("accept", ""):
            return json_reply(greeting, headers=headers)
        return HTMLResponse(document, headers=headers | {"Content-Security-Policy": policy})
