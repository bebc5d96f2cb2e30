"""`--resume` when something has changed since the earlier run."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from PIL import Image

from tests.cli.test_exports import NAMES, PATHS, export_flags, rows_of
from tests.cli.test_exports import photos as photos
from tests.cli.test_inputs import contents_of, files_in, predict
from tests.cli.test_video import frames_of, write_video
from tests.models import building, embedders


@pytest.fixture
def model(photos):
    return building.saved(building.yolo(), Path("best.onnx"))


@pytest.fixture
def embedder(photos):
    return embedders.written(Path("clip"), embedders.clip(), embedders.clip_files())


def replace(path):
    Image.fromarray(building.photograph(60, 80, seed=9)).save(path)


def retrain(path):
    network = onnx.load(path)
    largest = max(network.graph.initializer, key=lambda each: len(each.raw_data))
    largest.CopyFrom(numpy_helper.from_array(-numpy_helper.to_array(largest), largest.name))
    onnx.save(network, path)


def results_in(folder):
    return {name: content for name, content in contents_of(Path(folder)).items() if "/." not in name}


@pytest.mark.parametrize(("formats", "again"), [(PATHS, NAMES[1:]), (["yolo", "crops"], NAMES[1:2]), ([], NAMES[1:2])])
def test_an_input_that_has_changed_is_run_again(model, photos, formats, again):
    def run(folder):
        return predict(model, photos, "--json", "--resume", "-o", f"{folder}/drawn", *export_flags(folder, formats))

    run("resumed")
    replace(photos / NAMES[1])
    assert files_in(run("resumed")) == [f"photos/{name}" for name in again]
    run("whole")
    assert results_in("resumed") == results_in("whole")


def test_a_video_that_has_been_shortened_leaves_no_frame_behind(model):
    for count in (4, 2):
        predict(model, write_video("door.mp4", count), "--resume", *export_flags("resumed"))
    predict(model, "door.mp4", *export_flags("whole"))
    assert results_in("resumed") == results_in("whole")
    assert {row["frame"] for row in rows_of("resumed/results.csv")} == {"0", "1"}


def test_rows_that_cannot_be_made_again_are_not_cut_off(model, photos):
    predict(model, photos, *export_flags("out"))
    replace(photos / NAMES[0])
    before, result = contents_of(Path("out")), predict(model, photos / NAMES[0], "--resume", *export_flags("out"))
    assert "8.png is no longer an input" in result.stderr
    assert contents_of(Path("out")) == before


def test_a_file_that_was_edited_is_not_cut_off(model, photos):
    predict(model, photos, "--export", "csv=found.csv")
    Path("found.csv").write_bytes(edited := Path("found.csv").read_bytes().replace(b"\r\n", b",checked\r\n"))
    assert "another program has changed it" in predict(model, photos, "--export", "csv=found.csv", "--resume").stderr
    assert Path("found.csv").read_bytes() == edited


def test_other_weights_under_the_same_name(model, photos):
    predict(model, photos, "-o", "drawn", "--export", "csv=found.csv")
    os.utime(model, (0, 0))
    assert predict(model, photos, "-o", "drawn", "--export", "csv=found.csv", "--resume").stderr.startswith("0 done")
    retrain(model)
    assert "its model was" in predict(model, photos, "--export", "csv=found.csv", "--resume").stderr
    assert len(files_in(predict(model, photos, "--json", "-o", "drawn", "--resume"))) == len(NAMES)


def test_a_video_that_was_exported_but_not_drawn(model):
    predict(model, write_video("door.mp4", 3), "--export", "csv=found.csv")
    rows, flags = rows_of("found.csv"), ("--export", "csv=found.csv", "-o", "drawn", "--resume")
    predict(model, "door.mp4", *flags)
    assert (len(frames_of(Path("drawn/door.mp4"))), rows_of("found.csv")) == (3, rows)
    assert predict(model, "door.mp4", *flags).stdout == ""


def test_embeddings_follow_their_inputs(embedder, photos):
    text = "--text", embedders.WORDS[-1]
    predict(embedder, photos, *text, "-o", "rows.npy")
    assert predict(embedder, photos.resolve(), *text, "-o", "rows.npy", "--resume").stdout == ""
    replace(photos / NAMES[1])
    predict(embedder, photos, *text, "-o", "rows.npy", "--resume")
    predict(embedder, photos, *text, "-o", "whole.npy")
    assert Path("rows.txt").read_text() == Path("whole.txt").read_text()
    np.testing.assert_allclose(np.load("rows.npy"), np.load("whole.npy"), atol=1e-6)


def test_embeddings_of_two_models_are_not_mixed(embedder, photos):
    predict(embedder, photos / NAMES[0], "-o", "rows.npy")
    retrain(embedder)
    assert "its model was" in predict(embedder, photos, "-o", "rows.npy", "--resume").stderr
    assert len(np.load("rows.npy")) == 1
