import asyncio
import threading
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from django.db import transaction
from pydantic import BaseModel

import bide
from recovery.models import Call, Workspace
from recovery.runs import branch
from recovery.runs.lifecycle import retry_run
from tests.support.flows import as_flow


class Invoice(BaseModel):
    total: Decimal
    due: date
    scan: bytes


def test_a_step_runs_once_however_often_its_flow_replays(flows):
    calls = []

    @bide.step
    def count(n: int) -> int:
        calls.append(n)
        return n * 2

    @bide.flow
    def thrice() -> list[int]:
        results = []
        for n in range(3):
            results.append(count(n))
            bide.sleep("1 day")
        return results

    run = flows.start(thrice)
    flows.advance("3 days")
    assert (run.result, calls) == ([0, 2, 4], [0, 1, 2])


def test_values_are_the_same_on_the_first_pass_and_on_replay(flows):
    seen = []

    @bide.step
    def load() -> tuple[Invoice, datetime, set[int], float]:
        invoice = {"total": "0.10", "due": "2030-01-02", "scan": b"ok"}
        return invoice, datetime(2030, 1, 1, tzinfo=UTC), [1, 2], float("inf")

    @bide.step
    def unannotated():
        return {"z": (1, 2), "a": Decimal("1.50"), 3: 2**70}

    @bide.flow
    def typed(amount: Decimal, when: date = date(2000, 1, 1)) -> Decimal:
        seen.append(repr((load(), unannotated(), amount, when, bide.now())))
        bide.sleep(1)
        return load()[0].total + amount

    run = flows.start(typed, {"amount": "0.20"})
    flows.advance(1)
    assert run.result == Decimal("0.30")
    assert seen[0] == seen[1]
    assert "Invoice(total=Decimal('0.10'), due=datetime.date(2030, 1, 2), scan=b'ok')" in seen[0]


def test_backoff_is_saved_and_the_run_parks_through_it(flows):
    attempts = []

    @bide.step(retries=3, backoff="1h")
    def flaky() -> str:
        attempts.append((flows.now, bide.idempotency_key()))
        if len(attempts) < 3:
            raise ConnectionError("not yet")
        return "ok"

    run = flows.start(as_flow(lambda: flaky()))
    assert run.status == "waiting"
    assert "attempt 2 of flaky" in run.reason
    flows.advance("3h")
    (first, second, third), keys = zip(*attempts, strict=True)
    assert run.result == "ok"
    assert timedelta(minutes=48) <= second - first <= timedelta(minutes=61)
    assert timedelta(minutes=48) <= third - second <= timedelta(minutes=61)
    assert len(set(keys)) == 1


def test_a_failed_step_raises_its_own_type_on_every_pass(flows):
    caught = []

    @bide.step
    def fails() -> None:
        raise KeyError("A-17")

    @bide.flow
    def careful() -> None:
        try:
            fails()
        except LookupError as error:
            caught.append((isinstance(error, bide.StepFailed), type(error).__name__, str(error)))
        bide.sleep(1)

    flows.start(careful)
    flows.advance(1)
    assert caught == [(True, "KeyError", "'A-17'")] * 2


def test_a_run_that_used_up_its_attempts_keeps_the_reason_and_can_be_resumed(flows):
    calls, broken = [], [True]

    @bide.effect
    def charge() -> None:
        calls.append("charge")

    @bide.step(retries=1)
    def ship() -> str:
        calls.append("ship")
        if broken:
            raise OSError("the printer is on fire")
        return "shipped"

    run = flows.start(as_flow(lambda: charge() or ship()))
    flows.advance("1m")
    assert run.reason == "The step ship failed. Stopped after 2 attempts. OSError: the printer is on fire"
    assert "in ship" in run.row.traceback
    broken.clear()
    retry_run(run.id)
    flows.settle()
    assert (run.result, calls) == ("shipped", ["charge", "ship", "ship", "ship"])
    with pytest.raises(bide.Conflict):
        retry_run(run.id)


def test_an_async_step_is_awaited(flows):
    @bide.step
    async def fetch(name: str) -> list[str]:
        await asyncio.sleep(0)
        return [name, str(bide.run_id())]

    run = flows.start(as_flow(lambda: fetch("x")))
    assert run.result == ["x", str(run.id)]


