"""What each mail provider's report means.

Anymail's event types are not enough: its `bounced` includes soft bounces, and leaves out some hard ones.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from engagement.channels.smtp import DEAD_ADDRESS, enhanced_status
from engagement.models import Reason


@dataclass(frozen=True)
class Bounce:
    hard: bool | None  # as the provider sees it. With None, only the mail server's reply can tell.
    reply: str = ""  # what the report has of that reply, besides Anymail's `mta_response`


Reading = Bounce | Reason | None

_POSTALS_OWN_FAILURE = re.compile(r"maximum number|spam|raw message|no longer exists|RCPT TO$", re.IGNORECASE)
_FAILURE_NOTICE = re.compile(r"undeliver|returned|deliver.*(fail|error)|failure notice", re.IGNORECASE)
_NOT_FINAL = re.compile(r"delay|warning|auto|out of office|^re:", re.IGNORECASE)


def names_dead_address(reply: str) -> bool:
    return enhanced_status(reply) in DEAD_ADDRESS


def _at(raw: Any, *path: str) -> Any:
    for key in path:
        raw = raw.get(key) if isinstance(raw, dict) else None
    return raw


def _text(*parts: Any) -> str:
    return " ".join(_text(*part) if isinstance(part, list) else str(part) for part in parts if part)


def _usual(event: Any, hard: bool | None = None, *reply: Any) -> Reading:
    if event.event_type == "bounced":
        return Bounce(hard, _text(*reply))
    return {"complained": Reason.COMPLAINT, "unsubscribed": Reason.UNSUBSCRIBE}.get(event.event_type)


def _amazon_ses(event: Any, raw: Any) -> Reading:
    if _at(raw, "subscription", "newTopicPreferences", "unsubscribeAll"):
        return Reason.UNSUBSCRIBE
    if _at(raw, "complaint", "complaintFeedbackType") in ("not-spam", "auth-failure"):
        return None
    return _usual(event, _at(raw, "bounce", "bounceType") == "Permanent")


def _brevo(event: Any, raw: Any) -> Reading:
    if raw.get("event") == "unsubscribed":  # Anymail knows only "unsubscribe"
        return Reason.UNSUBSCRIBE
    return _usual(event, raw.get("event") in ("hard_bounce", "invalid_email"))


def _mailersend(event: Any, raw: Any) -> Reading:
    return _usual(event, raw.get("type") == "activity.hard_bounced", event.description)


def _mailgun(event: Any, raw: Any) -> Reading:
    if data := raw.get("event-data"):
        status = data.get("delivery-status") or {}
        hard = {"bounce": True, "suppress-bounce": True, "hardfail": True, "generic": None}
        said = status.get("bounce-type") != "soft" and hard.get(data.get("reason"), False)
        return _usual(event, said, status.get("code"), status.get("enhanced-code"))
    code = str(raw.get("code"))  # the legacy format, which is a form
    if raw.get("event") == "dropped":
        listed = {"605": Reason.HARD_BOUNCE, "606": Reason.UNSUBSCRIBE, "607": Reason.COMPLAINT}
        hardfail = raw.get("reason") == "hardfail" and code.startswith("5")
        return listed.get(code) or Bounce(hardfail, _text(code, event.description))
    return _usual(event, True, code)


def _mailjet(event: Any, raw: Any) -> Reading:
    hard = bool(raw.get("hard_bounce")) and event.reject_reason not in ("blocked", "spam")
    return _usual(event, hard, raw.get("comment"), raw.get("error"))


def _postal(event: Any, raw: Any) -> Reading:
    if _at(raw, "payload", "status") == "HardFail":
        own = _POSTALS_OWN_FAILURE.search(re.sub(r"\S*[@.]\w\S*", "", (event.description or "")[:2000]))
        return Bounce(None if own else True)
    # Postal calls whatever comes back to the return path a bounce, and passes on only its subject.
    subject = str(_at(raw, "payload", "bounce", "subject") or "")
    subject = subject.removesuffix(str(_at(raw, "payload", "original_message", "subject")))
    return _usual(event, bool(_FAILURE_NOTICE.search(subject)) and not _NOT_FINAL.search(subject), subject)


def _postmark(event: Any, raw: Any) -> Reading:
    if raw.get("Type") == "SpamNotification":  # a filter's verdict, and no person's complaint
        return None
    if raw.get("Type") == "BadEmailAddress":
        return Bounce(True)
    return _usual(event, "HardBounce" in (raw.get("Type"), raw.get("SuppressionReason")))


def _resend(event: Any, raw: Any) -> Reading:
    bounce = _at(raw, "data", "bounce") or {}
    # Older reports have only a sentence, and the oldest, which were sent for hard bounces alone, nothing.
    worded = not bounce or "hard bounce" in (event.description or "")
    hard = bounce["type"] == "Permanent" if "type" in bounce else worded
    return _usual(event, hard, bounce.get("diagnosticCode"))


def _sendgrid(event: Any, raw: Any) -> Reading:
    return _usual(event, raw.get("type", "bounce") == "bounce", raw.get("status"))


def _sparkpost(event: Any, raw: Any) -> Reading:
    kind = str(_at(raw, "msys", "message_event", "bounce_class") or 1)
    return _usual(event, {"10": True, "30": True, "1": None}.get(kind, False))


def _unisender_go(event: Any, raw: Any) -> Reading:
    # Its "hard_bounced" is any final failure, a full mailbox included.
    status = str(_at(raw, "delivery_info", "delivery_status") or "").removeprefix("err_")
    if status == "unsubscribed":
        return Reason.UNSUBSCRIBE
    dead = ("", "user_unknown", "user_inactive", "mailbox_discarded", "domain_inactive", "unreachable")
    return _usual(event, True if status in dead else None)


_READERS: dict[str, Callable[[Any, Any], Reading]] = {
    "Amazon SES": _amazon_ses,
    "Brevo": _brevo,
    "MailerSend": _mailersend,
    "Mailgun": _mailgun,
    "Mailjet": _mailjet,
    "Mailtrap": lambda event, raw: _usual(event, True, raw.get("response_code"), raw.get("bounce_category")),
    "Mandrill": lambda event, raw: _usual(event, raw.get("event") == "hard_bounce"),
    "Postal": _postal,
    "Postmark": _postmark,
    "Resend": _resend,
    "SendGrid": _sendgrid,
    "SendinBlue": _brevo,
    "SparkPost": _sparkpost,
    "Unisender Go": _unisender_go,
}


def read_report(provider: str, event: Any) -> Reading:
    return _READERS[provider](event, event.esp_event) if provider in _READERS else _usual(event)
