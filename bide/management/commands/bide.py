import sys
from argparse import REMAINDER
from typing import Any

from django.core.management import BaseCommand, CommandError, call_command, load_command_class

from recovery.base.own_apps import own_apps
from recovery.observability.name_clashes import commands_of


def _load(name: str) -> BaseCommand:
    owners = {command: app.name for app in own_apps() for command in commands_of(app) if command != "bide"}
    if name not in owners:
        raise CommandError(f"Bide has no command {name!r}. It has {', '.join(sorted(owners))}.")
    return load_command_class(owners[name], name)


class Command(BaseCommand):
    help = "Run one of Bide's commands, even if the project has a command of the same name."
    requires_system_checks = ()

    def add_arguments(self, parser: Any) -> None:
        parser.add_argument("name")
        parser.add_argument("arguments", nargs=REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        if len(argv) < 3 or argv[2].startswith("-"):
            return super().run_from_argv(argv)
        try:
            command = _load(argv[2])
        except CommandError as error:
            sys.exit(str(error))
        return command.run_from_argv([f"{argv[0]} bide", *argv[2:]])

    def handle(self, name: str, arguments: list[str], **_: Any) -> None:
        call_command(_load(name), *arguments, stdout=self.stdout, stderr=self.stderr)
