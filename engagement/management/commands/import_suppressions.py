from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from engagement.models import Reason
from engagement.suppressions.imports import import_suppressions, read
from engagement.suppressions.sheets import MAX_BYTES
from engagement.suppressions.statuses import OUTCOMES
from recovery.management.base import BideCommand
from recovery.models import DEFAULT_WORKSPACE, Workspace


class Command(BideCommand):
    help = "Suppress the addresses in a CSV file, and list the rows that could not be used."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument("--workspace", default=DEFAULT_WORKSPACE)
        parser.add_argument(
            "--reason", choices=Reason.values, default=Reason.MANUAL, help="where a row gives none"
        )
        parser.add_argument(
            "--column", action="append", help="the heading or number of a column of addresses; repeatable"
        )
        parser.add_argument(
            "--reason-column", help="the column that names reasons, or `none` to give every row --reason"
        )
        parser.add_argument(
            "--value",
            action="append",
            metavar="VALUE=OUTCOME",
            help=f"what becomes of the rows with a status: {', '.join(OUTCOMES)}; repeatable",
        )
        parser.add_argument("--dry-run", action="store_true", help="only show how the file is read")

    def handle(self, file: Path, workspace: str, reason: str, **options: Any) -> str:
        if not Workspace.objects.filter(name=workspace).exists():
            raise CommandError(f"There is no workspace named {workspace}.")
        try:
            with file.open("rb") as opened:
                data = opened.read(MAX_BYTES + 1)
        except OSError as error:
            raise CommandError(f"Cannot read {file}: {error.strerror}.") from None
        values = dict(map(_decision, options["value"] or []))
        how: dict[str, Any] = {
            "values": values,
            "columns": options["column"] or [],
            "reason_column": options["reason_column"] or "",
        }
        if options["dry_run"]:
            report = read(data, Reason(reason), **how)
            total = (
                f"Nothing is imported. Found: {len(report.found):,}. Rows not used: {report.rows_unused:,}."
            )
        else:
            report = import_suppressions(workspace, data, Reason(reason), "import", **how)
            total = str(report)
        # Standard output has only the rows not used and the totals, which scripts may read.
        counts = [f"{one.value}: {count:,}" for one, count in report.by_reason]
        statuses = [f"{one.value!r} ({one.rows:,}): {one.outcome or 'undecided'}" for one in report.statuses]
        notes = [report.reading, *statuses, *counts, *report.warnings, report.undecided]
        self.stderr.write("\n".join(filter(None, notes)), style_func=str)
        unused = [f"Line {line}: {why} {cell!r}" for line, cell, why in report.unused]
        return "\n".join([*unused, total])


def _decision(text: str) -> tuple[str, str]:
    value, equals, outcome = text.rpartition("=")
    if not equals or outcome.strip() not in OUTCOMES:
        raise CommandError(
            f"--value: write VALUE=OUTCOME, where the outcome is one of {', '.join(OUTCOMES)}."
        )
    return value or "(empty)", outcome.strip()
