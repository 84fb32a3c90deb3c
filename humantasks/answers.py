"""What `ask` returns. It can be imported before Django is set up."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, cast

from typing_extensions import TypeVar

Values = TypeVar("Values", default=Any)


@dataclass(frozen=True)
class Answer(Generic[Values]):
    """`by`, `comment` and `values` are those of the person who decided. `votes` has everyone's, in order."""

    outcome: str  # "approved", "rejected", another of the task's outcomes, or "expired"
    by: str | None = None
    comment: str = ""
    if TYPE_CHECKING:
        values: Values = field(default=cast(Any, None))
        votes: tuple["Answer[Values]", ...] = ()
    else:  # an answer that left the form empty has `{}`, and must be saved as an `Answer[Form]` too
        values: Any = field(default_factory=dict)
        votes: tuple["Answer", ...] = ()
    timed_out: bool = False  # also true when the outcome is the stated default
    # The fields that the task's kind adds, and any that are newer than the digests of recorded calls.
    extra: dict[str, Any] = field(default_factory=dict)

    @property
    def approved(self) -> bool:
        return self.outcome == "approved"

    @property
    def approvers(self) -> list[str]:
        return [vote.by for vote in self.votes if vote.approved and vote.by]

    @property
    def on_behalf_of(self) -> str | None:
        """For whom a delegate or a substitute answered."""
        return self.extra.get("on_behalf_of")

    @property
    def attachments(self) -> list[str]:
        """The SHA-256 of each file that the task showed."""
        return list(self.extra.get("attachments", ()))

    def __bool__(self) -> bool:
        """True only if approved, so that `if bide.ask(...)` does not pass on a rejection."""
        return self.approved
