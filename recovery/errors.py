"""The errors that Bide raises, and how any error is made safe to keep."""

import traceback
from collections.abc import Callable
from typing import Any

import psycopg
import pydantic
from django.db import Error as DatabaseError

MESSAGE_LIMIT = 2000


class BideError(Exception):
    """A refusal whose message names the cause and is safe to show. `extra` joins it in the API."""

    status = 400
    code = "bad_request"

    def __init__(self, message: str = "", **extra: Any) -> None:
        super().__init__(message)
        self.extra = extra


class Invalid(BideError, ValueError):
    """A value does not fit. `field` names it."""

    status = 422
    code = "invalid"

    def __init__(self, field: str, problem: str, *more: tuple[str, str]) -> None:
        problems = [(storable(name), storable(text)) for name, text in ((field, problem), *more)]
        super().__init__(
            "; ".join(f"{name}: {text}" for name, text in problems),
            errors=[{"field": name, "message": text} for name, text in problems],
        )
        self.field = field


class TooLarge(Invalid):
    status = 413
    code = "too_large"


class Forbidden(BideError):
    status = 403
    code = "forbidden"


class NotFound(BideError, LookupError):
    status = 404
    code = "not_found"


class Conflict(BideError):
    """Another decision was saved first."""

    status = 409
    code = "conflict"


class Gone(BideError):
    """What was to be answered has expired or been cancelled."""

    status = 410
    code = "gone"


class FileAltered(BideError):
    """A stored file is missing, or is not the one that was saved."""

    status = 409
    code = "file_altered"


class Misuse(BideError):
    """A call was made where it cannot keep its promise, such as a wait inside a step."""

    code = "misuse"


class TimedOut(BideError, TimeoutError):
    """A wait reached its timeout."""

    code = "timed_out"


class RunFailed(BideError):
    """The run whose result was asked for failed or was cancelled."""

    code = "run_failed"


class Cancelled(BideError):
    """Raised by `heartbeat` in a step whose outcome can no longer be used."""

    code = "cancelled"


class NotApplied(Exception):
    """Raised by an effect, or its check, to say that nothing happened outside.

    With `retry=False` the flow gets it at once.
    """

    retry = True

    def __init__(self, *args: object, retry: bool = True, **others: Any) -> None:
        super().__init__(*args, **others)
        if not retry:
            self.retry = False


class StepFailed(Exception):
    """A step or effect used up its attempts. It is also an instance of the error that it raised."""


def storable(text: str, limit: int = MESSAGE_LIMIT) -> str:
    """Spell out what PostgreSQL cannot store: NUL and lone surrogates."""
    return text[:limit].encode(errors="backslashreplace").decode().replace("\x00", "\\x00")


def problems(error: pydantic.ValidationError, root: str = "") -> list[tuple[str, str]]:
    """Each field and its fault, without the value that pydantic would quote."""
    return [
        (".".join(str(part) for part in (root, *item["loc"]) if part != ""), item["msg"])
        for item in error.errors(include_input=False, include_url=False)[:20]
    ]


def _or_else(read: Callable[[], str], default: str) -> str:
    """`read()`, or the default if it raises. Reading an error runs its own code, which may raise anything."""
    try:
        return read()
    except BaseException:
        return default


def type_name(error: BaseException) -> str:
    return storable(vars(type)["__name__"].__get__(type(error)), 200)


def _is_from_database(error: BaseException) -> bool:
    return issubclass(type(error), DatabaseError | psycopg.Error)


def _message(error: BaseException) -> str:
    if isinstance(error, StepFailed):  # a saved error's message has been through here already
        return str(error)
    if isinstance(error, pydantic.ValidationError):
        return "; ".join(f"{field}: {text}" for field, text in problems(error))
    if _is_from_database(error):
        cause = error.__cause__ or error
        return f"{type_name(cause)} (SQLSTATE {getattr(cause, 'sqlstate', None) or 'unknown'})"
    return str(error)


def message(error: BaseException) -> str:
    """The message of an error in users' code, less the values that libraries quote. Never raises."""
    return _or_else(lambda: storable(str.__str__(_message(error))), "<its message could not be read>")


def describe(error: BaseException) -> str:
    """An error's type and message, for people who may read the run. Never log it: use `redact`."""
    return f"{type_name(error)}: {message(error)}".removesuffix(": ")


def _places(error: BaseException) -> traceback.StackSummary:
    return traceback.extract_tb(vars(BaseException)["__traceback__"].__get__(error))


def redact(error: BaseException) -> str:
    """The type and the place of an error. Its message may quote a payload, so it is left out."""

    def where() -> str:
        places = _places(error)
        ours = [place for place in places if "site-packages" not in place.filename] or places
        return f" in {ours[-1].name}, line {ours[-1].lineno}" if ours else ""

    return (_database_error(error) if _is_from_database(error) else type_name(error)) + _or_else(where, "")


def _database_error(error: BaseException) -> str:
    """A failure to connect has no SQLSTATE. Its message gives the cause, and can quote no value."""
    cause = error.__cause__ or error
    if isinstance(cause, psycopg.OperationalError) and cause.pgconn is not None:
        return f"{type_name(error)}: {storable(' '.join(str(cause).split()))}"
    return describe(error)


def frames(error: BaseException) -> str:
    """The traceback without its message."""
    return _or_else(lambda: storable("".join(_places(error).format()[-25:]), 10_000), "")
