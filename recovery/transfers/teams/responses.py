"""Classifying the response or the error of one call to Teams. These are pure functions."""

import json
import re
import socket
import ssl
from dataclasses import dataclass, field, replace
from datetime import timedelta
from enum import StrEnum
from typing import Any

import requests
from urllib3.exceptions import ConnectTimeoutError, ProxyError

from recovery.base.http import PrivateAddress, parse_retry_after

REFUSALS = {400, 401, 403, 404, 409, 413}
GONE = (404, 410)  # of an upload session, which also ends when its file is complete
_DRIVE_FULL = 507
# Each can be raised only before the first byte of a request. A refused connection is a ConnectTimeoutError.
_BEFORE_SENDING = (
    ConnectTimeoutError,
    requests.ConnectTimeout,
    socket.gaierror,
    ssl.SSLCertVerificationError,
    PrivateAddress,
)


class CallStatus(StrEnum):
    CONFIRMED = "confirmed"
    NOT_STARTED = "not_started"
    REFUSED = "refused"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class CallResult:
    """The outcome of one call to Teams. `cause` is safe to show and to log, and `body` is not."""

    verdict: CallStatus
    cause: str = ""
    status: int | None = None
    body: dict[str, Any] = field(default_factory=dict, repr=False)
    retry_after: timedelta = timedelta(0)
    activity_id: str = ""
    held: int | None = None  # how many bytes an upload session is known to hold
    in_doubt: bool = False  # whether a chunk was sent that its own reply did not confirm


def of_response(status: int, content: bytes, retry_after: str = "") -> CallResult:
    try:
        body = json.loads(content)
    except (ValueError, RecursionError):
        body = None
    body = body if isinstance(body, dict) else {}
    cause = f"Teams answered {status}{error_code(body.get('error'))}."
    if status in (200, 201, 202):
        return CallResult(CallStatus.CONFIRMED, cause, status, body)
    wait = parse_retry_after(retry_after)
    if status in (412, 429):  # 412: another write to the chat came first
        return CallResult(CallStatus.NOT_STARTED, cause, status, retry_after=wait)
    # A 5xx is unknown although Microsoft advises a retry: there is no idempotency key to make one safe.
    verdict = CallStatus.REFUSED if status in REFUSALS else CallStatus.UNKNOWN
    return CallResult(verdict, cause, status, retry_after=wait)


def error_code(error: Any) -> str:
    """An error's code in brackets, if it is a bare word. Its message may quote the request."""
    code = error.get("code") if isinstance(error, dict) else error
    return f" ({code})" if isinstance(code, str) and re.fullmatch(r"\w{1,64}", code, re.ASCII) else ""


def of_error(error: BaseException) -> CallResult:
    """Classify an error, keeping only its type: its message holds the URL, which may be a secret."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, _BEFORE_SENDING):
            return CallResult(CallStatus.NOT_STARTED, f"Teams could not be reached ({type(cause).__name__}).")
        cause = _wrapped(cause)
    return CallResult(CallStatus.UNKNOWN, f"Teams gave no answer ({type(error).__name__}).")


def _wrapped(error: BaseException) -> BaseException | None:
    """The error that this one wraps. Never `__context__`, which may be an unrelated earlier error."""
    if isinstance(error, ProxyError):
        return error.original_error
    inner = (error.__cause__, getattr(error, "reason", None), *error.args)
    return next((item for item in inner if isinstance(item, BaseException)), None)


def of_activity(outcome: CallResult) -> CallResult:
    """A message is confirmed by its id, or by a 202, which may have none. A bare 200 could be any proxy's."""
    if outcome.verdict != CallStatus.CONFIRMED:
        return outcome
    given = outcome.body.get("id")
    if isinstance(given, str) and 0 < len(given) <= 512 and given.isprintable():
        return CallResult(CallStatus.CONFIRMED, outcome.cause, outcome.status, activity_id=given)
    if outcome.status == 202:
        return CallResult(CallStatus.CONFIRMED, outcome.cause, outcome.status)
    cause = f"Teams answered {outcome.status} with no message id."
    return CallResult(CallStatus.UNKNOWN, cause, outcome.status)


def of_chunk(outcome: CallResult, end: int, size: int) -> CallResult:
    """A chunk is confirmed only if the upload stands exactly at `end`, so that no byte is sent twice."""
    if outcome.status in (*GONE, _DRIVE_FULL):
        full = " The person's OneDrive is full." if outcome.status == _DRIVE_FULL else ""
        return CallResult(CallStatus.REFUSED, outcome.cause + full, outcome.status)
    if outcome.verdict != CallStatus.CONFIRMED:
        return outcome
    if end == size:
        in_step = outcome.status != 202
    else:
        in_step = outcome.status == 202 and _next_expected(outcome, size) == end
    if in_step:
        return replace(outcome, held=end)
    cause = f"Teams answered {outcome.status}, but does not say that it holds the {end:,} bytes sent."
    return CallResult(CallStatus.UNKNOWN, cause, outcome.status)


def of_session(outcome: CallResult, start: int, end: int, size: int) -> CallResult:
    """What became of the chunk from `start` to `end`, by the session's answer to a request for its state."""
    if outcome.verdict == CallStatus.REFUSED or outcome.status in GONE:
        # Only the last chunk can have completed the file.
        verdict = CallStatus.UNKNOWN if end == size else CallStatus.REFUSED
        return CallResult(verdict, f"The upload session is gone or closed. {outcome.cause}")
    if outcome.verdict != CallStatus.CONFIRMED:
        cause = f"The upload session could not be asked what it holds. {outcome.cause}"
        return CallResult(CallStatus.NOT_STARTED, cause, retry_after=outcome.retry_after)
    held = _next_expected(outcome, size)
    if held is None or not start <= held <= end:
        return CallResult(CallStatus.UNKNOWN, "The upload session is out of step with the bytes sent.")
    verdict = CallStatus.NOT_STARTED if held == start else CallStatus.CONFIRMED
    return CallResult(verdict, f"The upload session holds {held:,} of {size:,} bytes.", held=held)


def _next_expected(outcome: CallResult, size: int) -> int | None:
    """The first byte that a session lacks, if it lacks all from there on."""
    match outcome.body.get("nextExpectedRanges"):
        case [str(only)] if found := re.fullmatch(rf"([0-9]{{1,18}})-(?:{size - 1})?", only):
            return int(found[1]) if int(found[1]) < size else None
    return None
