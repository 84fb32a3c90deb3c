"""The exceptions that end a sync or a slice, and classifying any other error."""

from datetime import timedelta

from django.db import Error as DatabaseError, InterfaceError, OperationalError

from recovery.base.transactions import sqlstate
from recovery.encryption import WrongKey
from recovery.errors import redact, storable
from sync.models import Cause


class SyncFailed(Exception):
    """A sync failed. The message becomes the stop reason, so it holds no secret and no file's text."""

    def __init__(self, cause: Cause, reason: str) -> None:
        super().__init__(storable(reason))
        self.cause = cause


class ProviderFailed(SyncFailed):
    """The embedding provider failed. `busy` means a rate limit, which passes by itself."""

    def __init__(self, problem: str, *, retry_after: timedelta = timedelta(0), busy: bool = False) -> None:
        super().__init__(Cause.EMBEDDING, f"The embedding provider {problem}.")
        self.retry_after, self.busy = retry_after, busy


class Unfinished(Exception):
    """The slice ends here, and another carries on after `pause`."""

    def __init__(self, pause: timedelta = timedelta(0)) -> None:
        self.pause = pause


def lost_connection(error: Exception) -> bool:
    """Whether the connection to PostgreSQL was lost, which says nothing about the repository."""
    state = sqlstate(error) or "08"  # an error that never came from the server has none
    return isinstance(error, OperationalError | InterfaceError) and state.startswith(("08", "57P"))


def classify_failure(error: Exception) -> SyncFailed:
    match error:
        case SyncFailed():
            return error
        case WrongKey():
            return SyncFailed(Cause.ACCESS, str(error))
        case OSError():
            place = f" at {error.filename}" if error.filename else ""
            return SyncFailed(Cause.STORAGE, f"The worker could not use its disk{place}: {error.strerror}.")
        case DatabaseError():
            return SyncFailed(Cause.STORAGE, f"The index could not be saved: {redact(error)}.")
    return SyncFailed(Cause.STORAGE, f"The sync met an unexpected error: {redact(error)}.")
