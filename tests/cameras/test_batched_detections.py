"""Frigate's detections that wait together run as one batch."""

from contextlib import closing

import numpy as np
import pytest

from clserve.api.frigate.messages import Detection
from clserve.engine.predictions import Prediction
from clserve.engine.service import Service
from clserve.models.frigate_detector import TASK, first_step
from clserve.settings import ServiceSettings
from clserve.tensor import TensorSpec
from tests.cameras.frigate_models import MODELS, expected_rows, tensor_for
from tests.models.test_batching import together


@pytest.fixture(scope="module")
def service(camera_models):
    with closing(Service(ServiceSettings(models=[str(camera_models)]))) as service:
        yield service


@pytest.mark.parametrize("name", MODELS)
def test_each_camera_gets_its_own_rows(service, name):
    tensors, model_type = [tensor_for(name, seed) for seed in range(4)], MODELS[name][1]
    spec = TensorSpec.of(tensors[0])
    prediction = Prediction(
        name, TASK, *first_step(service.catalogue.model(name), model_type, spec, service.catalogue.head)
    )
    results = together(
        service, [(prediction.request(spec), {"image": each, **prediction.step.arrays}) for each in tensors]
    )
    # Finished rows do not say which image they are from.
    assert any("batch" in each.report for each in results) == (model_type not in ("yolonas", "ssd"))
    for tensor, result in zip(tensors, results, strict=True):
        rows = np.frombuffer(Detection.reply(prediction.after(result)["predictions"]), np.float32).reshape(20, 6)
        np.testing.assert_allclose(rows, expected_rows(name, tensor), atol=2e-4)
