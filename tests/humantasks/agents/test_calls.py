"""Marked calls in a flow."""

from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest
from django.contrib.auth.models import User
from django.db import IntegrityError, connection, transaction
from django.test.utils import CaptureQueriesContext
from pydantic import AfterValidator, BaseModel, SecretStr

import bide
from humantasks.agents.models import GuardrailProfile, Proposal
from humantasks.tasks import completion
from recovery.auth.feature_gates import Gate
from recovery.base.invariants import INVARIANTS
from recovery.control.forks import fork_run
from recovery.models import Call, Run
from recovery.runs import queries
from recovery.runs.lifecycle import retry_run
from tests.humantasks.agents.support import answer, decisions, detail, profile
from tests.support.flows import as_flow, beside_a_failure


@pytest.fixture
def paid():
    return []


@pytest.fixture
def mark(paid):
    def mark(**options):
        @bide.tool(**{"risk": "high", "target": "orders/{order}", "approvers": "group:finance", **options})
        def refund(order: str, cents: int, card: str = "4242") -> str:
            paid.append((order, cents))
            return f"refunded {cents}"

        return refund

    return mark


def attempt(tool, *args):
    try:
        return tool(*args)
    except bide.ToolRefused as refusal:
        return f"{refusal.outcome} {refusal.feedback}".strip()


def calling(tool, cents=900):
    return as_flow(lambda: attempt(tool, "A-17", cents))


def proposal(client, run):
    return detail(client, run.task)["proposal"]


def test_an_approved_call_runs_once(flows, ann, mark, paid):
    run = flows.start(calling(mark(secret=["card"])))
    task, shown = run.task, proposal(ann, run)
    assert (task.title, paid) == ("Run refund on orders/A-17?", [])
    assert shown["arguments"] == {"order": "A-17", "cents": 900, "card": "••••••"}
    assert answer(ann, task).status_code == answer(ann, task).status_code == 200
    flows.settle()
    assert (run.result, paid) == ("refunded 900", [("A-17", 900)])
    assert ann.get(f"/proposals/{shown['id']}").json()["status"] == "succeeded"
    assert decisions() == {"propose.no_profile": 1, "execute.passed": 1}
    assert [one.breach for one in INVARIANTS if one.rows().exists()] == []


def test_an_approval_must_name_the_hash(flows, ann, mark):
    run = flows.start(calling(mark()))
    assert answer(ann, run.task, plan_hash="0" * 64).json()["code"] == "wrong_hash"
    assert ann.post(f"/human-tasks/{run.task.id}/complete", {"outcome": "approved"}).status_code == 422
    assert ann.post(f"/waits/{run.task.wait_id}/resolve", {"outcome": "approved"}).status_code >= 400
    flows.settle()
    assert run.task.is_open


def test_the_database_refuses_an_edit(flows, mark):
    flows.start(calling(mark()))
    with pytest.raises(IntegrityError, match="cannot be edited"), transaction.atomic():
        Proposal.objects.update(target="orders/B-1")


def test_a_second_try_has_the_feedback_and_replaces_the_first(flows, ann, mark, paid):
    refund = mark()
    run = flows.start(as_flow(lambda: [attempt(refund, "A-17", cents) for cents in (900, 400)]))
    first = proposal(ann, run)
    answer(ann, run.task, "rejected", comment="Too much.")
    flows.settle()
    second = proposal(ann, run)
    assert (second["replaces"], second["changed"]) == (first["id"], ["cents"])
    assert answer(ann, run.task, plan_hash=first["plan_hash"]).status_code == 409
    flows.approve(run.task)
    assert (run.result, paid) == (["rejected Too much.", "refunded 400"], [("A-17", 400)])


def test_a_history_that_says_approved_is_not_enough(flows, mark, paid):
    run = flows.start(calling(mark()))
    task = run.task

    completion.answer(task, "ann", "rejected", None, "")
    Call.objects.filter(id=task.wait_id).update(result='{"outcome": "approved", "comment": ""}')
    flows.settle()
    assert (run.status, paid) == ("waiting", [])


