"""Telling a database that cannot serve just now from a fault in the code."""

from django.db import Error, InterfaceError, OperationalError

from recovery.base.transactions import sqlstate
from recovery.errors import BideError

RETRY_SECONDS = 5

READ_ONLY = "The database is read-only, as it is during a failover."
AWAY = "The database does not answer, or has no connection to spare."
BUSY = "The database is too busy."
LOCKED = "An open transaction, perhaps in your application, has locked a row that this needs."

_OF_SQLSTATE = {
    "25006": READ_ONLY,
    "25P03": BUSY,  # it ended a transaction that stood idle
    "40001": BUSY,
    "40P01": BUSY,
    "55P03": LOCKED,
    "57014": BUSY,
}


class Unavailable(BideError):
    """Nothing is wrong with the request, and the same one may work later."""

    status = 503
    code = "unavailable"

    @classmethod
    def because(cls, cause: str) -> "Unavailable":
        return cls(f"{cause} Try again in {RETRY_SECONDS} s.", retry_after=RETRY_SECONDS)


def outage_behind(error: BaseException | None) -> Unavailable | None:
    """The refusal for an error that the database's state caused, or None for any other."""
    if not isinstance(error, Error):
        return None
    if cause := _OF_SQLSTATE.get(sqlstate(error)):
        return Unavailable.because(cause)
    return Unavailable.because(AWAY) if isinstance(error, OperationalError | InterfaceError) else None
