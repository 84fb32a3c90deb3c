"""Log formatting that keeps payloads out."""

import sys

from structlog.typing import EventDict, WrappedLogger

from recovery.errors import frames, redact


def redact_exceptions(logger: WrappedLogger, method: str, event: EventDict) -> EventDict:
    """A structlog processor: keep an error's type and frames, and drop its message."""
    info = event.pop("exc_info", None)
    error = (
        info
        if isinstance(info, BaseException)
        else (sys.exc_info() if info is True else info or [0, None])[1]
    )
    if error is not None:
        event["exception"] = frames(error) + redact(error)
    return event
