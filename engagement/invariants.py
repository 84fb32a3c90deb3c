"""Invariants of the outbox and of events, for `bide doctor`."""

from django.db.models import Exists, OuterRef, QuerySet

from engagement.models import Event, Message, State
from engagement.outbox.dispatch import CLAIMS, DEQUEUE, SEND
from engagement.rules.events import APPLY_RULES
from recovery.base.invariants import invariant
from recovery.deadlines.arm import has_deadline
from recovery.models import Deadline


@invariant(
    "A scheduled message has no deadline, and nothing is working through its server's queue.",
    f"Insert a deadline of the kind {SEND.name} on the queue io, keyed by its id.",
)
def _scheduled_without_deadline() -> QuerySet[Message]:
    return Message.objects.filter(
        ~has_deadline(SEND),
        ~Exists(Message.objects.filter(server=OuterRef("server"), state=State.SENDING)),
        ~Exists(Deadline.objects.filter(kind=DEQUEUE.name, key=OuterRef("server"))),
        state=State.SCHEDULED,
    )


@invariant(
    "A message is being sent under a claim that cannot expire.",
    f"Insert a deadline of the kind {CLAIMS.kind.name}, keyed by its id.",
)
def _claimed_without_expiry() -> QuerySet[Message]:
    return Message.objects.filter(~has_deadline(CLAIMS.kind), state=State.SENDING)


@invariant(
    "An event has no deadline to show it to the rules.",
    f"Insert a deadline of the kind {APPLY_RULES.name}, keyed by its id.",
)
def _event_without_deadline() -> QuerySet[Event]:
    return Event.objects.filter(~has_deadline(APPLY_RULES))
