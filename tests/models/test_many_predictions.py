"""`predict_many`, and the benchmark command that is built on it."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from io import BytesIO
from itertools import count, islice

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from clserve import AsyncClient, Client, ServiceError
from clserve.cli import app
from clserve.client.in_order import in_flight
from tests.models.building import photograph


def jpeg(number):
    Image.fromarray(photograph(60 + number, 90, number)).save(file := BytesIO(), "JPEG")
    return file.getvalue()


def assert_same(found, expected):
    assert [each.image for each in found] == [each.image for each in expected]
    for one, other in zip(found, expected, strict=True):
        rows = [[[each["class"], each["score"], *each["box"]] for each in own.predictions] for own in (one, other)]
        np.testing.assert_allclose(*rows, atol=0.01)
    assert sum(len(each.predictions) for each in found) > len(found)


def test_results_come_in_order_for_every_kind_of_image(either, tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(jpeg(50))
    images = [*map(jpeg, range(30)), path, str(path), photograph(), Image.fromarray(photograph(40, 50))]
    assert_same(list(either.predict_many("yolo", iter(images))), [either.predict("yolo", each) for each in images])
    assert not list(either.predict_many("yolo", []))


def test_a_generator_may_refill_its_array(local):
    def frames():
        frame = photograph()
        for seed in range(12):
            frame[...] = photograph(seed=seed)
            yield frame

    assert_same(list(local.predict_many("yolo", frames())), [local.predict("yolo", each) for each in frames()])


def test_an_endless_source_is_read_only_a_little_ahead(local):
    numbers = count()
    assert len(list(islice(local.predict_many("yolo", (jpeg(each % 3) for each in numbers)), 5))) == 5
    assert next(numbers) <= 5 + in_flight()


@pytest.mark.parametrize(
    ("bad", "error"), [(b"no image", ServiceError), ("missing.jpg", OSError), (None, ServiceError)]
)
def test_a_bad_image_raises_after_those_before_it(either, bad, error):
    results = either.predict_many("yolo", [*map(jpeg, range(3)), bad, jpeg(4)])
    assert [each.image["height"] for each in islice(results, 3)] == [60, 61, 62]
    with pytest.raises(error):
        next(results)


@pytest.mark.parametrize("image", ["photograph.jpg", photograph()])
def test_one_image_is_not_taken_for_several(local, image):
    with pytest.raises(TypeError, match="use predict"):
        next(local.predict_many("yolo", image))


def test_a_prediction_that_reaches_a_closed_client_s_queue_fails_and_does_not_hang(folder, monkeypatch):
    client, arrived, closed = Client.local(models=folder / "yolo.onnx"), threading.Barrier(3), threading.Event()
    engine = client._backend._service.first
    client.predict("yolo", jpeg(0))
    build = engine.build
    monkeypatch.setattr(engine, "build", lambda call: (arrived.wait(60), closed.wait(60), build(call))[-1])
    with ThreadPoolExecutor(2) as threads:
        calls = [threads.submit(client.predict, "yolo", jpeg(0)) for _ in range(2)]
        arrived.wait(60)
        client.close()
        closed.set()
        assert "stopping" in [getattr(each.exception(60), "code", None) for each in calls]


def test_with_asyncio(model_server, local):
    async def found():
        async with AsyncClient(model_server.url, api_key="key") as client:
            return [each async for each in client.predict_many("yolo", map(jpeg, range(9)))]

    assert_same(asyncio.run(found()), [local.predict("yolo", jpeg(each)) for each in range(9)])


def test_the_benchmark_command(model_server, tmp_path, monkeypatch):
    monkeypatch.setattr(import_module("clserve.cli.benchmark"), "_MOST_WARMING_SECONDS", 0)
    (path := tmp_path / "a.jpg").write_bytes(jpeg(0))
    command = ["benchmark", "yolo", "--seconds", "0.1", "--url", model_server.url, "--api-key", "key"]
    finished = CliRunner().invoke(app, [*command, str(path), "--json"], catch_exceptions=False)
    assert finished.exit_code == 0, finished.stderr
    result = json.loads(finished.stdout)
    assert (result["image"], result["is_warm"]) == ({"height": 60, "width": 90}, False)
    assert list(result["shares"]) == ["decoding", "upload", "network", "reply"]
    assert sum(result["shares"].values()) == pytest.approx(1)
    assert min(result["stages_ms"]["decoding"], result["stages_ms"]["network"], result["images_per_second"]) > 0
    assert "1920x1080" in CliRunner().invoke(app, command).stdout
    assert "cannot be read" in CliRunner().invoke(app, [*command, "missing.jpg"]).stderr
