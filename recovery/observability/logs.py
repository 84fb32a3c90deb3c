"""Log formatting that keeps payloads out. A settings module may import this."""

import sys
from typing import Literal

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from recovery.base.conf import Settings
from recovery.base.text import printable
from recovery.errors import frames, redact


class LogSettings(Settings):
    log_format: Literal["plain", "json"] = "plain"


def renderer() -> Processor:
    """The last structlog processor: lines for people, or one JSON object a line."""
    if LogSettings.read().log_format == "json":
        return structlog.processors.JSONRenderer(default=str)
    lines = structlog.dev.ConsoleRenderer(colors=False)
    return lambda logger, method, event: printable(lines(logger, method, event))


def redact_exceptions(logger: WrappedLogger, method: str, event: EventDict) -> EventDict:
    """A structlog processor: keep an error's type and frames, and drop its message."""
    info = event.pop("exc_info", None)
    if info is True:
        info = sys.exc_info()
    error = info if isinstance(info, BaseException) else info[1] if info else None
    if error is not None:
        event["exception"] = frames(error) + redact(error)
    return event
