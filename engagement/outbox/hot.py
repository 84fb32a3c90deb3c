"""The callers of outbox.sql. Its functions are named and installed as recovery.statements explains."""

import json
import re
from functools import cache
from pathlib import Path

from django.db import connection
from django.utils import timezone

from engagement import metrics
from engagement.conf import conf
from engagement.models import Message, State
from recovery import statements
from recovery.claims import Claim
from recovery.deadlines.arming import Plan
from recovery.deadlines.kinds import Kind
from recovery.ids import new_id
from recovery.values import digest

# The line's index is in order already. A plan made while it was nearly empty must not sort a backlog.
_OPTIONS = (
    "LANGUAGE plpgsql SET lock_timeout = '5s' SET enable_seqscan = off "
    "SET enable_bitmapscan = off SET jit = off"
)


@cache
def _source() -> str:
    text = Path(__file__).with_name("outbox.sql").read_text().replace("LANGUAGE bounded", _OPTIONS)
    return re.sub(r"(?<!@)@(\w+)", lambda match: statements.full_name(match[1]), text)


@cache
def _name(name: str) -> str:
    return f"engagement_{name}_{digest(_source())[:8]}"


def install() -> None:
    with connection.cursor() as cursor:
        cursor.execute(re.sub(r"@@(\w+)", lambda match: _name(match[1]), _source()))


def _limits() -> list[int]:
    return [conf().sends_per_server, conf().sends_per_recipient]


def stand_in_line(key: str, token: str) -> bool:
    with connection.cursor() as cursor:
        cursor.execute(
            f"SELECT {_name('stand_in_line')}(%s, %s, %s, %s, %s)", [key, token, timezone.now(), *_limits()]
        )
        return bool(cursor.fetchone()[0])


def hand_over(sent: Message, claim: Claim, expiry: Kind) -> tuple[Message, Claim, bool] | None:
    """The next message with its claim, and whether the line has room and work for another thread."""
    now, attempt_id = timezone.now(), new_id()
    expires = now + claim.lasts
    arguments = [
        *(claim.key, claim.attempt_id, json.dumps(sent.receipt)),
        " ".join(metrics.ENDED.closed([sent.channel, State.SENT])),
        *(now, attempt_id, expires, Plan.of(expiry, expires, lazy=True).as_json(), *_limits()),
    ]
    call = f"SELECT (o_message).*, o_room FROM {_name('hand_over')}({', '.join(['%s'] * len(arguments))})"
    for message in Message.objects.raw(call, arguments):
        has_room = message.o_room  # type: ignore[attr-defined]
        return message, Claim(message.id, attempt_id, message.workspace_id, claim.lasts), has_room
    return None
