"""Matches a dataset's classes with a model's, by name and never by position."""

import json
import re
import shlex
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from ..errors import SetupError
from .dataset import listed

_RENAME = "Rename the dataset's classes, or give the model their names with --param labels=FILE, in the model's order."


class Matching(NamedTuple):
    # The dataset's name for each of the model's classes that is scored.
    names: dict[int, str]
    warnings: list[str]


def _words(name: str) -> str:
    # macOS keeps the accents in a folder's name apart from their letters.
    return " ".join(re.sub("[_-]", " ", unicodedata.normalize("NFKC", name)).split())


def _spellings(label: str) -> Iterator[tuple[str, int]]:
    """Each with its rank. ImageNet has both "cardigan" and "Cardigan, Cardigan Welsh corgi", so case can decide."""
    first, *synonyms = map(_words, label.split(","))
    yield from ((_words(label), 0), (first, 1), (_words(label).casefold(), 2), (first.casefold(), 3))
    yield from ((each.casefold(), 4) for each in synonyms)


class Labels:
    def __init__(self, labels: Mapping[int, str]) -> None:
        self._labels = labels
        self._ranked: dict[tuple[str, int], list[int]] = {}
        for number, label in labels.items():
            for spelling in set(_spellings(label)):
                self._ranked.setdefault(spelling, []).append(number)

    def numbers_of(self, name: str) -> list[int]:
        """Several if they have the very same label, as no name could tell those apart."""
        words = _words(name)
        spellings = ((words if rank < 2 else words.casefold(), rank) for rank in range(5))
        numbers = next((self._ranked[each] for each in spellings if each in self._ranked), [])
        if len(labels := dict.fromkeys(self._labels[number] for number in numbers)) > 1:
            raise SetupError(f"{name!r} could be any of the model's labels {listed(labels)}. Use one of them in full.")
        return numbers


def _unmatched_error(unmatched: list[str], matched: Mapping[int, str], labels: Mapping[int, str]) -> SetupError:
    cause = f"The model has no class named {listed(unmatched, 10)}."
    if all(label == str(number) for number, label in labels.items()):
        return SetupError(f"{cause} It has no class names, so its labels are class numbers. {_RENAME}")
    if all(re.fullmatch(r"n\d{8}", name) for name in unmatched):
        return SetupError(
            f"{cause} These are WordNet ids. Give --param labels=FILE, with the id of each of the model's classes on "
            "a line, in the model's order. For ImageNet-1k, that is the sorted list of all 1,000 ids."
        )
    spare = list(dict.fromkeys(label for number, label in labels.items() if number not in matched))
    nearest = [label for name in unmatched[:10] for label in get_close_matches(name.lower(), spare, 1)]
    others = f" Its labels that the dataset lacks are {listed(dict.fromkeys(nearest + spare), 10)}." * bool(spare)
    shared = shlex.quote("classes=" + json.dumps(list(dict.fromkeys(map(labels.get, matched))), ensure_ascii=False))
    subset = f" To score only the classes that both have, give --param {shared}" * bool(matched)
    return SetupError(f"{cause}{others} {_RENAME}{subset}")


def match_classes(names: Sequence[str], labels: Mapping[int, str], chosen: Sequence[int] | None) -> Matching:
    """A class that the model lacks may be a misspelling, so it is left out only where the classes are `chosen`."""
    index, warnings = Labels(labels), []
    matched: dict[int, str] = {}
    for name in names:
        for number in (numbers := index.numbers_of(name)):
            if matched.setdefault(number, name) != name:
                both = f"{matched[number]!r} and {name!r}"
                raise SetupError(f"The dataset's classes {both} are both the model's {labels[number]!r}. Merge them.")
        if len(numbers) > 1:
            warnings.append(f"The model's classes {listed(numbers)} have one label, so each counts as {name!r}.")
    found = set(matched.values())
    unmatched = [name for name in names if name not in found]
    if unmatched and (chosen is None or not matched.keys() >= set(chosen)):
        raise _unmatched_error(unmatched, matched, labels)
    if chosen is not None:
        matched = {number: matched[number] for number in chosen if number in matched}
        if not (found := set(matched.values())):
            raise SetupError("The dataset has none of the classes that the parameter classes chooses.")
        if left_out := [name for name in names if name not in found]:
            warnings.append(f"The parameter classes leaves out the dataset's {listed(left_out)}.")
    return Matching(matched, warnings)
