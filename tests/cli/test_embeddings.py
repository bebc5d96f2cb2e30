"""`clserve predict` with an embedder."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from clserve import Client
from clserve.cli import app
from tests.cli.test_video import write_video
from tests.models import building, embedders
from tests.models.test_many_predictions import jpeg

TEXT = " ".join(embedders.WORDS[-2:])


@pytest.fixture
def model(tmp_path):
    (tmp_path / "photos").mkdir()
    for number in range(3):
        (tmp_path / "photos" / f"{number}.jpg").write_bytes(jpeg(number))
    return embedders.written(tmp_path / "clip", embedders.clip(), embedders.clip_files())


def predict(*arguments):
    return CliRunner().invoke(app, ["predict", *map(str, arguments)])


@pytest.mark.parametrize(("output", "rows"), [("found", "found/embeddings.npy"), ("new/rows.npy", "new/rows.npy")])
def test_the_rows_come_with_a_list_of_what_they_are_of(model, tmp_path, output, rows):
    (tmp_path / "photos" / "1b.jpg").write_bytes(b"no image")
    result = predict(model, tmp_path / "photos", "--text", TEXT, "-o", tmp_path / output)
    assert (result.exit_code, result.stdout.count(" values: ")) == (1, 4)
    *files, text = (tmp_path / rows).with_suffix(".txt").read_text().splitlines()
    assert (files, text) == ([str(tmp_path / "photos" / f"{number}.jpg") for number in range(3)], TEXT)
    with Client.local(models=model) as client:
        expected = [*(client.predict("model", each) for each in files), client.predict("model", text=TEXT)]
    np.testing.assert_allclose(np.load(tmp_path / rows), [each.embedding for each in expected], atol=1e-6)


def test_a_video_has_a_row_for_each_frame(model, tmp_path):
    result = predict(model, write_video(tmp_path / "clip.mp4", 3), "-o", tmp_path / "rows.npy")
    assert np.array_equal(
        np.load(tmp_path / "rows.npy"), [json.loads(line)["embedding"] for line in result.stdout.splitlines()]
    )
    assert (tmp_path / "rows.txt").read_text().endswith("clip.mp4#2\n")


def test_a_text_in_json(model):
    line = json.loads(predict(model, "--text", TEXT, "--json").stdout)
    assert (line["text"], line["task"], line["image"], "file" in line) == (TEXT, "embed", None, False)


def test_refusals(model, tmp_path):
    assert "at least one image" in predict(model).stderr
    detector = building.saved(building.yolo(), tmp_path / "yolo.onnx")
    assert "is for embeddings" in predict(detector, tmp_path / "photos", "-o", tmp_path / "rows.npy").stderr
    assert "text" in predict(detector, "--text", TEXT).stderr
    assert not list(tmp_path.glob("rows*"))


def test_names_and_texts_are_kept_as_they_are(model, tmp_path):
    # As macOS names a screenshot.
    (path := tmp_path / "10.00\u202fAM.jpg").write_bytes(jpeg(0))
    text = "東京\u3000駅 a\u200cb"
    result = predict(model, path, "--text", text, "--text", "a\tb\r\nc\u2028d\x1b", "-o", tmp_path / "rows.npy")
    assert (tmp_path / "rows.txt").read_text("utf-8").splitlines() == [str(path), text, "a\tb c d\x1b"]
    titles = [line.partition(": ")[0] for line in result.stdout.splitlines()[::2]]
    assert titles == [str(path), text, "a?b??c?d?"]


@pytest.mark.parametrize("prefix", ["2024 ", "[1] ", "null ", "true "])
def test_a_prefix_that_looks_like_json_is_text(model, prefix):
    lines = (
        json.loads(predict(model, "--json", *arguments).stdout)
        for arguments in (("--text", TEXT, "--param", f"prefix={prefix}"), ("--text", prefix + TEXT), ("--text", TEXT))
    )
    prefixed, whole, bare = (line["embedding"] for line in lines)
    assert prefixed == whole != bare
