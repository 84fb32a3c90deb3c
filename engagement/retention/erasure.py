"""A run's messages are erased with it."""

from typing import Any

from django.db.models import QuerySet
from django.dispatch import receiver

from engagement.models import UNSENT, Message, Send
from recovery.models import Run
from recovery.runs.extension import erase_rows, erasing, not_yet


@receiver(erasing)
def _erase_messages(runs: QuerySet[Run], **_: Any) -> None:
    messages = Message.objects.filter(run_id__in=runs.values("id"))
    states = dict(messages.order_by("id").select_for_update().values_list("id", "state"))  # against a resend
    for id, state in states.items():
        if state in UNSENT:
            raise not_yet(f"its message {id} is {state}. Let it be sent, or cancel it in the outbox.")
    erase_rows(Message.objects.filter(id__in=states))
    Send.objects.filter(id__in=states).delete()
