"""Each server's line. Only a few sends to one server or recipient are in flight, so a slow one holds few
of the workers' threads.

A message that is due and finds no room gives up its deadline and waits in line. Whoever ends a send looks
at the line, and does so under `lock` before walking away, so nobody is left standing in it.
"""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import QuerySet
from django.utils import timezone

from engagement.conf import conf
from engagement.models import Message, State
from recovery.base.conf import MAX_SKEW_SECONDS
from recovery.base.transactions import lock_name

_SKEW = timedelta(seconds=2 * MAX_SKEW_SECONDS)


def lock(server: str) -> None:
    lock_name(f"bide line {server}")  # as in outbox.sql


@dataclass
class Line:
    server: str
    in_flight: list[str]  # the hash of each recipient

    @classmethod
    def of(cls, server: str) -> "Line":
        sending = Message.objects.filter(server=server, state=State.SENDING)
        return cls(server, list(sending.values_list("address_hash", flat=True)))

    @property
    def is_full(self) -> bool:
        return len(self.in_flight) >= conf().sends_per_server

    @property
    def busy(self) -> list[str]:
        return [who for who, sends in Counter(self.in_flight).items() if sends >= conf().sends_per_recipient]

    def has_room_for(self, message: Message) -> bool:
        return not self.is_full and message.address_hash not in self.busy

    def _ready(self, by: datetime) -> QuerySet[Message]:
        if self.is_full:
            return Message.objects.none()
        due = Message.objects.filter(server=self.server, state=State.SCHEDULED, due_at__lte=by)
        return due.exclude(address_hash__in=self.busy).order_by("due_at")

    def next_due(self) -> datetime | None:
        """It looks a little ahead, since a worker whose clock is fast may have put a message in line."""
        return self._ready(timezone.now() + _SKEW).values_list("due_at", flat=True).first()

    def first(self) -> Message | None:
        return self._ready(timezone.now()).select_for_update(no_key=True, skip_locked=True).first()
