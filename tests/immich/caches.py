"""A cache as Immich leaves it, with small networks, and requests as its server sends them."""

import json
from io import BytesIO

import numpy as np
import onnx
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from tests.models import face_networks, text_networks
from tests.models.building import Builder

CLIP, SIGLIP, NLLB, M_CLIP = (
    "ViT-B-32__openai",
    "ViT-B-16-SigLIP2__webli",
    "nllb-clip-base-siglip__v1",
    "LABSE-Vit-L-14",
)
OCR = "PP-OCRv5_mobile"
LENGTH = 24
CHARACTERS = ["<unknown>", "<start>", "<end>", "<pad>", *map(chr, range(32, 127))]
# No test may download from the real hosts.
OFFLINE = {"HF_HUB_OFFLINE": "1"}


def visual(side):
    """Every pixel has a weight of its own, so that a crop that is one pixel off gives another embedding."""
    build = Builder(1)
    features = build.linear(build.Flatten(build.input("image", [1, 3, side, side])), 3 * side**2, 16)
    return build.model({"embedding": build.Div(features, build.ReduceL2(features, [1])), "other": features})


def textual(is_masked):
    """Every place has a weight of its own, the padding's too. It does not normalise, so that we are seen not to."""
    build = Builder(2)
    ids = build.input("input_ids" if is_masked else "text", [1, LENGTH], "int32")
    tokens = build.Gather(build.normal(len(CHARACTERS), 4), ids)
    if is_masked:
        mask = build.Cast(build.input("attention_mask", [1, LENGTH], "int32"), to=1)
        tokens = build.Add(tokens, build.Unsqueeze(mask, [2]))
    return build.model({"embedding": build.linear(build.Flatten(tokens), 4 * LENGTH, 16)})


def recogniser(batch="batch", first_names=()):
    """With `first_names`, it scales its own pixels, as files from MXNet do."""
    build = Builder(6)
    pixels = build.input("input.1", [batch, 3, 112, 112])
    if first_names:
        pixels = build.Mul(build.Sub(pixels, 127.5), 1 / 128)
        build.nodes[0].name, build.nodes[1].name = first_names
    features = build.Tanh(build.conv(build.Tanh(build.conv(pixels, 3, 8, 3, 4)), 8, 8, 3, 4))
    return build.model({"683": build.MatMul(build.Flatten(features), build.normal(8 * 7 * 7, 512, scale=0.05))})


def put(folder, model, **files):
    """Each weight has a file of its own, as in Immich's large graphs."""
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))


def _tokenizer():
    tokenizer = Tokenizer(models.WordLevel({each: number for number, each in enumerate(CHARACTERS)}, CHARACTERS[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.FixedLength(1)
    special = [("<start>", 1), ("<end>", 2)]
    tokenizer.post_processor = processors.TemplateProcessing("<start> $A <end>", special_tokens=special)
    return json.loads(tokenizer.to_str())


def put_clip(home, side=56):
    is_siglip = home.name == SIGLIP
    preparation = {"size": [side, side], "mean": [0.48, 0.46, 0.41], "std": [0.27, 0.26, 0.28]}
    if is_siglip:
        preparation |= {"size": side, "interpolation": "bilinear", "resize_mode": "squash"}
    put(home / "visual", visual(side), preprocess_cfg=preparation)
    # transformers writes this length for a tokenizer with no limit.
    settings = {"pad_token": "<pad>", "model_max_length": int(1e30)}
    put(home / "textual", textual(home.name == M_CLIP), tokenizer=_tokenizer(), tokenizer_config=settings)
    text = {"context_length": LENGTH} | ({"tokenizer_kwargs": {"clean": "canonicalize"}} if is_siglip else {})
    (home / "config.json").write_text(json.dumps({"text_cfg": text}))


def put_faces(home, sides=("?", "?"), **options):
    put(home / "detection", face_networks.scrfd(sides))
    put(home / "recognition", recogniser(**options))


def fill(cache):
    for name in (CLIP, SIGLIP, NLLB, M_CLIP):
        put_clip(cache / "clip" / name)
    put_faces(cache / "facial-recognition" / "buffalo_l")
    put(cache / "ocr" / OCR / "detection", text_networks.detector())
    put(cache / "ocr" / OCR / "recognition", text_networks.reader())
    put(folder := cache / "ocr" / f"LATIN__{OCR}" / "recognition", text_networks.reader(None))
    (folder / "charset.txt").write_text("é\nß\n", "utf-8")
    return cache


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def encoded(pixels, kind="JPEG", **options):
    """By default as Immich makes its previews."""
    Image.fromarray(pixels).save(file := BytesIO(), kind, **{"quality": 80, "subsampling": 0} | options)
    return file.getvalue()


def noise(height, width, channels=3):
    return np.random.default_rng(height).integers(0, 256, (height, width, channels), np.uint8)


def clip_entries(kind="visual", name=CLIP, **options):
    return {"clip": {kind: {"modelName": name, "options": options}}}


def face_entries(name="buffalo_l", **options):
    return {
        "facial-recognition": {"detection": {"modelName": name, "options": options}, "recognition": {"modelName": name}}
    }


def ocr_entries(name=OCR, reading=0.8, **options):
    reader = {"modelName": name, "options": {"minScore": reading}}
    return {"ocr": {"detection": {"modelName": name, "options": options}, "recognition": reader}}


def send(server, entries, given, **headers):
    parts = {"entries": (None, entries if isinstance(entries, str) else json.dumps(entries))}
    if given is not None:
        parts |= {"text": (None, given)} if isinstance(given, str) else {"image": ("blob", given)}
    return server.http.post("/predict", files=parts, headers=headers)


def ask(server, entries, given):
    reply = send(server, entries, given)
    assert reply.status_code == 200, reply.text
    return reply.json()
