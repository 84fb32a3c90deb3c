"""Counting a period's runs and their compute time, without reading a million rows.

Counts and compute time walk the index on workspace, status and id, one range for each cell of the chart.
In a busy period, the largest cells are estimated from a sample of the table's pages instead.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from django.db import connection, transaction

from recovery.auth.hidden_runs import Hidden
from recovery.ids import first_id
from recovery.models import Run, Status

MOST_READ = 8_000
MOST_COUNTED = 200_000
SAMPLED_PAGES = 1200
# A cell is estimated only from so many runs on so many pages. Any other is counted.
LEAST_SAMPLED_RUNS, LEAST_SAMPLED_PAGES = 150, 20
_DISABLED_SETTINGS = ("enable_seqscan", "enable_bitmapscan", "jit")
_LAST_ID = UUID(int=2**128 - 1)

_COUNT = """
WITH present AS MATERIALIZED (
    SELECT workspace, state FROM unnest(%(workspaces)s::text[]) workspace, unnest(%(statuses)s::text[]) state,
    LATERAL (
        SELECT FROM bide_run WHERE workspace_id = workspace AND status = state AND id >= (%(lows)s::uuid[])[1]
        LIMIT 1
    ) one
)
SELECT workspace, state, low, high, number - 1, runs
FROM present, unnest(%(lows)s::uuid[], %(highs)s::uuid[]) WITH ORDINALITY step(low, high, number),
LATERAL (
    SELECT count(*) AS runs FROM bide_run
    WHERE workspace_id = workspace AND status = state AND id >= low AND id < high {visible}
) cell
WHERE (workspace, state, low) NOT IN (
    SELECT * FROM unnest(%(skipped_in)s::text[], %(skipped_states)s::text[], %(skipped_lows)s::uuid[])
)
"""
# Evenly spaced pages, since the table is roughly in order of time. TABLESAMPLE's random ones would err more.
_SAMPLE = """
WITH size AS MATERIALIZED (
    SELECT pages, greatest(pages / %(pages)s, 1) AS stride
    FROM (SELECT pg_relation_size('bide_run') / current_setting('block_size')::int AS pages) relation
)
SELECT workspace_id, status, step, sum(runs)::int * stride
FROM size, generate_series(stride / 2, pages - 1, stride) page, LATERAL (
    SELECT workspace_id, status, width_bucket(id, %(lows)s::uuid[]) - 1 AS step, count(*) AS runs FROM (
        SELECT workspace_id, status, id, flow, ancestry, started_by_id FROM bide_run
        WHERE ctid >= format('(%%s,0)', page)::tid AND ctid < format('(%%s,0)', page + 1)::tid OFFSET 0
    ) bide_run
    WHERE workspace_id = ANY (%(workspaces)s::text[]) AND status <> ALL (%(always_counted)s::text[]) {visible}
    GROUP BY 1, 2, 3
) cell
WHERE step >= 0
GROUP BY 1, 2, 3, stride HAVING sum(runs) >= %(least_runs)s AND count(*) >= %(least_pages)s
"""
# Given a range of ids, the planner would walk the primary key, past the runs of every other cell.
_MEAN_COMPUTE = """
SELECT (
    SELECT coalesce(avg(compute_ms), 0) FROM (
        SELECT workspace_id, status, id, compute_ms FROM bide_run
        WHERE (workspace_id, status, id) >= (workspace, state, low) {visible}
        ORDER BY 1, 2, 3 LIMIT most
    ) sample WHERE workspace_id = workspace AND status = state AND id < high
)
FROM unnest(
    %(workspaces)s::text[], %(statuses)s::text[], %(lows)s::uuid[], %(highs)s::uuid[], %(samples)s::bigint[]
)
    WITH ORDINALITY cell(workspace, state, low, high, most, number)
