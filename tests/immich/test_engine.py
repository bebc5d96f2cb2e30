"""Immich's models get what the engine gives any other."""

from contextlib import closing
from functools import partial
from time import perf_counter

import pytest

from clserve.api.immich.cache import read_model
from clserve.api.immich.names import ModelName
from clserve.disk_cache import DiskCache
from clserve.engine.predictions import Prediction
from clserve.engine.service import Service
from clserve.models.prediction_graph import IMAGE_NUMBERS
from clserve.settings import ServiceSettings
from clserve.tensor import TensorSpec
from tests.engine.test_stored_plans import without_a_compiler
from tests.immich.caches import CLIP, M_CLIP
from tests.models.building import assert_close, photograph
from tests.models.test_batching import together

MODELS = (
    ModelName("clip", CLIP, "visual"),
    ModelName("clip", M_CLIP, "textual"),
    ModelName("facial-recognition", "buffalo_l", "detection"),
    ModelName("facial-recognition", "buffalo_l", "recognition"),
)


def work_for(service, cache, name, count):
    work = []
    with service.models.using(service.models.register(str(name), partial(read_model, cache, name))) as model:
        for number in range(count):
            if name.type == "textual":
                prediction = Prediction.of_text(model, {}, "a cup" * number)
                work.append((prediction.request(), prediction.step.arrays))
            else:
                pixels = photograph(90 + number, 100, number)
                request = Prediction.of(model, {}, pixels.shape, True).request(TensorSpec.of(pixels))
                work.append((request, {"image": pixels}))
    return work


def test_requests_are_batched(immich_cache):
    with closing(Service(ServiceSettings())) as service:
        for name in MODELS:
            results = together(service, work := work_for(service, immich_cache, name, 2))
            assert [each.report.get("batch") for each in results] == [2, 2], name
            for (request, inputs), result in zip(work, results, strict=True):
                alone = service.run_here(service.accept(request, perf_counter()), inputs).outputs
                alone.pop(IMAGE_NUMBERS, None)
                assert_close({key: result.outputs[key] for key in alone}, alone)


@pytest.mark.parametrize("name", MODELS, ids=str)
def test_a_warm_start_plans_nothing(immich_cache, tmp_path, monkeypatch, name):
    monkeypatch.setattr("clserve.engine.service.DiskCache", lambda _, limit: DiskCache(tmp_path, limit))

    def answers():
        with closing(Service(ServiceSettings(max_plan_bytes=2**30))) as service:
            work = work_for(service, immich_cache, name, 1)
            results = [service.run_here(service.accept(request, perf_counter()), inputs) for request, inputs in work]
            return [array.tolist() for each in results for array in each.outputs.values()]

    expected = answers()
    with without_a_compiler():
        assert answers() == expected
