from typing import Any

from django.core.management.base import CommandParser

from recovery.deadlines import queues
from recovery.management.base import BideCommand
from recovery.models import Queue


class Command(BideCommand):
    help = "Pause dispatch. Work in hand finishes, and what comes due is kept until `resume`."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--queue", action="append", choices=Queue.values, help="all, unless named")

    def handle(self, queue: list[str] | None, **_: Any) -> str:
        queues.pause(queue or Queue.values)
        return f"Paused {', '.join(queue or Queue.values)}."
