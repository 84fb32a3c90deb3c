"""What `ask` returns. It can be imported before Django is set up."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Answer:
    """`by`, `comment` and `values` are those of the person who decided. `votes` has everyone's, in order."""

    outcome: Literal["approved", "rejected", "expired"]
    by: str | None = None
    comment: str = ""
    values: Any = field(default_factory=dict)
    votes: tuple["Answer", ...] = ()
    timed_out: bool = False  # also true when the outcome is the stated default
    extra: dict[str, Any] = field(default_factory=dict)  # the fields that the task's kind adds

    @property
    def approved(self) -> bool:
        return self.outcome == "approved"

    @property
    def approvers(self) -> list[str]:
        return [vote.by for vote in self.votes if vote.approved and vote.by]

    def __bool__(self) -> bool:
        """True only if approved, so that `if bide.ask(...)` does not pass on a rejection."""
        return self.approved
