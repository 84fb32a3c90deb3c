import io
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from recovery.base.links import public_url
from recovery.management.base import BideCommand
from recovery.transfers.teams.manifest import write_package
from recovery.values import checked_text


class Command(BideCommand):
    help = "Write the bot's app package, for an administrator to upload to Teams."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", nargs="?", type=Path, default=Path("bide-teams.zip"))
        parser.add_argument("--name", default="Bide", help="what people see in Teams")

    def handle(self, file: Path, name: str, **_: Any) -> str:
        package = io.BytesIO()
        write_package(package, checked_text(name, "name", 30))
        try:
            file.write_bytes(package.getvalue())
        except OSError as error:
            raise CommandError(f"{file} could not be written: {error.strerror}.") from None
        endpoint = public_url("/teams/messages")
        warning = (
            "" if endpoint.startswith("https:") else "\nTeams needs HTTPS: set BIDE_URL, and run this again."
        )
        return f"Wrote {file}. The bot's messaging endpoint is {endpoint}{warning}"
