"""Embeddings of images and of text, beside ONNX Runtime's outputs pooled in NumPy."""

import json
import sys
from contextlib import closing
from functools import partial

import httpx2
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from clserve import Client, ServiceError
from clserve.cli import app
from clserve.engine.catalogue import Catalogue
from clserve.engine.service import Service
from clserve.settings import ServiceSettings
from tests.devices.stand_ins import INTEGRATED, MALI, pretend
from tests.engine.test_stored_plans import opened, plans, without_a_compiler  # noqa: F401
from tests.models.building import answers, photograph
from tests.models.embedders import (
    BERT,
    END,
    PAD,
    PROCESSOR,
    SENTENCES,
    SIDE,
    WIDTH,
    assert_batched,
    clip,
    clip_files,
    encoder,
    ids_of,
    image_tokens,
    tokenizer_files,
    unit,
    unpadded,
    written,
)
from tests.models.test_hub import described, hub  # noqa: F401
from tests.serving import running_server

PICTURE, TEXT = photograph(SIDE, SIDE), "a red cup"
PIXELS = {"pixel_values": (PICTURE.transpose(2, 0, 1)[None] / 127.5 - 1).astype(np.float32)}
DINO = {
    "config.json": {"model_type": "dinov2", "architectures": ["Dinov2Model"], "hidden_size": WIDTH},
    "preprocessor_config.json": PROCESSOR,
}
MINILM = {"config.json": BERT | {"_name_or_path": "sentence-transformers/all-MiniLM-L6-v2"}}
MODELS = {
    "dino": (encoder(image_tokens), DINO),
    "dino_tokens": (encoder(image_tokens, ["last_hidden_state"]), DINO),
    "dino_head": (encoder(image_tokens, ["logits"]), DINO),
    "vit": (encoder(image_tokens), DINO | {"config.json": {"model_type": "vit", "architectures": ["ViTModel"]}}),
    "sentences": (encoder(), SENTENCES | tokenizer_files()),
    "minilm": (encoder(), MINILM | tokenizer_files(model_max_length=24, truncation_side="left")),
    "bert": (encoder(), {"config.json": BERT} | tokenizer_files(model_max_length=int(1e30))),
    "unmasked": (encoder(masked=False), SENTENCES | tokenizer_files()),
    "untokenized": (encoder(), {}),
    "clip": (clip(), clip_files() | {"clip.yaml": "params: {preset: inception, max_length: 12}"}),
    "dynamo": (clip(dynamo=True), clip_files()),
    "logits": (clip(["logits_per_image"]), clip_files()),
}


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedders")
    return {name: str(written(folder / name, *parts, name)) for name, parts in MODELS.items()}


@pytest.fixture(scope="module")
def client(paths, cache_folder):
    with Client.local(models=list(paths.values())) as client:
        yield client


def assert_is(found, expected):
    assert found.task == "embed"
    np.testing.assert_allclose(found.embedding, expected, atol=2e-5)


def arrays_for(path, text, **params):
    return Catalogue(None, [str(path)]).model(path.stem).text_step(text, params)[1].arrays


def test_an_image_and_each_pooling(client):
    outputs = answers(MODELS["dino"][0], PIXELS)
    tokens, row = outputs["last_hidden_state"][0], outputs["pooler_output"][0]
    assert_is(client.predict("dino", PICTURE), unit(row))
    assert_is(client.predict("dino", PICTURE, {"normalize": False}), row)
    assert_is(client.predict("dino", PICTURE, {"pooling": "mean"}), unit(tokens.mean(0)))
    assert_is(client.predict("dino_tokens", PICTURE), unit(tokens[0]))
    assert_is(client.predict("dino_tokens", PICTURE, {"pooling": "none"}), unit(tokens.ravel()))
    assert_is(client.predict("vit", PICTURE, {"task": "embed", "pooling": "none"}), unit(row))


def test_a_backbones_configuration_still_prepares_a_classifier(client):
    with pytest.raises(ServiceError, match="`task: embed`, or `head: classify`"):
        client.predict("dino_head", PICTURE)
    assert client.predict("dino_head", PICTURE, {"head": "classify"}).predictions


@pytest.mark.parametrize("name", ["sentences", "minilm", "unmasked"])
@pytest.mark.parametrize("words", [0, 3, 14, 15])
def test_padding_changes_no_answer(client, name, words):
    inputs = unpadded(ids_of(text := "cup " * words))
    inputs = {"input_ids": inputs["input_ids"]} if name == "unmasked" else inputs
    tokens = answers(MODELS[name][0], inputs)["last_hidden_state"][0]
    assert_is(client.predict(name, text=text), unit(tokens.mean(0)))
    assert_is(client.predict(name, text=text, params={"pooling": "first", "normalize": False}), tokens[0])


def test_tokens_that_are_not_pooled_have_no_padding(client):
    tokens = answers(MODELS["bert"][0], unpadded(ids_of(TEXT)))["last_hidden_state"]
    params = {"pooling": "none", "outputs": {"features": "last_hidden_state"}}
    assert_is(client.predict("bert", text=TEXT, params=params), unit(tokens.ravel()))


