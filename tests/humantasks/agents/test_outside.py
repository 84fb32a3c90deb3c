"""Agents that run elsewhere, over HTTP."""

import pytest

import bide
from humantasks.agents.models import Proposal
from recovery.base.invariants import INVARIANTS
from recovery.models import Evidence, RecoveryAction, Run
from tests.humantasks.agents.support import answer, profile
from tests.support.api import Api
from tests.support.races import at_once

REFUND = {
    "tool": "Refund",
    "target": "orders/A-17",
    "risk": "high",
    "arguments": {"cents": 900, "card": "4242"},
    "secret": ["card"],
    "approvers": "group:finance",
}


@pytest.fixture
def bot(api):
    return api("bot", groups=["finance"])


def propose(client, **more):
    return client.post("/proposals", REFUND | more).json()


def redeem(client, proposal, **more):
    return client.post(f"/proposals/{proposal['id']}/redeem", {"plan_hash": proposal["plan_hash"], **more})


def report(client, proposal, outcome="succeeded", **more):
    return client.post(f"/proposals/{proposal['id']}/report", {"outcome": outcome, **more})


def status(client, proposal):
    return client.get(f"/proposals/{proposal['id']}").json()["status"]


@pytest.mark.parametrize("workers", [True, False])
def test_propose_wait_redeem_once_and_report(flows, bot, ann, workers):
    work = flows.settle if workers else lambda: None
    made = propose(bot)
    work()
    assert (made["status"], made["tool"], made["arguments"]["card"]) == ("pending", "refund", "••••••")
    assert redeem(bot, made).status_code == report(bot, made).status_code == 409
    answer(ann, made["task_id"])
    work()
    assert bot.get(f"/proposals/{made['id']}", wait=30).json()["status"] == "approved"
    assert redeem(bot, made, plan_hash="0" * 64).json()["code"] == "wrong_hash"
    assert redeem(bot, made).json()["arguments"] == REFUND["arguments"]
    work()
    assert redeem(bot, made).json()["code"] == "already_redeemed"
    assert [one.breach for one in INVARIANTS if one.rows().exists()] == []
    assert report(bot, made, result="re_1").json() == report(bot, made, result="re_1").json()
    flows.advance("30d")
    assert (status(bot, made), Run.objects.get().result) == ("succeeded", '"succeeded"')
    assert redeem(bot, made).status_code == 409
    assert not RecoveryAction.objects.exists()


def test_only_others_approve_and_only_the_proposer_redeems(flows, api, bot, ann):
    bot.user.is_superuser = True
    bot.user.save()
    made = propose(bot)
    assert answer(bot, made["task_id"]).status_code == 403
    edit = {"plan_hash": made["plan_hash"], "arguments": {"cents": 1}}
    assert bot.post(f"/proposals/{made['id']}/edit", edit).status_code == 403
    answer(ann, made["task_id"])
    assert redeem(ann, made).status_code == 403
    assert redeem(api("far", workspace="other"), made).status_code == 404
    assert api("vic", role="viewer").post("/proposals", REFUND).status_code == 403


def test_an_approval_that_is_never_reported_becomes_unknown(flows, bot, ann):
    made = propose(bot)
    answer(ann, made["task_id"])
    redeem(bot, made, report_within="1h")
    flows.advance("59m")
    assert status(bot, made) == "running"
    flows.advance("2m")
    run = bide.testing.Started(made["run_id"])
    assert (status(bot, made), run.status) == ("unknown", "blocked")
    assert "never reported" in run.reason
    assert redeem(bot, made).status_code == report(bot, made, result="re_1").status_code == 409
    assert Evidence.objects.filter(kind="late_result").count() == 1
    flows.resolve(run, "not_happened")
    assert redeem(bot, made).json()["attempt"] == 2
    assert report(bot, made, "failed", attempt=1).status_code == 409
    assert report(bot, made, "failed", attempt=2).json()["status"] == "failed"
    flows.settle()
    assert run.result == "failed"


