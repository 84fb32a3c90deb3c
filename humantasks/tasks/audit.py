"""The audit trail, and the counters that follow it."""

from datetime import timedelta
from typing import Any

from humantasks.access.permissions import Person
from humantasks.models import Action, Task, TaskEvent
from recovery.base.metrics import Counter

_AGES = {
    "under_1m": timedelta(minutes=1),
    "under_1h": timedelta(hours=1),
    "under_1d": timedelta(days=1),
    "under_1w": timedelta(weeks=1),
    "over_1w": timedelta.max,
}

EVENTS = Counter("bide_task_events", "Entries in tasks' audit trails.", action=Action.values)
ENDED = Counter(
    "bide_tasks_ended",
    "Tasks that ended, by how and by their age.",
    outcome=["approved", "rejected", "other", "expired", "cancelled"],
    age=_AGES,
)
REFUSED = Counter(
    "bide_task_answers_refused",
    "Answers that did not count.",
    code=[
        f"answer.{rule}"
        for rule in ("forbidden", "invalid", "too_large", "claimed", "conflict", "being_decided", "gone")
    ],
)


def record(
    task: Task, action: Action, by: Person | None = None, detail: str = "", comment: str = "", **facts: Any
) -> None:
    """`detail` is in English. `facts` say the same, so that a page can say it in its reader's language."""
    if by and by.on_behalf_of:
        facts |= {"on_behalf_of": by.on_behalf_of.name, "behalf_key": by.on_behalf_of.key}
    actor = {"actor": by.name, "actor_key": by.key} if by else {}
    TaskEvent.objects.create(task=task, action=action, **actor, detail=detail, comment=comment, facts=facts)
    EVENTS.add(action.value)


def age_bucket(age: timedelta) -> str:
    return next(name for name, limit in _AGES.items() if age < limit)