@pytest.mark.slow
@pytest.mark.parametrize(
    "revoke",
    [
        lambda user: user.groups.clear(),
        lambda user: User.objects.filter(pk=user.pk).update(is_active=False),
        lambda user: user.bide_memberships.update(role="viewer"),
        lambda user: user.delete(),
    ],
)
def test_a_revoked_persons_approval_is_refused_and_the_run_still_waits(flows, api, ann, mark, paid, revoke):
    bob = api("bob", groups=["finance"])
    run = flows.start(calling(mark()))
    before = proposal(ann, run)
    answer(ann, run.task)
    revoke(ann.user)
    flows.settle()
    after = proposal(bob, run)
    assert (run.status, paid, after["status"]) == ("waiting", [], "pending")
    assert (after["id"], after["plan_hash"]) == (before["id"], before["plan_hash"])
    answer(bob, run.task)
    flows.settle()
    assert (paid, decisions()["execute.approver_revoked"]) == ([("A-17", 900)], 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", ["argument", "target", "risk", "approvers", "policy", "looser policy", "gate"]
)
def test_a_change_after_approval_needs_a_fresh_one(flows, ann, mark, paid, change):
    profile({"decision": "require_approval"})
    run = flows.start(calling(mark()))
    first = proposal(ann, run)
    answer(ann, run.task)
    {
        "argument": lambda: calling(mark(), 901),
        "target": lambda: calling(mark(target="order")),
        "risk": lambda: calling(mark(risk="critical")),
        "approvers": lambda: calling(mark(approvers="user:ann")),
        "policy": lambda: profile({"decision": "require_approval"}, max_calls=9),
        "looser policy": lambda: profile({"decision": "allow"}),
        "gate": lambda: Gate.AGENT_GUARDRAIL_PROFILES.switch(False),
    }[change]()
    flows.settle()
    second = proposal(ann, run)
    assert paid == [] and second["replaces"] == first["id"] and second["plan_hash"] != first["plan_hash"]
    assert ann.get(f"/proposals/{first['id']}").json()["status"] == "replaced"
    flows.approve(run.task)
    assert (run.status, len(paid)) == ("succeeded", 1)


def test_a_deploy_that_changes_a_pending_call_withdraws_its_task(flows, mark, paid):
    run = flows.start(calling(mark()))
    old = run.task
    calling(mark(), 5)
    queries.wake_run(run.id)
    flows.settle()
    assert run.task != old
    flows.approve(run.task)
    assert paid == [("A-17", 5)]


def test_a_call_that_has_run_is_never_made_again_whatever_changes(flows, mark, paid):
    def deploy(cents, **options):
        refund = mark(**options)
        return as_flow(lambda: [refund("A-17", cents), bide.receive("go"), bide.receive("again")])

    run = flows.start(deploy(900))
    flows.approve(run.task)
    profile({"decision": "allow"})
    deploy(900, risk="low")
    flows.signal("go")
    assert run.status == "waiting"
    deploy(5)
    flows.signal("again")
    flows.advance("5m")
    assert (run.status, paid) == ("blocked", [("A-17", 900)])


def test_a_rule_that_now_denies_stops_an_approved_call(flows, ann, mark, paid):
    run = flows.start(calling(mark()))
    answer(ann, run.task)
    profile({"tools": ["refund"], "decision": "deny"})
    flows.settle()
    assert (run.result, paid, decisions()["execute.denied"]) == ("denied", [], 1)


def test_an_edit_is_a_new_proposal_and_only_it_runs(flows, api, ann, mark, paid):
    profile(
        {"limits": ["cents > 1000"], "decision": "deny"}, {"limits": ["cents < 500"], "decision": "allow"}
    )
    run = flows.start(calling(mark(secret=["card"])))
    old_task, old = run.task, proposal(ann, run)

    def edit(client, **arguments):
        return client.post(
            f"/proposals/{old['id']}/edit", {"plan_hash": old["plan_hash"], "arguments": arguments}
        )

    refused = [
        edit(api("eve"), cents=1),
        edit(ann, cents=5000),
        edit(ann, cents="x"),
        edit(ann, tip=1),
        edit(ann),
    ]
    assert [one.status_code for one in refused] == [403, 403, 422, 422, 422]
    new = edit(ann, order="B-2", cents="400", card="••••••").json()
    assert (new["target"], new["changed"], new["status"]) == ("orders/B-2", ["order", "cents"], "pending")
    assert answer(ann, old_task).status_code == edit(ann, cents=3).status_code == 410
    flows.settle()
    assert paid == []
    answer(ann, run.task)
    flows.settle()
    assert (run.result, paid) == ("refunded 400", [("B-2", 400)])


