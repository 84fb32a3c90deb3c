"""Routes for recovery actions."""

from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from django.http import HttpRequest
from ninja import Query, Router
from pydantic import BaseModel, Field

from recovery.api.base import Body, Page, Paging, caller, page
from recovery.auth.access import Caller
from recovery.claims import recovery_actions
from recovery.control import reports
from recovery.models import ActionState, Evidence, RecoveryAction, Role
from recovery.values import shown

router = Router(tags=["Recovery"])


class EvidenceOut(BaseModel):
    kind: str
    at: datetime
    data: Any


class ActionOut(BaseModel):
    id: UUID
    kind: str
    subject: str
    run_id: UUID | None
    state: ActionState
    version: int
    reason: str
    resolutions: list[str]
    evidence: list[EvidenceOut]
    resolution: str
    resolved_by: str
    note: str
    created_at: datetime
    resolved_at: datetime | None
    choices: dict[str, str] = Field(description="What each resolution would do now. Empty once resolved.")


class ResolvedOut(ActionOut):
    outcome: str = Field(description="What was done, and where the run stands.")


class ResolveIn(Body):
    resolution: str
    version: int = Field(ge=0, lt=2**31, description="The version whose evidence you read.")
    result: Any = None
    note: str = ""


class ActionFilter(Paging):
    state: Literal["open", "resolved", "all"] = "open"
    run: UUID | None = None


def show_evidence(item: Evidence) -> EvidenceOut:
    return EvidenceOut(kind=item.kind, at=item.at, data=shown(item.data))


def show_action(who: Caller, action: RecoveryAction) -> ActionOut:
    fields = {name: getattr(action, name) for name in ActionOut.model_fields if name != "choices"}
    fields["choices"] = recovery_actions.choices(action) if action.state == ActionState.OPEN else {}
    items = recovery_actions.evidence_for(action, admin=who.role.covers(Role.ADMIN))
    return ActionOut(**fields | {"evidence": [show_evidence(item) for item in items]})


@router.get("/recovery-actions", response=Page[ActionOut])
def list_actions(request: HttpRequest, query: Query[ActionFilter]) -> Page[ActionOut]:
    rows = caller(request).visible(RecoveryAction.objects.all())
    if query.state != "all":
        rows = rows.filter(state=query.state)
    if query.run:
        rows = rows.filter(run_id=query.run)
    return page(rows, query, lambda action: show_action(caller(request), action))


@router.get("/recovery-actions/{id}", response=ActionOut)
def get_action(request: HttpRequest, id: str) -> ActionOut:
    who = caller(request)
    return show_action(who, who.find(RecoveryAction.objects.all(), id))


@router.post("/recovery-actions/{id}/resolve", response=ResolvedOut, operation_id="resolve_action")
def resolve(request: HttpRequest, id: str, body: ResolveIn) -> ResolvedOut:
    """Choose one of the action's `resolutions`. Another version, or a second choice, answers 409."""
    who = caller(request, Role.ADMIN)
    action = who.find(RecoveryAction.objects.all(), id)
    resolved = recovery_actions.resolve(action.id, by=who.name, **dict(body))
    return ResolvedOut(**dict(show_action(who, resolved)), outcome=reports.resolved(resolved))
