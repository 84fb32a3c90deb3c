"""What is not the flow's own never becomes its state or its error."""

import asyncio
import decimal
import io
from contextvars import ContextVar

import pytest
from django.core.management import CommandError, call_command
from django.db import ProgrammingError
from django.utils import timezone

import bide
from humantasks.callbacks import call_back
from humantasks.models import ResumeLink
from recovery.encryption import decrypt, encrypt
from recovery.observability.key_check import missing_key, register_key
from recovery.runs import queries
from tests.recovery import worker_flows
from tests.support.flows import as_flow
from tests.support.ledger import eventually

TENANT = ContextVar("tenant", default="nobody")


def state():
    zone = timezone.get_current_timezone_name()
    return [TENANT.get(), zone, str(decimal.Decimal(200) / 3)[:6]]


def change():
    TENANT.set("acme")
    timezone.activate("Asia/Tokyo")
    decimal.getcontext().prec = 2


@pytest.mark.parametrize("timeout", [None, "1m"])
def test_what_a_flow_sets_reaches_its_steps_and_no_other_run(flows, timeout):
    untouched, read = state(), bide.step(timeout=timeout)(state)
    assert flows.start(as_flow(lambda: change() or read())).result == ["acme", "Asia/Tokyo", "67"]
    assert flows.start(as_flow(lambda: [state(), read()])).result == [untouched, untouched]
    assert state() == untouched


def test_what_a_step_or_an_earlier_pass_sets_does_not_reach_the_body(flows):
    untouched = state()
    assert flows.start(as_flow(lambda: bide.step(change)() or state())).result == untouched
    run = flows.start(as_flow(lambda: [state(), change(), bide.sleep(1)][0]))
    flows.advance(1)
    assert run.result == untouched


class Odd(BaseException):
    pass


@pytest.mark.parametrize("timeout", [None, "1m"])
@pytest.mark.parametrize(
    "error",
    [
        KeyboardInterrupt(),
        SystemExit(3),
        GeneratorExit(),
        Odd(),
        BaseExceptionGroup("several", [asyncio.CancelledError()]),
    ],
    ids=repr,
)
def test_no_exception_is_taken_for_the_death_of_the_worker(flows, error, timeout):
    def fail():
        raise error

    if not isinstance(error, Odd):  # from a body, the harness hands that one to the test
        assert type(error).__name__ in flows.start(as_flow(lambda: fail())).reason
    bodies = [bide.step(timeout=timeout)(fail), bide.effect(timeout=timeout)(fail)]
    runs = [flows.start(as_flow(lambda body=body: body())) for body in bodies]
    assert [run.status for run in runs] == ["failed", "blocked"]
    assert all(type(error).__name__ in run.reason for run in runs)


def test_pytests_own_outcomes_reach_the_test(flows):
    forbidden = bide.effect(name="pay")(lambda: pytest.fail("must not be called"))
    with pytest.raises(pytest.fail.Exception, match="must not be called"):
        flows.start(as_flow(lambda: forbidden()))


@pytest.mark.parametrize("where", ["body", "step"])
def test_a_missing_key_blocks_the_run_whatever_the_flow_catches(flows, settings, where):
    settings.BIDE_ENCRYPTION_KEYS, done = ["right"], []
    token, undo = encrypt("hush"), bide.step(name="undo")(lambda: done.append("undone"))
    read = bide.step(name="read")(lambda: decrypt(token))

    def body():
        bide.compensate(undo)
        try:
            return bide.callback().wait() if where == "body" else bide.receive("go") and read()
        except Exception:
            return "caught"

    run = flows.start(as_flow(body))
    settings.BIDE_ENCRYPTION_KEYS = ["wrong"]
    call_back(ResumeLink.objects.get(), "hush") if where == "body" else bide.signal("go", True)
    flows.advance("2m")
    assert (run.status, done, run.row.actions.get().kind) == ("blocked", [], "worker_error")
    assert "BIDE_ENCRYPTION_KEYS" in run.reason
    settings.BIDE_ENCRYPTION_KEYS = ["right"]
    flows.resolve(run, "retry")
    assert run.result == "hush"


def test_an_error_in_bides_own_write_is_not_the_flows(flows, monkeypatch):
    def broken(*arguments):
        raise ProgrammingError("no such column")

    with monkeypatch.context() as patch:
        patch.setattr(queries, "save_call", broken)
        run = flows.start(as_flow(lambda: bide.sleep(1)))
        flows.advance("2m")
    assert run.status == "blocked"
    flows.resolve(run, "retry")
    flows.advance(1)
    assert run.status == "succeeded"


@pytest.mark.parametrize("registered", [True, False])
def test_a_key_may_change_only_while_no_stored_secret_needs_it(flows, settings, registered):
    for key in ("first", "second"):
        settings.BIDE_ENCRYPTION_KEYS = [key]
        assert not missing_key()
        if registered:
            register_key()
    flows.start(worker_flows.called_back)
    settings.BIDE_ENCRYPTION_KEYS = ["third"]
    with pytest.raises(CommandError, match=r"bide_call\.result"):
        call_command("doctor", stdout=io.StringIO())
    settings.BIDE_ENCRYPTION_KEYS = ["third", "second"]
    assert not missing_key()
    settings.BIDE_ENCRYPTION_KEYS = ["third"]
    call_command("reencrypt", "--forget-lost-keys", stdout=io.StringIO())
    assert not missing_key()


@pytest.mark.parametrize("secret_stored", [True, False])
def test_a_worker_with_the_wrong_key_refuses_to_start(cluster, secret_stored):
    cluster.worker(worker_flows.__name__)
    if secret_stored:
        run = bide.start(worker_flows.called_back)
        eventually(lambda: run.status == "waiting")
    wrong = cluster.spawn("worker", "celery", "-A", "config", "worker", SECRET_KEY="another" * 8)
    eventually(lambda: not wrong.running)
    assert "Check SECRET_KEY" in wrong.log.read_text()
