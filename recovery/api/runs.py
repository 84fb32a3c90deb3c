from datetime import datetime
from typing import Annotated, Any
from uuid import UUID

from django.db.models import Q, QuerySet
from django.http import HttpRequest
from ninja import Query, Router, Status
from pydantic import AwareDatetime, BaseModel, Field

from recovery.api.attempts import AttemptOut
from recovery.api.base import Body, Page, Paging, Text, caller, callers_trace, page
from recovery.api.schema_names import Named
from recovery.api.waiting import LongPoll
from recovery.auth import visibility
from recovery.auth.access import Caller, Finder
from recovery.base.compiled_queries import Compiled
from recovery.ids import parse_id
from recovery.models import LATEST_FIRST, Receipt, Role, Run, runs
from recovery.runs import status
from recovery.runs.attempt_logs import reading
from recovery.runs.causes import Reader
from recovery.runs.handle import STOPPED
from recovery.runs.labels import one_label
from recovery.runs.lifecycle import cancel_run, follow_continuations, retry_run
from recovery.runs.outside_reads import RunWarning
from recovery.runs.run_causes import causes_of
from recovery.runs.search import RunSearch
from recovery.runs.signals import Accepted, accept_signal, checked_correlation
from recovery.runs.start import start_as
from recovery.runs.warning_store import warnings_of
from recovery.values import shown

router = Router(tags=["Runs"])

RunStatus = Annotated[runs.Status, Named("RunStatus")]

_RUNS = Finder(reading.with_log_hint(Run.objects.all()))
_MOST_ATTEMPTS, _ROOM_FOR_ATTEMPTS = 50, 200_000  # in a run's own answer; the room is in characters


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
    status: RunStatus
    labels: dict[str, str] | None
    priority: int
    revision: int
    compute_ms: float
    created_at: datetime
    finished_at: datetime | None
    erased_at: datetime | None


class WaitOut(BaseModel, from_attributes=True):
    id: UUID
    kind: str
    name: str
    summary: str
    correlation: str | None
    due_at: datetime | None


class ReceiptOut(BaseModel, from_attributes=True):
    id: UUID
    correlation: str
    idempotency_key: str
    state: runs.ReceiptState
    rejection: str
    accepted_at: datetime


class CauseOut(BaseModel):
    code: str
    sentence: str
    way_out: str
    url: str | None = Field(description="Null if there is no page about it that the caller may open.")
    run_id: UUID = Field(description="The run that it holds up, which may be a descendant.")
    wait_id: UUID | None


class RunOut(RunItem):
    input: Any
    result: Any
    reason: str
    causes: list[CauseOut] = Field(description="Why what it waits for has not come. `reason` has them too.")
    traceback: str = Field(description="Where it failed. Empty otherwise, or if its values are withheld.")
    attempts: list[AttemptOut] = Field(description="The latest that logged, printed or raised, oldest first.")
    earlier_attempts: int = Field(description="How many more `GET /runs/{id}/attempts` has.")
    warnings: list[RunWarning]
    actions: list[str]
    waits: list[WaitOut]
    rejected_signals: list[ReceiptOut]
    parent_id: UUID | None
    source_id: UUID | None
    origin: str
    code_version: str
    policy_version: str


@Compiled
def _open_waits(run: Run) -> QuerySet[runs.Call]:
    return (
        runs.Call.objects.filter(run=run, state=runs.CallState.WAITING).defer("result").order_by("id")[:500]
    )


@Compiled
def _rejected_signals(run: Run) -> QuerySet[Receipt]:
    return Receipt.objects.filter(rejected_by=run).defer("payload").order_by(*LATEST_FIRST)[:20]


def show_run(run: Run, reader: Reader | None = None, *, is_new: bool = False) -> RunOut:
    """Nothing has held up a run that `is_new`, so a start does not pay for the search."""
    reader = reader or Reader()
    causes = [] if is_new else causes_of(run, reader)
    has_yet_to_run = is_new and run.status == runs.Status.QUEUED
    waits = [] if has_yet_to_run or run.status in runs.FINISHED else _open_waits(run)
    status.apply_time_limits(waits)
    rejected = [] if has_yet_to_run else _rejected_signals(run)
    has_logs = not is_new and reading.may_have_logs(run) and reading.may_read(reader, run)
    attempts, earlier = (
        reading.latest_attempts(run, _MOST_ATTEMPTS, _ROOM_FOR_ATTEMPTS) if has_logs else ([], 0)
    )
    return RunOut(
        **dict(RunItem.model_validate(run)),
        input=shown(run.input),
        result=shown(run.result),
        reason=status.with_causes(status.sentence(run), causes, reader),
        causes=[
            CauseOut.model_validate(vars(one) | {"url": next(iter(reader.urls(one)), None)}) for one in causes
        ],
        traceback=reading.traceback_of(run, reader) if has_logs else "",
        attempts=[AttemptOut.model_validate(one) for one in attempts],
        earlier_attempts=earlier,
        warnings=warnings_of(run),
        actions=status.allowed_actions(run),
        waits=[WaitOut.model_validate(wait) for wait in waits],
        rejected_signals=[ReceiptOut.model_validate(receipt) for receipt in rejected],
        parent_id=parent.id if (parent := run.parent) else None,
        source_id=run.source_id,
        origin=run.origin,
        code_version=run.code_version,
        policy_version=run.policy_version,
    )


def show_run_to(who: Caller, run: Run, *, is_new: bool = False) -> RunOut:
    withheld = [] if visibility.may_read_values(who.user, run) else ["input", "result"]
    return show_run(run, Reader(who.user), is_new=is_new).model_copy(update=dict.fromkeys(withheld))


