from typing import Any

from recovery.deadlines import queues
from recovery.management.commands import pause


class Command(pause.Command):
    help = "Resume dispatch after `pause`."

    def handle(self, queue: list[str] | None, **_: Any) -> str:
        queues.resume(chosen := self.chosen(queue))
        return f"Resumed {', '.join(chosen)}."
