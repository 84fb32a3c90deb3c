"""Metrics of the outbox and of pruning."""

from datetime import timedelta

from django.db.models import Count, Q
from django.utils import timezone

from engagement.models import UNSENT, Hold, Message, State
from recovery.base.metrics import Counter, Gauge, Readings

_CHANNELS = ["email", "webhook", "slack", "teams"]
_LATE = {"under_1m": (0, 1), "under_1h": (1, 60), "over_1h": (60, 60 * 24 * 36_500)}  # minutes

QUEUED = Counter("bide_outbox_queued", "Messages put in the outbox.", channel=_CHANNELS)
ENDED = Counter(
    "bide_outbox_ended",
    "Messages that reached an end.",
    channel=_CHANNELS,
    state=[state for state in State if state not in UNSENT],
)
RETRIED = Counter("bide_outbox_retried", "Attempts that failed and will be repeated.", channel=_CHANNELS)
EXHAUSTED = Counter("bide_outbox_retry_exhausted", "Messages that used up their attempts.", channel=_CHANNELS)
HELD_BACK = Counter("bide_sends_held", "Messages held back before the outbox.", reason=Hold.values)
PRUNE_FAILURES = Counter("bide_prune_failures", "Passes of the prune over one table that failed.")


def _due() -> Readings:
    now, minute = timezone.now(), timedelta(minutes=1)
    buckets = {
        name: Count("id", filter=Q(due_at__lte=now - least * minute, due_at__gt=now - most * minute))
        for name, (least, most) in _LATE.items()
    }
    counts = Message.objects.filter(state=State.SCHEDULED).aggregate(**buckets)
    return {(name,): count for name, count in counts.items()}


Gauge("bide_outbox_due", "Messages that are due and not yet claimed, by how long.", _due, age=_LATE)
