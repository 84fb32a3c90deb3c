"""Turning mail providers' bounce and complaint reports into suppressions."""

import re
from collections.abc import Callable
from typing import Any

from engagement.addresses import hash_address
from engagement.channels.smtp import DEAD_ADDRESS, enhanced_status
from engagement.models import Message, Reason, Send
from engagement.suppressions import store
from recovery.base.addresses import parse_address
from recovery.errors import Invalid
from recovery.models import DEFAULT_WORKSPACE

# Anymail calls soft bounces "bounced" too, so each provider's own report is asked.
_IS_HARD_BOUNCE: dict[str, Callable[[Any], bool]] = {
    "Amazon SES": lambda raw: raw.get("bounce", {}).get("bounceType") == "Permanent",
    "Brevo": lambda raw: raw.get("event") in ("hard_bounce", "invalid_email"),
    "MailerSend": lambda raw: raw.get("type") == "activity.hard_bounced",
    "Mailgun": lambda raw: raw.get("event-data", {}).get("reason") in ("bounce", "suppress-bounce"),
    "Mailjet": lambda raw: bool(raw.get("hard_bounce")),
    "Mandrill": lambda raw: raw.get("event") == "hard_bounce",
    "Postmark": lambda raw: "HardBounce" in (raw.get("Type"), raw.get("SuppressionReason")),
    "Resend": lambda raw: raw.get("data", {}).get("bounce", {}).get("type") == "Permanent",
    "SendGrid": lambda raw: raw.get("type", "bounce") == "bounce",
}


def is_soft_or_policy(server_text: str) -> bool:
    """Whether a bounce is temporary, or due to a full mailbox, the size, a policy or the sender."""
    status = enhanced_status(server_text)
    if status:
        return status.startswith(("4.", "5.7.")) or status in ("5.2.2", "5.2.3", "5.3.4", "5.1.7", "5.1.8")
    return bool(re.match(r"\s*(smtp;\s*)?(4\d\d|552)\b", server_text))


def judge_report(provider: str, event: Any) -> Reason | None:
    """The reason to suppress the recipient of an Anymail tracking event, if there is one."""
    if event.event_type == "complained":
        return Reason.COMPLAINT
    if event.event_type == "unsubscribed":
        return Reason.UNSUBSCRIBE
    raw = event.esp_event
    said = " ".join(str(part) for part in (event.mta_response, raw.get("status"), raw.get("Details")) if part)
    if event.event_type != "bounced" or is_soft_or_policy(said):
        return None
    hard = (
        _IS_HARD_BOUNCE[provider](raw)
        if provider in _IS_HARD_BOUNCE
        else enhanced_status(said) in DEAD_ADDRESS
    )
    return Reason.HARD_BOUNCE if hard else None


def apply_report(provider: str, event: Any) -> None:
    reason = judge_report(provider, event)
    if reason is None:
        return
    try:
        address = parse_address(event.recipient)
    except Invalid:
        return  # Bide could not have mailed it
    for workspace in _senders(address, str(event.message_id)):
        store.suppress(workspace, address, reason, provider)


def _senders(address: str, provider_id: str) -> set[str]:
    """The workspace that sent the message, else each that has mailed the address, else the default."""
    sends = Send.objects.filter(address_hash=hash_address(address))
    exact = Message.objects.filter(id__in=sends.values("id"), receipt__id=provider_id)
    return (
        set(exact.values_list("workspace", flat=True))
        or set(sends.values_list("workspace", flat=True).distinct())
        or {DEFAULT_WORKSPACE}
    )
