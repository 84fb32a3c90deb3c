"""Turning mail providers' bounce and complaint reports into suppressions."""

import re
from typing import Any

from engagement.addresses import hash_address
from engagement.channels.smtp import enhanced_status
from engagement.models import Message, Reason, Send
from engagement.suppressions import store
from engagement.suppressions.providers import Bounce, names_dead_address, read_report
from recovery.base.addresses import parse_address
from recovery.errors import Invalid
from recovery.models import DEFAULT_WORKSPACE

_SOFT_WORDS = re.compile(
    r"\b(spam|(black|block) ?list(ed)?|blocked|policy|reputation|(over ?)?quota|full|too (large|big))\b",
    re.IGNORECASE,
)


def is_soft_or_policy(server_text: str) -> bool:
    """Whether a bounce is temporary, or due to a full mailbox, the size, a policy or the sender."""
    status = enhanced_status(server_text)
    if status:
        return status.startswith(("4.", "5.7.")) or status in ("5.2.2", "5.2.3", "5.3.4", "5.1.7", "5.1.8")
    return bool(re.match(r"\s*(smtp;\s*)?(4\d\d|552)\b", server_text))


def judge_report(provider: str, event: Any) -> Reason | None:
    """The reason to suppress the recipient of an Anymail tracking event, if there is one."""
    found = read_report(provider, event)
    if not isinstance(found, Bounce):
        return found
    replies = [str(event.mta_response or ""), found.reply]
    if found.hard is False or any(map(is_soft_or_policy, replies)):
        return None
    if any(map(names_dead_address, replies)):
        return Reason.HARD_BOUNCE
    # Many servers give a bare 550 and their reason in words. Addresses and links in it are no evidence.
    words = re.sub(r"\S*[@/.]\w\S*", "", " ".join(replies)[:2000])
    return Reason.HARD_BOUNCE if found.hard and not _SOFT_WORDS.search(words) else None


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
