"""`bide.notify` and `bide.emit`. Both also work outside a flow, in the caller's transaction."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar
from uuid import UUID

from engagement.models import Hold
from engagement.outbox.enqueue import hold, queue
from engagement.outbox.recipients import MOST_RECIPIENTS, Recipient, resolve
from engagement.rules import events
from recovery.base.durations import Duration, parse_moment
from recovery.base.transactions import transition
from recovery.errors import Invalid
from recovery.models import Workspace
from recovery.runs.extension import (
    CURRENT_CALL,
    CURRENT_RUN,
    attempt_memo,
    awaitable,
    current_workspace,
    idempotency_key,
    in_flow,
    record_once,
    run_id,
)
from recovery.values import JSON, Codec, canonical, checked_text, digest

T = TypeVar("T")
_IDS = Codec(list[UUID])


@awaitable
def notify(
    to: str | Sequence[str],
    subject: str,
    body: str = "",
    *,
    html: str = "",
    delay: Duration | datetime | None = None,
    key: str | None = None,
    confidential: bool = False,
    workspace: str | None = None,
    name: str = "notify",
) -> list[UUID]:
    """Queue a message for each recipient, and return their ids. They are sent after the commit.

    `to` is an e-mail address, `user:NAME`, `group:NAME`, `slack:#channel` or `webhook:NAME`, or a list of
    them. The same `key` sends nothing new to a recipient who has had it.
    """
    names = list(to) if isinstance(to, list | tuple) else [to]
    if not 0 < len(names) <= MOST_RECIPIENTS:
        raise Invalid("to", f"name between 1 and {MOST_RECIPIENTS:,} recipients")
    target_workspace, key = current_workspace(workspace), _key(key, [subject, body, html], delay)

    def write() -> list[UUID]:
        at = None if delay is None else parse_moment(delay, "delay")
        everyone: dict[str, Recipient] = {}
        for text in names:
            found = resolve(text, target_workspace)  # type: ignore[arg-type]
            if not found:
                hold(
                    target_workspace,
                    "email",
                    str(text),
                    Hold.RECIPIENT,
                    "Nobody there has an e-mail address.",
                )
            everyone |= {recipient.identity: recipient for recipient in found}
        return [
            queue(
                recipient.channel,
                recipient.address,
                subject,
                body,
                html=html,
                workspace=target_workspace,
                run_id=run_id() if CURRENT_RUN.get() else None,
                key=key and digest(f"{key}\n{identity}"),
                at=at,
                confidential=confidential,
            ).id
            for identity, recipient in everyone.items()
        ]

    # The body is left out of the call's identity, so that a deploy may reword it under parked runs.
    return _write(name, [names, subject], ["to", "subject"], target_workspace, write, _IDS)


@awaitable
def emit(
    event: str,
    data: Mapping[str, Any] | None = None,
    *,
    subject: str = "",
    key: str | None = None,
    workspace: str | None = None,
) -> None:
    """Tell the rules that something happened. They act after the commit.

    `subject` is what it is about, such as an order's number, for the rules' cooldowns. The same `key` fires
    the rules only once.
    """
    event, target_workspace = events.checked_name(event), current_workspace(workspace)
    key = _key(key, [data, subject])

    def write() -> int:
        return events.record(event, data, workspace=target_workspace, subject=subject, key=key)

    _write(f"emit {event}"[:255], subject, ["subject"], target_workspace, write, JSON)


def _key(given: str | None, content: Any, delay: Any = None) -> str | None:
    """The idempotency key. Inside a step, which may run twice, it defaults to a digest of the call."""
    if given is not None:
        return checked_text(given, "key")
    if not CURRENT_CALL.get():
        return None
    key = digest(idempotency_key() + canonical(content, "body"))
    # A retry may work out other times, so the same content's delays are told apart by their order.
    delays = attempt_memo().setdefault(key, [])
    if delay not in delays:
        delays.append(delay)
    return f"{key} {number}" if (number := delays.index(delay)) else key


def _write(
    name: str, arguments: Any, parameters: list[str], workspace: str, write: Callable[[], T], codec: Codec
) -> T:
    def checked() -> T:
        if not Workspace.objects.filter(name=checked_text(workspace, "workspace")).exists():
            raise Invalid("workspace", "there is no workspace with this name")
        return write()

    result: T = (
        record_once("step", name, arguments, lambda _: checked(), codec, parameters)
        if in_flow()
        else transition(checked)()
    )
    return result
