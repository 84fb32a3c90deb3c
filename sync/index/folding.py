"""Removing the differences in spelling that a search ignores, but for case, which splits identifiers."""

# ruff: noqa: RUF001

import re
import unicodedata


def _marks(first: int, last: int) -> str:
    return "".join(one for one in map(chr, range(first, last)) if unicodedata.category(one)[0] == "M")


# `\w` leaves out combining marks, which are the vowels of Devanagari, Thai and their relatives. A class of
# characters above U+FFFF is tested one by one, so it is tried last.
MARK = f"(?:[{_marks(0x300, 0x10000)}]|(?=[\U00010000-\U0001ffff])[{_marks(0x10000, 0x1E950)}])"

_IGNORED = re.compile(
    "(?<![иИ])\u0306"  # й is a letter of its own
    "|[\u0300-\u0305\u0307-\u036f\u0483-\u0489\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe20-\ufe2f"  # accents
    "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"  # Hebrew points
    "\u0610-\u061a\u0640\u064b-\u065f\u0670\u06d6-\u06ed\u0730-\u074a"  # Arabic and Syriac vowels, tatweel
    "\u055b\u055c\u055e"  # Armenian stress and question marks, which stand inside a word
    "\u093c\u09bc\u0a3c\u0abc\u0b3c"  # the nukta, which writers often leave out
    "\u00ad\u061c\u180b-\u180f\u200d-\u200f\u2060\ufe00-\ufe0f\ufeff\U000e0100-\U000e01ef]"  # invisible
    "|(?<![\u0600-\u06ff])\u200c"  # in Persian the non-joiner divides a compound, and so it stays
)
# Letters that Unicode does not decompose, and those that are typed for each other.
_ALIKE = str.maketrans("ıøØłŁđĐðÐħĦٱىیکةךםןףץ\u0901", "ioOlLdDdDhHاييكهכמנפצ\u0902") | str.maketrans(
    {"æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE"}
)
_ALIKE |= str.maketrans("ƙƘɓƁɗƊƴƳʹʻʼʽʾʿ", "kKbBdDyY" + "'" * 6)  # hooks, and letters typed as an apostrophe
_ALIKE |= str.maketrans(
    {one: f"{base}\u0d4d" for one, base in zip("ൺൻർൽൾൿ", "ണനരലളക", strict=True)}
)  # chillus
_DIGIT = re.compile(r"[^\D0-9]")
_JOINS_PREVIOUS = re.compile(f"{MARK}|[\u1160-\u11ff\u200c\u200d]")  # with Hangul's vowels and finals


def fold(text: str) -> str:
    if text.isascii():
        return text
    bare = _IGNORED.sub("", unicodedata.normalize("NFKD", text)).translate(_ALIKE)
    return unicodedata.normalize("NFC", _DIGIT.sub(lambda digit: str(int(digit[0])), bare))


def origins(text: str) -> list[tuple[int, int]]:
    """For each character of `fold(text)`, the span of `text` that it comes from."""
    starts = [
        at
        for at, character in enumerate(text)
        if not at or not _JOINS_PREVIOUS.match(unicodedata.normalize("NFKD", character))
    ]
    spans = zip(starts, [*starts[1:], len(text)], strict=False)
    return [(start, end) for start, end in spans for _ in fold(text[start:end])]