def test_a_rule_names_who_approves_and_how_many(flows, api, ann, mark, paid):
    profile({"risks": ["high"], "decision": "require_approval", "approvers": ["group:audit"], "quorum": 2})
    run = flows.start(calling(mark()))
    assert (run.task.to, run.task.quorum) == (["group:audit"], 2)
    for name in ("bob", "cy"):
        assert paid == []
        answer(api(name, groups=["audit"]), run.task)
        flows.settle()
    assert len(paid) == 1


def test_a_cap_holds_for_calls_that_were_proposed_together(flows, mark, paid):
    profile(max_calls=2)
    refund = mark()
    run = flows.start(as_flow(lambda: bide.gather(*(lambda n=n: attempt(refund, "A", n) for n in (1, 2, 3)))))
    for task in run.tasks:
        flows.approve(task)
    assert run.result == ["refunded 1", "refunded 2", "denied"]
    assert decisions()["execute.call_cap"] == 1


def test_profiles_fail_closed(flows, mark):
    flow = calling(mark())
    profile({"decision": "allow"})
    assert flows.start(flow).result == "refunded 900"
    Gate.AGENT_GUARDRAIL_PROFILES.switch(False)
    Gate.HUMAN_TASK_PROJECTION.switch(False)
    assert flows.start(flow).task.is_open
    Gate.AGENT_GUARDRAIL_PROFILES.switch(True)
    GuardrailProfile.objects.update(rules={"rules": [{"decision": "allow", "unless": "x"}]})
    assert flows.start(flow).result == "denied"
    profile({"decision": "allow"}, name="one", applies_to=["f"])
    assert flows.start(flow).result == "refunded 900"
    profile({"decision": "allow"}, name="two", applies_to=["*"])
    assert flows.start(flow).result == "denied"
    assert {"propose.gate_off", "propose.bad_profile", "propose.two_profiles"} <= set(decisions())


def test_an_unknown_outcome_goes_to_review_and_a_rerun_is_checked_again(flows, api, ann):
    tries = []

    @bide.tool(approvers="group:finance", secret=["card"])
    def charge(card: str) -> Decimal:
        tries.append(card)
        raise ConnectionError

    run = flows.start(as_flow(lambda: str(charge("HIDDEN"))))
    answer(ann, run.task)
    flows.advance("1h")
    assert (run.status, tries) == ("blocked", ["HIDDEN"])
    assert "HIDDEN" not in api("root", role="admin").get(f"/recovery-actions/{run.row.actions.get().id}").text
    ann.user.groups.clear()
    flows.resolve(run, "not_happened")
    assert (run.status, len(tries)) == ("waiting", 1)
    flows.approve(run.task)
    flows.resolve(run, "happened", "1.50")
    assert (run.result, len(tries)) == ("1.50", 2)


def test_a_check_gets_the_edited_arguments(flows, ann):
    @bide.tool(approvers="group:finance", check=lambda cents: f"found {cents}")
    def charge(cents: int) -> str:
        raise ConnectionError

    run = flows.start(as_flow(lambda: charge(9)))
    old = proposal(ann, run)
    ann.post(f"/proposals/{old['id']}/edit", {"plan_hash": old["plan_hash"], "arguments": {"cents": 4}})
    flows.approve(run.task)
    assert run.result == "found 4"


def test_expiry_and_cancel_run_nothing(flows, mark, paid):
    flow = calling(mark(approval_timeout="1d"))
    expiring, cancelled = flows.start(flow), flows.start(flow)
    flows.cancel(cancelled)
    flows.advance("1d")
    assert (expiring.result, expiring.tasks, cancelled.tasks, paid) == ("expired", [], [], [])
    Run.objects.all().delete()
    assert not Proposal.objects.exists()


