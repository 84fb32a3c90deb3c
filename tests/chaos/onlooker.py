"""Looking at the database from outside, past the proxy: what is parked, on what, and what is left to do."""

import time
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import psycopg

_PARKED = """SELECT id::text, revision, compute_ms FROM bide_run
    WHERE workspace_id = 'default' AND status IN ('waiting', 'blocked')"""
_WAITS = """SELECT c.run_id::text, c.kind, c.due_at, t.id::text
    FROM bide_call c LEFT JOIN bide_task t ON t.wait_id = c.id WHERE c.run_id = ANY (%s::uuid[])"""
_COUNTS = """SELECT
    (SELECT count(*) FROM bide_run WHERE workspace_id = 'default' AND status = 'queued'),
    (SELECT count(*) FROM bide_deadline WHERE due_at < now() + interval '10 min'
     AND (kind <> 'transfer.remove_file' OR due_at < now())),  -- one that a fault cut short waits 5 min
    (SELECT count(*) FROM bide_run WHERE finished_at IS NOT NULL)"""

_OPEN_ACTIONS = "SELECT id FROM bide_recovery_action WHERE workspace_id = 'default' AND state = 'open'"


@dataclass
class Spell:
    """The run was parked throughout, for it was seen so at both ends, with one revision."""

    run: str
    began: float
    ended: float
    metered: set  # each compute_ms that it showed


class Wait(NamedTuple):
    due_at: datetime | None
    task: str | None


class Onlooker:
    def __init__(self, cluster, clock):
        self._cluster, self._clock, self._connection = cluster, clock, None
        self._spells, self._wanted, self._waits = {}, set(), {}
        self.queued = self.due = self.finished = 0
        self.open_actions = frozenset()

    @property
    def spells(self):
        return [spell for spell in self._spells.values() if spell.ended - spell.began > 0.4]

    def wait_of(self, run, kind):
        """The run's first wait of this kind, once it has opened. Users are told so, and need not poll."""
        self._wanted.add(run)
        wait = self._clock.until(lambda: self._waits.get((run, kind)), every=0.2)
        self._wanted.remove(run)
        return wait

    def look(self):
        try:
            self._connection = self._connection or psycopg.connect(
                self._cluster.database_url, autocommit=True
            )
            self._look(self._connection.execute)
        except psycopg.OperationalError:
            self._connection = None

    def _look(self, query):
        before = time.time()
        for run, revision, metered in query(_PARKED).fetchall():
            spell = self._spells.setdefault((run, revision), Spell(run, time.time(), before, set()))
            spell.ended = before
            spell.metered.add(metered)
        for run, kind, *wait in query(_WAITS, [list(self._wanted)]):
            self._waits.setdefault((run, kind), Wait(*wait))
        self.queued, self.due, self.finished = query(_COUNTS).fetchone()
        self.open_actions = frozenset(query(_OPEN_ACTIONS))
