import time
from typing import Any

from django.core.management.base import CommandError, CommandParser

from recovery.base.durations import parse_duration
from recovery.management.base import BideCommand
from recovery.worker import liveness


class Command(BideCommand):
    help = "Fail unless the workers on this machine are taking work. It asks neither PostgreSQL nor Redis."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "name", nargs="?", help="one worker, as `celery -n` names it, with or without @host"
        )
        parser.add_argument("--within", default="30s", help="how recently it must have asked Redis for work")
        parser.add_argument(
            "--busy-for", default="1h", help="how long it may be full, with nothing finishing"
        )

    def handle(self, name: str | None, within: str, busy_for: str, **_: Any) -> str:
        limits = [
            parse_duration(given, option).total_seconds()
            for option, given in (("--within", within), ("--busy-for", busy_for))
        ]
        workers = [
            one for one in liveness.live_workers() if name in (None, one.name, one.name.partition("@")[0])
        ]
        if not workers:
            raise CommandError(
                f"No worker{f' named {name}' if name else ''} of this user is running here. "
                "One that is starting counts once it has reached Redis."
            )
        troubles = [
            f"{worker.name} is alive, but {trouble}."
            for worker in workers
            if (trouble := worker.trouble(time.time(), *limits))
        ]
        if troubles:
            raise CommandError("\n".join(troubles))
        return "\n".join(f"{worker.name} is consuming." for worker in workers)
