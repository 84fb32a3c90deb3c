from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from engagement.models import Reason
from engagement.suppressions.imports import MAX_BYTES, import_suppressions
from recovery.management.base import BideCommand
from recovery.models import DEFAULT_WORKSPACE, Workspace


class Command(BideCommand):
    help = "Suppress the addresses in a provider's CSV export, and list the rows that could not be used."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument("--workspace", default=DEFAULT_WORKSPACE)
        parser.add_argument(
            "--reason", choices=Reason.values, default=Reason.MANUAL, help="where a row gives none"
        )

    def handle(self, file: Path, workspace: str, reason: str, **_: Any) -> str:
        if not Workspace.objects.filter(name=workspace).exists():
            raise CommandError(f"There is no workspace named {workspace}.")
        try:
            with file.open("rb") as opened:
                data = opened.read(MAX_BYTES + 1)
        except OSError as error:
            raise CommandError(f"Cannot read {file}: {error.strerror}.") from None
        report = import_suppressions(workspace, data, Reason(reason), "import")
        return "\n".join([*(f"Line {line}: {why}" for line, why in report.unused), str(report)])
