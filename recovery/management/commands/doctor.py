from typing import Any

from django.core.management.base import CommandError

from recovery.base.invariants import INVARIANTS
from recovery.base.redis_client import cause_of, redis_client
from recovery.deadlines import queues
from recovery.management.base import BideCommand
from recovery.models import Deadline
from recovery.observability import health
from recovery.observability.key_check import missing_key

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
    """Conditions that delay work, but lose none."""
    notes = [f"The {queue.name} queue: {queue.trouble}" for queue in queues.health() if queue.trouble]
    if health.is_read_only():
        notes.append("The database is read-only. Nothing is lost, but nothing starts or fires.")
    try:
        redis_client().ping()
    except Exception as error:
        cause = cause_of(error)
        notes.append(f"Redis does not answer ({cause}). Nothing is lost, and nothing fires until it does.")
    if failing := Deadline.objects.filter(failures__gt=0).count():
        notes.append(f"{failing:,} deadlines have failed to fire and are being retried. See the admin.")
    return notes