def test_lengths_go_in_a_few_buckets(paths):
    model = Catalogue(None, [paths["sentences"]]).model("sentences")
    assert {model.text_step("a " * words, {})[1].arrays["input_ids"].shape[1] for words in range(99)} == {16, 32, 40}


@pytest.mark.parametrize(
    ("name", "params", "kept"),
    [
        ("sentences", {}, "red " + "a " * 37),
        ("sentences", {"max_length": 4}, "red a"),
        ("sentences", {"max_length": 4, "prefix": "query "}, "query red"),
        ("minilm", {}, "a " * 21 + "cup"),
        ("bert", {"pooling": "mean"}, "red " + "a " * 67),
    ],
)
def test_a_long_text_is_cut_and_keeps_its_special_tokens(client, name, params, kept):
    tokens = answers(MODELS[name][0], unpadded(ids_of(kept)))["last_hidden_state"][0]
    assert_is(client.predict(name, text="red " + "a " * 500 + "cup", params=params), unit(tokens.mean(0)))


def test_each_tower_of_a_whole_clip_runs_alone(client):
    outputs = answers(MODELS["clip"][0], PIXELS | unpadded(ids_of(TEXT)))
    assert_is(client.predict("clip", PICTURE), unit(outputs["image_embeds"][0]))
    assert_is(client.predict("clip", text=TEXT), unit(outputs["text_embeds"][0]))
    assert_is(client.predict("dynamo", text=TEXT), unit(outputs["text_embeds"][0]))
    entry = client.models()["clip"]
    assert (entry["predict"]["takes"], entry["predict"]["text"]["params"]["max_length"]) == (["image", "text"], 12)
    assert entry["memory"]["shapes"].keys() == {"pixel_values", "input_ids", "attention_mask"}


def test_towers_that_are_exported_apart_share_their_configuration(tmp_path):
    written(tmp_path, encoder(image_tokens, ["last_hidden_state", "image_embeds"]), clip_files(), "vision_model")
    written(tmp_path, encoder(outputs=["text_embeds", "last_hidden_state"]), {}, "text_model_fp16")
    found = {each["name"]: each["predict"] for each in Catalogue(None, [str(tmp_path)]).models.descriptions()}
    assert found["vision_model"]["outputs"] == {"features": "image_embeds"}
    assert found["text_model_fp16"]["outputs"] == {"features": "text_embeds"}


def test_siglip_is_padded_in_full_and_sees_its_padding(tmp_path):
    files = {"config.json": {"model_type": "siglip_text_model"}} | tokenizer_files(False, do_lower_case=True)
    arrays = arrays_for(written(tmp_path, encoder(), files), "Red cup")
    assert arrays["input_ids"].tolist() == [ids_of("red cup") + [PAD] * 60]
    assert arrays["attention_mask"].all()


@pytest.mark.parametrize(("clean", "expected"), [(None, "query Red , cup"), ("canonicalize", "query red cup")])
def test_open_clips_towers(tmp_path, clean, expected):
    config = {"text_cfg": {"context_length": 9, "tokenizer_kwargs": {"clean": clean}}}
    files = {"config.json": config} | tokenizer_files(False, pad_token={"content": "[PAD]"})
    model = encoder(outputs=["embedding"], name="text", length=9, dtype="int32", masked=False)
    (ids,) = arrays_for(path := written(tmp_path, model, files), "\n Red,  cup", prefix="query ").values()
    assert (ids.dtype, ids.tolist()) == (np.int32, [(ids_of(expected) + [PAD] * 9)[:9]])
    assert arrays_for(path, "a " * 99)["input_ids"][0, -2:].tolist() == [4, END]
    arrays = arrays_for(written(tmp_path, encoder(outputs=["embedding"], length=9, dtype="int32"), files), "cup")
    assert (arrays["attention_mask"].dtype, arrays["attention_mask"].tolist()) == (np.int32, [[1] * 3 + [0] * 6])


