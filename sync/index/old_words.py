"""Form 0 of the index, as release 0.1 writes and searches it. It must not change."""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache

_LONGEST = 100
_IDENTIFIER = re.compile(r"\w+")
# Chinese and Japanese have no spaces, so each character is a part and a word is a phrase of them.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_BOUNDARY = re.compile(
    rf"_+|(?<=[^\WA-Z_])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{{2}})|(?<=[{_UNSPACED}])|(?=[{_UNSPACED}])"
)
_TERM = re.compile(r'["“]([^"”]*)["”]|(\w+)')


@lru_cache(maxsize=20_000)
def _parts(identifier: str) -> tuple[str, ...]:
    one_word = identifier.isupper() and identifier.isalpha()  # an accented capital is no boundary
    pieces = [identifier] if one_word else _BOUNDARY.split(identifier)
    return tuple(piece.casefold()[:_LONGEST] for piece in pieces if piece)


def _identifiers(text: str) -> list[tuple[str, ...]]:
    return [
        parts for word in _IDENTIFIER.findall(unicodedata.normalize("NFKC", text)) if (parts := _parts(word))
    ]


def _whole(parts: tuple[str, ...]) -> str:
    return "".join(parts)[:_LONGEST]


def words(text: str) -> str:
    """The parts in their order, for phrases. After them, each compound as one word."""
    identifiers = _identifiers(text)
    compounds = [_whole(parts) for parts in identifiers if len(parts) > 1]
    return " ".join([part for parts in identifiers for part in parts] + compounds)


def terms(query: str) -> list[tuple[str, ...]]:
    """Each word, identifier or quoted phrase, as its parts."""
    found = [
        tuple(part for parts in _identifiers(phrase or word) for part in parts)
        for phrase, word in _TERM.findall(unicodedata.normalize("NFKC", query))
    ]
    return list(dict.fromkeys(filter(None, found)))


def tsquery(wanted: Collection[tuple[str, ...]], operator: str) -> str:
    """Join the terms. The parts hold only letters and digits, so none can be an operator."""
    return f" {operator} ".join(f"({_whole(parts)} | {' <-> '.join(parts)})" for parts in wanted)
