from collections.abc import Iterable
from typing import Annotated, Any
from uuid import UUID

from django.http import FileResponse, HttpRequest
from ninja import Query, Router, Status
from pydantic import BaseModel, Field

from humantasks.access.permissions import may_read
from humantasks.api import schemas
from humantasks.api.schemas import TaskFilter, TaskIn, TaskItem, TaskOut, show_task
from humantasks.models import BareWait, Task
from humantasks.tasks import assignment, attachments, completion, drafts, standalone
from recovery.api.base import Body, Changes, Page, caller
from recovery.api.openapi import DOWNLOAD, MAY_BE_GONE
from recovery.api.waiting import LongPoll
from recovery.auth.access import Finder, User
from recovery.errors import BideError, Conflict, NotFound
from recovery.files import downloads, store
from recovery.models import Call, CallState, Role

router = Router(tags=["Tasks"])

MOST_AT_ONCE = 100
_TASKS = Finder(Task.objects.all())
_OUTCOME = "`approved` or `rejected`, unless the task lists other `outcomes`."


class AnswerIn(BaseModel, extra="allow"):
    """A kind of task may add fields, such as a proposal's `plan_hash`. Any other is refused."""

    outcome: str = Field(description=_OUTCOME)
    values: dict[str, Any] | None = None
    comment: str | None = None

    def give(self, asked: completion.Asked, user: User) -> completion.Asked:
        return completion.complete(
            asked, user, self.outcome, self.values, self.comment or "", extra=self.model_extra
        )


class BulkIn(Body):
    ids: list[str] = Field(min_length=1, max_length=MOST_AT_ONCE)
    outcome: str = Field(description=_OUTCOME)
    comment: str = ""


class BulkItem(BaseModel):
    id: str
    status: int = Field(description="What the task's own route would have answered.")
    detail: str


class BulkOut(BaseModel):
    items: list[BulkItem]


class ReassignIn(Body):
    to: str | list[str]
    comment: str = ""


class DelegateIn(Body):
    to: str
    comment: str = ""


class CommentIn(Body):
    comment: str


class ChangeIn(Changes):
    priority: str = "normal"
    due: str | float | None = None


class DraftBody(Body):
    values: dict[str, Any] = {}
    comment: str = ""


class ResolvedWait(BaseModel):
    id: UUID
    run_id: UUID
    resolved: bool = Field(description="False while a quorum needs more answers.")
    approvals: int
    quorum: int


def _acting(request: HttpRequest, id: str) -> tuple[Task, User]:
    who = caller(request, Role.MEMBER)
    return who.find(_TASKS, id), who.user


@router.get("/human-tasks", response=Page[TaskItem])
def list_tasks(request: HttpRequest, query: Query[TaskFilter]) -> Page[TaskItem]:
    """The workspace's tasks, newest first. No form values, comments or drafts are in it."""
    return schemas.list_tasks(caller(request), query)


@router.post("/human-tasks", response={200: TaskOut, 201: TaskOut})
def create_task(request: HttpRequest, body: TaskIn) -> Status[TaskOut]:
    """Ask a person, with no flow. A key that already has a task gives that task, with 200."""
    who = caller(request, Role.MEMBER)
    task, created = standalone.create_task(who, body)
    return Status(201 if created else 200, show_task(task, who.user))


@router.post("/human-tasks/complete", response=BulkOut, operation_id="complete_tasks")
def complete_many(request: HttpRequest, body: BulkIn) -> BulkOut:
    """Give several tasks the same answer. Each succeeds or fails by itself."""
    who, items = caller(request, Role.MEMBER), []
    for id in body.ids:
        try:
            task = completion.click(who.find(_TASKS, id), who.user, body.outcome, body.comment)
            items.append(BulkItem(id=id, status=200, detail=task.ending))
        except BideError as error:
            items.append(BulkItem(id=id, status=error.status, detail=str(error)))
    return BulkOut(items=items)


def _still_open(ids: list[UUID]) -> Iterable[UUID]:
    return Task.objects.filter(id__in=ids, closed_at=None).values_list("id", flat=True)


@router.get("/human-tasks/{id}", response=TaskOut)
def get_task(request: HttpRequest, id: str, wait: Annotated[float, Field(ge=0, le=60)] = 0) -> TaskOut:
    """With `wait`, it answers as soon as the task is over, or after that many seconds."""
    who = caller(request)
    task = who.find(_TASKS, id)
    if wait and task.is_open:
        LongPoll.of(request).wait(wait, _still_open, task.id)
        task = who.find(_TASKS, id)
    return show_task(task, who.user)


@router.get("/human-tasks/{id}/files/{file_id}", openapi_extra=DOWNLOAD)
def download_task_file(request: HttpRequest, id: str, file_id: str) -> FileResponse:
    """An attachment, or a file in an answer, for those who may read the task."""
    who = caller(request)
    task = who.find(_TASKS, id)
    for reference in attachments.files_of(task) if may_read(who.user, task) else ():
        if reference["id"] == file_id:
            return downloads.download(request, store.find(reference, task.workspace_id))
    raise NotFound("This task has no such file that you may read.")


