from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from django.http import HttpRequest
from ninja import Query, Router
from pydantic import BaseModel

from humantasks import transitions
from humantasks.models import Outcome, Task, TaskStatus
from recovery.api.base import Page, Paging, caller, page
from recovery.models import Role

router = Router(tags=["Tasks"])


class TaskOut(BaseModel, from_attributes=True):
    id: UUID
    run_id: UUID
    title: str
    to: list[str]
    status: TaskStatus
    outcome: str
    answered_by: str
    comment: str
    created_at: datetime
    expires_at: datetime | None
    closed_at: datetime | None


class TaskFilter(Paging):
    filter: Literal["open", "done"] | None = None
    run: UUID | None = None


class AnswerIn(BaseModel, extra="allow"):
    """A kind of task may add fields, such as a proposal's `plan_hash`. Any other is refused."""

    outcome: Outcome
    values: dict[str, Any] | None = None
    comment: str | None = None


@router.get("/human-tasks", response=Page[TaskOut])
def list_tasks(request: HttpRequest, query: Query[TaskFilter]) -> Page[TaskOut]:
    tasks = Task.objects.filter(workspace_id=caller(request).workspace)
    if query.filter:
        tasks = (tasks.filter if query.filter == "open" else tasks.exclude)(status=TaskStatus.OPEN)
    if query.run:
        tasks = tasks.filter(run_id=query.run)
    return page(tasks, query, TaskOut.model_validate)


@router.get("/human-tasks/{id}", response=TaskOut)
def get_task(request: HttpRequest, id: str) -> TaskOut:
    return TaskOut.model_validate(caller(request).find(Task.objects.all(), id))


@router.post("/human-tasks/{id}/complete", response=TaskOut)
def complete(request: HttpRequest, id: str, body: AnswerIn) -> TaskOut:
    """Answer a task. A loser gets 409 (already decided) or 410 (expired or cancelled), with `winner`."""
    who = caller(request, Role.MEMBER)
    task = who.find(Task.objects.all(), id)
    return TaskOut.model_validate(
        transitions.complete(
            task, who.user, body.outcome.value, body.values, body.comment or "", extra=body.model_extra
        )
    )
