import io

import pytest
from django.core.management import CommandError, call_command
from django.db import IntegrityError, connection, transaction

import bide
from recovery.models import Call, Deadline, Run
from tests.support.flows import as_flow


def doctor():
    printed = io.StringIO()
    try:
        call_command("doctor", stdout=printed)
    except CommandError:
        return False, printed.getvalue()
    return True, printed.getvalue()


@pytest.fixture
def run(flows):
    run = flows.start(as_flow(lambda: [bide.receive("c"), bide.sleep("1d")]))
    flows.signal("c")
    assert doctor()[0]
    return run


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda: Deadline.objects.all().delete(), "A timed wait or a claimed effect has no deadline"),
        (lambda: Run.objects.update(status="queued"), "A queued or running run has no deadline"),
        (lambda: Run.objects.update(status="blocked"), "no open recovery action"),
        (lambda: Run.objects.update(status="failed"), "A finished run has an open wait"),
        (lambda: Call.objects.update(state="succeeded"), "nothing to wait for"),
        (lambda: Call.objects.update(state="waiting"), "A consumed receipt's wait is not resolved"),
    ],
)
def test_damage_is_named(run, damage, said):
    damage()
    healthy, printed = doctor()
    assert not healthy
    assert said in printed


def test_a_waiting_run_with_a_lease_is_refused_by_the_database_and_found_without_it(run, flows):
    lease = {"attempt_id": run.id, "claim_expires_at": flows.now}
    with pytest.raises(IntegrityError), transaction.atomic():
        Run.objects.update(**lease)
    connection.check_constraints()
    connection.cursor().execute("ALTER TABLE bide_run DROP CONSTRAINT bide_run_lease_only_while_running")
    Run.objects.update(**lease)
    assert f"holds a lease (1): {run.id}" in doctor()[1]


def test_a_queue_without_a_consumer_is_a_note_and_no_failure(db):
    healthy, printed = doctor()
    assert healthy
    assert "The runs queue: It has no consumer." in printed
