import json

import pytest

from clserve.engine.catalogue import Catalogue
from clserve.graph.shipped import SHIPPED, shipped_pipeline


@pytest.mark.parametrize("name", SHIPPED)
def test_a_copy_passes_the_checks_of_a_user_s_file(tmp_path, name):
    entry = Catalogue(None).pipelines.find(name).description
    (tmp_path / "mine.json").write_text(json.dumps(entry["pipeline"] | {"example": entry["example"]}))
    assert Catalogue(tmp_path).pipelines.find("mine").description == entry | {"name": "mine"}


def test_a_change_to_one_description_reaches_no_other():
    shipped_pipeline("yolov3_detect").params["anchor_sizes"].clear()
    assert len(shipped_pipeline("yolov5_levels_detect").params["anchor_sizes"]) == 3


def test_a_shipped_pipeline_returns_when_the_file_that_hid_it_is_gone(tmp_path):
    (path := tmp_path / "crop_focus.json").write_text(json.dumps(SHIPPED["yolo_detect"]))
    catalogue = Catalogue(tmp_path)
    assert "head" in catalogue.read_again("crop_focus").source.ports
    path.unlink()
    assert list(catalogue.read_again("crop_focus").source.ports) == ["image"]
