from collections import Counter
from typing import Any

from django.core.management.base import CommandError

from recovery.management.base import BideCommand
from recovery.rotation import reencrypt


class Command(BideCommand):
    help = "Encrypt every stored secret with the first of BIDE_ENCRYPTION_KEYS, or else with SECRET_KEY."

    def handle(self, **_: Any) -> None:
        outcome = reencrypt()
        self.stdout.write(f"Values encrypted again: {outcome.rewritten}.")
        if outcome.unreadable:
            raise CommandError(
                f"No key that is set reads {_places(outcome.unreadable + outcome.foreign)}. "
                "Add the old key to BIDE_ENCRYPTION_KEYS, and run this again."
            )
        if outcome.foreign:
            self.stdout.write(
                f"No key that is set reads {_places(outcome.foreign)}. Unless your own code encrypted "
                "those, add the old key to BIDE_ENCRYPTION_KEYS, and run this again."
            )
        else:
            self.stdout.write("Every secret is under the first key. The others can be dropped.")


def _places(counts: Counter[str]) -> str:
    return ", ".join(f"{count} in {column}" for column, count in sorted(counts.items()))
