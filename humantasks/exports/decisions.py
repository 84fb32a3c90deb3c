"""The decisions of a period: each person's answer, and each task that ended without one.

They are read in batches by key, since a pooler allows no cursor that outlives its transaction.
"""

import heapq
import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from django.contrib.auth import get_user_model
from django.db.models import F, Max, Min, Q, QuerySet

from humantasks.exports.periods import Period
from humantasks.kinds import PLAIN, kind_of
from humantasks.models import BareWait, Task, TaskStatus, Vote
from humantasks.tasks.queries import OPEN
from recovery.files.store import references_in
from recovery.models import CallState
from recovery.values import shown

BATCH = 200  # a task's details, its forms and an answer can each be large

Row = dict[str, Any]
_ASKED = ("to", "form", "outcomes", "attachments", "quorum")
_OF_TASK = (
    *_ASKED,
    *("id", "kind", "title", "details", "process", "status", "outcome", "created_at"),
    *("asked_by", "asked_key"),
)


@dataclass(frozen=True)
class Decision:
    """One record of an export. The fields are its columns, in order, and then `keys`."""

    task_id: UUID | None  # None if it was asked with task projection off
    decided_at: datetime
    process: str
    title: str
    asked_by: str
    asked_at: datetime
    to: list[str]
    type: Literal["answer", "timeout", "cancellation"]
    outcome: str
    decided_by: str
    on_behalf_of: str
    comment: str
    values: Any
    files: list[Row]
    quorum: int
    task_status: str
    task_outcome: str
    details: str
    attachments: list[Row]
    form: Any
    outcomes: Row | None
    extra: Row  # what the task's kind shows besides, such as a proposal
    run_id: UUID
    wait_id: UUID
    keys: dict[str, str]  # the `Person` key behind each column that holds a user name


def decisions(workspace: str, period: Period, batch: int = BATCH) -> Iterator[Decision]:
    """The workspace's decisions in a period, oldest first."""
    ended = Task.objects.filter(~OPEN, workspace_id=workspace).exclude(status=TaskStatus.COMPLETED)
    lapsed = BareWait.objects.filter(
        workspace_id=workspace, wait__state__in=[CallState.EXPIRED, CallState.WITHDRAWN]
    )
    sources = [
        _votes(workspace, period, batch),
        _by_time(_columns(ended, "closed_at", "", None), period, batch),
        _by_time(_columns(lapsed, "wait__settled_at", None, ""), period, batch),
    ]
    return heapq.merge(*sources, key=lambda one: one.decided_at)


def _columns(rows: QuerySet[Any], time: str, task: str | None, bare: str | None, *own: str) -> Any:
    """`task` and `bare` are the paths to the two kinds of question, if these rows can have that kind."""
    paths = {"key": "pk", "time": time, "flow": "wait__run__flow", "starter": "wait__run__started_by"}
    paths |= {f"wait_{name}": f"wait__{name}" for name in ("run_id", "summary", "state", "created_at")}
    paths |= {f"task_{name}": task + name for name in _OF_TASK} if task is not None else {}
    paths |= {f"bare_{name}": bare + name for name in _ASKED} if bare is not None else {}
    return rows.values("wait_id", *own, **{name: F(path) for name, path in paths.items()})


def _votes(workspace: str, period: Period, batch: int) -> Iterator[Decision]:
    """The answers of a period, paged by id within the period's range of ids."""
    votes = Vote.objects.filter(at__gte=period.start, at__lt=period.end)
    ids = votes.aggregate(first=Min("id"), last=Max("id"))
    votes = votes.filter(wait__workspace=workspace)
    own = ("by", "person", "on_behalf_of", "behalf_key", "to", "answer")
    rows = _columns(votes, "at", "wait__task__", "wait__bare__", *own)
    first = ids["first"]
    while first and (found := list(rows.filter(id__range=(first, ids["last"])).order_by("id")[:batch])):
        yield from _as_decisions(found)
        first = found[-1]["key"] + 1


