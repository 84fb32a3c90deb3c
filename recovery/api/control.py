"""Routes for forks, bulk changes, flow limits and schedules."""

from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.http import HttpRequest
from ninja import Query, Router, Status
from pydantic import BaseModel, Field

from recovery.api.base import Body, Changes, Page, Paging, caller, callers_trace, page
from recovery.api.runs import RunOut, cancel_visible, show_run_to
from recovery.control.bulk import Tally, for_each
from recovery.control.concurrency import control_flow, limit_workspace
from recovery.control.forks import Effects, fork_run
from recovery.control.schedules.obstacles import Obstacle, ScheduleCheck
from recovery.errors import Forbidden
from recovery.models import FlowControl, Role, Run, Schedule, Workspace
from recovery.runs.causes import Reader
from recovery.runs.definitions import find_flow, startable
from recovery.runs.input_schema import input_schema
from recovery.runs.lifecycle import retry_run
from recovery.runs.limits import MAX_SIZE

router = Router(tags=["Control"])


class ForkIn(Body):
    call: UUID = Field(description="The first call to make again, from `GET /runs/{id}/calls`.")
    effects: Effects | None = None


class RunSelection(Body):
    ids: list[UUID] = Field(max_length=500)


class FlowIn(Changes):
    paused: bool = False
    concurrency: int | None = Field(None, ge=1, le=MAX_SIZE)


class FlowOut(BaseModel):
    name: str
    title: str = Field(description="Empty unless the flow gives one.")
    paused: bool
    concurrency: int | None
    input_schema: dict[str, Any] | None = Field(description="JSON Schema. Null if its annotations give none.")


class WorkspaceIn(Body):
    concurrency: int | None = Field(ge=1, le=MAX_SIZE, strict=True)


class WorkspaceOut(BaseModel, from_attributes=True):
    name: str
    concurrency: int | None


class ScheduleOut(BaseModel, from_attributes=True):
    id: UUID
    name: str
    flow: str
    cron: str
    every: timedelta | None
    time_zone: str
    overlap: str
    catch_up: str
    paused: bool
    next_at: datetime | None
    last_run_id: UUID | None
    last_outcome: str
    obstacles: list[Obstacle] = Field([], description="What keeps it from starting runs that can go on.")


def show_schedule(schedule: Schedule, check: ScheduleCheck) -> ScheduleOut:
    return ScheduleOut.model_validate(schedule).model_copy(update={"obstacles": check.obstacles(schedule)})


@router.post("/runs/{id}/fork", response={201: RunOut}, operation_id="fork_run")
def fork(request: HttpRequest, id: str, body: ForkIn) -> Status[RunOut]:
    """Start a new run from a call of a finished one. If effects are at stake and no choice is given: 409."""
    who = caller(request, Role.ADMIN)
    source = who.find(Run.objects.only("id"), id)
    with callers_trace(request):
        forked = fork_run(source.id, body.call, effects=body.effects, started_by=who.user.pk)
    return Status(201, show_run_to(who, Run.objects.get(id=forked)))


@router.post("/bulk/cancel", response=Tally, operation_id="cancel_runs")
def cancel_many(request: HttpRequest, body: RunSelection) -> Tally:
    who = caller(request, Role.MEMBER)
    return for_each(body.ids, lambda id: cancel_visible(who, id))


@router.post("/bulk/retry", response=Tally, operation_id="retry_runs")
def retry_many(request: HttpRequest, body: RunSelection) -> Tally:
    who = caller(request, Role.ADMIN)
    return for_each(body.ids, lambda id: retry_run(who.find(Run.objects.only("id"), id).id))


def _show_flow(control: FlowControl) -> FlowOut:
    flow = find_flow(control.flow)
    return FlowOut(
        name=flow.name,
        title=flow.title,
        paused=control.paused,
        concurrency=control.concurrency,
        input_schema=input_schema(flow),
    )


@router.get("/flows", response=Page[FlowOut])
def list_flows(request: HttpRequest) -> Page[FlowOut]:
    controls = {row.flow: row for row in FlowControl.objects.filter(workspace_id=caller(request).workspace)}
    items = [_show_flow(controls.get(name, FlowControl(flow=name))) for name in startable()]
    return Page(items=items, next=None)


@router.put("/flows/{name}", response=FlowOut)
def set_flow(request: HttpRequest, name: str, body: FlowIn) -> FlowOut:
    """Pause or resume a flow, or limit it. What is left out stays as it is."""
    who = caller(request, Role.ADMIN)
    changes = body.model_dump(exclude_unset=True)
    return _show_flow(control_flow(who.workspace, find_flow(name).name, **changes))


@router.get("/workspace", response=WorkspaceOut)
def get_workspace(request: HttpRequest) -> Workspace:
    return Workspace.objects.get(name=caller(request).workspace)


@router.put("/workspace", response=WorkspaceOut)
def set_workspace(request: HttpRequest, body: WorkspaceIn) -> Workspace:
    """Limit how many of the workspace's runs may be running at once. `null` lifts the limit."""
    who = caller(request, Role.ADMIN)
    if not who.user.is_superuser:
        raise Forbidden("Only a superuser may change a workspace's limit, since it protects the others.")
    limit_workspace(who.workspace, body.concurrency)
    return get_workspace(request)


@router.get("/schedules", response=Page[ScheduleOut])
def list_schedules(request: HttpRequest, query: Query[Paging]) -> Page[ScheduleOut]:
    who = caller(request)
    check = ScheduleCheck(Reader(who.user))
    return page(who.visible(Schedule.objects.all()), query, lambda row: show_schedule(row, check))
