"""Task schemas and their builders, shared by the HTTP API, MCP and the command line."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from django.db.models import Q
from pydantic import BaseModel, Field

from humantasks.access.lapsed_claims import hide_lapsed_claims
from humantasks.access.permissions import may_read, unanswerable
from humantasks.kinds import kind_of
from humantasks.models import Action, Task, TaskStatus, WorkState
from humantasks.notifications import notices
from humantasks.tasks import queries
from humantasks.tasks.lifecycle import ending_of
from humantasks.tasks.standalone import TaskIn as TaskIn
from recovery.api.base import Page, Paging, Text, page
from recovery.auth.access import Caller, User
from recovery.base.links import public_url
from recovery.values import shown


class TaskItem(BaseModel, from_attributes=True):
    id: UUID
    run_id: UUID
    wait_id: UUID
    kind: str
    title: str
    process: str = Field(description="The flow that began it all. Empty on a task of release 0.1.")
    asked_by: str = Field(description="Who started that.")
    to: list[str]
    status: TaskStatus
    work_state: WorkState
    claimed_by: str
    delegated_by: str
    priority: Literal["low", "normal", "high", "urgent"]
    quorum: int
    approvals: int
    outcome: str
    answered_by: str
    overdue: bool
    unanswerable: bool = Field(description="Too few people are left who could decide it.")
    delivery_failed: bool = Field(description="A notification of it did not arrive.")
    created_at: datetime
    due_at: datetime | None
    expires_at: datetime | None
    closed_at: datetime | None


class TaskEventOut(BaseModel, from_attributes=True):
    action: Action
    actor: str
    detail: str
    comment: str
    at: datetime


class VoteOut(BaseModel):
    by: str
    on_behalf_of: str
    outcome: str
    comment: str
    values: Any
    at: datetime


class OutcomeOut(BaseModel):
    name: str
    label: str
    form: dict[str, Any] | None
    initial: dict[str, Any] | None = Field(description="The values that its form opens with.")


class AttachmentOut(BaseModel):
    id: str
    name: str
    size: int
    sha256: str
    url: str


class TaskOut(TaskItem, extra="allow"):
    """From `details` on, it is shown only to the people whom the task concerns. A kind may add fields."""

    ending: str
    details: str | None = None
    form: dict[str, Any] | None = None
    outcomes: list[OutcomeOut] | None = None
    attachments: list[AttachmentOut] | None = None
    comment: str | None = None
    values: Any = None
    votes: list[VoteOut] | None = None
    history: list[TaskEventOut] | None = None


class TaskFilter(Paging):
    filter: Literal["open", "mine", "overdue", "done"] | None = Field(
        None, description="`mine` is what waits for the caller, by name or through a group."
    )
    run: UUID | None = None
    search: Text = ""


def _items(tasks: Sequence[Task]) -> list[TaskItem]:
    hide_lapsed_claims(tasks)
    stuck, failed = set(unanswerable(tasks)), notices.undelivered(tasks)
    items = []
    for task in tasks:
        derived = {
            "priority": task.priority_name,
            "unanswerable": task in stuck,
            "delivery_failed": task.id in failed,
        }
        stored = {name: getattr(task, name) for name in TaskItem.model_fields if name not in derived}
        items.append(TaskItem.model_validate(stored | derived))
    return items


def list_tasks(caller: Caller, query: TaskFilter) -> Page[TaskItem]:
    wanted = {"open": queries.OPEN, "overdue": queries.overdue(), "done": ~queries.OPEN, None: Q()}
    if query.filter == "mine":
        wanted["mine"] = queries.awaiting(caller.user) & queries.addressed_to(caller.user)
    tasks = caller.visible(queries.listed()).filter(
        wanted[query.filter], queries.matching(query.search), workspace_id=caller.workspace
    )
    found = page(tasks.filter(run_id=query.run) if query.run else tasks, query, lambda task: task)
    return Page(items=_items(found.items), next=found.next)


def show_task(task: Task, user: User) -> TaskOut:
    public = {**dict(_items([task])[0]), "ending": ending_of(task)}
    if not may_read(user, task):
        return TaskOut(**public)
    votes = [
        VoteOut.model_validate({**shown(vote.answer), "on_behalf_of": vote.on_behalf_of, "at": vote.at})
        for vote in queries.votes_on(task.wait_id)
    ]
    return TaskOut(
        **public,
        **kind_of(task).detail(task),
        details=task.details,
        form=task.schema,
        outcomes=[
            OutcomeOut(name=one.name, label=one.label, form=one.schema, initial=one.initial)
            for one in task.choices.values()
        ],
        attachments=[
            AttachmentOut(**one, url=public_url(f"/api/v1/human-tasks/{task.id}/files/{one['id']}"))
            for one in task.attachments
        ],
        comment=task.comment,
        values=votes[-1].values if votes and task.status == TaskStatus.COMPLETED else None,
        votes=votes,
        history=[TaskEventOut.model_validate(event) for event in queries.history_of(task)],
    )
