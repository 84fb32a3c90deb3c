"""Each server's line. Only a few sends to one server or recipient are in flight, so a slow one holds few
of the workers' threads.

A message that is due and finds no room gives up its deadline and waits in line. Whoever ends a send looks
at the line, and does so under `lock` before walking away, so nobody is left standing in it.
"""

from collections import Counter
from dataclasses import dataclass

from django.db import connection
from django.db.models import QuerySet
from django.utils import timezone

from engagement.conf import conf
from engagement.models import Message, State


def lock(server: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [f"bide line {server}"])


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

    def ready(self) -> QuerySet[Message]:
        """The messages that could be sent now, oldest first."""
        if self.is_full:
            return Message.objects.none()
        due = Message.objects.filter(server=self.server, state=State.SCHEDULED, due_at__lte=timezone.now())
        return due.exclude(address_hash__in=self.busy).order_by("due_at")

    def first(self) -> Message | None:
        return self.ready().select_for_update(no_key=True, skip_locked=True).first()
