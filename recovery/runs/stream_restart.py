"""`bide.StreamRestart`. It can be imported before Django is set up."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class StreamRestart:
    """A step has started over, so items that the stream gave are void. `step` is None for a retried run.

    `positions` are their places among the items that still stood.
    """

    step: str | None
    positions: tuple[int, ...]

    def discard_from(self, items: list[Any]) -> None:
        """Remove the void items from a list to which every item was appended."""
        void = set(self.positions)
        items[:] = [item for position, item in enumerate(items) if position not in void]
