"""What one rule does with one event: queue a message for each recipient, or log why not."""

import json
import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db.models import Exists, OuterRef
from django.utils import timezone

from engagement.models import HELD, Cooldown, Event, Hold, Message, Rule, Send, State
from engagement.outbox.enqueue import MAX_SUBJECT, MessageSource, hold, queue
from engagement.outbox.operations import end_if_suppressed
from engagement.outbox.recipients import Recipient, resolve
from recovery.base.addresses import split_list
from recovery.errors import Invalid, storable
from recovery.values import digest, shown_exactly


@dataclass(frozen=True)
class RenderedMessage:
    """A rule's message for one event."""

    rule: Rule
    event: Event
    variables: dict[str, Any]
    subject: str
    body: str

    @classmethod
    def of(cls, rule: Rule, event: Event) -> "RenderedMessage":
        from engagement.rules.templates import MOST_TEXT, render

        data = shown_exactly(event.data)
        variables = {**data, "data": data, "event": event.name}
        subject = storable(" ".join(render(rule.subject, variables, "subject").split()), MAX_SUBJECT // 4)
        return cls(rule, event, variables, subject, storable(render(rule.body, variables, "body"), MOST_TEXT))

    def recipients(self, entry: str) -> list[Recipient]:
        """Render one recipient entry. It is rendered alone, so event data cannot add a recipient."""
        from engagement.rules.templates import render

        return recipients_of(self.rule, render(entry, self.variables, "recipients"))

    def queue(self, recipient: Recipient, origin: MessageSource, delay: int = 0) -> Message:
        rule, event = self.rule, self.event
        announcement = {
            "type": event.name,
            "timestamp": event.created_at.isoformat(),
            "subject": self.subject,
            "body": self.body,
            "data": self.variables["data"],
        }
        return queue(
            recipient.channel,
            recipient.address,
            self.subject,
            self.body,
            payload=announcement if recipient.channel == "webhook" else None,
            workspace=rule.workspace_id,
            at=timezone.now() + timedelta(seconds=delay) if delay else None,
            unsubscribable=recipient.channel == "email",
            repeat_unknown=rule.repeat_unknown,
            origin=origin,
        )


def entries(recipients: str) -> list[str]:
    """Split recipients by line, and by comma or semicolon except in a template, a URL or a name."""
    lines = recipients.splitlines()
    return [
        one for line in lines for one in ([line.strip()] if "{" in line or "://" in line else _split(line))
    ]


def _split(line: str) -> list[str]:
    """Split one line. In `Doe, Ann <ann@example.com>`, `Doe` is no recipient, so it joins the name."""
    found: list[str] = []
    for item in split_list(line):
        while "<" in item and found and not re.search("[@:]", found[-1]):
            item = f"{found.pop()}, {item}"
        found.append(item)
    return found


def recipients_of(rule: Rule, text: str) -> list[Recipient]:
    found = resolve(text, rule.workspace_id, rule.channel)
    if any(recipient.channel != rule.channel for recipient in found):
        raise Invalid("to", f"it is not on the rule's channel, {rule.channel}")
    return found


def fire(rule: Rule, event: Event) -> None:
    """Apply a rule to an event. The caller locks the rule, so no race passes a cooldown or the ceiling."""
    origin = MessageSource(rule.id, rule.name, event.name, event.id)

    def held(who: Recipient | str, why: Hold, detail: object) -> None:
        hold(rule.workspace_id, rule.channel, who, why, str(detail), origin)

    try:
        draft = RenderedMessage.of(rule, event)
    except Invalid as error:
        return held("everyone", Hold.TEMPLATE, error)
    everyone: dict[str, Recipient] = {}
    for number, entry in enumerate(entries(rule.recipients), 1):
        try:
            if not (found := draft.recipients(entry)):
                raise Invalid("to", "nobody there has an e-mail address")
            everyone |= {recipient.identity: recipient for recipient in found}
        except Invalid as error:
            held(f"recipient {number}", Hold.RECIPIENT, error)
    room = _remaining_quota(rule, len(everyone))
    for identity, recipient in everyone.items():
        key = digest(json.dumps([identity, event.subject or draft.subject]))
        if _in_cooldown(rule, key):
            detail = f"Cooldown: it had this subject within the last {rule.cooldown_seconds:,} s."
            held(recipient, Hold.COOLDOWN, detail)
        elif room <= 0:
            held(recipient, Hold.CEILING, f"The rule is at its hourly ceiling of {rule.hourly_ceiling:,}.")
        else:
            try:
                message = draft.queue(recipient, origin, rule.delay_seconds)
            except Invalid as error:
                held(recipient, Hold.TEMPLATE, error)
                continue
            # Under a ceiling this cannot wait for the message's turn, or it would take another's place.
            if rule.hourly_ceiling and end_if_suppressed(message):
                continue
            room -= 1
            if rule.cooldown_seconds:
                fired = {"last_fired_at": timezone.now(), "message_id": message.id}
                Cooldown.objects.update_or_create(rule=rule, key=key, defaults=fired)


def _remaining_quota(rule: Rule, wanted: int) -> int:
    if rule.hourly_ceiling is None:
        return wanted
    recent = Send.objects.filter(rule_id=rule.id, created_at__gt=timezone.now() - timedelta(hours=1))
    return rule.hourly_ceiling - recent.exclude(status=HELD).exclude(status=State.SUPPRESSED).count()


def _in_cooldown(rule: Rule, key: str) -> bool:
    since = timezone.now() - timedelta(seconds=rule.cooldown_seconds)
    recent = Cooldown.objects.filter(rule=rule, key=key, last_fired_at__gt=since)
    # A message that never reached the recipient is no reason to spare them the next.
    lost = Send.objects.filter(
        id=OuterRef("message_id"), status__in=[State.SUPPRESSED, State.FAILED, State.CANCELLED]
    )
    return rule.cooldown_seconds > 0 and recent.exclude(Exists(lost)).exists()
