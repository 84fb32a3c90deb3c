from datetime import datetime
from typing import Annotated, Any
from uuid import UUID

from django.http import HttpRequest
from ninja import Query, Router, Status
from pydantic import AwareDatetime, BaseModel, Field

from recovery import hints
from recovery.api.base import Body, Page, Paging, Text, caller, page
from recovery.models import Role, Run, runs
from recovery.runs import explaining
from recovery.runs.endings import cancel_run, retry_run
from recovery.runs.signals import Accepted, accept_signal, checked_correlation
from recovery.runs.starting import RunHandle, start_run
from recovery.values import shown

router = Router(tags=["Runs"])


class StartIn(Body):
    flow: str
    input: dict[str, Any] | None = None
    key: str | None = None
    labels: dict[str, str] | None = None
    priority: int | None = None


class SignalIn(Body):
    correlation: str
    idempotency_key: str | None = None
    payload: Any = None


class RunItem(BaseModel, from_attributes=True):
    id: UUID
    flow: str
    key: str | None
    status: runs.Status
    labels: dict[str, str] | None
    priority: int
    revision: int
    compute_ms: float
    created_at: datetime
    finished_at: datetime | None


class WaitOut(BaseModel, from_attributes=True):
    id: UUID
    kind: str
    name: str
    summary: str
    correlation: str | None
    due_at: datetime | None


class RunOut(RunItem):
    input: Any
    result: Any
    reason: str
    actions: list[str]
    waits: list[WaitOut]
    parent_id: UUID | None
    source_id: UUID | None
    origin: str
    code_version: str
    policy_version: str


def show_run(run: Run) -> RunOut:
    waits = run.calls.filter(state=runs.CallState.WAITING).defer("result").order_by("id")[:500]
    return RunOut(
        **dict(RunItem.model_validate(run)),
        input=shown(run.input),
        result=shown(run.result),
        reason=explaining.reason(run),
        actions=explaining.allowed_actions(run),
        waits=[WaitOut.model_validate(wait) for wait in waits],
        parent_id=parent.id if (parent := run.parent) else None,
        source_id=run.source_id,
        origin=run.origin,
        code_version=run.code_version,
        policy_version=run.policy_version,
    )


@router.post("/runs", response={200: RunOut, 201: RunOut})
def start(request: HttpRequest, body: StartIn) -> Status[RunOut]:
    """Start a run. A key that already has one gives that run, with 200."""
    who = caller(request, Role.MEMBER)
    handle: RunHandle[Any] = start_run(
        body.flow,
        body.input,
        key=body.key,
        workspace=who.workspace,
        started_by=who.user.pk,
        labels=body.labels,
        priority=body.priority,
    )
    return Status(201 if handle.created else 200, show_run(Run.objects.get(id=handle.id)))


class RunFilter(Paging):
    status: runs.Status | None = None
    flow: Text | None = None
    key: Text | None = None
    label: list[Text] = Field([], description="NAME=VALUE. It may be repeated.")
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None


@router.get("/runs", response=Page[RunItem])
def list_runs(request: HttpRequest, query: Query[RunFilter]) -> Page[RunItem]:
    wanted = query.model_dump(include={"status", "flow", "key"}, exclude_none=True)
    rows = Run.objects.filter(workspace_id=caller(request).workspace, **wanted).defer("input", "result")
    for label in query.label:
        name, _, text = label.partition("=")
        rows = rows.filter(labels__isnull=False, labels__contains={name.strip(): text.strip()})
    if query.since:
        rows = rows.filter(created_at__gte=query.since)
    if query.until:
        rows = rows.filter(created_at__lt=query.until)
    return page(rows, query, RunItem.model_validate)


@router.get("/runs/{id}", response=RunOut)
def get_run(request: HttpRequest, id: str, wait: Annotated[float, Field(ge=0, le=60)] = 0) -> RunOut:
    """With `wait`, answer once the run has finished or is blocked, or after that many seconds."""
    run = caller(request).find(Run.objects.all(), id)
    if wait:
        stopped = Run.objects.filter(id=run.id, status__in=[*runs.FINISHED, runs.Status.BLOCKED])
        hints.wait_until(stopped.exists, run.id, wait)
        run.refresh_from_db()
    return show_run(run)


class CallOut(BaseModel, from_attributes=True):
    id: UUID
    kind: str
    name: str
    branch: str
    count: int
    state: runs.CallState
    attempts: int
    stop_reason: str
    created_at: datetime
    settled_at: datetime | None


@router.get("/runs/{id}/calls", response=Page[CallOut])
def list_calls(request: HttpRequest, id: str, query: Query[Paging]) -> Page[CallOut]:
    """The run's history, newest first."""
    run = caller(request).find(Run.objects.only("id"), id)
    return page(run.calls.defer("result"), query, CallOut.model_validate)


@router.post("/runs/{id}/cancel", response=RunOut)
def cancel(request: HttpRequest, id: str) -> RunOut:
    """Cancel a run and its children. One that has succeeded or failed answers 409."""
    who = caller(request, Role.MEMBER)
    cancel_run(id, by=who.name, workspace=who.workspace)
    return get_run(request, id)


@router.post("/runs/{id}/retry", response=RunOut)
def retry(request: HttpRequest, id: str) -> RunOut:
    """Resume a failed run from the call that failed it."""
    retry_run(caller(request, Role.ADMIN).find(Run.objects.only("id"), id).id)
    return get_run(request, id)


@router.post("/signals", response={200: Accepted, 201: Accepted})
def signal(request: HttpRequest, body: SignalIn) -> Status[Accepted]:
    """Send a signal. A duplicate answers 200, and the same key with another payload 409."""
    who = caller(request, Role.MEMBER)
    correlation = checked_correlation(body.correlation)
    accepted = accept_signal(who.workspace, correlation, body.payload, body.idempotency_key, who.name)
    return Status(200 if accepted.duplicate else 201, accepted)
