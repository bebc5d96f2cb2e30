"""Embeddings beside transformers, sentence-transformers and OpenCLIP, from the photograph or the text."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from skimage import data
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from clserve import Client
from clserve.engine.service import Service
from clserve.settings import ServiceSettings
from tests.models.embedders import assert_batched

pytestmark = pytest.mark.filterwarnings("ignore")

PICTURES = [Image.fromarray(each) for each in (data.coffee(), data.astronaut()[:, 60:400], data.chelsea())]
TEXTS = [
    "A cup of coffee.",
    "",
    "  Naïve  CAFÉ,\n東京 🙂!",
    "a cat on a table " * 4,
    "The rocket stands on its pad. " * 90,
]
LAYERS = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = LAYERS | {"image_size": 64, "patch_size": 16}


def assert_agree(found, expected):
    """Different inputs must be further apart than the tolerance, or any answer would pass."""
    found, expected = np.array([each.embedding for each in found], float), np.array(expected, float)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(np.linalg.norm(found, axis=1), 1, 1e-5)
    cosines = found @ expected.T / np.linalg.norm(found, axis=1, keepdims=True)
    assert cosines.diagonal().min() > 0.9999
    assert cosines[~np.eye(len(cosines), dtype=bool)].max() < 0.999


def assert_all_batched(models):
    with closing(Service(ServiceSettings(models=[str(models)]))) as service:
        for name, entry in service.catalogue.models.entries.items():
            for kind in entry.description["predict"]["takes"]:
                assert_batched(service, name, kind, 2)


class Exported(torch.nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs):
        return self.call(*inputs)


def export(model, inputs, outputs, path):
    """As Optimum does, with a free batch and a free length."""

    def call(*arrays):
        found = model(**dict(zip(inputs, arrays, strict=True)))
        return tuple(found[name] for name in outputs)

    axes = {name: {0: "images"} if name == "pixel_values" else {0: "texts", 1: "length"} for name in inputs}
    names = {"input_names": list(inputs), "output_names": outputs, "dynamic_axes": axes}
    torch.onnx.export(Exported(model, call).eval(), tuple(inputs.values()), path, dynamo=False, **names)


def conditioned(model):
    """The usual small weights give nearly the same embedding for every input."""
    with torch.no_grad():
        for weights in (each for each in model.parameters() if each.dim() > 1):
            weights.normal_(0, weights[0].numel() ** -0.5)
    return model.eval()


@pytest.mark.slow
def test_dinov2(tmp_path):
    name = "facebook/dinov2-small"
    model, processor = (
        transformers.AutoModel.from_pretrained(name),
        transformers.AutoImageProcessor.from_pretrained(name),
    )
    export(model, dict(processor(PICTURES[0], return_tensors="pt")), ["last_hidden_state"], tmp_path / "model.onnx")
    for file in ("config.json", "preprocessor_config.json"):
        shutil.copy(hf_hub_download(name, file), tmp_path)
    with torch.no_grad(), Client.local(models=tmp_path) as client:
        expected = model(**processor(PICTURES, return_tensors="pt"))
        assert_agree([client.predict("model", each) for each in PICTURES], expected.pooler_output)
        found = [client.predict("model", each, {"pooling": "mean"}) for each in PICTURES]
        assert_agree(found, expected.last_hidden_state.mean(1))
    assert_all_batched(tmp_path)


@pytest.mark.slow
def test_minilm_from_the_hub():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model, tokenizer = transformers.AutoModel.from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)
    address = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
    with torch.no_grad(), Client.local(models=address) as client:
        tokens = [model(**tokenizer(each, truncation=True, return_tensors="pt")).last_hidden_state for each in TEXTS]
        assert tokens[-1].shape[1] == 512
        assert_agree([client.predict("model", text=each) for each in TEXTS], [each[0].mean(0) for each in tokens])
    assert_all_batched(address)


@pytest.mark.slow
@pytest.mark.parametrize("files", ["published", "saved"])
def test_minilm_with_the_files_of_sentence_transformers(tmp_path, files):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name := "sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    if files == "saved":
        model.save(str(tmp_path))
    else:
        shutil.copytree(Path(hf_hub_download(name, "modules.json")).parent, tmp_path, dirs_exist_ok=True)
    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), tmp_path)
    with Client.local(models=tmp_path) as client:
        assert_agree([client.predict("model", text=each) for each in TEXTS], model.encode(TEXTS))


def clip_tokenizer():
    """With CLIP's own vocabulary, which OpenCLIP ships."""
    from open_clip.tokenizer import SimpleTokenizer

    own = SimpleTokenizer()
    renamed = {"<start_of_text>": "<|startoftext|>", "<end_of_text>": "<|endoftext|>"}
    vocabulary = {renamed.get(word, word): number for word, number in own.encoder.items()}
    return transformers.CLIPTokenizer(vocab=vocabulary, merges=list(own.bpe_ranks), model_max_length=77)


