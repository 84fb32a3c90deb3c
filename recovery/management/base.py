"""What every command shares: a refusal is printed as one line, not as a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import InternalError, OperationalError, ProgrammingError
from psycopg import errors

from recovery.base.conf import NO_DATABASE_HOST
from recovery.base.transactions import sqlstate
from recovery.errors import BideError, redact
from recovery.observability.health import BEHIND
from recovery.observability.outages import READ_ONLY, Unavailable

_WHERE = "Check DATABASE_URL. If you use `bide up`, start it, and run this beside it or set BIDE_DATA."
_NOT_SET = (
    "DATABASE_URL is not set. Set it, or run this in the folder of `bide up` or below it. "
    "If that has --data, set BIDE_DATA."
)


@contextmanager
def explain_database_errors() -> Iterator[None]:
    try:
        yield
    except OperationalError as error:
        if sqlstate(error):
            raise Unavailable(f"PostgreSQL is busy or shutting down: {redact(error)}") from None
        # With no SQLSTATE it is about the connection, and quotes no statement and no password.
        cause = str(error).partition("\n")[0]
        if NO_DATABASE_HOST in cause:
            raise Unavailable(_NOT_SET) from None
        raise Unavailable(f"PostgreSQL does not answer ({cause}). {_WHERE}") from None
    except InternalError as error:
        if isinstance(error.__cause__, errors.ReadOnlySqlTransaction):
            raise Unavailable.because(READ_ONLY) from None
        raise
    except ProgrammingError as error:
        missing = errors.UndefinedTable | errors.UndefinedColumn | errors.UndefinedFunction
        if isinstance(error.__cause__, missing):
            raise Unavailable(BEHIND) from None
        raise


class BideCommand(BaseCommand):
    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            with explain_database_errors():
                return super().execute(*args, **options)
        except BideError as error:
            raise CommandError(str(error)) from None
