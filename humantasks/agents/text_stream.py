"""Where an agent's text goes: one of its run's streams."""

from dataclasses import dataclass

from recovery.errors import Invalid
from recovery.runs.extension import stream
from recovery.values import checked_text

_PIECE = 8000  # characters, which fit an item however JSON escapes them


@dataclass(frozen=True)
class TextStream:
    name: str | None
    by_token: bool

    @classmethod
    def of(cls, name: str | None, by_token: bool) -> "TextStream":
        if name is None and by_token:
            raise Invalid("stream", "give a stream's name, or leave out stream_tokens")
        return cls(None if name is None else checked_text(name, "stream"), by_token)

    def write(self, text: str) -> int:
        """Stream the text, and return its length. Half of a surrogate pair becomes a question mark."""
        if self.name:
            for start in range(0, len(text), _PIECE):
                stream(self.name, text[start : start + _PIECE].encode(errors="replace").decode())
        return len(text)