def siglip_tokenizer():
    tokenizer = Tokenizer(models.Unigram())
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Metaspace()
    trainer = trainers.UnigramTrainer(special_tokens=["<pad>", "</s>", "<unk>"], unk_token="<unk>", show_progress=False)
    tokenizer.train_from_iterator(TEXTS, trainer)
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    settings = {"pad_token": "</s>", "model_max_length": 64, "model_input_names": ["input_ids"]}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **settings)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["clip", "siglip"])
def test_whole_and_apart(tmp_path, family):
    torch.manual_seed(0)
    if family == "clip":
        config = transformers.CLIPConfig(text_config=LAYERS, vision_config=VISION, projection_dim=32)
        config.text_config.projection_dim = config.vision_config.projection_dim = 32
        tokenizer, processor = clip_tokenizer(), transformers.CLIPImageProcessor(size=64, crop_size=64)
        kinds = transformers.CLIPVisionModelWithProjection, transformers.CLIPTextModelWithProjection
        padding, names = False, ("image_embeds", "text_embeds")
    else:
        config = transformers.SiglipConfig(text_config=LAYERS | {"vocab_size": 99}, vision_config=VISION)
        tokenizer, processor = siglip_tokenizer(), transformers.SiglipImageProcessor(size={"height": 64, "width": 64})
        kinds = transformers.SiglipVisionModel, transformers.SiglipTextModel
        padding, names = "max_length", ("pooler_output", "pooler_output")
    model = conditioned(transformers.AutoModel.from_config(config))
    for each in (model, tokenizer, processor):
        each.save_pretrained(tmp_path)
    pixels = [dict(processor(each, return_tensors="pt")) for each in PICTURES]
    tokens = [dict(tokenizer(each, padding=padding, truncation=True, return_tensors="pt")) for each in TEXTS]
    export(model, tokens[0] | pixels[0], ["logits_per_image", "text_embeds", "image_embeds"], tmp_path / "model.onnx")
    vision, text = (kind.from_pretrained(tmp_path) for kind in kinds)
    export(vision, pixels[0], ["last_hidden_state", names[0]], tmp_path / "vision_model.onnx")
    export(text, {"input_ids": tokens[0]["input_ids"]}, ["last_hidden_state", names[1]], tmp_path / "text_model.onnx")
    with torch.no_grad(), Client.local(models=tmp_path) as client:
        for name in ("model", "vision_model"):
            expected = [model(**each, **tokens[0]).image_embeds[0] for each in pixels]
            assert_agree([client.predict(name, each) for each in PICTURES], expected)
        for name in ("model", "text_model"):
            expected = [model(**each, **pixels[0]).text_embeds[0] for each in tokens]
            assert_agree([client.predict(name, text=each) for each in TEXTS], expected)
    assert_all_batched(tmp_path)


@pytest.mark.slow
def test_a_text_tower_of_open_clip_as_immich_keeps_it(tmp_path):
    import open_clip

    torch.manual_seed(0)
    config = {
        "embed_dim": 32,
        "vision_cfg": {"image_size": 32, "layers": 1, "width": 64, "patch_size": 16},
        "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 2},
    }
    model, tokenize = conditioned(open_clip.CLIP(**config)), open_clip.tokenizer.SimpleTokenizer()
    clip_tokenizer().save_pretrained(folder := tmp_path / "textual")
    (folder / "config.json").write_text(json.dumps(config))
    tower = Exported(model, lambda text: model.encode_text(text, normalize=True)).eval()
    names = {"input_names": ["text"], "output_names": ["embedding"], "opset_version": 19}
    torch.onnx.export(tower, (tokenize(TEXTS[:1]).int(),), folder / "model.onnx", dynamo=False, **names)
    with torch.no_grad(), Client.local(models=folder) as client:
        found = [client.predict("model", text=each, params={"normalize": False}) for each in TEXTS]
        assert_agree(found, model.encode_text(tokenize(TEXTS)))
    assert_all_batched(folder)