def _by_time(rows: Any, period: Period, batch: int) -> Iterator[Decision]:
    rest = Q(time__gte=period.start)
    while found := list(rows.filter(rest, time__lt=period.end).order_by("time", "key")[:batch]):
        yield from _as_decisions(found)
        time, key = found[-1]["time"], found[-1]["key"]
        rest = Q(time__gte=time) & (Q(time__gt=time) | Q(key__gt=key))


def _as_decisions(rows: list[Row]) -> Iterator[Decision]:
    model: Any = get_user_model()
    unnamed = {row["starter"] for row in rows if row["starter"] and not row.get("task_asked_by")}
    starters = dict(model._default_manager.filter(pk__in=unnamed).values_list("pk", model.USERNAME_FIELD))
    for row in rows:
        question = _task(row) if row.get("task_id") else _bare_wait(row)
        yield Decision(
            decided_at=row["time"],
            process=row.get("task_process") or row["flow"],
            asked_by=row.get("task_asked_by") or starters.get(row["starter"], ""),
            run_id=row["wait_run_id"],
            wait_id=row["wait_id"],
            keys={
                "asked_by": row.get("task_asked_key") or "",
                "decided_by": row.get("person", ""),
                "on_behalf_of": row.get("behalf_key", ""),
            },
            **question,
            **(_answer(row) if "answer" in row else _ending(question)),
        )


def _asked(row: Row, prefix: str) -> Row:
    to, form, outcomes, attachments, quorum = (row[prefix + name] for name in _ASKED)
    forms = {name: _schema(saved[0]) for name, saved in json.loads(outcomes).items()} if outcomes else None
    return {
        "to": row.get("to") or to,
        "form": _schema(form),
        "outcomes": forms,
        "attachments": [_file(one) for one in attachments],
        "quorum": quorum,
    }


def _task(row: Row) -> Row:
    adds = row["task_kind"] != PLAIN.name
    task = Task(id=row["task_id"], kind=row["task_kind"], wait_id=row["wait_id"]) if adds else None
    return _asked(row, "task_") | {
        **{name: row[name] for name in ("task_id", "task_status", "task_outcome")},
        "title": row["task_title"],
        "details": row["task_details"],
        "asked_at": row["task_created_at"],
        "extra": dict(kind_of(task).detail(task)) if task else {},
    }


def _bare_wait(row: Row) -> Row:
    """With no task, the title is only in the wait's summary, and no details or default were saved."""
    statuses = {
        CallState.WAITING: TaskStatus.OPEN,
        CallState.SUCCEEDED: TaskStatus.COMPLETED,
        CallState.EXPIRED: TaskStatus.EXPIRED,
    }
    return _asked(row, "bare_") | {
        "task_id": None,
        "task_status": statuses.get(row["wait_state"], TaskStatus.CANCELLED).value,
        "task_outcome": "",
        "title": row["wait_summary"].partition(" to answer “")[2].removesuffix("”") or row["wait_summary"],
        "details": "",
        "asked_at": row["wait_created_at"],
        "extra": {},
    }


def _answer(row: Row) -> Row:
    answer = shown(row["answer"])
    return {
        "type": "answer",
        "decided_by": row["by"],
        "on_behalf_of": row["on_behalf_of"],
        **{name: answer[name] for name in ("outcome", "comment", "values")},
        "files": [_file(one) for one in references_in(answer["values"])],
    }


def _ending(question: Row) -> Row:
    return {
        "type": "timeout" if question["task_status"] == TaskStatus.EXPIRED else "cancellation",
        "outcome": question["task_outcome"] or question["task_status"],
        **dict.fromkeys(("decided_by", "on_behalf_of", "comment"), ""),
        "values": {},
        "files": [],
    }


def _schema(form: str) -> Any:
    return shown(form) if form else None


def _file(reference: Row) -> Row:
    return {name: reference[name] for name in ("name", "size", "sha256")}
