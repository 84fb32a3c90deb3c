"""Recording events. An event commits with its cause, and rules run later in their own transaction."""

import re
from collections.abc import Mapping
from typing import Any
from uuid import UUID, uuid5

from django.dispatch import receiver
from django.urls import NoReverseMatch

from engagement.models import Event, Rule, Send
from engagement.rules.evaluation import fire
from recovery.admin.pages import page_url
from recovery.base.links import public_url_of
from recovery.base.transactions import transition
from recovery.deadlines.arm import arm
from recovery.deadlines.registry import deadline
from recovery.errors import Invalid
from recovery.ids import new_id
from recovery.models import DEFAULT_WORKSPACE, Run
from recovery.runs.extension import run_stopped
from recovery.values import JSON, checked_text

_KEY_NAMESPACE = UUID("6f0c5f0e-7a43-4d0b-9d55-0b1de0e7e175")


def checked_name(name: str) -> str:
    name = checked_text(name, "event").strip().lower()
    if not re.fullmatch(r"[\w.:/-]+", name):
        raise Invalid("event", "use letters, digits, dots, dashes and underscores, as in order.shipped")
    return name


def encode_data(data: Any) -> str:
    text = JSON.encode({} if data is None else data, "data")
    if not text.startswith("{"):
        raise Invalid("data", 'it must be an object, such as {"order": "A-17"}')
    return text


def record(
    name: str,
    data: Mapping[str, Any] | None = None,
    *,
    workspace: str = DEFAULT_WORKSPACE,
    subject: str = "",
    key: str | None = None,
) -> int:
    """Save an event in the caller's transaction, and count the rules that listen for it."""
    name = checked_name(name)
    event = Event(
        id=new_id()
        if key is None
        else uuid5(_KEY_NAMESPACE, f"{workspace}\n{name}\n{checked_text(key, 'key')}"),
        workspace_id=workspace,
        name=name,
        subject=checked_text(subject, "subject", blank=True),
        data=encode_data(data),
    )
    listening = Rule.objects.filter(workspace_id=workspace, event=event.name, enabled=True).count()
    if listening:
        _save(event)
    return listening


@transition
def _save(event: Event) -> None:
    Event.objects.bulk_create([event], ignore_conflicts=True)
    # A repeated key waits here for a fire in progress, and so arms nothing that the fire would delete.
    if Event.objects.select_for_update().filter(id=event.id).values_list("id").first():
        arm(APPLY_RULES, event.id, workspace=event.workspace_id)


@deadline("rules.apply")
def APPLY_RULES(key: str) -> None:
    event = Event.objects.select_for_update().filter(id=key).first()
    if event is None:
        return
    rules = Rule.objects.filter(workspace_id=event.workspace_id, event=event.name, enabled=True)
    if not Send.objects.filter(event_id=event.id).exists():  # as it does when its key was used before
        for rule in rules.order_by("id").select_for_update(no_key=True):
            fire(rule, event)
    event.delete()


@receiver(run_stopped)
def _announce_stop(run: Run, **_: Any) -> None:
    try:
        url = public_url_of(page_url(run))
    except NoReverseMatch:  # a host project with no admin
        url = ""
    data = {"run": run.id, "flow": run.flow, "key": run.key, "reason": run.stop_reason, "url": url}
    record(f"run.{run.status}", data, workspace=run.workspace_id)
