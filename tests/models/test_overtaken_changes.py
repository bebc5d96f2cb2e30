"""A file that is being read must not undo what a client has been told meanwhile."""

import asyncio
from contextlib import closing

import httpx2
import pytest

from clserve.api.access import Access
from clserve.api.app import create_app
from clserve.api.model_watcher import ModelWatcher
from clserve.engine.service import Service
from clserve.settings import Settings
from tests.models import building
from tests.models.test_changing import scaling


@pytest.fixture
def app(tmp_path):
    models = [str(building.saved(scaling(1), tmp_path / "own.onnx"))]
    settings = Settings(models=models, allow_model_upload=True, allow_reload=True, model_store=tmp_path / "store")
    with closing(Service(settings)) as service:
        service.warm_up()
        yield create_app(service, settings, Access(settings))


def client_of(app):
    return httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost")


def test_a_model_that_is_deleted_while_its_changed_file_is_read_stays_deleted(app):
    state, handlers = app.state.shared, app.state.handlers

    async def overtake():
        watcher = ModelWatcher(state, handlers, 0)
        async with client_of(app) as http, handlers.changes._preparing:
            following = asyncio.create_task(watcher._follow(watcher._look()))
            await asyncio.sleep(0)
            assert (await http.delete("/v1/models/own")).status_code == 204
        await following

    asyncio.run(overtake())
    assert list(state.service.catalogue.models.entries) == []


def test_loading_a_stored_model_does_not_undo_a_newer_upload(app):
    changes = app.state.handlers.changes

    async def until_waiting(count):
        while len(changes._preparing._waiters or ()) < count:
            await asyncio.sleep(0.01)

    async def overtake():
        async with client_of(app) as http, asyncio.timeout(120):
            await http.put("/v1/models/mine", content=scaling(2).SerializeToString())
            await http.post("/v2/repository/models/mine/unload")
            async with changes._preparing:
                upload = asyncio.create_task(http.put("/v1/models/mine", content=scaling(3).SerializeToString()))
                await until_waiting(1)
                load = asyncio.create_task(http.post("/v2/repository/models/mine/load"))
                await until_waiting(2)
            assert [(await each).status_code for each in (upload, load)] == [200, 200]

    asyncio.run(overtake())
    served = app.state.shared.service.catalogue.models.find("mine")
    assert served.file.path.read_bytes() == scaling(3).SerializeToString()
