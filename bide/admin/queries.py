"""Counting a period's runs and their compute time, without reading a million rows.

Both statements walk the index on workspace, status and id, one range for each cell of the chart.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from django.db import connection, transaction

from recovery.auth.hidden_runs import Hidden
from recovery.ids import first_id
from recovery.models import Status

MOST_READ = 20_000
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


@dataclass(frozen=True)
class Usage:
    workspace: str
    runs: int
    compute: timedelta
    estimated: bool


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
    workspaces: Sequence[str], starts: Sequence[datetime], hidden: Hidden | None = None
) -> list[Cell]:
    """Count the runs in each cell, exactly. The last step has no end."""
    lows = [first_id(start) for start in starts]
    given = {"workspaces": list(workspaces), "statuses": Status.values}
    rows = _by_index(_COUNT, given | {"lows": lows, "highs": [*lows[1:], _LAST_ID]}, hidden)
    return [cell for cell in map(Cell._make, rows) if cell.runs]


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
    workspaces, statuses, lows, highs, _, sizes = map(list, zip(*cells, strict=True))
    most = max(sizes) if exact else sample_size(sizes, MOST_READ)
    samples = [min(size, most) for size in sizes]
    given = {"workspaces": workspaces, "statuses": statuses, "lows": lows, "highs": highs, "samples": samples}
    means = _by_index(_MEAN_COMPUTE, given, hidden)
    runs: Counter[str] = Counter()
    compute: defaultdict[str, timedelta] = defaultdict(timedelta)
    for cell, (mean,) in zip(cells, means, strict=True):
        runs[cell.workspace] += cell.runs
        compute[cell.workspace] += timedelta(milliseconds=mean * cell.runs)
    sampled = {cell.workspace for cell in cells if cell.runs > most}
    return [Usage(name, count, compute[name], name in sampled) for name, count in runs.items()]
