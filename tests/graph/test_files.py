import json

import orjson
import pytest

from clserve.engine.catalogue import Catalogue
from clserve.errors import SetupError

# As the first release read it. Never edit this: later formats get a file of their own.
FORMAT_1 = {
    "format": 1,
    "summary": "Crops // and #joins, /* too */",
    "inputs": {"image": {"dtype": "float32", "shape": [-1, 2]}, "more": {"optional": True, "description": "Rows."}},
    "params": {"rows": "1:30"},
    "constants": {"last": {"dtype": "float32", "shape": [1, 2], "data": [0.001, 2]}},
    "nodes": [
        {"name": "all", "primitive": "concat", "inputs": {"data": ["crop.output", "more", "last"]}},
        {"name": "crop", "primitive": "strided_slice", "inputs": {"data": "image"}, "params": {"index": "$rows"}},
    ],
    "outputs": {"output": "all"},
    "example": {"inputs": {"image": [[1, 2]]}},
}
AS_YAML = """\
---
# Nodes may come in any order.
format: 1
summary: "Crops // and #joins, /* too */"
inputs:
  image: {dtype: FP32, shape: [-1, 2]}
  more:
    optional: true  # so it may be left out
    description: Rows.
params:
  rows: 1:30
constants:
  last: {dtype: float32, shape: [1, 2], data: [1e-3, 2]}
nodes:
- name: all
  primitive: concat
  inputs: {data: [crop.output, more, last]}
- {name: crop, primitive: strided_slice, inputs: {data: image}, params: {index: $rows}}
outputs: {output: all}
example: {inputs: {image: [[1, 2]]}}
"""
AS_JSON = json.dumps(FORMAT_1, indent="\t")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("mine.json", AS_JSON),
        ("mine.JSON", '// A "comment\n/* and\nanother */' + AS_JSON.replace('"all"\n', '"all", // the end\n')),
        ("mine.yaml", AS_YAML),
        ("mine.yml", json.dumps(FORMAT_1)),
    ],
    ids=["json", "commented", "yaml", "json as yaml"],
)
@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_files_as_people_save_them(tmp_path, name, text, mark, newline):
    (tmp_path / name).write_text(mark + text, encoding="utf-8", newline=newline)
    for litter in ("._mine.yaml", ".#mine.json", "mine.yaml~", "README.md"):
        (tmp_path / litter).write_bytes(b"\0\xff")
    description = Catalogue(tmp_path).pipelines.find("mine").source.description
    assert description.model_dump(mode="json", exclude_unset=True) == FORMAT_1


def test_the_catalogue_s_copy_keeps_infinities(tmp_path):
    (tmp_path / "mine.yaml").write_text(AS_YAML.replace("[1e-3, 2]", "[-.inf, .nan]"))
    copy = json.loads(orjson.dumps(Catalogue(tmp_path).pipelines.find("mine").description))["pipeline"]
    assert copy["constants"]["last"]["data"] == ["-Infinity", "NaN"]


def test_an_example_must_work(tmp_path):
    (tmp_path / "mine.yaml").write_text(AS_YAML.replace("[[1, 2]]", "[[1, 2, 3]]"))
    with pytest.raises(SetupError, match=r"example.*'mine'.*image has shape"):
        Catalogue(tmp_path)


def test_a_model_given_as_pipelines_is_told_where_it_belongs(tmp_path):
    (tmp_path / "mine.onnx").write_bytes(b"\x08\xff")
    with pytest.raises(SetupError, match=r"is a model.*--models"):
        Catalogue(tmp_path / "mine.onnx")


def test_a_user_s_file_hides_a_shipped_one(tmp_path):
    (tmp_path / "crop_focus.json").write_text(AS_JSON)
    assert Catalogue(tmp_path).pipelines.find("crop_focus").source.description.summary == FORMAT_1["summary"]


@pytest.mark.parametrize(
    ("name", "contents", "words"),
    [
        ("bad.yaml", AS_YAML.replace("format: 1", "format: 2").encode(), "the only format"),
        ("bad.yaml", AS_YAML.replace("[crop.output", "[crap").encode(), "Node 'all': Unknown value 'crap'"),
        ("bad.yaml", AS_YAML.replace("rows: 1:30", "rows: [1").encode(), "line 11"),
        ("bad.yaml", (AS_YAML + "format: 1").encode(), "duplicate key"),
        ("bad.yaml", AS_YAML.encode("utf-16"), "UTF-8"),
        ("bad.yaml", AS_YAML.replace("format: 1", "format: 2\nnovelty: 1").encode(), "the only format"),
        ("bad.yaml", AS_YAML.replace("[1e-3", f"[{10**30}").encode(), "64-bit"),
        ("bad.yaml", AS_YAML.replace("more, last", "more, " * 300 + "last").encode(), "at most 256"),
        ("bad.yaml", b"%YAML 1.3\n---\n{}", "cannot be read"),
        ("bad.yaml", b"format: !!bool abc", "cannot be read"),
        ("bad.json", AS_JSON.replace("Crops", "\\ud800").encode(), "surrogates"),
        ("bad.json", AS_JSON.replace("0.001", "1e999").encode(), "overflows"),
        ("bad.yaml", b"", "should be an object"),
        ("bad.yaml", b"!!python/object/apply:os.getcwd []", "constructor"),
        ("bad.json", b'{"format": 1,\n"format": 1}', "twice"),
        ("bad.json", b'/* one\ntwo */ {"nodes": oops}', "line 2 column 18"),
        ("good.yml", AS_YAML.encode(), "same name"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, contents, words):
    (tmp_path / "good.json").write_text(AS_JSON)
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(SetupError, match=words) as refusal:
        Catalogue(tmp_path)
    assert name in str(refusal.value)
