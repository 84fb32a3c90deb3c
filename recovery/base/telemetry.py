"""OpenTelemetry. Imported only when BIDE_TRACING is on."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from celery.signals import worker_process_shutdown
from opentelemetry import context, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from structlog.contextvars import bound_contextvars

_W3C = TraceContextTextMapPropagator()
_setting_up = threading.Lock()


def _tracer() -> trace.Tracer:
    """The program's own provider is used if it has set one. Otherwise spans go out by OTLP."""
    with _setting_up:
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            trace.set_tracer_provider(_otlp_provider())
    return trace.get_tracer("bide")


def _otlp_provider() -> trace.TracerProvider:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    name = os.environ.get("OTEL_SERVICE_NAME") or "bide"
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    # A prefork child ends without running its exit handlers.
    worker_process_shutdown.connect(lambda **_: provider.shutdown(), weak=False)
    return provider


@contextmanager
def continuing(headers: Mapping[str, str]) -> Iterator[None]:
    """Continue the trace that the headers name, unless the project's instrumentation has opened a span."""
    within = trace.get_current_span().get_span_context().is_valid
    token = context.attach(context.get_current() if within else _W3C.extract(headers))
    try:
        yield
    finally:
        context.detach(token)


@contextmanager
def span(name: str, attributes: dict[str, Any], parent: str) -> Iterator[str]:
    """Open a span under the traceparent `parent`, or else the current span, and yield its traceparent."""
    under = _W3C.extract({"traceparent": parent}) if parent else None
    # OpenTelemetry would record an error's message, which may quote a payload.
    with _tracer().start_as_current_span(
        name, under, attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as current:
        carrier: dict[str, str] = {}
        _W3C.inject(carrier)
        try:
            with bound_contextvars(trace_id=trace.format_trace_id(current.get_span_context().trace_id)):
                yield carrier.get("traceparent", "")
        except Exception as error:
            current.set_attribute("error.type", type(error).__name__)
            current.set_status(trace.StatusCode.ERROR)
            raise
