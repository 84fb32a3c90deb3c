"""Putting a message in the outbox, in the caller's transaction. Nothing is sent before that commits."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db import IntegrityError, transaction
from django.utils import timezone

from engagement import metrics
from engagement.addresses import hash_address
from engagement.channels import find_channel
from engagement.models import HELD, Content, Hold, Message, Send, State
from engagement.outbox.dispatch import SEND
from engagement.outbox.recipients import Recipient
from recovery.deadlines.arm import arm
from recovery.errors import Invalid, storable
from recovery.models import DEFAULT_WORKSPACE
from recovery.values import JSON, checked_text, shown

MAX_SUBJECT = 2000
MAX_BODY = 1_000_000


@dataclass(frozen=True)
class MessageSource:
    """The rule and event that caused a message, for the send log."""

    rule_id: UUID | None = None
    rule_name: str = ""
    event: str = ""
    event_id: UUID | None = None


_DIRECT = MessageSource()


def queue(
    channel: str,
    recipient: str,
    subject: str = "",
    body: str = "",
    *,
    html: str = "",
    payload: Any = None,
    workspace: str = DEFAULT_WORKSPACE,
    about: object = None,
    run_id: UUID | None = None,
    key: str | None = None,
    at: datetime | None = None,
    follows: Message | None = None,
    confidential: bool = False,
    unsubscribable: bool = False,
    repeat_unknown: bool = False,
    origin: MessageSource = _DIRECT,
) -> Message:
    """Queue one message for one recipient. Raises `Invalid`, having written nothing, if it cannot be sent.

    `about` is the id of whatever it concerns, for finding and cancelling it. The same `key` gives the same
    message. One that `follows` another waits until that is sent, and is cancelled if it never is.
    A `confidential` one is stored encrypted, and the admin does not show its content.
    """
    transport = find_channel(channel)
    recipient = transport.recipient(checked_text(recipient, "to", 2000).strip(), workspace)
    content = Content(
        checked_text(subject, "subject", MAX_SUBJECT, blank=True),
        checked_text(body, "body", MAX_BODY, blank=True),
        checked_text(html, "html", MAX_BODY, blank=True),
        None if payload is None else shown(JSON.encode(payload, "payload")),
    )
    if not (subject.strip() or body.strip() or html or payload is not None):
        raise Invalid("body", "a message needs a subject or a body")
    message = Message(
        workspace_id=workspace,
        channel=channel,
        recipient=transport.sealed(recipient),
        address_hash=_hash(channel, recipient),
        server=f"{channel} {transport.server(recipient, workspace)}".strip()[:255],
        stored=content.stored(confidential),
        confidential=confidential,
        unsubscribable=unsubscribable,
        repeat_unknown=repeat_unknown,
        key=None if key is None else checked_text(key, "key"),
        about=None if about is None else checked_text(str(about), "about"),
        run_id=run_id,
        follows_id=follows.id if follows else None,
        due_at=at or timezone.now(),
    )
    try:
        with transaction.atomic():
            message.save(force_insert=True)
            Send.objects.create(
                id=message.id,
                workspace_id=workspace,
                channel=channel,
                recipient=transport.mask(recipient)[:255],
                address_hash=message.address_hash,
                status=State.SCHEDULED,
                **vars(origin),
            )
            metrics.QUEUED.add(channel)
            arm(SEND, message.id, at, workspace=workspace)
    except IntegrityError:
        if key is None:
            raise
        return Message.objects.get(workspace_id=workspace, key=key)
    return message


def _hash(channel: str, recipient: str) -> str:
    return hash_address(recipient if channel == "email" else json.dumps([channel, recipient]))


def hold(
    workspace: str,
    channel: str,
    who: Recipient | str,
    why: Hold,
    detail: str,
    origin: MessageSource = _DIRECT,
) -> None:
    """Log a message that was held back. `who` is a short description if no recipient is known."""
    Send.objects.create(
        workspace_id=workspace,
        channel=channel,
        recipient=storable(who if isinstance(who, str) else who.mask, 200),
        address_hash="" if isinstance(who, str) else _hash(channel, who.address),
        status=HELD,
        reason=why,
        detail=storable(detail),
        ended_at=timezone.now(),
        **vars(origin),
    )
    metrics.HELD_BACK.add(why)
