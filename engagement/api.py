from datetime import datetime
from typing import Annotated, Any, TypeVar
from uuid import UUID

from django.db.models import Model
from django.http import HttpRequest
from ninja import Query, Router, Status
from pydantic import BaseModel, BeforeValidator, Field, StrictInt

from engagement import endpoints
from engagement.models import Message, Reason, Send, State, Suppression
from engagement.outbox.operations import redispatch, try_now
from engagement.retention.horizons import horizons, set_horizons
from engagement.rules import events
from engagement.suppressions import store
from recovery.api.base import Body, Changes, Page, Paging, Text, caller, page
from recovery.api.schema_names import Named
from recovery.auth.access import Caller
from recovery.base.addresses import parse_address
from recovery.models import Role

router = Router(tags=["Notifications"])

MessageState = Annotated[State, Named("MessageState")]
Out = TypeVar("Out", bound=BaseModel)


class EventIn(Body):
    event: str
    data: dict[str, Any] | None = None
    subject: str = Field("", description="What it is about, for cooldowns. By default, the subject line.")
    key: str | None = Field(None, description="The same key fires the rules only once.")


class EventOut(BaseModel):
    rules: int = Field(description="How many rules listen for it.")


class RetentionIn(Changes):
    engagement_sends_retain_days: StrictInt | None = Field(None, description="7 to 3650.")
    engagement_cooldowns_retain_days: StrictInt | None = Field(None, description="2 to 3650.")
    engagement_outbox_retain_days: StrictInt | None = Field(None, description="2 to 3650.")
    finished_runs_retain_days: StrictInt | None = Field(None, description="1 to 3650, or null for ever.")


class RetentionOut(BaseModel):
    engagement_sends_retain_days: int
    engagement_cooldowns_retain_days: int
    engagement_outbox_retain_days: int
    finished_runs_retain_days: int | None


class SendOut(BaseModel):
    id: UUID
    channel: str
    recipient: str
    status: str
    reason: str
    detail: str
    rule_id: UUID | None
    rule_name: str
    event: str
    created_at: datetime
    ended_at: datetime | None


class SendFilter(Paging):
    status: Text | None = None
    channel: Text | None = None
    rule_id: UUID | None = None


class MessageOut(BaseModel):
    id: UUID
    channel: str
    state: MessageState
    attempts: int
    stop_reason: str
    last_error: str
    run_id: UUID | None
    created_at: datetime
    due_at: datetime
    ended_at: datetime | None


class MessageFilter(Paging):
    state: MessageState | None = None
    rule_id: UUID | None = None


class SuppressionIn(Body):
    address: str
    reason: Annotated[
        Reason, BeforeValidator(lambda word: {"bounce": "hard_bounce"}.get(w := str(word).strip().lower(), w))
    ] = Reason.MANUAL


class SuppressionOut(BaseModel):
    address_hash: str
    mask: str
    reason: Reason
    source: str
    created_at: datetime


class SuppressionFilter(Paging):
    address: str | None = None


class SecretOut(BaseModel):
    secret: str


def _admin(request: HttpRequest) -> Caller:
    return caller(request, Role.ADMIN)


def _show(shape: type[Out], row: Model) -> Out:
    return shape.model_validate(row, from_attributes=True)


def _filters(query: Paging) -> dict[str, Any]:
    return query.model_dump(exclude={"limit", "cursor"}, exclude_none=True)


@router.post("/engagement/events", response={202: EventOut})
def emit_event(request: HttpRequest, body: EventIn) -> Status[EventOut]:
    workspace = _admin(request).workspace
    rules = events.record(body.event, body.data, workspace=workspace, subject=body.subject, key=body.key)
    return Status(202, EventOut(rules=rules))


@router.get("/engagement/retention", response=RetentionOut)
def get_retention(request: HttpRequest) -> RetentionOut:
    _admin(request)
    return RetentionOut(**horizons())


@router.put("/engagement/retention", response=RetentionOut)
def put_retention(request: HttpRequest, body: RetentionIn) -> RetentionOut:
    """Change the settings that are named. They cover every workspace, so this is for superusers."""
    set_horizons(body.model_dump(exclude_unset=True), _admin(request).user)
    return RetentionOut(**horizons())


@router.get("/engagement/sends", response=Page[SendOut])
def list_sends(request: HttpRequest, query: Query[SendFilter]) -> Page[SendOut]:
    rows = Send.objects.filter(workspace_id=_admin(request).workspace, **_filters(query))
    return page(rows, query, lambda row: _show(SendOut, row))


@router.get("/engagement/outbox", response=Page[MessageOut])
def list_messages(request: HttpRequest, query: Query[MessageFilter]) -> Page[MessageOut]:
    filters = _filters(query)
    if rule_id := filters.pop("rule_id", None):
        filters["id__in"] = Send.objects.filter(rule_id=rule_id).values("id")
    rows = Message.objects.filter(workspace_id=_admin(request).workspace, **filters)
    return page(rows.defer("stored"), query, lambda row: _show(MessageOut, row))


@router.post("/engagement/outbox/{id}/redispatch", response=MessageOut)
def redispatch_message(request: HttpRequest, id: str) -> MessageOut:
    admin = _admin(request)
    redispatch(admin.find(Message.objects.all(), id).id, admin.name)
    return _show(MessageOut, admin.find(Message.objects.all(), id))


@router.post("/engagement/outbox/{id}/try-now", response=MessageOut)
def try_message_now(request: HttpRequest, id: str) -> MessageOut:
    """Bring a retry forward, or send a suppressed message whose suppression has been lifted."""
    admin = _admin(request)
    try_now(admin.find(Message.objects.all(), id).id)
    return _show(MessageOut, admin.find(Message.objects.all(), id))


@router.get("/engagement/suppressions", response=Page[SuppressionOut])
def list_suppressions(request: HttpRequest, query: Query[SuppressionFilter]) -> Page[SuppressionOut]:
    rows = Suppression.objects.filter(workspace_id=_admin(request).workspace)
    if query.address is not None:
        rows = store.covering(rows, parse_address(query.address))
    return page(rows, query, lambda row: _show(SuppressionOut, row))


@router.post("/engagement/suppressions", response={200: SuppressionOut, 201: SuppressionOut})
def add_suppression(request: HttpRequest, body: SuppressionIn) -> Status[SuppressionOut]:
    admin = _admin(request)
    row, added = store.suppress(admin.workspace, body.address, body.reason, admin.name)
    return Status(201 if added else 200, _show(SuppressionOut, row))


@router.delete("/engagement/suppressions/{address_hash}", response={204: None})
def lift_suppression(request: HttpRequest, address_hash: Text) -> Status[None]:
    admin = _admin(request)
    store.lift(admin.workspace, address_hash.lower(), admin.user)
    return Status(204, None)


@router.get("/engagement/callback-secret", response=SecretOut)
def get_callback_secret(request: HttpRequest) -> SecretOut:
    """The secret that signs this workspace's webhooks to one-off URLs."""
    return SecretOut(secret=endpoints.callbacks(_admin(request).workspace).secret)
