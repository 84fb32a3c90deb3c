"""Turning text into the index's tokens, so that `parse_http_date` and `parseHTTPDate` find each other.

Where spaces do not show a word's end, each character is a token together with the next: `환+불`, `불+을`,
`을+`. A phrase of those finds any part of the run, with no dictionary. PostgreSQL is given only ASCII, since
its parser's idea of a letter depends on the locale.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from sync.index import old_words
from sync.index.affixes import without_prefixes
from sync.index.folding import MARK, fold

# Stems as English does, but keeps words such as "not" and "where", which matter in code.
CONFIGURATION = "bide_code"
FORM = 1  # of the tokens. Release 0.1 wrote form 0.
STEM = "~"  # begins a token that is a word without its prefixes

_LONGEST = 100
_HANGUL = "\u1100-\u11ff\uac00-\ud7ff"
# Thai, Lao, Tibetan, Myanmar, Khmer, the Tai scripts, Balinese and Javanese
ALPHABETS = "\u0e00-\u109f\u1780-\u17ff\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\ua980-\ua9ff\uaa60-\uaadf"
_UNSPACED = (
    f"{ALPHABETS}\u3005-\u3007\u3040-\u312f\u31f0-\u31ff\u3400-\u9fff\ua000-\ua48f\uf900-\ufaff"
    "\U00020000-\U0003ffff"
)
_UNSPACED_CHARACTER = rf"[{_UNSPACED}](?<=\w){MARK}*"
_WORD = re.compile(
    # A line may be wrapped in the middle of a word, and some writers put zero-width spaces between words.
    rf"(?P<run>[{_HANGUL}]+|{_UNSPACED_CHARACTER}(?:(?:\u200b+|\r?\n[ \t]*)?{_UNSPACED_CHARACTER})*)"
    rf"|(?:[^\W{_HANGUL}{_UNSPACED}]+(?:{MARK}|\u200c)*)+"
)
_CHARACTER = re.compile(rf"\w{MARK}*")
_BOUNDARY = re.compile(r"[_\u200c]+|(?<=[^\WA-Z_])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_NUMBERED = re.compile(r"\b([A-Za-z]{2,40})([0-9]{1,10})\b")  # OAuth2 is also found by its name alone


class Token(NamedTuple):
    text: str
    start: int
    end: int


class Word(NamedTuple):
    """An identifier or an unspaced run. Its tokens' places are counted from `start`."""

    start: int
    parts: tuple[Token, ...]  # in order, for phrases
    extras: tuple[Token, ...] = ()  # other spellings of the whole
    unspaced: bool = False


def scan(folded: str) -> Iterator[Word]:
    for match in _WORD.finditer(folded):
        if match["run"]:
            yield Word(match.start(), _pairs(match[0]), unspaced=True)
        elif (tokens := _identifier(match[0]))[0]:
            yield Word(match.start(), *tokens)


def _pairs(run: str) -> tuple[Token, ...]:
    found = list(_CHARACTER.finditer(run))
    texts = [match[0][:10] for match in found]  # marks can be piled up without end
    return tuple(
        Token(f"{text}+{following}", *match.span())
        for match, text, following in zip(found, texts, [*texts[1:], ""], strict=False)
    )


@lru_cache(maxsize=20_000)
def _identifier(identifier: str) -> tuple[tuple[Token, ...], tuple[Token, ...]]:
    one_word = identifier.isupper() and identifier.isalpha()
    parts, end = [], 0
    for piece in [identifier] if one_word else filter(None, _BOUNDARY.split(identifier)):
        start = identifier.index(piece, end)
        end = start + len(piece)
        parts.append(Token(piece.casefold()[:_LONGEST], start, end))
    extras = [
        Token(STEM + stem, part.start, part.end) for part in parts for stem in without_prefixes(part.text)
    ]
    if len(parts) > 1:
        extras.append(Token(whole([part.text for part in parts]), parts[0].start, end))
    if numbered := _NUMBERED.fullmatch(identifier):
        extras += [Token(numbered[group].lower(), *numbered.span(group)) for group in (1, 2)]
    return tuple(parts), tuple(extras)


def whole(parts: list[str]) -> str:
    return "".join(parts)[:_LONGEST]


def encode(token: str) -> str:
    """A token as letters and digits, which are one word to PostgreSQL and never an operator."""
    return token if token.isascii() else f"u0x{token.encode().hex()}"


def words(text: str) -> str:
    """The text to index: the parts in order, then the extras."""
    old = old_words.words(text)
    if text.isascii():  # the forms agree on it, and the old one is quicker, since it keeps no places
        return " ".join([old, *(half.lower() for halves in _NUMBERED.findall(text) for half in halves)])
    found = list(scan(fold(text)))
    tokens = [part.text for word in found for part in word.parts]
    tokens += [extra.text for word in found for extra in word.extras]
    # A process of release 0.1 may still be searching, and it asks for the old form.
    new = " ".join(map(encode, tokens))
    return new if new == old else f"{new} {old}"


def indexed(text: str, path: str) -> str:
    """The text to index for a passage, which is also found by the end of its path."""
    return f"{words(text)} {words(path[-500:])}"