@router.patch("/human-tasks/{id}", response=TaskOut, operation_id="change_task", openapi_extra=MAY_BE_GONE)
def change(request: HttpRequest, id: str, body: ChangeIn) -> TaskOut:
    """Change the priority or the due date."""
    task, user = _acting(request, id)
    return show_task(assignment.change(task, user, body.model_dump(exclude_unset=True)), user)


@router.post(
    "/human-tasks/{id}/complete", response=TaskOut, operation_id="complete_task", openapi_extra=MAY_BE_GONE
)
def complete(request: HttpRequest, id: str, body: AnswerIn) -> TaskOut:
    """Answer a task. A loser gets 409 (already decided) or 410 (expired or cancelled), with `winner`.

    A 409 with the code `being_decided` leaves the task open: send the answer again.
    """
    task, user = _acting(request, id)
    return show_task(body.give(task, user), user)


@router.post(
    "/human-tasks/{id}/claim", response=TaskOut, operation_id="claim_task", openapi_extra=MAY_BE_GONE
)
def claim(request: HttpRequest, id: str) -> TaskOut:
    """Take the task, so that nobody else answers it."""
    task, user = _acting(request, id)
    return show_task(assignment.claim(task, user), user)


@router.post(
    "/human-tasks/{id}/start", response=TaskOut, operation_id="start_task", openapi_extra=MAY_BE_GONE
)
def start_work(request: HttpRequest, id: str) -> TaskOut:
    """Claim the task and mark it as in progress."""
    task, user = _acting(request, id)
    return show_task(assignment.start(task, user), user)


@router.post(
    "/human-tasks/{id}/release", response=TaskOut, operation_id="release_task", openapi_extra=MAY_BE_GONE
)
def release(request: HttpRequest, id: str) -> TaskOut:
    task, user = _acting(request, id)
    return show_task(assignment.release(task, user), user)


@router.post(
    "/human-tasks/{id}/reassign", response=TaskOut, operation_id="reassign_task", openapi_extra=MAY_BE_GONE
)
def reassign(request: HttpRequest, id: str, body: ReassignIn) -> TaskOut:
    """Replace the assignees."""
    task, user = _acting(request, id)
    return show_task(assignment.reassign(task, user, body.to, body.comment), user)


@router.post(
    "/human-tasks/{id}/delegate", response=TaskOut, operation_id="delegate_task", openapi_extra=MAY_BE_GONE
)
def delegate(request: HttpRequest, id: str, body: DelegateIn) -> TaskOut:
    """Have one user answer in your place."""
    task, user = _acting(request, id)
    return show_task(assignment.delegate(task, user, body.to, body.comment), user)


@router.post("/human-tasks/{id}/comments", response={201: TaskOut}, openapi_extra=MAY_BE_GONE)
def add_comment(request: HttpRequest, id: str, body: CommentIn) -> Status[TaskOut]:
    task, user = _acting(request, id)
    return Status(201, show_task(assignment.add_comment(task, user, body.comment), user))


@router.get("/human-tasks/{id}/draft", response=DraftBody)
def get_draft(request: HttpRequest, id: str) -> DraftBody:
    """Your own draft."""
    draft = drafts.read_draft(*_acting(request, id))
    if draft is None:
        raise NotFound("You have no draft of this task.")
    return DraftBody(**draft)


@router.put("/human-tasks/{id}/draft", response=DraftBody, openapi_extra=MAY_BE_GONE)
def save_draft(request: HttpRequest, id: str, body: DraftBody) -> DraftBody:
    drafts.save_draft(*_acting(request, id), body.values, body.comment)
    return get_draft(request, id)


@router.delete("/human-tasks/{id}/draft", response={204: None})
def discard_draft(request: HttpRequest, id: str) -> Status[None]:
    drafts.discard_draft(*_acting(request, id))
    return Status(204, None)


@router.post("/waits/{id}/resolve", response=ResolvedWait, openapi_extra=MAY_BE_GONE)
def resolve_wait(request: HttpRequest, id: str, body: AnswerIn) -> ResolvedWait:
    """Answer an `ask` by its wait token, under the same rules whether or not it has a task."""
    who = caller(request, Role.MEMBER)
    wait = who.find(Call.objects.all(), id)
    asked: Any = Task.objects.filter(wait=wait).first() or BareWait.objects.filter(wait=wait).first()
    if asked is None:
        raise Conflict(f"Only an ask can be answered here, and this is a {wait.kind}.")
    asked = body.give(asked, who.user)
    wait.refresh_from_db()
    resolved = wait.state != CallState.WAITING
    return ResolvedWait(
        id=wait.id, run_id=wait.run_id, resolved=resolved, approvals=asked.approvals, quorum=asked.quorum
    )
