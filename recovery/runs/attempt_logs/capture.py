"""Copying what a step prints or logs to its attempt. A context variable says which attempt that is.

So threads and tasks that share a stream or a loop keep their output apart. Nothing here is installed until
the first attempt is captured, and output still goes wherever it went before.
"""

import logging
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from recovery.base.conf import conf
from recovery.base.text import printable
from recovery.runs.tracebacks import format_error

Sink = Callable[[str], None]

_SINK: ContextVar[Sink | None] = ContextVar("bide_output", default=None)
_INSTALLING = threading.Lock()
# What the run's page says already.
_UNSAID = {"event", "level", "timestamp", "run", "flow", "workspace", "call", "trace_id", "exception"}
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def capture_into(sink: Sink) -> None:
    """For the rest of the current context."""
    with _INSTALLING:
        _hook_logging()
        for name in ("stdout", "stderr"):  # each time, since Celery and pytest replace them
            if (stream := getattr(sys, name)) is not None and not isinstance(stream, _Tee):
                setattr(sys, name, _Tee(stream))
    _SINK.set(sink)


@contextmanager
def _uncaptured() -> Iterator[None]:
    """A handler may write to a stream, and Celery's stream writes to a logger. Each line is kept once."""
    token = _SINK.set(None)
    try:
        yield
    finally:
        _SINK.reset(token)


class _Tee:
    """Stands in for a standard stream, or for its `buffer`."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        found = getattr(object.__getattribute__(self, "_stream"), name)
        return _Tee(found) if name == "buffer" and _SINK.get() else found

    def write(self, data: Any) -> Any:
        if (sink := _SINK.get()) is None:
            return self._stream.write(data)
        with _uncaptured():
            if not (isinstance(data, str) and conf().print_tracebacks):
                written = self._stream.write(data)
            else:  # a developer is watching
                self._stream.write(printable(data))
                written = len(data)
                if "\n" in data:
                    self._stream.flush()
            with suppress(Exception):
                sink(data if isinstance(data, str) else bytes(data).decode(errors="backslashreplace"))
        return written

    def writelines(self, lines: Iterable[Any]) -> None:
        for line in lines:
            self.write(line)


@cache
def _hook_logging() -> None:
    """A handler on the root would miss loggers that do not propagate, and make `basicConfig` do nothing."""
    call_handlers = logging.Logger.callHandlers

    @wraps(call_handlers)
    def hooked(logger: logging.Logger, record: logging.LogRecord) -> None:
        if (sink := _SINK.get()) is None:
            return call_handlers(logger, record)
        with _uncaptured():
            call_handlers(logger, record)  # first, since a handler's filter may take secrets out
            with suppress(Exception):  # `logging` has reported a message that does not fit its arguments
                sink(_line(record))

    logging.Logger.callHandlers = hooked  # type: ignore[method-assign,assignment]


def _line(record: logging.LogRecord) -> str:
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(record.msg, dict) and "event" in record.msg:  # structlog's, before it is rendered
        text, fields = str(record.msg["event"]), record.msg
        error = error or (sys.exception() if fields.get("exception") or fields.get("exc_info") else None)
    else:
        text, fields = record.getMessage(), {k: v for k, v in vars(record).items() if k not in _STANDARD}
    pairs = "".join(f" {name}={value!r}" for name, value in fields.items() if name not in _UNSAID)
    return f"{record.levelname} {record.name}: {text}{pairs}\n" + (
        f"{format_error(error)}\n" if error else ""
    )
