"""From a text to the arrays that a network takes."""

import re
import string
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..compiler.network import Network
from ..errors import clipped, invalid
from ..kernels.primitive import Input
from ..tensor import DTYPES, Array
from .evidence import UnreadableError, UnstatedError

TOKENIZER_FILE = "tokenizer.json"
MAX_CHARACTERS = 100_000
IDS, MASK, TYPES, POSITIONS = "input_ids", "attention_mask", "token_type_ids", "position_ids"

_SHORTEST_BUCKET = 16
_PUNCTUATION = str.maketrans("", "", string.punctuation)


class Tokenising(NamedTuple):
    # The path of its tokenizer.json.
    file: str
    pad_token: str | None = None
    # The most tokens that are kept, with the special ones, and the file that says so.
    max_length: int | None = None
    length_source: str = ""
    # The most that the network can take.
    positions: int | None = None
    # Padding changes no answer if it is `masked` and the network takes the mask, or if attention is `causal`.
    # `full` is for a network that was trained on texts padded to `max_length`. With `none`, nothing is known.
    padding: str = "none"
    # `none`, `lower`, or OpenCLIP's `whitespace` or `canonicalize`.
    cleaning: str = "none"
    prefix: str = ""
    cuts_left: bool = False
    pads_left: bool = False
    # If not, its library gives the network no mask, which is the same as one of all ones.
    hides_padding: bool = True


def text_ports(network: Network) -> dict[str, Input]:
    """By what each holds. Empty for a network that takes no tokens."""
    ports = {each.name: each for each in network.inputs if each.name in (IDS, MASK, TYPES, POSITIONS)}
    rows = [each for each in network.inputs if each.bare_dtype in ("int32", "int64") and len(each.shape or ()) == 2]
    others = [each for each in rows if each.name not in ports]
    if IDS not in ports and len(others) == 1 and (others[0].name == "text" or len(ports) + 1 == len(network.inputs)):
        ports[IDS] = others[0]
    return ports if IDS in ports else {}


class TextInput(NamedTuple):
    ports: dict[str, Input]
    # None where the file leaves it free.
    length: int | None

    @classmethod
    def of(cls, network: Network) -> "TextInput":
        ports = text_ports(network)
        for each in network.inputs:
            if each not in ports.values():
                raise UnreadableError(f"It takes {clipped(each.name)!r}, which a tokenizer does not give.")
            if each.shape is not None and (len(each.shape) != 2 or each.shape[0] not in (1, -1)):
                cause = f"Its input {clipped(each.name)!r} is {list(each.shape)}, and not one row of tokens."
                raise UnreadableError(f"{cause} Export it with a batch of 1, or a free one.")
        length = max((each.shape or (1, -1))[1] for each in ports.values())
        return cls(ports, length if length > 0 else None)

    def arrays(self, rows: dict[str, list[int]]) -> dict[str, Array]:
        return {role: np.array([rows[role]], DTYPES[port.bare_dtype]) for role, port in self.ports.items()}


def bucket(count: int, most: int) -> int:
    """Each length needs a plan of its own, and only texts of one length run as a batch."""
    return min(max(1 << (count - 1).bit_length(), _SHORTEST_BUCKET), most)


def _cleaned(text: str, cleaning: str) -> str:
    if cleaning in ("whitespace", "canonicalize"):
        text = " ".join(text.split())
    if cleaning == "canonicalize":
        text = text.translate(_PUNCTUATION)
    return text.lower() if cleaning in ("lower", "canonicalize") else text


def require_text(text: str, field: str) -> None:
    if not isinstance(text, str):
        raise invalid(field, f"{field} must be one string.")
    if len(text) > MAX_CHARACTERS:
        raise invalid(field, f"{field} has {len(text)} characters, and the limit is {MAX_CHARACTERS}.")
    if re.search("[\ud800-\udfff]", text):
        raise invalid(field, f"{field} is not valid Unicode: it has half of a surrogate pair.")


class Tokenizer:
    """For any thread. The library keeps its cutting and padding as state, so those are done apart from it."""

    def __init__(self, settings: Tokenising) -> None:
        try:
            import tokenizers
        except ImportError:
            raise UnstatedError("Embedding text needs tokenizers: pip install 'clserve[tokenizers]'.") from None
        try:
            self._tokenizer = tokenizers.Tokenizer.from_buffer(Path(settings.file).read_bytes())
        except (OSError, ValueError) as error:
            fault = error.strerror if isinstance(error, OSError) else clipped(str(error), 200)
            raise UnstatedError(f"Its {TOKENIZER_FILE} cannot be read: {fault}.") from None
        self.settings = settings
        pad_token = settings.pad_token or (self._tokenizer.padding or {}).get("pad_token")
        self.pad_id: int | None = self._tokenizer.token_to_id(pad_token) if pad_token else None
        self.special_tokens: int = self._tokenizer.num_special_tokens_to_add(False)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()

    def ids(self, text: str, most: int, prefix: str = "") -> tuple[list[int], list[int]]:
        """With their types. A cut keeps the special tokens. The prefix is not cleaned, unless it is only lowered."""
        cleaning = self.settings.cleaning
        whole = _cleaned(prefix + text, cleaning) if cleaning == "lower" else prefix + _cleaned(text, cleaning)
        try:
            encoding = self._tokenizer.encode(whole, add_special_tokens=False)
        except Exception as error:
            # Its native code raises the base class.
            raise invalid("text", f"The model's tokenizer cannot encode this: {clipped(str(error), 200)}.") from None
        encoding.truncate(most - self.special_tokens, direction="left" if self.settings.cuts_left else "right")
        encoding = self._tokenizer.post_process(encoding)
        return encoding.ids, encoding.type_ids

    def padded(self, ids: list[int], types: list[int], length: int) -> dict[str, list[int]]:
        """A row for each input that a network may have."""

        def filled(row: list[int], filler: int) -> list[int]:
            padding = [filler] * (length - len(row))
            return padding + row if self.settings.pads_left else row + padding

        return {
            IDS: filled(ids, self.pad_id or 0),
            MASK: filled([1] * len(ids), int(not self.settings.hides_padding)),
            TYPES: filled(types, 0),
            POSITIONS: list(range(length)),
        }