def test_a_reported_doubt_goes_to_review(flows, bot):
    profile({"decision": "allow"})
    made = propose(bot)
    assert (made["status"], made["task_id"], redeem(bot, made).status_code) == ("approved", None, 200)
    assert report(bot, made, "unknown", error="timeout").json()["status"] == "unknown"
    assert RecoveryAction.objects.get().kind == "unknown_effect"


def test_what_was_rejected_expired_or_cancelled_cannot_be_redeemed(flows, bot, ann):
    rejected, unanswered, unused, cancelled = (propose(bot, timeout="1d") for _ in range(4))
    answer(ann, rejected["task_id"], "rejected", comment="Too much.")
    answer(ann, unused["task_id"])
    answer(ann, cancelled["task_id"])
    bot.post(f"/runs/{cancelled['run_id']}/cancel")
    flows.jump("8d")
    assert redeem(bot, unused).status_code == 410
    flows.settle()
    everything = [rejected, unanswered, unused, cancelled]
    assert [redeem(bot, one).status_code for one in everything] == [409, 410, 410, 410]
    listed = [item["status"] for item in reversed(bot.get("/proposals").json()["items"])]
    assert listed == ["rejected", "expired", "expired", "cancelled"]
    assert bot.get(f"/proposals/{rejected['id']}").json()["feedback"] == "Too much."
    again = propose(bot, replaces=rejected["id"])
    assert again["plan_hash"] != rejected["plan_hash"]
    assert (
        propose(bot, replaces=rejected["id"])["status"] == propose(bot, replaces=again["id"])["status"] == 409
    )


def test_redeeming_checks_the_policy_and_the_approver_again(flows, api, bot, ann):
    made = propose(bot)
    answer(ann, made["task_id"])
    flows.settle()
    profile(max_calls=5)
    fresh = bot.get(f"/proposals/{redeem(bot, made).json()['proposal_id']}").json()
    assert (status(bot, made), fresh["status"]) == ("replaced", "pending")
    answer(ann, fresh["task_id"])
    flows.settle()
    ann.user.groups.clear()
    assert redeem(bot, fresh).status_code == 409
    answer(api("bob", groups=["finance"]), bot.get(f"/proposals/{fresh['id']}").json()["task_id"])
    flows.settle()
    assert (redeem(bot, made).status_code, redeem(bot, fresh).status_code) == (409, 200)


def test_an_edit_reaches_the_agent_as_another_proposal(flows, bot, ann):
    made = propose(bot)
    ann.post(f"/proposals/{made['id']}/edit", {"plan_hash": made["plan_hash"], "arguments": {"cents": 400}})
    edited = bot.get(f"/proposals/{bot.get('/proposals/' + made['id']).json()['replaced_by']}").json()
    assert answer(bot, edited["task_id"]).status_code == 403
    answer(ann, edited["task_id"])
    assert redeem(bot, made).status_code == 409
    assert redeem(bot, edited).json()["arguments"] == {"cents": 400, "card": "4242"}


def test_an_idempotency_key_gives_the_same_proposal_or_a_conflict(flows, bot, ann):
    first = bot.post("/proposals", REFUND | {"idempotency_key": "k"})
    again = bot.post(
        "/proposals", REFUND | {"idempotency_key": "k", "arguments": '{"card":"4242", "cents":900}'}
    )
    assert (first.status_code, again.status_code, first.json()) == (201, 200, again.json())
    assert propose(bot, idempotency_key="k", target="other")["status"] == 409
    assert propose(ann, idempotency_key="k")["id"] != first.json()["id"]


def test_a_secret_cannot_be_found_by_proposing_guesses(flows, api, bot):
    made, guess = propose(bot, session="s"), propose(api("eve"), session="s")
    assert made["digests"]["cents"] == guess["digests"]["cents"]
    assert made["digests"]["card"] != guess["digests"]["card"] and made["plan_hash"] != guess["plan_hash"]


