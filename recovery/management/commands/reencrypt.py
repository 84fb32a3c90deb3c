from collections import Counter
from typing import Any

from django.core.management.base import CommandError, CommandParser

from recovery.auth.key_rotation import reencrypt
from recovery.management.base import BideCommand
from recovery.observability.key_check import forget_other_keys


class Command(BideCommand):
    help = "Encrypt every stored secret with the first of BIDE_ENCRYPTION_KEYS, or else with SECRET_KEY."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--forget-lost-keys",
            action="store_true",
            help="let workers start although some secrets are under a key that is lost",
        )

    def handle(self, forget_lost_keys: bool, **_: Any) -> None:
        outcome = reencrypt()
        self.stdout.write(f"Values encrypted again: {outcome.rewritten}.")
        lost = outcome.unreadable + outcome.foreign
        if forget_lost_keys or not lost:
            forget_other_keys()
        if forget_lost_keys and lost:
            self.stdout.write(f"No key that is set reads {_places(lost)}. Workers will start without it.")
            return
        if outcome.unreadable:
            raise CommandError(
                f"No key that is set reads {_places(lost)}. "
                "Add the old key to BIDE_ENCRYPTION_KEYS, and run this again."
            )
        if outcome.foreign:
            self.stdout.write(
                f"No key that is set reads {_places(outcome.foreign)}. Unless your own code encrypted "
                "those, add the old key to BIDE_ENCRYPTION_KEYS, and run this again. If it did, run this "
                "with --forget-lost-keys before you drop the old key."
            )
        else:
            self.stdout.write("Every secret is under the first key. The others can be dropped.")


def _places(counts: Counter[str]) -> str:
    return ", ".join(f"{count} in {column}" for column, count in sorted(counts.items()))
