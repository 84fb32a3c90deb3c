"""What a search returns. It can be imported before Django is set up."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Hit:
    """A passage of a file. `lines` are its first and last, counted from 1, at `revision`."""

    repository: str
    path: str
    lines: tuple[int, int]
    revision: str
    snippet: str
    score: float


@dataclass(frozen=True)
class Found:
    """`note` says why a search that should have been hybrid was not."""

    items: list[Hit]
    mode: Literal["full-text", "hybrid"]
    note: str = ""
