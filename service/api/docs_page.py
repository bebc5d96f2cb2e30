"""Swagger UI at `/docs`."""

from fastapi import FastAPI
from fastapi.openapi.docs import get_swagger_ui_html
from starlette.responses import HTMLResponse, Response

from .access import DOCS_ASSETS, REFERENCE

# Swagger UI fetches the document once, before anyone has given it a key. `ui` is FastAPI's name for it.
_FOLLOW_THE_KEY = f"""<script>
let lastKey;
ui.getStore().subscribe(async () => {{
  const key = ui.authSelectors.authorized()?.getIn(["key", "value"]);
  if (key === lastKey) return;
  lastKey = key;
  const response = await fetch("{REFERENCE}", {{ headers: key ? {{ Authorization: `Bearer ${{key}}` }} : {{}} }});
  const text = await response.text();
  if (response.ok && key === lastKey) ui.specActions.updateSpec(text);
}});
</script>"""


def add_docs_page(app: FastAPI) -> None:
    usual = get_swagger_ui_html(
        openapi_url=REFERENCE,
        title=f"{app.title} - API reference",
        swagger_js_url=f"{DOCS_ASSETS}swagger-ui-bundle.js",
        swagger_css_url=f"{DOCS_ASSETS}swagger-ui.css",
        swagger_favicon_url=f"{DOCS_ASSETS}favicon.png",
        swagger_ui_parameters={"tryItOutEnabled": True},
    )
    document = bytes(usual.body).decode().replace("</body>", f"{_FOLLOW_THE_KEY}</body>")

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return HTMLResponse(document)
