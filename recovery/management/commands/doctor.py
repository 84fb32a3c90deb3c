from typing import Any

from django.core.management.base import CommandError

from recovery import health
from recovery.deadlines import broker, queues
from recovery.invariants import INVARIANTS
from recovery.key_check import missing_key
from recovery.management.base import BideCommand
from recovery.models import Deadline

_EXAMPLES = 5


class Command(BideCommand):
    help = "Check that the stored rows agree with each other, and exit 1 if they do not. It changes nothing."

    def handle(self, **_: Any) -> str:
        if not health.is_migrated():
            raise CommandError(health.BEHIND)
        for note in _notes():
            self.stdout.write(f"note: {note}")
        if problem := missing_key():
            raise CommandError(problem)
        broken = 0
        for rule in INVARIANTS:
            if count := rule.rows().count():
                broken += 1
                examples = ", ".join(map(str, rule.rows().values_list("pk", flat=True)[:_EXAMPLES]))
                self.stdout.write(f"BROKEN: {rule.breach} ({count:,}): {examples}\n  {rule.remedy}")
        if broken:
            raise CommandError(f"{broken} of {len(INVARIANTS)} invariants are broken.")
        return f"All {len(INVARIANTS)} invariants hold."


def _notes() -> list[str]:
    """What holds work up without losing any."""
    notes = [f"The {queue.name} queue: {queue.trouble}" for queue in queues.health() if queue.trouble]
    if not broker.attempt(broker.client().ping, insist=True):
        notes.append("Redis does not answer. Nothing is lost, and nothing fires until it does.")
    if failing := Deadline.objects.filter(failures__gt=0).count():
        notes.append(f"{failing:,} deadlines have failed to fire and are being retried. See the admin.")
    return notes
