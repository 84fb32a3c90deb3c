"""The things that a flow's body must leave to its steps, and the warning for each."""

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


class OutsideRead(Enum):
    """The kinds of read. A call that makes several, as an HTTP request does, is named by the first listed."""

    SQL = ("runs SQL", _STEP)
    SOCKET = ("uses a socket", _STEP)
    PROCESS = ("starts a process", _STEP)
    THREAD = (
        "hands work to another thread",
        "A step called there is not recorded, and runs again too. Call steps from the flow's own thread, "
        "and use bide.map() for work in parallel.",
    )
    FILE = ("uses a file", _STEP)
    UUID = ("makes a UUID", "Use bide.uuid().")
    RANDOM = ("draws a random number", "Use bide.random().")
    CLOCK = ("reads the clock", "Use bide.now().")
    SLEEP = ("calls time.sleep", "Use bide.sleep().")
    MUTATION = ("changes an argument", "Return the new value, or change a copy.")

    @property
    def rank(self) -> int:
        return list(OutsideRead).index(self)

    @property
    def can_change_replay(self) -> bool:
        return self is not OutsideRead.SLEEP

    @property
    def blocks(self) -> bool:
        """Whether it is I/O or a sleep, which would hold up every task of an async flow."""
        return self.rank <= OutsideRead.FILE.rank or self is OutsideRead.SLEEP

    def warning(self, file: str, line: int) -> RunWarning:
        does, remedy = self.value
        message = f"The flow {does} outside a step, and does so again at each replay. {remedy}"
        if self is OutsideRead.MUTATION:
            message = f"This function {does}. A replay skips it, so the flow sees the old value. {remedy}"
        return RunWarning(self.name.lower(), message, file, line)


class PassWarnings:
    """The warnings of one pass."""

    def __init__(self) -> None:
        self.first_read: RunWarning | None = None  # outside a step
        self._reads: dict[tuple[str, int, int], OutsideRead] = {}
        self._others: dict[RunWarning, None] = {}
        self._taken: set[RunWarning] = set()

    def add(self, warning: RunWarning) -> None:
        self._others[warning] = None

    def add_read(self, read: OutsideRead, file: str, line: int, instruction: int) -> None:
        known = self._reads.get((file, line, instruction))
        if known is None or read.rank < known.rank:
            self._reads[file, line, instruction] = read
        if read.can_change_replay and not self.first_read:
            self.first_read = read.warning(file, line)

    def take_new(self) -> list[RunWarning]:
        reads = [read.warning(file, line) for (file, line, _), read in self._reads.items()]
        others, self._others = self._others, {}
        new = [warning for warning in dict.fromkeys([*reads, *others]) if warning not in self._taken]
        self._taken.update(new)
        return new

    @property
    def where_it_read(self) -> str:
        """A sentence for a run's reason. Empty if the pass has read nothing outside a step."""
        read = self.first_read
        return f"The flow reads outside a step, at {read.file}:{read.line}." if read else ""
