"""Turning code and queries into words, so that `parse_http_date` and `parseHTTPDate` find each other."""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

# Stems as English does, but keeps words such as "not" and "where", which matter in code.
CONFIGURATION = "bide_code"

_LONGEST = 100
_IDENTIFIER = re.compile(r"\w+")
# Chinese and Japanese have no spaces, so each character is a part and a word is a phrase of them.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_BOUNDARY = re.compile(
    rf"_+|(?<=[^\WA-Z_])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{{2}})|(?<=[{_UNSPACED}])|(?=[{_UNSPACED}])"
)
# With the accents that NFKC would join to their letters.
_AS_WRITTEN = re.compile(r"[\w\u0300-\u036f\u3099\u309a]+")
_TERM = re.compile(r'["“]([^"”]*)["”]|(\w+)')


class Part(NamedTuple):
    word: str
    start: int
    end: int


def _pieces(identifier: str) -> list[str]:
    one_word = identifier.isupper() and identifier.isalpha()  # an accented capital is no boundary
    return [identifier] if one_word else list(filter(None, _BOUNDARY.split(identifier)))


@lru_cache(maxsize=20_000)
def _parts(identifier: str) -> tuple[str, ...]:
    return tuple(piece.casefold()[:_LONGEST] for piece in _pieces(identifier))


def locate(text: str) -> list[list[Part]]:
    """Each identifier's parts, and where they are. Those of one that NFKC changes all span the whole."""
    found = []
    for match in _AS_WRITTEN.finditer(text):
        if not unicodedata.is_normalized("NFKC", match[0]):
            found += [[Part(word, *match.span()) for word in parts] for parts in _identifiers(match[0])]
            continue
        located, end = [], match.start()
        for piece, word in zip(_pieces(match[0]), _parts(match[0]), strict=True):
            start = text.index(piece, end)
            end = start + len(piece)
            located.append(Part(word, start, end))
        found.append(located)
    return list(filter(None, found))


def _identifiers(text: str) -> list[tuple[str, ...]]:
    return [
        parts for word in _IDENTIFIER.findall(unicodedata.normalize("NFKC", text)) if (parts := _parts(word))
    ]


def whole(parts: tuple[str, ...]) -> str:
    return "".join(parts)[:_LONGEST]


def words(text: str) -> str:
    """The text to index: identifiers' parts in order, for phrases, then each compound as one word."""
    identifiers = _identifiers(text)
    compounds = [whole(parts) for parts in identifiers if len(parts) > 1]
    return " ".join([part for parts in identifiers for part in parts] + compounds)


def terms(query: str) -> list[tuple[str, ...]]:
    """Each word, identifier or quoted phrase, as its parts."""
    found = [
        tuple(part for parts in _identifiers(phrase or word) for part in parts)
        for phrase, word in _TERM.findall(unicodedata.normalize("NFKC", query))
    ]
    return list(dict.fromkeys(filter(None, found)))


def tsquery(wanted: Collection[tuple[str, ...]]) -> str:
    """Build a tsquery that needs every term. Parts hold only letters and digits, so none is an operator."""
    return " & ".join(f"({whole(parts)} | {' <-> '.join(parts)})" for parts in wanted)
