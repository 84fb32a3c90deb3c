"""The beginning and the end of a text that may grow without limit."""

from collections import deque

HEAD = TAIL = 32_000  # characters


class Excerpt:
    def __init__(self) -> None:
        self._head = ""
        self._tail: deque[str] = deque()
        self._tail_length = self._length = 0

    def add(self, text: str) -> None:
        self._length += len(text)
        if room := HEAD - len(self._head):
            self._head, text = self._head + text[:room], text[room:]
        if text := text[-TAIL:]:
            self._tail.append(text)
            self._tail_length += len(text)
            while self._tail_length - len(self._tail[0]) >= TAIL:
                self._tail_length -= len(self._tail.popleft())

    @property
    def cut(self) -> int:
        """How many characters are missing from the middle."""
        return max(self._length - HEAD - TAIL, 0)

    @property
    def text(self) -> str:
        gap = f"\n[{self.cut:,} characters were cut here]\n" if self.cut else ""
        return self._head + gap + "".join(self._tail)[-TAIL:]
