"""Trace spans and log context for a run. Neither gets an argument, a result or an error's message."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import structlog
from pydantic import field_validator
from structlog.contextvars import bind_contextvars, bound_contextvars

from recovery.base.conf import Settings
from recovery.errors import redact
from recovery.runs.tracebacks import place_of

if TYPE_CHECKING:
    from recovery.runs.history import Lease, Record

log = structlog.get_logger(__name__)


class TracingSettings(Settings):
    tracing: bool = False

    @field_validator("tracing")
    @classmethod
    def _is_installed(cls, on: bool) -> bool:
        if on and not (find_spec("opentelemetry") and find_spec("opentelemetry.sdk")):
            raise ValueError("it needs OpenTelemetry: install Bide with its extra `otel`")
        return on


def _span(name: str, attributes: dict[str, Any], parent: str = "") -> AbstractContextManager[str]:
    """Open a span, and yield its traceparent. With tracing off, OpenTelemetry is not even imported."""
    if not TracingSettings.get().tracing:
        return nullcontext("")
    from recovery.base import telemetry

    return telemetry.span(name, {f"bide.{key}": value for key, value in attributes.items()}, parent)


def parent(flow: str) -> str:
    """The W3C traceparent to save with a new run. Every activation continues from it, on any worker."""
    with _span(f"start {flow}", {"flow": flow}) as traceparent:
        return traceparent


@contextmanager
def activation(lease: "Lease") -> Iterator[None]:
    about = {"run": str(lease.run_id), "flow": lease.flow, "workspace": lease.workspace}
    with bound_contextvars(**about), _span(f"run {lease.flow}", about, lease.trace):
        yield


def call(record: "Record") -> AbstractContextManager[object]:
    """The span of one attempt of a step, an effect or a check. Call it in that attempt's own context."""
    bind_contextvars(call=record.name)
    if not TracingSettings.get().tracing:
        return nullcontext()
    return _span(f"{record.kind} {record.name}", {"call": str(record)})


def log_failed_attempt(record: "Record", error: BaseException) -> None:
    log.warning("attempt failed", call=record.name, error=redact(error), file=place_of(error))
