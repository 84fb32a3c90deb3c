"""Sending: claim a message, make the attempt outside any transaction, and settle it."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from uuid import UUID

import structlog
from django.db import DatabaseError
from django.utils import timezone

from engagement import metrics
from engagement.channels import NotSent, Refused, Result, Sent, Unknown, channels
from engagement.conf import conf
from engagement.models import UNSENT, Message, Reason, State
from engagement.outbox import queries
from engagement.outbox.lifecycle import end, end_suppressed, save
from engagement.outbox.server_queue import ServerQueue
from engagement.suppressions import store
from recovery.base.conf import conf as core
from recovery.base.shared_connections import release_connection
from recovery.base.shutdown import draining
from recovery.base.transactions import persistently, transition
from recovery.claims.claim import Claim, Claims
from recovery.claims.recovery_actions import ACTION_KINDS, add_evidence
from recovery.deadlines.arm import arm, disarm
from recovery.deadlines.bulkheads import Bulkhead, assign
from recovery.deadlines.registry import FollowUp, deadline
from recovery.encryption import WrongKey
from recovery.errors import redact, storable
from recovery.models import Queue

log = structlog.get_logger(__name__)

UNKNOWN_SEND = "unknown_send"  # the kind of its recovery action
# How long a thread may go on sending to one server before it lets other work in.
BATCH_SECONDS = 1.0


@dataclass(frozen=True)
class Attempt:
    message: Message
    claim: Claim
    checked: bool = True  # for reasons not to send it


@deadline("outbox.send", Queue.IO, fast_path=queries.wait_in_queue)
def SEND(key: str) -> FollowUp | None:
    message = CLAIMS.lock(key)
    if message is None or message.state != State.SCHEDULED:
        return None
    if message.due_at > timezone.now() + timedelta(milliseconds=1):
        arm(SEND, key, message.due_at, workspace=message.workspace_id)
        return None
    queue = ServerQueue(message.server)
    if not queue.limiter.has_room_for(message):
        return None
    attempt = _claim(message)
    if attempt is None:
        _arm_dequeue(queue)  # somebody may have passed over this locked row, and left the queue to it
    return partial(_send_batch, attempt) if attempt else None


@deadline("outbox.line", Queue.IO)
def DEQUEUE(server: str) -> FollowUp | None:
    queue = ServerQueue(server)
    attempt = _claim_next(queue) if queue.next_due() else None
    return partial(_send_batch, attempt) if attempt else None


def _channel_of(key: str) -> str:
    return Message.objects.filter(id=key).values_list("channel", flat=True).first() or ""


# Each channel has a reserve, so no number of stalled webhooks stops mail. A server's name begins with it.
_BULKHEAD = Bulkhead(lambda: conf().sends_per_worker, pool="sends")
assign(SEND, _BULKHEAD, reserve_of=_channel_of)
assign(DEQUEUE, _BULKHEAD, reserve_of=lambda server: server.partition(" ")[0])


def _arm_dequeue(queue: ServerQueue, pause: timedelta = timedelta(0)) -> None:
    if due := queue.next_due():
        at = max(due, timezone.now() + pause)
        arm(DEQUEUE, queue.server, at if at > timezone.now() else None)


def _claim_next(queue: ServerQueue) -> Attempt | None:
    message = queue.first()
    attempt = _claim(message) if message else None
    if attempt:
        queue.limiter.add(attempt.message)
        disarm(SEND, attempt.message.id)
    # With none to take, one may be held by a transaction that will roll back, so look again shortly.
    _arm_dequeue(queue, timedelta(seconds=0 if message else 1))
    return attempt


def _instead_of_sending(message: Message) -> Callable[[], object] | None:
    """What to do with a message, if there is now a reason not to send it."""
    earlier = message.follows
    if earlier and earlier.state in UNSENT:
        return partial(schedule, message, max(earlier.due_at, timezone.now()) + timedelta(seconds=1))
    if message.follows_id and not (earlier and earlier.state == State.SENT and earlier.receipt):
        why = "The message that it follows was not sent, or is no longer kept."
        return partial(end, message, State.CANCELLED, why)
    if found := store.for_message(message):
        return partial(end_suppressed, message, found)
    return None


def _claim(message: Message) -> Attempt | None:
    if instead := _instead_of_sending(message):
        instead()
        return None
    message.state = State.SENDING
    claim = CLAIMS.take(message, core().lease)
    save(message)
    return Attempt(message, claim)


@transition
def _give_back(attempt: Attempt) -> Attempt | None:
    """Undo the claim on a message that must not be sent, and go on with the queue, which it now heads."""
    if message := CLAIMS.settle(attempt.claim):
        message.state, message.attempts = State.SCHEDULED, message.attempts - 1
        if message.withdrawn:
            end(message, State.CANCELLED, "It was cancelled just before an attempt.")
        else:
            save(message)
    return _claim_next(ServerQueue(attempt.message.server))


def schedule(message: Message, at: datetime) -> None:
    message.state, message.due_at = State.SCHEDULED, at
    save(message)
    arm(SEND, message.id, at, workspace=message.workspace_id)


def _send_batch(attempt: Attempt | None) -> None:
    channel = channels().get(attempt.message.channel) if attempt else None
    over_at = time.monotonic() + BATCH_SECONDS
    try:
        while attempt:
            with CLAIMS.renewed(attempt.claim):
                if not attempt.checked and persistently(partial(_instead_of_sending, attempt.message)):
                    attempt = persistently(partial(_give_back, attempt))
                    continue
                result = _send(attempt.message)
                go_on = time.monotonic() < over_at and not draining()
                attempt = persistently(partial(_finish, attempt, result, go_on))
    finally:
        if channel:
            channel.close_connection()


def _send(message: Message) -> Result:
    if message.channel not in channels():
        return NotSent(f"This worker has no channel named {message.channel}.")
    try:
        message.content  # noqa: B018  decrypted first, so that a missing key is no unknown outcome
        release_connection()
        return channels()[message.channel].send(message)
    except WrongKey as error:
        return NotSent(str(error))
    except Exception as error:
        log.error("a channel failed", channel=message.channel, message=str(message.id), exc_info=error)
        return Unknown(f"The channel raised {redact(error)}.")


def _finish(attempt: Attempt, result: Result, go_on: bool) -> Attempt | None:
    if go_on and isinstance(result, Sent):
        attempt.message.receipt = result.receipt
        if following := queries.settle_and_claim_next(attempt.message, attempt.claim, CLAIMS):
            message, claim, has_room = following
            if has_room:
                with suppress(DatabaseError):  # only for speed, and the claim just taken must be used
                    arm(DEQUEUE, message.server)
            return Attempt(message, claim, checked=False)
    return _settle(attempt, result, go_on)


@transition
def _settle(attempt: Attempt, result: Result, go_on: bool) -> Attempt | None:
    """Save the result, and in the same commit claim the next message of its queue."""
    message = CLAIMS.settle(attempt.claim)
    if message is None:
        _keep_as_evidence(attempt, result)
        return None
    _conclude(message, result)
    queue = ServerQueue(message.server)
    if go_on and queue.next_due():
        return _claim_next(queue)
    _arm_dequeue(queue)
    return None


def _keep_as_evidence(attempt: Attempt, result: Result) -> None:
    if Message.objects.filter(id=attempt.message.id).exists():
        said = {"attempt": attempt.message.attempts, "outcome": type(result).__name__, **vars(result)}
        add_evidence(attempt.message.id, "late_result", said, workspace=attempt.claim.workspace)


def _conclude(message: Message, result: Result) -> None:
    if isinstance(result, Sent):
        message.receipt = result.receipt
        end(message, State.SENT)
        return
    message.last_error = storable(result.reason)
    if isinstance(result, Refused):
        if result.hard_bounce:
            store.suppress(message.workspace_id, message.recipient, Reason.HARD_BOUNCE, "SMTP reply")
        end(message, State.FAILED, result.reason, Reason.HARD_BOUNCE if result.hard_bounce else "refused")
    elif isinstance(result, Unknown) and not _can_repeat(message):
        end(message, State.UNKNOWN, result.reason)
        ACTION_KINDS[UNKNOWN_SEND].open(
            message.id,
            f"The {message.channel} message {message.id} may or may not have arrived. {result.reason}",
            workspace=message.workspace_id,
        )
    elif message.withdrawn:
        end(message, State.CANCELLED, "It was cancelled during an attempt that then failed.")
    else:
        _try_again(message, result)


def _can_repeat(message: Message) -> bool:
    channel = channels().get(message.channel)
    return message.repeat_unknown or bool(channel and channel.can_repeat(message))


def _try_again(message: Message, result: NotSent | Unknown) -> None:
    wait = result.retry_after if isinstance(result, NotSent) else timedelta(0)
    if at := conf().retry.after_failure(message, result.reason, wait):
        schedule(message, at)
        metrics.RETRIED.add(message.channel)
    else:
        end(message, State.FAILED, message.stop_reason, "exhausted")
        metrics.EXHAUSTED.add(message.channel)


def _lapsed(message: Message, attempt_id: UUID) -> None:
    # Through the same budget as any failure, or a message that kills its worker would cycle for ever.
    _conclude(message, Unknown("Its worker stopped during the attempt."))
    _arm_dequeue(ServerQueue(message.server))


CLAIMS: Claims[Message] = Claims(Message, "outbox.claim", _lapsed)
