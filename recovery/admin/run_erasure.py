"""Erasing a run from its page, and what that page shows afterwards."""

from typing import Any

from django.http import HttpRequest

from recovery.admin.base import Operation
from recovery.admin.pages import Facts, Section, Summary, Table, badge, link
from recovery.control.erasure import MOST_NAMED, erase_run, parts_of, relatives_of
from recovery.models import FINISHED, Run


def _erase(request: HttpRequest, run: Run, data: dict[str, Any]) -> str:
    erase_run(run.id, by=request.user.get_username())
    return f"The data of {run} is gone. Only this audit entry is left."


ERASE = Operation(
    "erase",
    "Erase run",
    "Erase its input, result, history, tasks, messages, files and logs? This cannot be undone. "
    "Its key stays used.",
    _erase,
    offered=lambda run: run.status in FINISHED and not run.erased_at,
    danger=True,
)


def what_goes(run: Run) -> list[Section]:
    parts = parts_of(run)
    tables: list[Section] = []
    for title, runs in (
        ("To be erased", parts.order_by("id")),
        ("Not erased, and may hold copies of its values", relatives_of(parts)),
    ):
        shown = runs.defer("input", "result")[:MOST_NAMED]
        if rows := [[link(one), one.origin or None, badge(one.status), one.created_at] for one in shown]:
            note = f"The first {MOST_NAMED} of {runs.count():,}." if len(rows) == MOST_NAMED else ""
            tables.append(Table(title, ["Run", "Origin", "Status", "Started"], rows, note=note))
    return tables


def what_is_left(run: Run) -> list[Section]:
    facts = {
        "Id": str(run.id),
        "Key": run.key,
        "Workspace": run.workspace_id,
        "Started": run.created_at,
        "Finished": run.finished_at,
        "Erased": run.erased_at,
        "Erased by": run.erased_by,
    }
    return [Summary(run.status, run.stop_reason), Facts("Audit entry", facts)]
