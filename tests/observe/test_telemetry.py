import json
import signal
import subprocess
import sys

import psutil
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider

import bide
from recovery.base import telemetry
from recovery.models import Run
from tests.observe import traced_flows
from tests.support.flows import as_flow
from tests.support.ledger import eventually
from tests.support.receiver import Receiver

CARD = "4111-1111-secret"


def spans_at(collector):
    requests = [ExportTraceServiceRequest.FromString(request.body) for request in collector.at("/v1/traces")]
    scopes = [scope for request in requests for of in request.resource_spans for scope in of.scope_spans]
    return [span for scope in scopes for span in scope.spans]


@pytest.mark.slow
def test_one_trace_and_the_runs_id_follow_a_run_across_a_park_and_a_new_worker(cluster):
    with Receiver() as collector:
        flows = traced_flows.__name__
        environment = {
            "BIDE_TRACING": "true",
            "BIDE_LOG_FORMAT": "json",
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
            "OTEL_BSP_SCHEDULE_DELAY": 100,
        }
        first = cluster.worker(flows, **{**environment, "OTEL_BSP_SCHEDULE_DELAY": 600_000})
        start = ["manage", "runs", "start", "observe_order", json.dumps({"card": CARD})]
        cluster.spawn("start", *start, BIDE_FLOWS=flows, **environment)
        eventually(Run.objects.filter(status="waiting", calls__name="receive").exists)
        psutil.Process(first.pid).send_signal(signal.SIGTERM)  # it sends its spans as it stops
        eventually(lambda: not first.running)
        second = cluster.worker(flows, **environment)
        bide.signal("go")
        eventually(lambda: [span.name for span in spans_at(collector)].count("run observe_order") >= 4)
        eventually(lambda: Run.objects.filter(status="failed").count() == 2)

    run, spans = Run.objects.get(flow="observe_order"), spans_at(collector)
    names = {span.span_id: span.name for span in spans}
    assert {span.trace_id.hex() for span in spans} == {run.trace.split("-")[1]}
    assert {(names.get(span.parent_span_id), span.name) for span in spans} == {
        (None, "start observe_order"),
        ("start observe_order", "run observe_order"),
        ("run observe_order", "step observe_lookup"),
        ("run observe_order", "start observe_child"),
        ("start observe_child", "run observe_child"),
    }
    assert sorted(span.status.code for span in spans if span.name.startswith("step")) == [0, 2]

    eventually(lambda: second.log.read_text().count("run failed") == 2)
    logs = first.log.read_text() + second.log.read_text()
    lines = [json.loads(line) for line in logs.splitlines() if line.startswith("{")]
    its = [line for line in lines if line.get("run") == str(run.id)]
    assert [line["event"] for line in its] == [
        "looking it up",
        "attempt failed",
        "looking it up",
        "run failed",
    ]
    assert {line["trace_id"] for line in its} == {run.trace.split("-")[1]}
    assert (its[0]["flow"], its[0]["call"]) == ("observe_order", "observe_lookup")
    assert CARD not in logs + str(spans)


@pytest.mark.parametrize("header", [f"00-{'a1' * 16}-{'b2' * 8}-01", "not a traceparent"])
def test_a_run_joins_the_trace_of_the_request_that_starts_it(api, settings, monkeypatch, header):
    monkeypatch.setattr(telemetry, "_tracer", lambda: TracerProvider().get_tracer("bide"))
    settings.BIDE_TRACING, client = True, api("ann").client
    as_flow(lambda: None)
    for headers in ({"traceparent": header}, {}):
        client.post("/api/v1/runs", {"flow": "f"}, "application/json", headers=headers)
    first, second = (run.trace.split("-")[1] for run in Run.objects.order_by("id"))
    assert (first in header) == header.startswith("00-")
    assert second != first


def test_with_tracing_off_opentelemetry_need_not_be_installed():
    script = (
        "import django, sys; sys.modules['opentelemetry'] = None; django.setup()\n"
        "from recovery.runs import spans\n"
        "print(repr(spans.parent('f')))"
    )
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ran.stdout == "''\n", ran.stderr
