"""Who may use the server: the holders of its keys, and web pages only from the origins that it allows."""

import hmac
import os
import re
from functools import lru_cache
from hashlib import sha256

from starlette.responses import Response

from ..errors import Code, ServiceError, SetupError, clipped
from ..settings import Settings
from .request_context import RequestContext

PROBES = frozenset(f"{prefix}/health/{probe}" for prefix in ("", "/v2") for probe in ("live", "ready"))
DEEPSTACK_STATUS = tuple(
    f"/v1{prefix}/status/{name}" for prefix in ("", "/server") for name in ("ping", "version", "updateavailable")
)
IMMICH_OWNER, IMMICH_PING = b"immich", "/ping"
REFERENCE, DOCS_ASSETS = "/openapi.json", "/static-offline-docs/"
_OPEN = PROBES | {"/", "/docs", *DEEPSTACK_STATUS}
_USABLE_KEY = re.compile(r"[\x21-\x2b\x2d-\x7e]+")
# Names that no stranger's DNS server can point at this machine: addresses, single labels and reserved names.
_LOCAL_HOST = re.compile(rb"(?:\[[^\]]*\]|[0-9.]+|[^.:]*|(?:[^:]*\.)?(?:localhost|internal)\.?)(?::[0-9]*)?")
_EXPOSED = b"Inference-Header-Content-Length, Server-Timing, X-Request-ID, Retry-After, Picture-Range"


def read_keys(settings: Settings) -> list[str]:
    """A source that is given but yields no key is an error, or a mistake would leave the server open."""
    for variable in ("CLSERVE_API_KEY", "CLSERVE_API_KEY_FILE"):
        if os.environ.get(variable) == "" and not (settings.api_key or settings.api_key_file):
            raise SetupError(f"{variable} is set but empty. Give it a value, or unset it to serve with no key.")
    keys = [key.strip() for key in settings.api_key]
    if path := settings.api_key_file:
        try:
            lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
        except OSError as error:
            raise SetupError(f"The file of API keys cannot be read: {error}") from None
        except UnicodeError:
            raise SetupError(f"The file of API keys, {path}, is not in UTF-8; save it in that encoding.") from None
        in_file = [line for line in lines if line and not line.startswith("#")]
        if not in_file:
            raise SetupError(f"The file of API keys, {path}, has none. Put one on each line.")
        keys += in_file
    for number, key in enumerate(keys, 1):
        if not _USABLE_KEY.fullmatch(key):
            raise SetupError(f"API key number {number} must be one or more ASCII characters, with no space or comma.")
    return keys


@lru_cache(64)
def _is_local(host: bytes) -> bool:
    return _LOCAL_HOST.fullmatch(host) is not None


class Access:
    def __init__(self, settings: Settings) -> None:
        # Digests have one length, so comparing them shows nothing of a key's.
        self.digests = [sha256(key.encode()).digest() for key in read_keys(settings)]
        self._origins = {origin.encode() for origin in settings.allow_origin}
        self._hosts = {origin.partition(b"://")[2] for origin in self._origins}
        self._loopback = settings.on_loopback
        self._immich = (IMMICH_PING, "/predict") if settings.immich else ()
        if self._immich and self.digests and not (self._loopback or settings.immich_without_keys):
            raise SetupError(
                f"Immich's protocol has no keys, so anyone who can reach {settings.host} would get round the API keys. "
                "Listen on loopback, or give --immich-without-keys if this is meant."
            )

    @property
    def has_keys(self) -> bool:
        return bool(self.digests)

    def is_trusted(self, context: RequestContext) -> bool:
        """Whether it may be told the names of models and pipelines. Some routes let it in with no key."""
        return not self.digests or context.owner in self.digests

    def check(self, context: RequestContext) -> Response | None:
        """Sets the context's owner, or refuses it. A browser's preflight is answered here."""
        headers, origin = context.headers, context.headers.get(b"origin")
        is_immich = context.path in self._immich
        if origin is not None and (origin.lower() in self._origins or b"*" in self._origins):
            context.reply_headers += [
                (b"access-control-allow-origin", origin),
                (b"access-control-expose-headers", _EXPOSED),
                (b"vary", b"Origin"),
            ]
            if context.method == "OPTIONS" and b"access-control-request-method" in headers:
                return _preflight(headers.get(b"access-control-request-headers", b""))
        elif context.path not in PROBES:
            self._refuse_foreign_page(headers, origin, self.has_keys and not is_immich)
        if is_immich:
            context.owner = IMMICH_OWNER
        elif self.digests and not (context.path in _OPEN or context.path.startswith(DOCS_ASSETS)):
            scheme, _, key = headers.get(b"authorization", b"").strip().partition(b" ")
            if scheme.lower() == b"bearer":
                context.owner = self._owner(key)
            elif not (context.path == REFERENCE or (context.is_deepstack and context.method == "POST")):
                raise ServiceError(Code.UNAUTHORIZED, "This server needs an API key, as `Authorization: Bearer KEY`.")
        return None

    def check_form(self, context: RequestContext, key: bytes) -> None:
        """DeepStack's clients put their key in the form, so `check` lets their requests through to this."""
        if self.digests and not context.owner:
            if not key.strip():
                raise ServiceError(Code.UNAUTHORIZED, "This server needs an API key, as the form's field api_key.")
            context.owner = self._owner(key)

    def _refuse_foreign_page(self, headers: dict[bytes, bytes], origin: bytes | None, needs_key: bool) -> None:
        host = headers.get(b"host", b"").lower()
        if origin is not None and origin.lower().partition(b"://")[2] != host:
            raise _forbidden(f"Pages from {clipped(origin.decode('latin-1'))!r} may not use this server")
        # An image or a script is fetched with no Origin.
        embedded = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
        if embedded and headers.get(b"sec-fetch-mode") != b"navigate":
            raise _forbidden("Pages from other sites may not use this server")
        # A stranger's page becomes of the same origin if its name is pointed at this machine. It has no key, though.
        if not (needs_key or _is_local(host) or host in self._hosts or b"*" in self._origins):
            from_browser = origin is not None or headers.get(b"user-agent", b"").startswith(b"Mozilla/")
            if self._loopback or from_browser:
                keyless = "route takes" if self.digests else "server has"
                name = clipped(host.decode("latin-1"))
                raise _forbidden(f"This {keyless} no API key, so it refuses the host name {name!r}")

    def _owner(self, key: bytes) -> bytes:
        digest = sha256(key.strip()).digest()
        if not sum(hmac.compare_digest(digest, each) for each in self.digests):
            raise ServiceError(Code.UNAUTHORIZED, "The API key is not one of this server's.")
        return digest


def _forbidden(cause: str) -> ServiceError:
    return ServiceError(Code.FORBIDDEN, f"{cause}; its --allow-origin can allow that.")


def _preflight(wanted_headers: bytes) -> Response:
    allowances = {
        "Access-Control-Allow-Methods": "GET, POST, PUT, DELETE",
        "Access-Control-Allow-Headers": wanted_headers.decode("latin-1"),
        "Access-Control-Allow-Private-Network": "true",
        "Access-Control-Max-Age": "600",
    }
    return Response(status_code=204, headers=allowances)
