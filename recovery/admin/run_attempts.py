"""A run's traceback, and what each attempt wrote and raised, as its page shows them."""

from collections import defaultdict
from dataclasses import dataclass

from django.template.loader import render_to_string

from recovery.admin.pages import Section, Table
from recovery.models import AttemptEnd, AttemptLog, Call, CallState, Run
from recovery.runs.attempt_logs.reading import latest_attempts, may_read, traceback_of
from recovery.runs.causes import Reader

_MOST_ATTEMPTS, _ROOM = 400, 2_000_000
_MOST_UNFOLDED = 10


@dataclass
class Traceback:
    text: str
    template = "bide/admin/traceback.html"


def traceback_section(run: Run, reader: Reader) -> list[Section]:
    text = traceback_of(run, reader)
    return [Traceback(text)] if text else []


class AttemptsByCall:
    def __init__(self, run: Run, reader: Reader) -> None:
        found, left_out = latest_attempts(run, _MOST_ATTEMPTS, _ROOM) if may_read(reader, run) else ([], 0)
        more = (
            f"The logs of {left_out:,} earlier attempts are left out. The API and the command line have them."
        )
        self.note = more if left_out else ""
        self._are_few = len(found) <= _MOST_UNFOLDED
        self._remaining: dict[str, list[AttemptLog]] = defaultdict(list)
        for attempt in found:
            self._remaining[str(attempt)].append(attempt)

    def take(self, call: Call) -> str:
        """The HTML that goes under this call's row."""
        attempts = self._remaining.pop(str(call), [])
        return self._drawn(attempts, call.state != CallState.SUCCEEDED) if attempts else ""

    def others(self) -> list[Table]:
        """The attempts that no row has taken: of earlier calls, and of steps that were never recorded."""
        below = [self._drawn(its, its[-1].outcome != AttemptEnd.RETURNED) for its in self._remaining.values()]
        rows = [[name] for name in self._remaining]
        return [Table("Other attempts", ["Call"], rows, below=below)] if rows else []

    def _drawn(self, attempts: list[AttemptLog], went_wrong: bool) -> str:
        unfolded = attempts if self._are_few else attempts[-1:] if went_wrong else []
        return render_to_string("bide/admin/attempts.html", {"attempts": attempts, "unfolded": unfolded})
