"""What `ask` returns. It can be imported before Django is set up."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Answer:
    outcome: Literal["approved", "rejected", "expired"]
    by: str | None = None
    comment: str = ""
    values: Any = field(default_factory=dict)

    @property
    def approved(self) -> bool:
        return self.outcome == "approved"

    def __bool__(self) -> bool:
        """So that `if bide.ask(...)` cannot walk past a rejection."""
        return self.approved