def test_a_step_that_overruns_fails_with_timed_out(flows, caplog):
    release = threading.Event()

    @bide.step(timeout=0.05)
    def stuck() -> None:
        release.wait(60)

    @bide.step(timeout=0.05)
    async def stuck_async() -> None:
        await asyncio.sleep(60)

    @bide.step(timeout="1m")
    def prompt() -> int:
        return Workspace.objects.filter(name="made-by-the-test").count()

    @bide.flow
    def impatient() -> int:
        for slow in (stuck, stuck_async):
            with pytest.raises(bide.TimedOut, match=r"did not finish within 0\.05 s"):
                slow()
        return prompt()

    Workspace.objects.create(name="made-by-the-test")
    assert flows.start(impatient).result == 1
    release.set()
    logged = [record.msg for record in caplog.records if isinstance(record.msg, dict)]
    failed = [line["call"].rpartition(".")[2] for line in logged if line["event"] == "attempt failed"]
    assert failed == ["stuck", "stuck_async"]


def test_nul_survives_in_inputs_results_and_signals(flows):
    @bide.step
    def echo(text: str) -> str:
        return text

    @bide.flow
    def nul(text: str) -> str:
        return echo(text) + bide.receive("c")

    run = flows.start(nul, {"text": "a\x00b"})
    flows.signal("c", "\x00")
    assert run.result == "a\x00b\x00"


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: "\ud800", "lone surrogate"),
        (lambda: {"\ud800": 1}, "lone surrogate"),
        (lambda: "x" * 2**20, "over the limit of 1 MiB"),
        (lambda: eval("[" * 101 + "]" * 101), "nested more than 100"),
        (object, "cannot be saved as JSON"),
    ],
)
def test_a_result_that_cannot_be_saved_fails_the_step_once(flows, make, said):
    calls = []

    @bide.step(retries=5)
    def odd():
        calls.append(1)
        return make()

    run = flows.start(as_flow(lambda: odd()))
    assert (run.status, calls) == ("failed", [1])
    assert said in run.reason


@pytest.mark.parametrize("where", ["step", "effect", "flow"])
def test_nul_and_a_lone_surrogate_in_an_error_are_spelt_out(flows, where):
    def fails():
        raise ValueError("a\x00b\ud800c")

    call = {"step": bide.step(fails), "effect": bide.effect(fails), "flow": fails}[where]
    run = flows.start(as_flow(lambda: call()))
    if where == "effect":
        assert r"a\\x00b\\ud800c" in run.row.actions.get().evidence.get().data
    else:
        assert run.reason.endswith(r"ValueError: a\x00b\ud800c")


def test_a_database_error_does_not_quote_its_parameters(flows):
    @bide.step
    @transaction.atomic
    def twice() -> None:
        for _ in range(2):
            Workspace.objects.create(name="a-secret")

    run = flows.start(as_flow(lambda: twice()))
    assert "UniqueViolation" in run.reason
    assert "a-secret" not in run.reason


def test_sys_exit_in_a_step_fails_only_its_run(flows):
    @bide.step
    def leaves() -> None:
        raise SystemExit(3)

    assert "SystemExit: 3" in flows.start(as_flow(lambda: leaves())).reason


@pytest.mark.parametrize(
    "call", [lambda: bide.sleep(1), lambda: bide.ask("?", "user:a"), bide.effect(name="e")(lambda: None)]
)
def test_a_wait_or_an_effect_inside_a_step_is_refused(flows, call):
    outer = bide.step(name="outer", retries=3)(lambda: call())
    run = flows.start(as_flow(lambda: outer()))
    assert run.status == "failed"
    assert "cannot be used inside the step outer" in run.reason


def test_outside_a_flow_a_step_is_a_plain_call_and_an_effect_is_refused():
    assert bide.step(name="s")(lambda n: n + 1)(1) == 2
    with pytest.raises(bide.Misuse, match="works only in a flow"):
        bide.effect(name="e")(lambda: None)()


def test_a_recorded_call_inside_a_transaction_is_refused(flows):
    paid = []
    pay = bide.effect(name="pay")(lambda: paid.append(1))

    @bide.flow
    def wrapped() -> None:
        with transaction.atomic():
            pay()

    assert "cannot be called inside a transaction" in flows.start(wrapped).reason
    assert not paid


def test_a_full_history_fails_the_run_even_if_the_flow_catches_everything(flows, monkeypatch):
    assert branch.MAX_CALLS == 20_000
    monkeypatch.setattr(branch, "MAX_CALLS", 30)

    @bide.flow
    def endless() -> None:
        while True:
            try:  # noqa: SIM105
                bide.now()
            except Exception:
                pass

    run = flows.start(endless)
    assert (run.status, Call.objects.count()) == ("failed", 30)
    assert "can record 30 calls" in run.reason