@pytest.mark.parametrize(
    ("name", "given", "params", "words"),
    [
        ("dino", TEXT, {}, "does not take text"),
        ("sentences", PICTURE, {}, "takes text, and not an image"),
        ("logits", TEXT, {}, "Export its towers apart"),
        ("logits", PICTURE, {}, "Export its towers apart"),
        ("untokenized", TEXT, {}, "no tokenizer.json"),
        ("vit", PICTURE, {}, "`task: embed`"),
        ("vit", PICTURE, {"task": "embed"}, "pooling: mean.*`none` for its pooler_output"),
        ("bert", TEXT, {}, "`task: embed` and `params: {pooling: mean}`"),
        ("bert", TEXT, {"task": "classify"}, "only task is embed"),
        ("clip", TEXT, {"pooling": "mean"}, r"takes \[1, tokens, width\]"),
        ("dino", PICTURE, {"pooling": "max"}, "pooling"),
        ("sentences", TEXT, {"normalise": False}, "normalize"),
        ("sentences", TEXT, {"outputs": {"features": "hidden"}}, "hidden"),
        ("sentences", TEXT, {"max_length": 71}, "takes 3 to 70"),
        ("sentences", TEXT, {"max_length": 2}, "takes 3 to 70"),
        pytest.param("sentences", "a" * 100_001, {}, "limit is 100000", id="too long"),
        pytest.param("sentences", "a\ud800", {}, "not valid Unicode", id="surrogate"),
    ],
)
def test_refusals(client, name, given, params, words):
    with pytest.raises(ServiceError, match=words) as refusal:
        client.predict(name, params=params, **{"text" if isinstance(given, str) else "image": given})
    assert refusal.value.code == "invalid_request"


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"1_Pooling/config.json": {"pooling_mode": "lasttoken"}}, "'lasttoken', which is not implemented"),
        ({"modules.json": [{"type": "sentence_transformers.models.Dense"}]}, "a Dense module"),
        ({"modules.json": "[{"}, "modules.json cannot be read"),
        ({"tokenizer.json": "{}"}, "tokenizer.json cannot be read"),
        ({"config.json": {}, "sentence_bert_config.json": {}}, "max_length: TOKENS"),
    ],
)
def test_files_that_cannot_be_followed(tmp_path, files, words):
    with pytest.raises(ServiceError, match=words) as refusal:
        arrays_for(written(tmp_path, encoder(), SENTENCES | tokenizer_files() | files), TEXT)
    assert str(tmp_path) not in refusal.value.message


def test_without_the_extra(tmp_path, monkeypatch):
    path = written(tmp_path, *MODELS["sentences"])
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(ServiceError, match=r"pip install 'clserve\[tokenizers\]'"):
        arrays_for(path, TEXT)


def test_the_hub_gives_the_files_of_text(hub):  # noqa: F811
    model, files = MODELS["sentences"]
    hub.revisions["main"] = {name: json.dumps(content).encode() for name, content in files.items()}
    hub.revisions["main"]["onnx/model.onnx"] = model.SerializeToString()
    hub.status, hub.failures["onnx/model.yaml", "HEAD"] = 404, 999
    found = described("owner/name/onnx/model.onnx")
    assert (found["takes"], found["params"]["pooling"], found["params"]["max_length"]) == (["text"], "mean", 40)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("sentences", "text"), ("clip", "text"), ("dynamo", "text"), ("clip", "image"), ("dino_tokens", "image")],
)
def test_requests_are_batched(paths, cache_folder, name, kind):
    with closing(Service(ServiceSettings(models=[paths[name]]))) as service:
        assert_batched(service, name, kind)


def test_a_warm_start_neither_folds_nor_plans(plans, paths, cache_folder):  # noqa: F811
    def embeddings():
        with opened([paths["clip"], paths["sentences"]]) as client:
            found = [client.predict(name, text=TEXT) for name in ("clip", "sentences")]
            return [list(each.embedding) for each in (*found, client.predict("clip", PICTURE))]

    first = embeddings()
    with without_a_compiler():
        assert embeddings() == first


def test_a_server_warms_each_tower_and_answers(client, paths, cache_folder):
    with (
        running_server("--models", paths["sentences"], "--models", paths["clip"]) as server,
        Client(server.url) as remote,
    ):
        assert remote.models()["sentences"]["predict"]["evidence"]["pooling"] == "1_Pooling/config.json"
        for name in ("sentences", "clip"):
            assert_is(found := remote.predict(name, text=TEXT), client.predict(name, text=TEXT).embedding)
            assert found.timing["compile_ms"] == 0
        post, text = partial(httpx2.post, f"{server.url}/v1/models/sentences/predict"), "é & a=red+cup"
        found = post(data={"max_length": 20, "text": text}).json()["embedding"]
        np.testing.assert_allclose(found, client.predict("sentences", text=text).embedding, atol=1e-6)
        assert post(data={"text": "a", **{f"key{number}": 1 for number in range(100)}}).status_code == 413
        assert post(data={"text": "a" * 2**21}).status_code == 413
        assert_is(remote.predict("clip", Image.fromarray(PICTURE)), client.predict("clip", PICTURE).embedding)


def test_inspect_shows_both_towers(paths):
    shown = CliRunner().invoke(app, ["inspect", paths["clip"]]).output
    assert ("To embed text" in shown, "image_embeds" in shown, "max_length" in shown) == (True, True, True)


@pytest.mark.parametrize("traits", [MALI, INTEGRATED], ids=["mali", "integrated"])
def test_on_the_kernels_of_gpus(monkeypatch, context, paths, traits):
    pretend(monkeypatch, context, traits)
    tokens = answers(MODELS["sentences"][0], unpadded(ids_of(TEXT)))["last_hidden_state"][0]
    with Client.local(models=paths["sentences"]) as client:
        assert_is(client.predict("sentences", text=TEXT), unit(tokens.mean(0)))
        assert client._backend._service.health()["cache"]["set_aside"] == []
