"""Small networks that embed, with the files that their libraries would save beside them."""

import json

import numpy as np
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from clserve.engine.predictions import Prediction
from clserve.tensor import TensorSpec
from tests.models.building import Builder, photograph, saved
from tests.models.test_batching import assert_as_alone, together

WIDTH, SIDE, POSITIONS = 8, 32, 70
WORDS = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "a", "red", "cup", "on", "table", "Red", ",", "query"]
START, END, PAD = 1, 2, 3
PROCESSOR = {"image_processor_type": "ViTImageProcessor", "size": SIDE}
BERT = {"model_type": "bert", "architectures": ["BertModel"], "max_position_embeddings": POSITIONS}
SENTENCES = {
    "config.json": BERT,
    "modules.json": [{"type": f"sentence_transformers.models.{kind}"} for kind in ("Transformer", "Pooling")],
    "1_Pooling/config.json": {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True},
    "sentence_bert_config.json": {"max_seq_length": 40},
}


def tokenizer_files(lowers=True, **settings):
    """Its own cutting and padding are those of its last use, as in published files, and must not count."""
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    if lowers:
        tokenizer.normalizer = normalizers.Lowercase()
    special = [("[CLS]", START), ("[SEP]", END)]
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", special_tokens=special)
    tokenizer.enable_truncation(5)
    tokenizer.enable_padding(length=9, pad_token="[UNK]")
    return {
        "tokenizer.json": json.loads(tokenizer.to_str()),
        "tokenizer_config.json": {"pad_token": "[PAD]"} | settings,
    }


def image_tokens(build):
    cells = build.conv(build.input("pixel_values", ["batch", 3, SIDE, SIDE]), 3, WIDTH, 7, 16)
    return build.Transpose(build.Reshape(cells, [0, WIDTH, -1]), perm=[0, 2, 1])


def text_tokens(build, name="input_ids", length="length", dtype="int64", masked=True):
    """One layer of attention, so that padding that is not masked changes every token."""
    ids = build.input(name, ["batch", length], dtype)
    places = build.Slice(build.normal(POSITIONS, WIDTH), [0], build.Shape(ids, start=1), [0])
    tokens = build.Add(build.Gather(build.normal(len(WORDS), WIDTH), ids), places)
    scores = build.Mul(build.MatMul(tokens, build.Transpose(tokens, perm=[0, 2, 1])), 0.1)
    if masked:
        mask = build.Cast(build.input("attention_mask", ["batch", length], dtype), to=1)
        scores = build.Add(scores, build.Unsqueeze(build.Mul(build.Sub(mask, 1.0), 1e4), [1]))
    return build.Add(tokens, build.MatMul(build.Softmax(scores), tokens))


def pooled(build, tokens):
    return build.linear(build.Gather(tokens, 0, axis=1), WIDTH, WIDTH)


def encoder(tokens_of=text_tokens, outputs=("last_hidden_state", "pooler_output"), **options):
    build = Builder()
    tokens = tokens_of(build, **options)
    return build.model({name: tokens if name == "last_hidden_state" else pooled(build, tokens) for name in outputs})


def clip(outputs=("logits_per_image", "text_embeds", "image_embeds"), dynamo=False):
    """It chooses the token at the end of its one text as one of PyTorch's two exporters does."""
    build = Builder()
    tokens = text_tokens(build)
    ends = build.ArgMax(build.Cast(build.Equal("input_ids", END), to=6), axis=1, keepdims=int(dynamo))
    if dynamo:
        last = build.GatherND(tokens, build.Concat([[0]], ends, axis=1))
    else:
        last = build.Gather(build.Flatten(tokens, axis=2), ends)
    texts = build.linear(last, WIDTH, WIDTH)
    found = {"text_embeds": texts, "image_embeds": pooled(build, image_tokens(build))}
    found["logits_per_image"] = build.MatMul(found["image_embeds"], build.Transpose(found["text_embeds"]))
    return build.model({name: found[name] for name in outputs})


def clip_files():
    config = {"model_type": "clip", "architectures": ["CLIPModel"], "text_config": {"max_position_embeddings": 20}}
    return {"config.json": config, "preprocessor_config.json": PROCESSOR} | tokenizer_files()


def written(folder, model, files, name="model"):
    folder.mkdir(parents=True, exist_ok=True)
    for file, content in files.items():
        (folder / file).parent.mkdir(exist_ok=True)
        (folder / file).write_text(content if isinstance(content, str) else json.dumps(content))
    return saved(model, folder / f"{name}.onnx")


def ids_of(text):
    return [START, *map(WORDS.index, text.split()), END]


def unpadded(ids):
    return {"input_ids": np.array([ids]), "attention_mask": np.ones((1, len(ids)), np.int64)}


def unit(vector):
    return vector / np.linalg.norm(vector)


def assert_batched(service, name, kind, count=4):
    """The texts have different lengths, and the photographs different sizes."""
    model, work = service.catalogue.model(name), []
    for number in range(count):
        if kind == "text":
            prediction = Prediction.of_text(model, {}, "red " * number + "cup")
            work.append((prediction.request(), prediction.step.arrays))
        else:
            pixels = photograph(90 + number, 100, number)
            request = Prediction.of(model, {}, pixels.shape, True).request(TensorSpec.of(pixels))
            work.append((request, {"image": pixels}))
    results = together(service, work)
    assert [each.report.get("batch") for each in results] == [count] * count, (name, kind)
    assert_as_alone(service, work, results)
