from typing import Any

from django.core.management.base import BaseCommand, CommandError

from recovery.errors import BideError


class BideCommand(BaseCommand):
    """A refusal is printed as one line, not as a traceback."""

    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            return super().execute(*args, **options)
        except BideError as error:
            raise CommandError(str(error)) from None
