"""Opening and ending a task, always in the commit that does the same to its wait."""

from typing import Any
from uuid import UUID

from django.utils import timezone

from humantasks.answers import Answer
from humantasks.assignees import may_answer
from humantasks.models import Outcome, Task, TaskStatus
from recovery.access import User
from recovery.errors import Conflict, Forbidden, Gone, Invalid
from recovery.models.runs import CallState, Closure
from recovery.runs.hot import Lease, Record
from recovery.runs.signals import answer_wait
from recovery.runs.waits import WaitKind, expire_wait, lock_wait
from recovery.transactions import transition
from recovery.values import Codec, canonical, checked_text, shown

ANSWER = Codec(Answer)
MAX_COMMENT = 10_000


def open_task(lease: Lease, wait: Record, title: str, to: list[str]) -> None:
    Task.objects.create(
        workspace_id=lease.workspace,
        run_id=lease.run_id,
        wait_id=wait.id,
        title=title,
        to=to,
        expires_at=wait.due_at,
    )


def _abandon(wait_id: UUID, state: CallState) -> None:
    status = TaskStatus.EXPIRED if state == CallState.EXPIRED else TaskStatus.CANCELLED
    Task.objects.filter(wait_id=wait_id, status=TaskStatus.OPEN).update(
        status=status, closed_at=timezone.now()
    )


APPROVAL = WaitKind("approval", Closure.WAITING_APPROVAL, _abandon)


def complete(task: Task, user: User, outcome: str, values: Any = None, comment: str = "") -> Task:
    if not may_answer(user, task):
        raise Forbidden(f"This task is for {', '.join(task.to)}, so you cannot answer it.")
    return answer(task, user.get_username(), outcome, values, comment)


def answer(task: Task, by: str, outcome: str, values: Any, comment: str) -> Task:
    """Returns the task if this answer is the one that won, now or earlier."""
    if outcome not in Outcome.values:
        raise Invalid("outcome", f"choose one of {', '.join(Outcome.values)}")
    if not isinstance(values, dict | None):
        raise Invalid("values", "it must be an object of names and values")
    checked_text(comment, "comment", MAX_COMMENT, blank=True)
    payload = ANSWER.encode(
        {"outcome": outcome, "by": by, "comment": comment, "values": values or {}}, "answer"
    )
    task = _race(task, payload, by, outcome, comment)
    # Raised out here, since an expiry that this answer came upon must still commit.
    winner = {"status": task.status, "outcome": task.outcome or None, "by": task.answered_by or None}
    if task.status != TaskStatus.COMPLETED:
        raise Gone(task.ending, winner=winner)
    if canonical(shown(task.wait.result), "answer") != canonical(shown(payload), "answer"):
        raise Conflict(task.ending, winner=winner)
    return task


@transition
def _race(task: Task, payload: str, by: str, outcome: str, comment: str) -> Task:
    wait, tasks = lock_wait(task.wait_id), Task.objects.filter(id=task.id)
    if wait and answer_wait(wait, payload, by):
        tasks.update(
            status=TaskStatus.COMPLETED,
            outcome=outcome,
            answered_by=by,
            comment=comment,
            closed_at=timezone.now(),
        )
    else:
        expire_wait(task.wait_id)  # its time may be up although no worker has said so yet
    return tasks.select_related("wait").get()
