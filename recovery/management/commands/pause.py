from typing import Any

from django.core.management.base import CommandParser

from recovery.base.queue_names import DECLARED
from recovery.deadlines import queues
from recovery.errors import Invalid
from recovery.management.base import BideCommand


class Command(BideCommand):
    help = "Pause dispatch. Work in hand finishes, and what comes due is kept until `resume`."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--queue", action="append", help="all, unless named")

    def chosen(self, given: list[str] | None) -> list[str]:
        known = list(dict.fromkeys([*queues.names(), *sorted(DECLARED)]))
        if set(given or ()) - set(known):
            raise Invalid("queue", f"choose from {', '.join(known)}")
        return given or known

    def handle(self, queue: list[str] | None, **_: Any) -> str:
        queues.pause(chosen := self.chosen(queue))
        return f"Paused {', '.join(chosen)}."
