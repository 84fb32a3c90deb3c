from typing import Any

from django.core.management.base import CommandError, CommandParser

from engagement.models import Retention
from engagement.retention.pruner import PruneResult, prune_once
from engagement.retention.tables import TABLES, PrunedTable
from recovery.management.base import BideCommand


class Command(BideCommand):
    help = "Delete what is past its horizon, as the nightly prune does."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--dry-run", action="store_true", help="only count what would be deleted")

    def handle(self, dry_run: bool, **_: Any) -> None:
        retention, failed = Retention.current(), []
        for table in TABLES.values():
            if (days := table.days(retention)) is None:
                said = "kept for ever"
            elif dry_run:
                said = f"would delete {table.expired(retention).count():,} older than {days} days"
            else:
                done = _prune_fully(table)
                said = f"deleted {done.deleted:,} older than {days} days"
                if done.error:
                    said += f", then failed with {done.error}"
                    failed.append(table.name)
            self.stdout.write(f"{table.name}: {said}")
        if failed:
            raise CommandError(f"Could not finish {', '.join(failed)}. The other tables were pruned.")


def _prune_fully(table: PrunedTable) -> PruneResult:
    total = PruneResult(more=True)
    while total.more:
        done = prune_once(table)
        total = PruneResult(total.deleted + done.deleted, done.more, done.error)
    return total
