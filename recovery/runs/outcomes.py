"""Bounds the memory of a replay: large results and errors are loaded as they are needed."""

from collections.abc import Callable
from typing import Any
from uuid import UUID

from recovery.models import CallState
from recovery.runs import queries
from recovery.runs.history import Record, Snapshot, position

MEMORY = 8 * 2**20  # of large outcomes, in each replay
SMALL = 512  # an outcome of up to so many bytes is always in memory
_MOST_AHEAD = 2 * 2**20

_COLUMN: dict[str | None, str] = {CallState.SUCCEEDED: "result", CallState.FAILED: "error"}


def load_history(
    run_id: UUID, lease_id: UUID | None = None, *, since: int | None = None, segment: UUID | None = None
) -> Snapshot | None:
    """The run's calls, or those with a number above `since`. None if the lease or the segment is gone."""
    return queries.history(run_id, lease_id, segment, since, MEMORY, SMALL)


class Outcomes:
    """Holds the outcomes that were used last."""

    def __init__(self, query: Callable[[Callable[[], Any]], Any]) -> None:
        self._query = query
        self._left_out: list[Record] = []
        self._index: dict[Record, int] = {}
        self._held: dict[Record, int] = {}
        self._held_bytes = 0
        self._expected, self._ahead = 0, 1

    def add(self, loaded: list[Record]) -> None:
        for record in sorted((record for record in loaded if record.left_out), key=position):
            self._index[record] = len(self._left_out)
            self._left_out.append(record)
            self._drop(record)

    def forget(self, record: Record) -> None:
        self._held_bytes -= self._held.pop(record, 0)

    def used(self, record: Record) -> None:
        """Count the outcome of a saved call, and drop the oldest if too much is held."""
        column = _COLUMN.get(record.state)
        if not column or record in self._held or (size := len(vars(record).get(column, ""))) <= SMALL:
            return
        self._held[record] = size
        self._held_bytes += size
        while self._held_bytes > MEMORY and (oldest := next(iter(self._held))) is not record:
            self.forget(oldest)
            self._drop(oldest)

    def _drop(self, record: Record) -> None:
        if column := _COLUMN.get(record.state):
            del vars(record)[column]
            record.load = self._load

    def _load(self, wanted: Record) -> None:
        records = {record.id: record for record in [*self._read_ahead(wanted), wanted]}
        found = self._query(lambda: queries.outcomes(list(records)))
        for record in sorted(records.values(), key=lambda record: record is wanted):
            setattr(record, _COLUMN.get(record.state, "result"), found[record.id])
            self.used(record)

    def _read_ahead(self, wanted: Record) -> list[Record]:
        """The outcomes that follow this one. Their number doubles for as long as they are read in order."""
        if (start := self._index.get(wanted)) is None:
            return []
        self._ahead = min(self._ahead * 2, len(self._left_out)) if start == self._expected else 1
        records, size = [], 0
        for record in self._left_out[start : start + self._ahead]:
            if (size := size + record.left_out) > _MOST_AHEAD:
                break
            records.append(record)
        self._expected = start + max(len(records), 1)
        return records
