"""A run's calls as one pass knows them: by identity, and by whether the pass has matched them yet."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from recovery.models import COMPENSATION, ENDED, CallState
from recovery.runs.halts import HistoryChanged
from recovery.runs.history import Identity, Record, Snapshot, latest_number
from recovery.runs.outcomes import Outcomes
from recovery.runs.skipped_answers import is_answer

# Dropping one of these from a flow's code cannot make anything happen twice.
DISPOSABLE = {"step", "timer", "race", "map", "patch", COMPENSATION}
# The states in which a call resumes its fiber, with an outcome or for another attempt.
_SETTLED = (*ENDED, CallState.WITHDRAWN, CallState.READY, CallState.CHECKING)
_BYTES_OF_A_RECORD = 1500


def _must_be_matched(record: Record) -> bool:
    excused = record.skippable and record.kind in ("approval", "signal")
    return record.kind not in DISPOSABLE and record.state != CallState.WITHDRAWN and not excused


class CallIndex:
    def __init__(self, snapshot: Snapshot, query: Callable[[Callable[[], Any]], Any]) -> None:
        self.revision, self.generation = snapshot.revision, snapshot.generation
        self.parked_number = snapshot.parked_number
        self.records: dict[Identity, Record] = {}
        self.by_name: dict[tuple[str, str], list[Record]] = defaultdict(list)
        self.outcomes = Outcomes(query)
        self.unmatched: set[Record] = set()
        self.must_match: set[Record] = set()  # before any new effect may run
        self.answers: set[Record] = set()  # the unmatched ones
        self.unknown: set[Record] = set()
        self.lost = 0
        self.bytes = 0  # roughly what the records, and the values that the flow got from them, take up
        self.seen = 0  # every change with a number up to this is known
        self.is_behind = False  # a call has settled whose number is not known yet
        # A worker of release 0.1 replays in argument order, so whatever it may have seen has no order.
        self._old_until = max((one.number or 0 for one in snapshot.calls if one.races is None), default=0)
        for record in snapshot.calls:
            self._load(record)
        self.outcomes.add(snapshot.calls)
        self.has_unordered = any(map(self.is_unordered, snapshot.calls))

    def add(self, record: Record) -> None:
        self.records[record.identity] = record
        self.by_name[record.branch, record.name].append(record)
        self.bytes += _BYTES_OF_A_RECORD

    def is_unordered(self, record: Record) -> bool:
        return record.state in ENDED and record.rank is not None and latest_number(record) <= self._old_until

    def _load(self, record: Record) -> None:
        self.add(record)
        self._place(record)
        record.inline = record.inline or self.is_unordered(record)
        if record.lost:
            self.lost += 1
            return
        self.unmatched.add(record)
        if _must_be_matched(record):
            self.must_match.add(record)
        if is_answer(record):
            self.answers.add(record)

    def _place(self, record: Record) -> None:
        self.seen = max(self.seen, latest_number(record))
        record.rank = latest_number(record) if record.state in _SETTLED else None
        (self.unknown.add if record.state == CallState.UNKNOWN else self.unknown.discard)(record)

    def update(self, changes: Snapshot) -> list[Record]:
        """Take in the calls that have changed since `seen`, and return their records."""
        if changes.generation != self.generation and self.generation is not None:
            raise HistoryChanged  # an operator may have rewritten it
        self.revision, self.is_behind = changes.revision, False
        self.parked_number = changes.parked_number
        changed, added = [], []
        for new in changes.calls:
            known = self.records.get(new.identity)
            if known is None and new.races is not None:
                self._load(new)
                added.append(new)
            elif known is None or _contradicts(new, known):
                raise HistoryChanged
            elif known.inline and known.state in ENDED:  # this pass saved it, and has gone on
                self.seen = max(self.seen, latest_number(new))
            else:
                self.outcomes.forget(known)
                self.lost += new.lost and not known.lost
                known.take_state_of(new)
                self._place(known)
                changed.append(known)
        self.outcomes.add([*added, *changed])
        return changed

    def changed_here(self, record: Record) -> None:
        """The pass has saved a new state of the call, whose number only the database knows."""
        record.rank, record.reached = None, False
        (self.unknown.add if record.state == CallState.UNKNOWN else self.unknown.discard)(record)
        self.is_behind |= record.state in _SETTLED and not record.inline

    def mark_matched(self, record: Record) -> None:
        self.unmatched.discard(record)
        self.must_match.discard(record)
        self.answers.discard(record)

    def mark_lost(self, record: Record) -> None:
        self.lost += not record.lost
        record.lost = True
        self.mark_matched(record)


def _contradicts(new: Record, known: Record) -> bool:
    """Whether a change is one that the pass cannot follow from where it is."""
    if new.lost or new.cancelled:
        return False
    if new.state == CallState.WITHDRAWN or (known.state in ENDED and new.state != known.state):
        return True
    return known.state is None and (new.races is None or (new.kind, new.digest) != (known.kind, known.digest))
