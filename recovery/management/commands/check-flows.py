from collections import Counter
from typing import Any

from django.core.management.base import CommandError, CommandParser

from recovery.control.replay_check import check_replay
from recovery.management.base import BideCommand
from recovery.models import UNFINISHED, Run
from recovery.runs.definitions import FLOWS
from recovery.runs.outside_reads import RunWarning


class Command(BideCommand):
    help = (
        "Replay every unfinished run against the code here, before you deploy it. No step runs and nothing "
        "is saved. It exits 1 if a run would block or fail."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--flow", action="append", help="all, unless named")

    def handle(self, flow: list[str] | None, **_: Any) -> str:
        runs = Run.objects.filter(status__in=UNFINISHED)
        for name in flow or ():
            if name not in FLOWS and not runs.filter(flow=name).exists():
                self.stdout.write(f"warning: no flow named {name!r} is loaded, or has an unfinished run.")
        tally: Counter[str] = Counter()
        warned: Counter[RunWarning] = Counter()
        for run in (runs.filter(flow__in=flow) if flow else runs).iterator(200):
            finding = check_replay(run, warned.update)
            tally[finding.verdict if finding else "fits"] += 1
            if finding:
                self.stdout.write(f"{finding.verdict:<7}{run.id} {run.flow}: {finding.reason}")
        for warning, count in warned.most_common():
            self.stdout.write(f"warning: {warning} (in {count:,} of the runs)")
        summary = (
            f"Of {tally.total():,} unfinished runs, {tally['fits']:,} fit, {tally['blocks']:,} would block, "
            f"{tally['fails']:,} would fail and {tally['unsure']:,} could not be checked to the end."
        )
        if tally["blocks"] or tally["fails"]:
            raise CommandError(summary)
        return summary
