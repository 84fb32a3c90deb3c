from typing import Any

from django.core.management.base import CommandParser

from recovery.base.queue_names import DECLARED
from recovery.deadlines import queues
from recovery.errors import Invalid
from recovery.management.base import BideCommand
from recovery.models import Pause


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
        chosen, before = self.chosen(queue), paused()
        queues.pause(chosen)
        changed = [name for name in chosen if name not in before]
        already = [name for name in chosen if name in before]
        return report({"Paused": changed, "Already paused:": already})


def paused() -> list[str]:
    return list(Pause.objects.order_by("queue").values_list("queue", flat=True))


def report(named: dict[str, list[str]]) -> str:
    return " ".join(f"{opening} {', '.join(names)}." for opening, names in named.items() if names)