ORDER BY number
"""
# The opposite of `Hidden.runs`. It is left out when nothing is hidden, since it needs more than the index.
_VISIBLE = """
AND NOT (
    (flow = ANY (%(flows)s::text[]) OR ancestry && %(flows)s::text[])
    AND workspace_id = ANY (%(hidden_in)s::text[]) AND started_by_id IS DISTINCT FROM %(user)s
)
"""


class Cell(NamedTuple):
    """The runs of one workspace and status that started in one step of the period."""

    workspace: str
    status: str
    low: UUID
    high: UUID
    step: int
    runs: int
    estimated: bool = False


@dataclass(frozen=True)
class Usage:
    workspace: str
    runs: int
    compute: timedelta
    estimated: bool
    runs_estimated: bool


def _by_index(sql: str, parameters: dict[str, Any], hidden: Hidden | None) -> list[Any]:
    """Run a query with scans and JIT off: the planner cannot see how few rows each cell has."""
    if hidden:
        parameters = parameters | {
            "flows": hidden.flows,
            "hidden_in": hidden.workspaces,
            "user": hidden.user.pk,
        }
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(";".join(f"SET LOCAL {name} = off" for name in _DISABLED_SETTINGS))
        cursor.execute(sql.format(visible=_VISIBLE if hidden else ""), parameters)
        rows: list[Any] = cursor.fetchall()
        transaction.set_rollback(True)  # or the settings would last as long as a caller's transaction
    return rows


def count_runs(
    workspaces: Sequence[str], starts: Sequence[datetime], hidden: Hidden | None = None, *, exact: bool = True
) -> list[Cell]:
    """Count the runs in each cell. The last step has no end."""
    lows = [first_id(start) for start in starts]
    highs = [*lows[1:], _LAST_ID]
    given: dict[str, Any] = {"workspaces": list(workspaces), "lows": lows}
    large = []
    if not exact and _expected_runs(workspaces, lows[0]) > MOST_COUNTED:
        sample = {
            "pages": SAMPLED_PAGES,
            "least_runs": LEAST_SAMPLED_RUNS,
            "least_pages": LEAST_SAMPLED_PAGES,
            "always_counted": [Status.FAILED.value, Status.BLOCKED.value],
        }
        large = [
            Cell(workspace, status, lows[step], highs[step], step, runs, estimated=True)
            for workspace, status, step, runs in _by_index(_SAMPLE, given | sample, hidden)
        ]
    given |= {
        "statuses": Status.values,
        "highs": highs,
        "skipped_in": [cell.workspace for cell in large],
        "skipped_states": [cell.status for cell in large],
        "skipped_lows": [cell.low for cell in large],
    }
    return [*large, *(Cell(*row) for row in _by_index(_COUNT, given, hidden) if row[-1])]


def _expected_runs(workspaces: Sequence[str], low: UUID) -> int:
    """The planner's guess. It decides only whether a sample is worth taking."""
    plan = Run.objects.filter(workspace__in=workspaces, id__gte=low).values("id").explain(format="json")
    return int(json.loads(plan)[0]["Plan"]["Plan Rows"])


def sample_size(sizes: Sequence[int], budget: int) -> int:
    """The most to read of any cell. Small cells are read whole, and the large share what is left."""
    for read, size in enumerate(sorted(sizes)):
        share = budget // (len(sizes) - read)
        if size > share:
            return max(share, 1)
        budget -= size
    return max(sizes)


def measure_compute(cells: Sequence[Cell], hidden: Hidden | None = None, *, exact: bool) -> list[Usage]:
    """Sum compute time by workspace. No index has it, so past MOST_READ runs large cells are sampled."""
    if not cells:
        return []
    workspaces, statuses, lows, highs, _, sizes, _ = map(list, zip(*cells, strict=True))
    most = max(sizes) if exact else sample_size(sizes, MOST_READ)
    samples = [min(size, most) for size in sizes]
    given = {"workspaces": workspaces, "statuses": statuses, "lows": lows, "highs": highs, "samples": samples}
    means = _by_index(_MEAN_COMPUTE, given, hidden)
    runs: Counter[str] = Counter()
    compute: defaultdict[str, timedelta] = defaultdict(timedelta)
    for cell, (mean,) in zip(cells, means, strict=True):
        runs[cell.workspace] += cell.runs
        compute[cell.workspace] += timedelta(milliseconds=mean * cell.runs)
    sampled = {cell.workspace for cell in cells if cell.runs > most or cell.estimated}
    guessed = {cell.workspace for cell in cells if cell.estimated}
    return [
        Usage(name, count, compute[name], name in sampled, name in guessed) for name, count in runs.items()
    ]
