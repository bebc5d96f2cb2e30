"""What the files of transformers, sentence-transformers and OpenCLIP say of a model that embeds."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import SetupError, clipped
from ..graph.files import read_document, rounded_if_huge
from .evidence import FAULTS
from .processors import Settings
from .tokenising import TOKENIZER_FILE, Tokenising

_MODEL, _OPEN_CLIP, _TOKENIZER = "config.json", "open_clip_config.json", "tokenizer_config.json"
_MODULES, _POOLING = "modules.json", "1_Pooling/config.json"
_SENTENCES, _PROMPTS = "sentence_bert_config.json", "config_sentence_transformers.json"
_SPECIAL_TOKENS = "special_tokens_map.json"
# These matter only beside a tokenizer.
TEXT_FILES = (_TOKENIZER, _SPECIAL_TOKENS, _OPEN_CLIP, _MODULES, _POOLING, _SENTENCES, _PROMPTS)

OPEN_CLIP = "open_clip"
# Those that `config.json` alone shows to embed, with the pooling of their tokens that gives their `pooler_output`.
_FAMILIES = {"dinov2": "first", "dinov2_with_registers": "first", "clip": None, "siglip": None, OPEN_CLIP: None}
# Conversions of these leave out the files of sentence-transformers, and keep the name. They all take the mean.
_MINILM = re.compile(r"sentence-transformers/(all|msmarco|multi-qa|paraphrase(-multilingual)?)-MiniLM-L\d+-[\w-]+")
# Tokens meet only in attention, so the mask hides all padding. MobileBERT's and ConvBERT's also meet in convolutions.
_MASKED = ("bert", "camembert", "distilbert", "modernbert", "mpnet", "nomic_bert", "roberta", "xlm-roberta")
# Their positions start after the padding's own.
_SKIP_TWO_POSITIONS = ("camembert", "mpnet", "roberta", "xlm-roberta")
# The defaults of the configuration classes, which saved files may leave out.
_POSITIONS = {"clip": 77, "siglip": 64}
_POOLINGS = {"cls": "first", "cls_token": "first", "mean": "mean", "mean_tokens": "mean"}
# transformers writes 1e30 for a tokenizer with no limit.
_NO_LIMIT = 2**31


class Embedder(NamedTuple):
    # The file that shows that the model embeds, if one does.
    source: str | None = None
    family: str | None = None
    # Those that an embedding of its own may have.
    widths: tuple[int, ...] = ()
    # What its library does with an output of tokens, and the file that shows that.
    pooling: tuple[str, str] | None = None
    # Why pooling its tokens here would not give its library's embedding.
    unimplemented: str | None = None
    tokenising: Tokenising | None = None
    # Why one of its files cannot be used.
    fault: str | None = None

    @property
    def has_pooler(self) -> bool:
        """Whether `pooler_output` is its embedding. BERT's was trained for another purpose."""
        return self.family in _FAMILIES


def _positive(number: object) -> int | None:
    return int(number) if isinstance(number, int | float) and 0 < number < _NO_LIMIT else None


def _sentence_pooling(
    modules: Sequence[Settings], settings: Settings, has_prompt: bool
) -> tuple[str | None, str | None]:
    """The pooling, or why it cannot be followed."""
    for kind in (each["type"].rpartition(".")[2] for each in modules):
        if kind not in ("Transformer", "Pooling", "Normalize"):
            return None, f"Its {_MODULES} has a {clipped(kind)} module, which is not among its outputs."
    flagged = [
        key.removeprefix("pooling_mode_") for key in settings if key.startswith("pooling_mode_") and settings[key]
    ]
    modes = settings.get("pooling_mode", flagged)
    mode = modes if isinstance(modes, str) else " and ".join(modes)
    if settings and mode not in _POOLINGS:
        return None, f"Its {_POOLING} asks for the pooling {clipped(mode)!r}, which is not implemented."
    if has_prompt and not settings.get("include_prompt", True):
        return None, f"Its {_POOLING} leaves the prompt out of the pooling, which is not implemented."
    return _POOLINGS.get(mode), None


def open_clip_tokenising(usual: Tokenising, text: Settings) -> Tokenising:
    """`text` is the configuration's `text_cfg`."""
    is_canonical = (text.get("tokenizer_kwargs") or {}).get("clean") == "canonicalize"
    length, cleaning = int(text.get("context_length", 77)), "canonicalize" if is_canonical else "whitespace"
    return usual._replace(max_length=length, length_source="text_cfg", padding="full", cleaning=cleaning)


