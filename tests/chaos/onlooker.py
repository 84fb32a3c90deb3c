"""Looking at the database from outside, past the proxy: which runs are parked, and what is left to do."""

import time
from contextlib import suppress
from dataclasses import dataclass

import psycopg

_PARKED = "SELECT id::text, revision, compute_ms FROM bide_run WHERE status IN ('waiting', 'blocked')"
_COUNTS = """SELECT
    (SELECT count(*) FROM bide_run WHERE status = 'queued'),
    (SELECT count(*) FROM bide_deadline WHERE due_at < now() + interval '10 min'),
    (SELECT count(*) FROM bide_run WHERE finished_at IS NOT NULL)"""


@dataclass
class Spell:
    """The run was parked throughout, for it was seen so at both ends, with one revision."""

    run: str
    began: float
    ended: float
    metered: set  # each compute_ms that it showed


class Onlooker:
    def __init__(self, cluster):
        self._cluster, self._spells = cluster, {}
        self.queued = self.due = self.finished = 0

    @property
    def spells(self):
        return [spell for spell in self._spells.values() if spell.ended > spell.began]

    def look(self):
        """False while PostgreSQL is away."""
        with suppress(psycopg.OperationalError), psycopg.connect(self._cluster.database_url) as connection:
            before = time.time()
            for run, revision, metered in connection.execute(_PARKED).fetchall():
                spell = self._spells.setdefault((run, revision), Spell(run, time.time(), before, set()))
                spell.ended = before
                spell.metered.add(metered)
            self.queued, self.due, self.finished = connection.execute(_COUNTS).fetchone()
            return True
        return False
