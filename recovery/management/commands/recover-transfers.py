from typing import Any

from django.core.management.base import CommandError, CommandParser

from recovery.management.base import BideCommand
from recovery.transfers.diagnosis import recover


class Command(BideCommand):
    help = "Recover lapsed Teams claims and expire unused consent, as workers do. It calls no provider."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--attempts-only", action="store_true", help="leave consent alone")
        parser.add_argument("--dry-run", action="store_true", help="list what is overdue, and change nothing")

    def handle(self, attempts_only: bool, dry_run: bool, **_: Any) -> str:
        found = skipped = 0
        for finding in recover(attempts_only=attempts_only, dry_run=dry_run):
            found += 1
            skipped += bool(finding.why_not)
            ending = f", skipped: {finding.why_not}" if finding.why_not else ""
            ending = f" -> {finding.after}" if finding.after else ending
            self.stdout.write(f"{finding.key} {finding.what}: {finding.before}{ending}")
        if skipped:
            raise CommandError(f"Recovered {found - skipped} and skipped {skipped}. Run it again for those.")
        return f"{found} overdue. Nothing was changed." if dry_run else f"Recovered {found}."
