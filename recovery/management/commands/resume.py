from typing import Any

from recovery.deadlines import queues
from recovery.management.commands import pause
from recovery.models import Queue


class Command(pause.Command):
    help = "Resume dispatch after `pause`."

    def handle(self, queue: list[str] | None, **_: Any) -> str:
        queues.resume(queue or Queue.values)
        return f"Resumed {', '.join(queue or Queue.values)}."
