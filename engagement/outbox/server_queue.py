"""Each server's queue. Few sends to one server or recipient are in flight, so a slow one holds up no other.

A message that is due and finds no room gives up its deadline and waits in the queue. Whoever ends a send
looks at the queue under its lock, so no message is left behind.
"""

from datetime import datetime, timedelta

from django.db.models import QuerySet
from django.utils import timezone

from engagement.conf import conf
from engagement.models import Message, State
from recovery.base import sql_functions
from recovery.base.conf import MAX_SKEW_SECONDS
from recovery.claims.limiter import Limiter

_SKEW = timedelta(seconds=2 * MAX_SKEW_SECONDS)


class ServerQueue:
    """One server's scheduled messages. Creating an instance locks the queue until the transaction ends."""

    def __init__(self, server: str) -> None:
        [(limit,)] = sql_functions.call("outbox_enter_queue", server, conf().sends_per_server, conf().burst)
        self.server, self._messages = server, Message.objects.filter(server=server)
        sending = self._messages.filter(state=State.SENDING)
        self.limiter = Limiter(sending, limit, address_hash=conf().sends_per_recipient)

    def _ready(self, by: datetime) -> QuerySet[Message]:
        due = self._messages.filter(state=State.SCHEDULED, due_at__lte=by)
        return self.limiter.with_room(due).order_by("due_at")

    def next_due(self) -> datetime | None:
        """The due time of the queue's first message, or None if none is ready.

        A message that is due within `_SKEW` counts, since a worker whose clock is ahead may have queued it.
        """
        return self._ready(timezone.now() + _SKEW).values_list("due_at", flat=True).first()

    def first(self) -> Message | None:
        return self._ready(timezone.now()).select_for_update(no_key=True, skip_locked=True).first()
