from datetime import datetime
from typing import Any
from uuid import UUID

from django.http import HttpRequest
from ninja import Query, Router
from ninja.security import HttpBearer
from pydantic import BaseModel, Field

from recovery.api.base import Page, Paging, caller, page
from recovery.ids import parse_id
from recovery.models import Role
from recovery.runners import status
from recovery.runners.cleanup import clean_now
from recovery.runners.messages import Acknowledgement, News
from recovery.runners.models import EventKind, Launch, LaunchState
from recovery.runners.reports import accept_report
from recovery.values import digest

router = Router(tags=["Launches"])


class LaunchItem(BaseModel, from_attributes=True):
    id: UUID
    run_id: UUID
    state: LaunchState
    sandbox: str
    argv: list[str]
    source: str
    attempt: int
    generation: int
    verdict: str = Field(description="Recovery's last, if it has run.")
    exit_code: int | None
    created_at: datetime
    finished_at: datetime | None
    cleaned_at: datetime | None


class LaunchOut(LaunchItem):
    reason: str
    recovery_action_id: UUID | None
    output: str = Field(description="The last 64 KiB.")
    output_bytes: int
    checkpoint: str | None
    preparation: Any
    controller: str
    lease_expires_at: datetime | None
    identity: Any
    reported_at: datetime | None
    times_out_at: datetime | None


class LaunchEventOut(BaseModel, from_attributes=True):
    id: UUID
    kind: EventKind
    attempt: int
    name: str
    detail: str
    at: datetime


class LaunchFilter(Paging):
    run: UUID | None = None
    state: LaunchState | None = None


@router.get("/launches", response=Page[LaunchItem])
def list_launches(request: HttpRequest, query: Query[LaunchFilter]) -> Page[LaunchItem]:
    wanted = query.model_dump(include={"run", "state"}, exclude_none=True)
    rows = caller(request).visible(Launch.objects.filter(**wanted))
    return page(rows.defer("output", "checkpoint", "request"), query, LaunchItem.model_validate)


@router.get("/launches/{id}", response=LaunchOut)
def get_launch(request: HttpRequest, id: str) -> LaunchOut:
    launch = caller(request).find(Launch.objects.all(), id)
    action = status.open_action(launch)
    derived = {
        "reason": status.reason(launch),
        "recovery_action_id": action.id if action else None,
        "output": launch.output_text,
        "checkpoint": launch.checkpoint if launch.checkpoints else None,
    }
    stored = {name: getattr(launch, name) for name in LaunchOut.model_fields if name not in derived}
    return LaunchOut.model_validate(stored | derived)


@router.get("/launches/{id}/events", response=Page[LaunchEventOut])
def list_launch_events(request: HttpRequest, id: str, query: Query[Paging]) -> Page[LaunchEventOut]:
    launch = caller(request).find(Launch.objects.only("id"), id)
    return page(launch.events.all(), query, LaunchEventOut.model_validate)


@router.post("/launches/{id}/clean-up", response=LaunchOut)
def clean_up_launch(request: HttpRequest, id: str) -> LaunchOut:
    """End what is left of a launch that has ended, and remove its folder now."""
    clean_now(caller(request, Role.ADMIN).find(Launch.objects.only("id"), id).id)
    return get_launch(request, id)


class LaunchToken(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> str | None:
        """Check the token first, so that an unauthenticated body is never read."""
        assert request.resolver_match
        key = parse_id(request.resolver_match.kwargs["id"], "launch")
        return token if Launch.objects.filter(id=key, token_digest=digest(token)).exists() else None


@router.post(
    "/launches/{id}/reports", response=Acknowledgement, auth=LaunchToken(), operation_id="report_launch"
)
def report(request: HttpRequest, id: str, body: News) -> Acknowledgement:
    """For runners. The token is that of one attempt of one launch, and is good for nothing else."""
    return accept_report(parse_id(id, "launch"), request.auth, body)  # type: ignore[attr-defined]
