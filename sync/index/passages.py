"""Splitting a file into passages. Boundaries depend on nearby text, so an edit changes few passages."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from uuid import UUID

from sync.git.mirror import key_of

MAX_CHARACTERS = 1200  # about the 512 tokens that small models read
_MIN_CHARACTERS = 400
# A long line is cut after a space or punctuation, that of the unspaced scripts included, to keep words whole.
_PAUSE = "[ ,;\u3001\u3002\uff01\uff0c\uff1b\uff1f\u200b\u0f0d\u104a\u104b\u17d4]"
_PIECE = re.compile(
    rf".{{{_MIN_CHARACTERS},{MAX_CHARACTERS - 1}}}{_PAUSE}|.{{1,{MAX_CHARACTERS}}}", re.DOTALL
)


@dataclass(frozen=True)
class Passage:
    start_line: int
    end_line: int
    text: str

    @property
    def digest(self) -> UUID:
        return key_of(self.text.encode())


def passages(text: str) -> Iterator[Passage]:
    held: list[str] = []
    start = size = 0
    for number, line in enumerate(text.replace("\r\n", "\n").split("\n"), 1):
        if held and (size + len(line) > MAX_CHARACTERS or _is_boundary(size, held[-1], line)):
            yield _passage(start, held)
            held, size = [], 0
        if len(line) > MAX_CHARACTERS:
            yield from (Passage(number, number, piece) for piece in _PIECE.findall(line) if piece.strip())
        elif held or line.strip():
            start = start if held else number
            held.append(line)
            size += len(line) + 1
    if held:
        yield _passage(start, held)


def _is_boundary(size: int, before: str, line: str) -> bool:
    """Whether a passage ends before this line. The line's hash decides, favouring a paragraph's start."""
    if size < _MIN_CHARACTERS or not line.strip():
        return False
    return zlib.crc32(line.encode()) % (24 if before.strip() else 2) == 0


def _passage(start: int, lines: list[str]) -> Passage:
    text = "\n".join(lines).rstrip()
    return Passage(start, start + text.count("\n"), text)