def _tokenising(path: Path, family: str | None, config: Settings, read: Callable[[str], Any]) -> Tokenising:
    settings, sentences, prompts = read(_SPECIAL_TOKENS) | read(_TOKENIZER), read(_SENTENCES), read(_PROMPTS)
    pad = pad.get("content") if isinstance(pad := settings.get("pad_token"), dict) else pad
    usual = Tokenising(str(path), None if pad is None else str(pad))
    if family == OPEN_CLIP:
        return open_clip_tokenising(usual, config["text_cfg"])
    text = config.get("text_config") or config
    positions = _positive(text.get("max_position_embeddings")) or _POSITIONS.get(family or "")
    positions = positions and positions - 2 * (family in _SKIP_TWO_POSITIONS)
    stated = (_positive(sentences.get("max_seq_length")), _SENTENCES)
    if not stated[0]:
        stated = (_positive(settings.get("model_max_length")), _TOKENIZER)
    # SigLIP reads the last position, and was trained with that always the same.
    if positions and (family == "siglip" or not stated[0] or stated[0] > positions):
        stated = positions, _MODEL
    is_lower = sentences.get("do_lower_case") or (family == "siglip" and settings.get("do_lower_case"))
    return usual._replace(
        max_length=stated[0],
        length_source=stated[1],
        positions=positions,
        padding="masked" if family in _MASKED else {"clip": "causal", "siglip": "full"}.get(family or "", "none"),
        cleaning="lower" if is_lower else "none",
        prefix=str((prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")) or ""),
        cuts_left=settings.get("truncation_side") == "left",
        pads_left=settings.get("padding_side") == "left",
        hides_padding=family != "siglip" or "attention_mask" in settings.get("model_input_names", ()),
    )


def _embedder(config: Settings, tokenizer: Path | None, read: Callable[[str], Any]) -> Embedder:
    source = _MODEL
    if tokenizer and "text_cfg" in (open_clip := read(_OPEN_CLIP).get("model_cfg", {})) and "model_type" not in config:
        config, source = open_clip, _OPEN_CLIP
    kind = OPEN_CLIP if "text_cfg" in config else config.get("model_type")
    family = re.sub("_(text|vision)_model$", "", kind) if isinstance(kind, str) else None
    is_bare = all(re.search("Model(WithProjection)?$", str(name)) for name in config.get("architectures") or ())
    parts = (config, config.get("text_config") or {}, config.get("vision_config") or {})
    widths = tuple(part[key] for part in parts for key in ("hidden_size", "projection_dim", "embed_dim") if key in part)
    tokenising = _tokenising(tokenizer, family, config, read) if tokenizer else None
    found = Embedder(None, family, widths, tokenising=tokenising)
    if found.tokenising and (read(_MODULES) or read(_POOLING)):
        pooling, fault = _sentence_pooling(read(_MODULES), read(_POOLING), bool(found.tokenising.prefix))
        stated = (pooling, _POOLING) if pooling else None
        return found._replace(source=_MODULES if read(_MODULES) else _POOLING, pooling=stated, unimplemented=fault)
    if is_bare and _MINILM.fullmatch(str(config.get("_name_or_path"))):
        return found._replace(source=source, pooling=("mean", f"the model's name in {_MODEL}"))
    if is_bare and family in _FAMILIES:
        return found._replace(source=source, pooling=(pooling, source) if (pooling := _FAMILIES[family]) else None)
    return found


def read_embedder(config: Settings, found: Callable[[str], Sequence[Path]]) -> Embedder:
    """`config` is what `config.json` holds. `found` gives the files that have a name, with the nearest first."""

    def read(name: str) -> Any:
        for path in found(name)[:1]:
            try:
                document = read_document(path, "file", rounded_if_huge)
            except SetupError as error:
                raise ValueError(str(error).replace(str(path), name)) from None
            if not isinstance(document, list if name == _MODULES else dict):
                raise ValueError(f"{name} does not hold what its library writes there")
            return document
        return {}

    try:
        return _embedder(config, next(iter(found(TOKENIZER_FILE)), None), read)
    except FAULTS as error:
        fault = f"one of them lacks {error}" if isinstance(error, KeyError) else str(error)
        return Embedder(fault=f"Its configuration files cannot be used: {clipped(fault, 200).rstrip('.')}.")