def test_whoever_started_the_run_can_be_barred(flows, ann, mark):
    calling(mark(self_approval=False))
    run = ann.post("/runs", {"flow": "f"}).json()
    flows.settle()
    assert answer(ann, Run.objects.get(id=run["id"]).tasks.get()).status_code == 403


class Account(BaseModel):
    name: str
    password: SecretStr


def test_the_call_gets_exactly_the_typed_values(flows, ann):
    got = []

    @bide.tool(approvers="group:finance", target=lambda account: account.name)
    def pay(
        account: Account, amount: Decimal, on: date, tags: set[str], data: bytes, id: int, **more
    ) -> None:
        got.append((account, amount, on, tags, data, id, more))

    given = (
        Account(name="a", password="HIDDEN"),
        Decimal("1.10"),
        date(2030, 1, 2),
        {"x", "y"},
        b"\xff\x00",
        2**63,
    )
    run = flows.start(as_flow(lambda: pay(*given, note="\x00")))
    assert "HIDDEN" not in str(detail(ann, run.task))
    flows.approve(run.task)
    assert got == [(*given, {"note": "\x00"})]


def test_arguments_that_a_validator_would_change_again_are_refused(flows):
    @bide.tool
    def pay(cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]) -> None: ...

    assert "change when read back" in flows.start(as_flow(lambda: pay(5))).reason


def test_a_marked_function_never_runs_outside_a_flows_own_body(flows, mark, paid):
    refund = mark()
    with pytest.raises(bide.Misuse):
        refund("A-17", 1)
    inside = bide.step(name="inside")(lambda: refund("A-17", 1))
    assert (flows.start(as_flow(lambda: inside())).status, paid) == ("failed", [])


@pytest.mark.parametrize(
    "options", [{"risk": "scary"}, {"target": "{typo}"}, {"secret": ["pin"]}, {"quorum": 0}]
)
def test_a_wrong_option_is_refused_at_once(mark, options):
    with pytest.raises(bide.BideError):
        mark(**options)


def test_calls_that_have_run_replay_with_no_query(flows, mark):
    refund = mark()
    run = flows.start(as_flow(lambda: [refund("A", cents) for cents in range(6)]))
    counts = []
    for _ in range(5):
        task = run.task
        with CaptureQueriesContext(connection) as queries:
            flows.approve(task)
        counts.append(len(queries))
    assert counts[-1] <= counts[0] + 2


def test_a_patch_after_an_approved_call_takes_the_new_path(flows, mark):
    refund = mark()
    run = flows.start(as_flow(lambda: [refund("A-17", 900), bide.patched("receipt")]))
    flows.approve(run.task)
    assert run.result == ["refunded 900", True]


def test_a_fork_goes_on_past_a_call_that_was_edited(flows, ann, mark, paid):
    refund = mark()
    run = flows.start(as_flow(lambda: [refund("A-17", 900), refund("B-2", 5)]))
    old = proposal(ann, run)
    ann.post(f"/proposals/{old['id']}/edit", {"plan_hash": old["plan_hash"], "arguments": {"cents": 4}})
    flows.approve(run.task)
    second = run.task.wait_id
    flows.cancel(run)
    fork = bide.testing.Started(fork_run(run.id, second, effects="repeat"))
    flows.settle()
    flows.approve(fork.task)
    assert (fork.result, paid) == (["refunded 4", "refunded 5"], [("A-17", 4), ("B-2", 5)])


@pytest.mark.parametrize("in_its_own_code", [False, True])
def test_a_retry_asks_again_about_a_call_that_the_failure_withdrew(flows, ann, mark, paid, in_its_own_code):
    refund = mark()
    run, mend = beside_a_failure(flows, lambda: refund.aio("A-17", 900), in_its_own_code=in_its_own_code)
    mend()
    retry_run(run.id)
    flows.settle()
    assert (run.status, paid) == ("waiting", [])
    assert "has been retried" in run.task.wait.round.why
    answer(ann, run.task)
    flows.settle()
    assert (run.result, paid) == ("refunded 900", [("A-17", 900)])