@router.post("/runs", response={200: RunOut, 201: RunOut}, operation_id="start_run")
def start(request: HttpRequest, body: StartIn) -> Status[RunOut]:
    """Start a run. A key that already has one gives that run, with 200."""
    who = caller(request, Role.MEMBER)
    with callers_trace(request):
        run, created = start_as(
            who, body.flow, body.input, key=body.key, labels=body.labels, priority=body.priority
        )
    return Status(201 if created else 200, show_run_to(who, run, is_new=created))


class RunFilter(Paging):
    status: RunStatus | None = None
    flow: Text | None = None
    key: Text | None = None
    label: list[Text] = Field([], description="NAME=VALUE. It may be repeated.")
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None


def find_runs(who: Caller, query: RunFilter) -> Page[RunItem]:
    search = RunSearch(
        flow=query.flow,
        key=query.key,
        status=query.status,
        labels=[one_label(text) for text in query.label],
        since=query.since,
        before=query.until,
    )
    return page_of_runs(search, [who.workspace], query, who.hidden.visible(Run))


def page_of_runs(
    search: RunSearch, workspaces: list[str], paging: Paging, visible: Q | None = None
) -> Page[RunItem]:
    rows = Run.objects.filter(id__in=search.newest(workspaces, paging.limit + 1, paging.cursor, visible))
    return page(rows.only(*RunItem.model_fields), paging, RunItem.model_validate)


@router.get("/runs", response=Page[RunItem])
def list_runs(request: HttpRequest, query: Query[RunFilter]) -> Page[RunItem]:
    return find_runs(caller(request), query)


@Compiled
def _not_stopped(ids: list[UUID]) -> QuerySet[Run, UUID]:
    return Run.objects.filter(id__in=ids).exclude(status__in=STOPPED).values_list("id", flat=True)


@router.get("/runs/{id}", response=RunOut)
def get_run(request: HttpRequest, id: str, wait: Annotated[float, Field(ge=0, le=60)] = 0) -> RunOut:
    """With `wait`, answer once the run has finished or is blocked, or after that many seconds.

    That follows a run that has started over, and answers with its latest successor.
    """
    who, poll = caller(request), LongPoll.of(request)
    run = who.find(_RUNS, id)

    def once_stopped(id: UUID) -> Run:
        if id == run.id and run.status in STOPPED:
            return run
        poll.wait(wait, _not_stopped, id)
        return who.find(_RUNS, id)

    return show_run_to(who, follow_continuations(run.id, once_stopped) if wait else run)


class CallOut(BaseModel, from_attributes=True):
    id: UUID
    kind: str
    name: str
    branch: str
    count: int
    state: runs.CallState
    attempts: int
    queue: str  # empty, unless it was sent to a named one
    stop_reason: str
    traceback: str = Field("", description="Of the error that it holds, if any.")
    created_at: datetime
    settled_at: datetime | None


@router.get("/runs/{id}/calls", response=Page[CallOut])
def list_calls(request: HttpRequest, id: str, query: Query[Paging]) -> Page[CallOut]:
    """The run's history, newest first."""
    who = caller(request)
    run = who.find(Run.objects.defer("input", "result"), id)
    reads = visibility.may_read_values(who.user, run)

    def show(call: runs.Call) -> CallOut:
        return CallOut.model_validate(call).model_copy(
            update={"traceback": reading.call_traceback(call) if reads else ""}
        )

    return page(run.calls.defer("result"), query, show)


@router.post("/runs/{id}/cancel", response=RunOut, operation_id="cancel_run")
def cancel(request: HttpRequest, id: str) -> RunOut:
    """Cancel a run, or its latest successor, and its children. One that succeeded or failed answers 409."""
    return cancel_as(caller(request, Role.MEMBER), id)


def cancel_as(who: Caller, id: str) -> RunOut:
    return show_run_to(who, Run.objects.get(id=cancel_visible(who, id)))


def cancel_visible(who: Caller, id: UUID | str) -> UUID:
    """Cancel the latest run of a chain, and return its id. The first may have been pruned."""
    asked = Run(id=parse_id(id, "run"))
    asked = Run.objects.only("source_id", "origin").filter(id=asked.id).first() or asked
    run = who.find(Run.objects.defer("input", "result"), asked.latest_id)
    cancel_run(run.id, by=who.name)
    return run.latest_id


@router.post("/runs/{id}/retry", response=RunOut, operation_id="retry_run")
def retry(request: HttpRequest, id: str) -> RunOut:
    """Resume a failed run from the call that failed it, or a compensation that was cancelled."""
    retry_run(caller(request, Role.ADMIN).find(Run.objects.only("id"), id).id)
    return get_run(request, id)


@router.post("/signals", response={200: Accepted, 201: Accepted}, operation_id="send_signal")
def signal(request: HttpRequest, body: SignalIn) -> Status[Accepted]:
    """Send a signal. A duplicate answers 200, and the same key with another payload 409."""
    who = caller(request, Role.MEMBER)
    correlation = checked_correlation(body.correlation)
    accepted = accept_signal(who.workspace, correlation, body.payload, body.idempotency_key, who.name)
    return Status(200 if accepted.duplicate else 201, accepted)


@router.get("/signals/{id}", response=ReceiptOut)
def get_signal(request: HttpRequest, id: str) -> ReceiptOut:
    """What has become of a signal. If its payload did not fit its wait, `rejection` says why."""
    return ReceiptOut.model_validate(caller(request).find(Receipt.objects.defer("payload"), id))
