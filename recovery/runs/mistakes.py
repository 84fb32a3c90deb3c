"""What a flow's body must leave to its steps, and the warning that says so."""

from dataclasses import dataclass
from enum import Enum


class FlowWarning(UserWarning):
    """Something in a flow that can give a wrong result. `bide.testing` raises it as a Python warning."""


@dataclass(frozen=True)
class RunWarning:
    """A warning as a run keeps it. `file` and `line` are where it was caused, if that is known."""

    kind: str
    message: str
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}" if self.file else self.message


_STEP = "Move it into a @bide.step."


class Mistake(Enum):
    """Where one call makes several, as an HTTP request does, the first of these names them all."""

    SQL = ("runs SQL", _STEP)
    SOCKET = ("uses a socket", _STEP)
    PROCESS = ("starts a process", _STEP)
    THREAD = (
        "hands work to another thread",
        "A step called there is not recorded, and runs again too. Call steps from the flow's own thread, "
        "and use bide.gather() of bide.child() for work in parallel.",
    )
    FILE = ("uses a file", _STEP)
    UUID = ("makes a UUID", "Use bide.uuid().")
    RANDOM = ("draws a random number", "Use bide.random().")
    CLOCK = ("reads the clock", "Use bide.now().")
    SLEEP = ("calls time.sleep", "Use bide.sleep().")
    MUTATION = ("changes an argument", "Return the new value, or change a copy.")

    @property
    def rank(self) -> int:
        return list(Mistake).index(self)

    @property
    def reads_outside(self) -> bool:
        """Whether it can send a replay another way."""
        return self is not Mistake.SLEEP

    def warning(self, file: str, line: int) -> RunWarning:
        does, remedy = self.value
        message = f"The flow {does} outside a step, and does so again at each replay. {remedy}"
        if self is Mistake.MUTATION:
            message = f"This function {does}. A replay skips it, so the flow sees the old value. {remedy}"
        return RunWarning(self.name.lower(), message, file, line)


class PassWarnings:
    """The warnings of one pass."""

    def __init__(self) -> None:
        self.first_read: RunWarning | None = None  # outside a step
        self._mistakes: dict[tuple[str, int, int], Mistake] = {}
        self._others: list[RunWarning] = []

    def add(self, warning: RunWarning) -> None:
        self._others.append(warning)

    def add_mistake(self, mistake: Mistake, file: str, line: int, instruction: int) -> None:
        known = self._mistakes.get((file, line, instruction))
        if known is None or mistake.rank < known.rank:
            self._mistakes[file, line, instruction] = mistake
        if mistake.reads_outside and not self.first_read:
            self.first_read = mistake.warning(file, line)

    def all(self) -> list[RunWarning]:
        mistakes = [mistake.warning(file, line) for (file, line, _), mistake in self._mistakes.items()]
        return list(dict.fromkeys(mistakes + self._others))

    @property
    def where_it_read(self) -> str:
        """A sentence for a run's reason. Empty if the pass has read nothing outside a step."""
        read = self.first_read
        return f"The flow reads outside a step, at {read.file}:{read.line}." if read else ""
