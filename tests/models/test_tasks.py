"""A new task needs only its own class, and its entry in the table."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from starlette.testclient import TestClient

from clserve import Client, ServiceError
from clserve.api.access import Access
from clserve.api.app import create_app
from clserve.graph.nodes import SingleNode
from clserve.kernels import PRIMITIVES
from clserve.settings import Settings
from clserve.tasks import TASKS
from clserve.tasks.classify import Classify
from clserve.tasks.task import TaskStep
from tests.models.building import classifier, photograph, saved
from tests.models.test_many_predictions import jpeg

PAGE = Path(__file__).parents[2] / "docs" / "contributing" / "adding-a-task.md"


class Ranks(Classify):
    """The host ranks the classes, and a second graph makes the ranks one-hot."""

    name = "ranks"

    def read(self, request, outputs):
        order = np.argsort(-outputs["scores"])

        def read_rows(rows):
            return {"predictions": [{"class": int(row.argmax())} for row in rows["output"]]}

        return TaskStep(SingleNode(PRIMITIVES["one_hot"]), {"depth": len(order)}, {"indices": order}, read_rows)


def test_the_task_in_the_manual(local, monkeypatch):
    exec(re.search("```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], names := {"__name__": __name__})
    monkeypatch.setitem(TASKS, "lead", names["Lead"]())
    best, second = local.predict("kinds", photograph(), {"top_k": 2}).predictions
    found = local.predict("kinds", photograph(), {"head": "lead", "digits": 5})
    assert (found.task, found.draw().size) == ("lead", (120, 90))
    assert found.predictions == [pytest.approx(best | {"lead": best["score"] - second["score"]}, abs=1e-5)]
    with pytest.raises(ServiceError, match="top_k"):
        local.predict("kinds", photograph(), {"head": "lead", "top_k": 2})


def test_a_task_with_a_classifiers_head_knows_what_a_classifier_does(tmp_path, monkeypatch):
    exec(re.search("```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], names := {"__name__": __name__})
    monkeypatch.setitem(TASKS, "lead", names["Lead"]())
    saved(classifier(softmax=True), tmp_path / "model.onnx")
    config = {"architectures": ["ViTForImageClassification"], "id2label": dict(enumerate("abcdefghij"))}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "preprocessor_config.json").write_text('{"image_processor_type": "ViTImageProcessor", "size": 32}')
    with Client.local(models=tmp_path) as client:
        best, found = (client.predict("model", photograph(), each).predictions[0] for each in ({}, {"head": "lead"}))
    assert found == best | {"lead": found["lead"]}


def test_a_task_with_two_graphs(folder, monkeypatch):
    monkeypatch.setitem(TASKS, "ranks", Ranks())
    with Client.local(models=folder / "kinds.onnx") as client:
        ranked = [{"class": each["class"]} for each in client.predict("kinds", jpeg(0), {"top_k": 999}).predictions]
        assert client.predict("kinds", jpeg(0), {"head": "ranks"}).predictions == ranked
        (service := client._backend._service).warm_up()
        with TestClient(create_app(service, settings := Settings(), Access(settings)), "http://localhost") as http:
            reply = http.post("/v1/models/kinds/predict?head=ranks", content=jpeg(0)).json()
    assert (reply["task"], reply["predictions"]) == ("ranks", ranked)
    assert reply["timing"]["total_ms"] > reply["timing"]["kernel_ms"] > 0
