"""The callers of outbox.sql."""

import json
from typing import Any

from django.db import DEFAULT_DB_ALIAS
from django.utils import timezone

from engagement import metrics
from engagement.conf import conf
from engagement.models import Message, State
from recovery.base import sql_functions
from recovery.claims.claim import Claim, Claims
from recovery.ids import new_id


def _limits() -> list[int]:
    return [conf().sends_per_server, conf().burst, conf().sends_per_recipient]


def wait_in_queue(key: str, token: str) -> bool:
    return bool(sql_functions.call("outbox_wait_in_queue", key, token, timezone.now(), *_limits())[0][0])


def settle_and_claim_next(
    sent: Message, claim: Claim, claims: Claims[Message]
) -> tuple[Message, Claim, bool] | None:
    """The next message with its claim, and whether the queue has room and work for another thread."""
    now, attempt_id = timezone.now(), new_id()
    expires = now + claim.lasts
    arguments = [
        *(claim.key, claim.attempt_id, json.dumps(sent.receipt)),
        " ".join(metrics.ENDED.closed([sent.channel, State.SENT])),
        *(now, attempt_id, expires, claims.expiry(expires).as_json(), *_limits()),
    ]
    for saved, has_room in sql_functions.call("outbox_settle_and_claim_next", *arguments):
        message = _message(json.loads(saved))
        return message, Claim(message.id, attempt_id, message.workspace_id, claim.lasts), has_room
    return None


def _message(row: dict[str, Any]) -> Message:
    """The row as a model. A raw queryset would take as long as sending the message."""
    values = {field.attname: field.to_python(row[field.attname]) for field in Message._meta.fields}
    return Message.from_db(DEFAULT_DB_ALIAS, list(values), list(values.values()))
