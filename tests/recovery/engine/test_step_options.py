"""`no_retry`, `not_applied`, `transaction` and `heartbeat`."""

import asyncio

import httpx
import pytest
import requests
from django.db import IntegrityError, OperationalError, connection, transaction

import bide
from bide.testing import Harness
from recovery.models import Call, Membership, Workspace
from recovery.runs.lifecycle import retry_run
from tests.support.flows import as_flow
from tests.support.races import at_once


class CardDeclined(Exception):
    pass


class CardStolen(CardDeclined):
    pass


def caught(call, kind=Exception):
    def body():
        try:
            return call()
        except kind as error:
            return type(error).__name__

    return as_flow(body)


def raising(*errors):
    errors = list(errors)

    def function():
        raise errors.pop(0)

    return function


def test_a_no_retry_error_reaches_the_flow_at_once(flows):
    charge = bide.step(retries=5, no_retry=(CardDeclined,))(raising(OSError(), CardStolen()))
    run = flows.start(caught(charge, CardDeclined))
    flows.advance(1)
    assert (run.result, Call.objects.get().attempts) == ("CardStolen", 2)


@pytest.mark.parametrize("error", [CardStolen(), bide.NotApplied("no", retry=False)])
def test_an_effect_that_is_refused_for_good_is_neither_retried_nor_reviewed(flows, error):
    run = flows.start(caught(bide.effect(not_applied=CardDeclined)(raising(error))))
    assert run.result == type(error).__name__


def test_any_other_error_of_the_effect_still_goes_to_review(flows):
    assert flows.start(caught(bide.effect(not_applied=CardDeclined)(raising(KeyError())))).status == "blocked"


def test_a_result_that_cannot_be_saved_proves_nothing(flows):
    pay = bide.effect(name="pay", not_applied=ValueError)(lambda: object())
    assert flows.start(caught(pay)).status == "blocked"


@pytest.mark.parametrize(
    "kind",
    [
        *(
            BaseException,
            Exception,
            OSError,
            TimeoutError,
            ConnectionError,
            bide.TimedOut,
            asyncio.CancelledError,
        ),
        *(requests.ReadTimeout, requests.RequestException, httpx.ReadTimeout, httpx.HTTPError),
    ],
)
def test_not_applied_refuses_what_a_lost_reply_may_raise(kind):
    with pytest.raises(bide.Invalid, match="may have happened"):
        bide.effect(not_applied=(CardDeclined, kind))(print)


@pytest.mark.parametrize("given", ["CardDeclined", CardDeclined(), [None]])
def test_only_classes_of_errors_are_taken(given):
    with pytest.raises(bide.Invalid, match="give classes"):
        bide.step(no_retry=given)(print)


@pytest.fixture
def committing(transactional_db):
    with Harness() as harness:
        yield harness


def booked():
    return Workspace.objects.filter(name__startswith="entry").count()


def book():
    return Workspace.objects.create(name=f"entry-{booked()}").name


def test_a_transaction_that_fails_leaves_nothing_and_can_be_retried(flows):
    broken = [True]
    entry = bide.transaction(name="entry", retries=1)(lambda: [book(), 1 // (not broken)])
    run = flows.start(as_flow(entry))
    flows.advance(1)
    assert (run.status, booked(), Call.objects.get().attempts) == ("failed", 0, 2)
    broken.clear()
    retry_run(run.id)
    flows.settle()
    assert (run.result, booked()) == (["entry-0", 1], 1)


def test_a_transaction_is_rolled_back_if_its_run_was_cancelled_meanwhile(committing):
    @bide.transaction
    def entry() -> None:
        book()
        run_id = bide.run_id()
        at_once(lambda: bide.cancel(run_id))  # which the run's lock would hold up

    assert (committing.start(as_flow(entry)).status, booked()) == ("cancelled", 0)


@pytest.mark.parametrize("committed", [False, True])
def test_after_a_lost_commit_the_record_says_whether_to_try_again(committing, monkeypatch, committed):
    calls, commit = [], connection.commit

    def lose_the_reply():
        monkeypatch.undo()
        commit() if committed else connection.rollback()
        connection.connection.close()
        raise OperationalError("the connection is lost")

    @bide.transaction
    def entry() -> str:
        if not calls:
            monkeypatch.setattr(connection, "commit", lose_the_reply)
        calls.append(1)
        return book()

    assert (committing.start(as_flow(entry)).result, booked(), len(calls)) == ("entry-0", 1, 2 - committed)


def test_a_constraint_that_fails_at_the_commit_is_the_functions_error(committing):
    entry = bide.transaction(name="entry")(
        lambda: Membership.objects.create(workspace_id="default", user_id=-1).role
    )
    assert committing.start(caught(entry, IntegrityError)).result == "IntegrityError"


def test_an_on_commit_hook_that_fails_does_not_fail_what_has_committed(committing):
    entry = bide.transaction(name="entry")(lambda: transaction.on_commit(lambda: 1 / 0) or book())
    assert (committing.start(as_flow(entry)).result, booked()) == ("entry-0", 1)


def test_a_transaction_must_be_a_plain_function():
    with pytest.raises(bide.Misuse, match="plain `def`"):
        bide.transaction(asyncio.sleep)


def test_the_next_attempt_reads_the_last_heartbeat(flows):
    @bide.step(retries=1)
    def copy() -> list[int]:
        first = bide.last_heartbeat() or 0
        for row in range(first, first + 500):
            bide.heartbeat(row + 1)
        if not first:
            raise OSError
        return [first, bide.last_heartbeat()]

    run = flows.start(as_flow(lambda: [copy(), bide.step(name="other")(bide.last_heartbeat)()]))
    flows.advance(1)
    assert run.result == [[500, 1000], None]


@pytest.mark.parametrize(("kind", "went_on"), [("step", []), ("effect", [True])])
def test_a_heartbeat_raises_after_a_cancel_but_never_in_an_effect(flows, kind, went_on):
    after = []

    def work():
        bide.cancel(bide.run_id())
        bide.heartbeat("half")
        after.append(True)

    flows.start(as_flow(getattr(bide, kind)(work)))
    assert after == went_on


def test_a_heartbeat_belongs_in_a_step(flows):
    assert "only inside a step" in flows.start(as_flow(lambda: bide.heartbeat())).reason
    assert bide.heartbeat(1) is bide.last_heartbeat() is None
    assert (
        "64 KiB" in flows.start(as_flow(bide.step(name="big")(lambda: bide.heartbeat("x" * 70_000)))).reason
    )


@pytest.mark.parametrize("mark", [bide.step, bide.effect, bide.transaction, bide.tool(risk="high")])
def test_wrapped_is_the_plain_function(mark):
    def pay(cents: int) -> int:
        return cents

    assert mark(pay).__wrapped__ is pay
