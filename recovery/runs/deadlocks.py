"""Runs that are queued for a slot which none of its holders can give up, since each waits for such a run."""

from collections import defaultdict
from uuid import UUID

from django.db import connection

_MOST_HOLDERS = 1000
_MOST_RUNS = 5000

# From each parked holder that others queue behind, down to its descendants that are queued themselves.
# A subquery with LIMIT is one look-up for each row: given a join, PostgreSQL may read a whole table.
_QUEUED_BELOW_HOLDERS = """
WITH RECURSIVE below (lane, holder, id, status) AS (
    (
        SELECT held.lane, held.run_id, held.run_id, 'waiting'
        FROM (SELECT DISTINCT lane FROM bide_slot WHERE NOT held) queued,
        LATERAL (SELECT lane, run_id FROM bide_slot WHERE lane = queued.lane AND held AND keep LIMIT %s) held
        WHERE (SELECT true FROM bide_call WHERE run_id = held.run_id AND state = 'waiting' AND kind = 'child'
               LIMIT 1)
        LIMIT %s
    )
    UNION ALL
    SELECT below.lane, below.holder, child.id, child.status::text FROM below,
    LATERAL (SELECT id FROM bide_call WHERE run_id = below.id AND state = 'waiting' AND kind = 'child'
             LIMIT %s) wait,
    LATERAL (SELECT id, status FROM bide_run WHERE parent_call_id = wait.id LIMIT 1) child
    WHERE below.status = 'waiting'
)
SELECT found.lane, found.holder, found.id, place.lane, place.size FROM (SELECT * FROM below LIMIT %s) found,
LATERAL (SELECT lane, size FROM bide_slot WHERE run_id = found.id AND NOT held AND NOT called LIMIT 1) place
WHERE found.status = 'queued'
"""


def deadlocked_runs() -> set[UUID]:
    """The cycle may pass through several limits. One holder that can go on is enough to break it."""
    with connection.cursor() as cursor:
        cursor.execute(_QUEUED_BELOW_HOLDERS, [_MOST_HOLDERS, _MOST_HOLDERS, _MOST_RUNS, _MOST_RUNS])
        rows = cursor.fetchall()
    sizes = {wanted: size for *_, wanted, size in rows}
    stuck = set(sizes)
    while True:
        holders = defaultdict(set)
        for lane, holder, _, wanted, _ in rows:
            if wanted in stuck:
                holders[lane].add(holder)
        full = {lane for lane in stuck if len(holders[lane]) >= sizes[lane] > 0}
        if full == stuck:
            return {run for _, _, run, wanted, _ in rows if wanted in stuck}
        stuck = full
