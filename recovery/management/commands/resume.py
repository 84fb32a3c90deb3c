from typing import Any

from recovery.deadlines import queues
from recovery.management.commands import pause


class Command(pause.Command):
    help = "Resume dispatch after `pause`."

    def handle(self, queue: list[str] | None, **_: Any) -> str:
        chosen, before = self.chosen(queue), pause.paused()
        queues.resume(chosen)
        changed = [name for name in chosen if name in before]
        running = [name for name in queue or () if name not in before]
        said = pause.report({"Resumed": changed, "Not paused:": running, "Still paused:": pause.paused()})
        return said or "No queue was paused, so nothing was changed."
