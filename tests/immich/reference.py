"""Immich's smart search, step by step in Pillow, tokenizers and ONNX Runtime."""

import json
import re
import string
from io import BytesIO

import numpy as np
import onnx
from PIL import Image
from tokenizers import Tokenizer

from tests.models.building import answers


def decoded(content):
    return Image.open(BytesIO(content)).convert("RGB")


def size_of(content):
    return dict(zip(("imageWidth", "imageHeight"), decoded(content).size, strict=True))


def first_output(folder, inputs):
    return next(iter(answers(onnx.load(folder / "model.onnx"), inputs).values()))


def image_embedding(home, content):
    config, image = json.loads((home / "visual" / "preprocess_cfg.json").read_text()), decoded(content)
    side = int(np.ravel(config["size"])[0])
    length = int(max(image.size) / min(image.size) * side)
    image = image.resize((side, length) if image.width < image.height else (length, side), Image.Resampling.BICUBIC)
    left, top = (int(each / 2 - side / 2) for each in image.size)
    levels = (np.asarray(image.crop((left, top, left + side, top + side))) / 255 - config["mean"]) / config["std"]
    return first_output(home / "visual", {"image": np.float32(levels.transpose(2, 0, 1)[None])})[0]


def text_embedding(home, text, code=""):
    config, folder = json.loads((home / "config.json").read_text())["text_cfg"], home / "textual"
    text = re.sub(r"\s+", " ", text).strip()
    if config.get("tokenizer_kwargs", {}).get("clean") == "canonicalize":
        text = "".join(each for each in text if each not in string.punctuation).lower()
    tokenizer, length = Tokenizer.from_file(str(folder / "tokenizer.json")), config.get("context_length", 77)
    pad = json.loads((folder / "tokenizer_config.json").read_text())["pad_token"]
    tokenizer.enable_padding(length=length, pad_token=pad, pad_id=tokenizer.token_to_id(pad))
    tokenizer.enable_truncation(length)
    encoding = tokenizer.encode(code + text)
    ids, mask = np.int32([encoding.ids]), np.int32([encoding.attention_mask])
    return first_output(folder, {"text": ids} if "__" in home.name else {"input_ids": ids, "attention_mask": mask})[0]


def assert_same_embedding(text, expected, least=0.9999):
    """The lengths must agree too, since a face's is not normalised."""
    found = np.array(json.loads(text))
    lengths = np.linalg.norm([found, expected], axis=1)
    cosine = found @ expected / lengths.prod()
    assert cosine >= least
    np.testing.assert_allclose(*lengths, rtol=1e-2)
    return cosine
