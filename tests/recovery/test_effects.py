import threading
from decimal import Decimal

import pytest

import bide
from recovery.claims import recovery_actions
from recovery.models import Call, Deadline, RecoveryAction
from recovery.runs.queries import lock_run
from recovery.runs.unknown_effects import EFFECTS


@pytest.fixture
def payments():
    """`payments.then` holds what each attempt does: an error to raise, a callable, or a result."""

    class Payments:
        def __init__(self):
            self.then, self.keys = [], []

        def flow(self, **options):
            @bide.effect(**options)
            def pay(order: str) -> Decimal:
                self.keys.append(bide.idempotency_key())
                outcome = self.then.pop(0)
                if isinstance(outcome, BaseException):
                    raise outcome
                return outcome() if callable(outcome) else outcome

            @bide.flow
            def checkout() -> Decimal | str:
                try:
                    return pay("A-17")
                except bide.NotApplied:
                    return "not applied"
                except BaseException:
                    return "swallowed"

            return checkout

    return Payments()


def test_not_applied_is_retried_with_the_same_key(flows, payments):
    payments.then = [bide.NotApplied(), bide.NotApplied(), Decimal(5)]
    run = flows.start(payments.flow())
    flows.advance("1m")
    assert Decimal(run.result) == 5
    assert len(payments.keys) == 3
    assert len(set(payments.keys)) == 1
    payments.then = [Decimal(5)]
    flows.start("checkout")
    assert len(set(payments.keys)) == 2


def test_not_applied_reaches_the_flow_once_the_budget_is_spent(flows, payments):
    payments.then = [bide.NotApplied()]
    assert flows.start(payments.flow(retries=0)).result == "not applied"


@pytest.mark.parametrize("outcome", [TimeoutError("no reply"), "not a decimal"])
def test_any_other_error_blocks_the_run_and_cannot_be_caught(flows, payments, outcome):
    payments.then = [outcome]
    run = flows.start(payments.flow())
    flows.advance("30 days")
    action = run.row.actions.get()
    assert (run.status, len(payments.keys)) == ("blocked", 1)
    assert "The outcome of the effect pay is unknown" in run.reason
    assert action.resolutions == ["happened", "not_happened", "fail"]
    assert payments.keys[0] in action.evidence.get().data
    assert not Deadline.objects.exists()


def test_it_happened_takes_a_result_that_fits(flows, payments):
    payments.then = [OSError()]
    run = flows.start(payments.flow())
    with pytest.raises(bide.Invalid, match="result"):
        flows.resolve(run, "happened", "plenty")
    flows.resolve(run, "happened", "12.50")
    assert (Decimal(run.result), len(payments.keys)) == (Decimal("12.50"), 1)


def test_it_did_not_happen_runs_it_again(flows, payments):
    payments.then = [OSError(), Decimal(1)]
    run = flows.start(payments.flow(retries=0))
    flows.resolve(run, "not_happened")
    assert (run.status, len(payments.keys)) == ("succeeded", 2)


def test_the_reviewer_can_fail_the_run_and_a_second_choice_is_told_who_won(flows, payments):
    payments.then = [OSError()]
    run = flows.start(payments.flow())
    action = run.row.actions.get()
    flows.resolve(run, "fail")
    assert (run.status, run.row.retryable) == ("failed", False)
    with pytest.raises(bide.Conflict, match="already resolved as fail by tester"):
        recovery_actions.resolve(action.id, "not_happened", version=action.version, by="late")


@pytest.mark.parametrize(
    ("answer", "status", "attempts"),
    [
        (Decimal(7), "succeeded", 1),
        (bide.NotApplied(), "succeeded", 2),
        (OSError(), "blocked", 1),
        (None, "blocked", 1),
    ],
)
def test_a_check_asks_the_provider(flows, payments, answer, status, attempts):
    asked = []

    def check(order):
        asked.append((order, bide.idempotency_key()))
        if isinstance(answer, Exception):
            raise answer
        return answer

    payments.then = [OSError(), Decimal(7)]
    run = flows.start(payments.flow(check=check))
    flows.advance("1m")
    assert (run.status, len(payments.keys)) == (status, attempts)
    assert asked == [("A-17", payments.keys[0])]


def test_an_effect_settles_even_after_its_run_is_cancelled(flows, payments):
    payments.then = [lambda: bide.cancel(bide.run_id()) and Decimal(3)]
    run = flows.start(payments.flow())
    assert run.status == "cancelled"
    assert Call.objects.values_list("state", "result").get() == ("succeeded", '"3"')
    assert not run.row.actions.exists()


def test_an_unknown_outcome_is_reviewed_even_after_a_cancel(flows, payments):
    payments.then = [lambda: bide.cancel(bide.run_id()) / 0]
    run = flows.start(payments.flow(check=lambda order: Decimal(1)))
    flows.resolve(run, "not_happened")
    assert (run.status, len(payments.keys)) == ("cancelled", 1)


def test_a_result_that_contradicts_the_reviewer_opens_an_action_and_changes_nothing(flows, payments):
    def outlive_the_claim_and_the_review():
        flows.jump("1m")
        EFFECTS.lapse(Call.objects.get().id)
        action = lock_run(bide.run_id()).actions.get()
        recovery_actions.resolve(action.id, "not_happened", version=action.version, by="olga")
        return Decimal(1)

    payments.then = [outlive_the_claim_and_the_review, Decimal(2)]
    run = flows.start(payments.flow())
    action = run.row.actions.get(state="open")
    assert Decimal(run.result) == 2
    assert "reported that it happened, after the opposite was decided" in action.reason
    assert '"result": "1"' in action.evidence.get(kind="late_result").data


def test_the_reviewer_is_cautioned_once_a_late_result_has_come(flows, payments):
    offered = []

    def offer():
        offered.append(recovery_actions.choices(RecoveryAction.objects.get())["not_happened"])

    def outlive_the_claim():
        flows.jump("1m")
        EFFECTS.lapse(Call.objects.get().id)
        offer()
        return Decimal(1)

    payments.then = [outlive_the_claim]
    flows.start(payments.flow())
    offer()
    assert ["has since reported success" in text for text in offered] == [False, True]


def test_a_check_cannot_rule_out_an_effect_that_is_still_running(flows, payments):
    def not_yet(order):
        raise bide.NotApplied

    release = threading.Event()
    payments.then = [lambda: release.wait(60) and Decimal(1), Decimal(2)]
    run = flows.start(payments.flow(check=not_yet, timeout=0.2))
    flows.advance("1m")
    release.set()
    assert (run.status, Call.objects.get().attempts) == ("blocked", 1)
