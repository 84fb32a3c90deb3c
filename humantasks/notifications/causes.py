"""Why the people whom a task waits for have not heard of it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from django.contrib.auth import get_user_model
from django.utils import timezone

from engagement import mailbox
from engagement.addresses import mask_address
from engagement.channels import channels
from engagement.models import Message, State
from engagement.outbox.operations import messages_about
from engagement.suppressions import store
from humantasks.models import Task
from recovery.models import Queue
from recovery.runs.extension import Cause, Link, Reader, queue_trouble, quoted

_ADDRESS = re.compile(r"""(?:"[^"]*"|[^\s<>()\[\]'",;:@*]+)@[\w.-]*\w""")
_MOST_MESSAGES = 5000
_MOST_LOOKED_UP = 10
_TELL_THEM = "or tell them another way."


def notice_causes(awaited: Mapping[Task, Sequence[str]], reader: Reader) -> Iterator[Cause]:
    """`awaited` has the address, or "", of each person who could still answer."""
    tasks = {str(task.id): task for task in awaited if awaited[task]}
    addresses = {str(task.id): set(found) for task, found in awaited.items()}
    rows = messages_about(*tasks).defer("stored").order_by("-id")[:_MOST_MESSAGES]
    latest: dict[tuple[str, str, str], Message] = {}
    for message in rows:
        if message.channel != "email" or message.recipient.lower() in addresses[str(message.about)]:
            latest.setdefault((str(message.about), message.channel, message.recipient), message)
    told, troubled = {about for about, _, _ in latest}, set[tuple[str, str]]()
    for (about, channel, recipient), message in latest.items():
        task = tasks[about]
        if message.receipt == mailbox.RECEIPT:
            sentence = "No mail server is set, so its mail was kept in the mailbox and reached nobody."
            yield Cause(
                "no_mail_server",
                sentence,
                f"Set `EMAIL_URL`, {_TELL_THEM}",
                Link("The message", message),
                task.wait_id,
            )
        elif _has_failed(message):
            if (channel, recipient) not in troubled and len(troubled) < _MOST_LOOKED_UP:
                troubled.add((channel, recipient))
                yield _undelivered(message, task)
        elif message.state == State.SCHEDULED and message.due_at <= timezone.now():
            for cause in queue_trouble(Queue.IO, reader, task.wait_id):
                yield replace(cause, sentence=f"Its assignees have not been told yet. {cause.sentence}")
    for about, task in tasks.items():
        if about not in told and not any(awaited[task]):
            sentence = f"Nobody was mailed about “{task.title[:80]}”: its assignees have no e-mail address."
            way_out = "It is in their inbox. Tell them so, and give their accounts an address."
            yield Cause(
                "no_address", sentence, way_out, Link("Users", get_user_model(), needs="change"), task.wait_id
            )


def masked(error: str) -> str:
    """A server's refusal often quotes the address."""
    return _ADDRESS.sub(lambda found: mask_address(found[0]), error)


def _has_failed(message: Message) -> bool:
    retrying = message.state in (State.SCHEDULED, State.SENDING) and bool(message.last_error)
    return retrying or message.state in (State.FAILED, State.SUPPRESSED, State.UNKNOWN)


def _undelivered(message: Message, task: Task) -> Cause:
    channel, link = channels().get(message.channel), Link("The message", message)
    noun = (
        "mail" if message.channel == "email" else f"{channel.label if channel else message.channel} message"
    )
    what = f"The {noun} to {channel.mask(message.recipient)}" if channel else f"The {noun}"
    error = quoted(masked(message.stop_reason or message.last_error))
    if message.state == State.SUPPRESSED:
        way_out = f"The suppression has been lifted since, so an admin can send it now, {_TELL_THEM}"
        others: tuple[Link, ...] = ()
        if suppression := store.for_message(message):
            link, others = Link("The suppression", suppression), (link,)
            way_out = f"An admin can lift the suppression and send it again, {_TELL_THEM}"
        return Cause(
            "mail_suppressed",
            f"{what} was not sent. {error}",
            way_out,
            link,
            task.wait_id,
            other_links=others,
        )
    outcomes = {State.FAILED.value: "could not be delivered", State.UNKNOWN.value: "may not have arrived"}
    outcome = outcomes.get(message.state, "has not been delivered, and is being tried again")
    way_out = f"An admin can mend that and send it again, {_TELL_THEM}"
    return Cause("not_delivered", f"{what} {outcome}. {error}", way_out, link, task.wait_id)
