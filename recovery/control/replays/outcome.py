"""What a replay came to. It can be imported before Django is set up."""

from dataclasses import dataclass, field
from typing import Any, Literal

Verdict = Literal[
    "same_result",
    "waits",
    "goes_on",
    "mended",
    "same_failure",
    "new_failure",
    "different_result",
    "diverged",
    "unsure",
]


@dataclass(frozen=True)
class Replayed:
    """The outcome of a replay. `recorded` and `now` describe the two sides, where they can differ."""

    verdict: Verdict
    message: str
    run: str = ""
    flow: str = ""
    status: str = ""  # as recorded
    recorded: str = ""
    now: str = ""
    calls: list[str] = field(default_factory=list)  # where it failed, diverged, waits or would go on
    file: str = ""
    line: int = 0
    traceback: str = ""
    notes: list[str] = field(default_factory=list)
    result: Any = None  # what the flow returned this time

    def lines(self) -> list[str]:
        sides = {"Recorded": self.recorded, "Now": self.now, "At": self.file and f"{self.file}:{self.line}"}
        said = [self.message, *(f"  {name + ':':<10}{text}" for name, text in sides.items() if text)]
        if self.traceback:
            said += ["", *self.traceback.rstrip("\n").split("\n")]
        return [*said, "", *self.notes] if self.notes else said

    def __str__(self) -> str:
        return "\n".join(self.lines())


class ReplayError(AssertionError):
    """The code does not do what an exported run did, or the replay cannot tell. `outcome` has the facts."""

    def __init__(self, outcome: Replayed) -> None:
        super().__init__(str(outcome))
        self.outcome = outcome
