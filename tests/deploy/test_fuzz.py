"""schemathesis against the OpenAPI document. For a longer search: FUZZ_EXAMPLES=200, with -s --timeout=0."""

import os
from collections import Counter

import pytest
import schemathesis
from django.core import signals
from django.core.handlers.wsgi import WSGIHandler
from django.db import close_old_connections
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.errors import Unsatisfiable
from schemathesis import GenerationMode

from recovery.deadlines import pubsub
from tests.deploy.estate import undone

pytestmark = pytest.mark.slow

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 2))
# Made-up ids would all end at the 404, so each request is sent with a real one too.
ROWS = {
    "runs": "run",
    "recovery-actions": "action",
    "flows": "flow",
    "human-tasks": "task",
    "waits": "wait",
    "proposals": "proposal",
    "outbox": "message",
    "suppressions": "suppression",
    "transfers": "transfer",
    "launches": "launch",
    "repos": "repo",
    "signals": "signal",
    "files": "file",
    "absences": "unknown",
}


@pytest.fixture
def document(db):
    """Requests keep the test's connection, as they do under Django's own client."""
    ends = (signals.request_started, signals.request_finished)
    for signal in ends:
        signal.disconnect(close_old_connections)
    yield schemathesis.openapi.from_wsgi("/api/openapi.json", WSGIHandler())
    for signal in ends:
        signal.connect(close_old_connections)


def cases_for(operation, mode):
    found = []

    @settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(operation.as_strategy(generation_mode=mode))
    def collect(case):
        found.append(case)

    try:
        collect()
    except (Unsatisfiable, schemathesis.core.control.SkipTest):
        assert mode == GenerationMode.NEGATIVE  # it takes nothing that could be wrong
    return found


def test_no_request_ends_in_a_server_error(estate, document, monkeypatch):
    monkeypatch.setattr(pubsub, "wait_until", lambda done, *_: done())  # `?wait=60` would take a minute
    headers = {"Authorization": f"Bearer {estate.people['admin'].key}"}
    statuses, faults = Counter(), {}

    def send(case):
        with undone():
            answer = case.call(headers=headers)
        statuses[answer.status_code] += 1
        if answer.status_code >= 500:
            faults[case.operation.label] = (case.path_parameters, case.query, case.body)

    for result in document.get_all_operations():
        operation = result.ok()
        for case in (case for mode in GenerationMode for case in cases_for(operation, mode)):
            send(case)
            if case.path_parameters:
                row = ROWS[operation.path.partition("/{")[0].rpartition("/")[2]]
                case.path_parameters = dict.fromkeys(case.path_parameters, estate.names[row])
                send(case)
        print(operation.label, statuses.total(), faults.get(operation.label, ""), flush=True)
    assert faults == {}
    assert all(statuses[status] for status in (200, 201, 404, 422)), statuses