@pytest.mark.parametrize("allowed", [False, True])
def test_a_proposal_shows_no_more_than_its_task_would(flows, api, bot, ann, allowed):
    profile({"decision": "allow" if allowed else "require_approval"})
    path = f"/proposals/{propose(bot)['id']}"
    readers = [bot, api("root", role="admin"), ann]
    assert [bool(one.get(path).json()["arguments"]) for one in readers] == [True, True, not allowed]
    seen = api("eve").get(path).json()
    assert seen["tool"] == "refund"
    assert [seen[name] for name in ("arguments", "digests", "feedback", "result")] == [None] * 4


@pytest.mark.parametrize("namesake", [False, True])
def test_an_agent_cannot_understate_a_tool_that_is_marked_here(flows, bot, namesake):
    @bide.tool(risk="critical", approvers="group:treasury", secret=["card"])
    def wire(card: str) -> None: ...

    def other() -> None: ...

    if namesake:
        other.__module__ = "elsewhere"
        bide.tool(name="wire", risk="low")(other)

    made = propose(bot, tool="WIRE", risk="low", approvers="user:friend", secret=[])
    assert (made["risk"], made["approvers"], made["arguments"]["card"]) == (
        "critical",
        ["group:treasury"],
        "••••••",
    )


@pytest.mark.parametrize(
    "wrong",
    [
        {"tool": ""},
        {"tool": "refund\u3164"},
        {"risk": "none"},
        {"target": "\x00"},
        {"secret": ["pin"]},
        {"approvers": "finance"},
        {"timeout": "soon"},
        {"arguments": "{", "secret": []},
        {"session": "s" * 300},
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(flows, bot, wrong):
    refusal = propose(bot, **wrong)
    assert (refusal["status"], refusal["errors"][0]["field"]) == (422, next(iter(wrong)))
    assert not Run.objects.exists()


def test_its_flow_cannot_be_started_by_name(flows, bot):
    assert bot.post("/runs", {"flow": "bide.proposal", "input": {"request": ""}}).status_code == 422


@pytest.mark.slow
def test_one_of_many_racing_requests_wins(transactional_db, bot):
    profile({"decision": "allow"}, max_calls=1)

    def winners(proposals):
        responses = at_once(*(lambda one=one: redeem(Api(bot.user), one) for one in proposals))
        return sorted(response.status_code for response in responses)

    for round in range(3):
        assert winners([propose(bot)] * 4) == [200, 409, 409, 409]
        assert winners([propose(bot, session=f"s{round}") for _ in range(4)]) == [200, 409, 409, 409]
    same = at_once(*[lambda: propose(Api(bot.user), idempotency_key="k")] * 4)
    assert len({one["id"] for one in same}) == 1
    assert Proposal.objects.filter(execution__isnull=False).count() == 6


def test_one_of_many_sessions_replaces_a_proposal(transactional_db, bot):
    profile({"decision": "deny"})
    body = REFUND | {"replaces": propose(bot)["id"]}
    tries = (lambda n=n: Api(bot.user).post("/proposals", body | {"session": f"s{n}"}) for n in range(4))
    assert sorted(response.status_code for response in at_once(*tries)) == [201, 409, 409, 409]


def test_its_run_says_who_cannot_approve_and_then_that_the_agent_has_not_come(flows, bot, ann):
    def causes(made):
        flows.settle()
        run = Proposal.objects.get(id=made["id"]).run_id
        return [cause["code"] for cause in bot.get(f"/runs/{run}").json()["causes"]]

    assert causes(propose(bot, approvers="user:bot")) == ["too_few_assignees"]
    assert causes(propose(bot, approvers="x@example.com")) == ["no_such_user"]
    made = propose(bot)
    answer(ann, made["task_id"])
    assert causes(made) == ["not_redeemed"]
