import pytest

import bide
from config.demo.refund import refund
from humantasks.access.permissions import has_authority
from humantasks.kinds import TASK_KINDS, TaskKind, task_ended, task_notified
from humantasks.models import Task
from humantasks.tasks.completion import complete
from humantasks.tasks.lifecycle import TaskTerms, wait_for_answer
from recovery.auth.feature_gates import Gate
from recovery.control.forks import fork_run
from recovery.errors import Conflict, Forbidden
from recovery.models import Membership, Receipt
from tests.humantasks.helpers import NO, YES, route
from tests.support.api import person
from tests.support.flows import as_flow


def test_an_answer_reaches_the_flow_whole(asking, flows, api):
    ann, run = api("ann", groups=["finance"]), asking()
    assert run.status == "waiting"
    assert (
        ann.post(route(run.task, "complete"), YES | {"comment": "Fine", "values": {"n": 1}}).status_code
        == 200
    )
    flows.settle()
    [answer] = asking.answers
    assert (answer.outcome, answer.approved, answer.by) == ("approved", True, "ann")
    assert (answer.comment, answer.values, answer.approvers) == ("Fine", {"n": 1}, ["ann"])
    assert Receipt.objects.get().state == "consumed"


def test_the_winner_may_repeat_and_every_other_answer_is_told_who_won(asking, flows, api):
    ann, bob, run = api("ann", groups=["finance"]), api("bob", groups=["finance"]), asking()
    path = route(run.task, "complete")
    assert [ann.post(path, NO).status_code for _ in range(2)] == [200, 200]
    for late in (bob.post(path, NO), ann.post(path, YES), ann.post(path, NO | {"comment": "x"})):
        assert late.status_code == 409
        assert late.json()["winner"] == {"status": "completed", "outcome": "rejected", "by": "ann"}
    flows.settle()
    assert [bool(answer) for answer in asking.answers] == [False]
    assert (run.row.revision, Receipt.objects.count()) == (1, 1)


@pytest.mark.parametrize(
    "body",
    [{}, {"outcome": "maybe"}, YES | {"values": [1]}, YES | {"comment": "\x00"}, YES | {"comemnt": "x"}],
)
def test_an_answer_of_the_wrong_shape_leaves_the_task_open(asking, api, body):
    ann, run = api("ann", groups=["finance"]), asking()
    assert ann.post(route(run.task, "complete"), body).status_code == 422
    assert run.task.is_open


@pytest.mark.parametrize("workers_are_up", [True, False])
def test_an_expiry_differs_from_a_rejection_and_refuses_a_late_answer(asking, flows, api, workers_are_up):
    ann, run = api("ann", groups=["finance"]), asking(timeout="5 days")
    task = run.task
    (flows.advance if workers_are_up else flows.jump)("5 days 1s")
    late = ann.post(route(task, "complete"), YES)
    assert (late.status_code, late.json()["winner"]["status"]) == (410, "expired")
    flows.settle()
    assert [(answer.outcome, answer.timed_out) for answer in asking.answers] == [("expired", True)]


def test_a_timeout_can_have_a_default(asking, flows):
    run = asking(timeout="1h", default="approved")
    flows.advance("1h")
    [answer] = asking.answers
    assert (answer.approved, answer.timed_out, answer.by) == (True, True, None)
    assert "counts as approved" in run.row.tasks.get().ending


def test_a_quorum_takes_different_people(asking, flows, api):
    ann, bob = api("ann", groups=["finance"]), api("bob", groups=["finance"])
    run = asking(quorum=2)
    path = route(run.task, "complete")
    assert [ann.post(path, YES).json()["status"] for _ in range(2)] == ["open", "open"]
    ann.user.username = "ann-renamed"
    ann.user.save()
    assert ann.post(path, YES | {"comment": "again"}).status_code == 409
    assert (run.status, run.row.revision) == ("waiting", 0)
    assert bob.post(path, YES).json()["status"] == "completed"
    flows.settle()
    assert asking.answers[0].approvers == ["ann", "bob"]


def test_one_rejection_ends_a_quorum(asking, flows):
    run = asking(quorum=3)
    flows.approve(run.task, by="ann")
    flows.reject(run.task, by="bob")
    assert run.result == "rejected"
    assert [vote.outcome for vote in asking.answers[0].votes] == ["approved", "rejected"]


def test_whoever_started_the_run_can_be_barred_even_as_a_superuser(asking, api):
    ann = api("ann", groups=["finance"], superuser=True)
    run = asking(by=ann.user, self_approval=False)
    assert ann.post(route(run.task, "complete"), YES).status_code == 403
    assert api("bob", groups=["finance"]).post(route(run.task, "complete"), YES).status_code == 200


def test_a_fork_by_somebody_else_does_not_lift_the_bar(asking, flows, api):
    ann, bob, cy = (api(name, groups=["finance"]) for name in ("ann", "bob", "cy"))
    run = asking(by=ann.user, self_approval=False)
    wait_id = run.task.wait_id
    flows.cancel(run)
    fork = fork_run(run.id, wait_id, started_by=bob.user.pk)
    flows.settle()
    path = route(Task.objects.get(run_id=fork), "complete")
    assert [who.post(path, YES).status_code for who in (ann, bob, cy)] == [403, 403, 200]


@pytest.mark.parametrize(
    "revoke",
    [
        lambda user: type(user).objects.update(is_active=False),
        lambda user: type(user).objects.all().delete(),
        lambda user: user.groups.clear(),
        lambda user: Membership.objects.all().delete(),
        lambda user: Membership.objects.update(role="viewer"),
    ],
)
def test_authority_is_that_of_the_moment_of_answering(asking, revoke):
    ann, run = person("ann", groups=["finance"]), asking()
    assert has_authority(run.task, "ann")
    revoke(ann)
    with pytest.raises(Forbidden):
        complete(run.task, ann, "approved")
    assert run.task.is_open
    assert not has_authority(run.task, "ann")


def test_a_kind_adds_fields_and_may_refuse_an_answer(flows, request):
    def check(task, user, reply):
        if reply.extra.get("seen") != "v2":
            raise Conflict("That is not the current version.")

    kind = TaskKind("versioned", extra_fields=("seen",), check=check, always_projected=True)
    heard = []

    def listen(task, users=None, reason="ended", **_):
        heard.append((reason, [user.username for user in users or ()]))

    task_notified.connect(listen)
    task_ended.connect(listen)
    request.addfinalizer(lambda: TASK_KINDS.pop(kind.name))
    Gate.HUMAN_TASK_PROJECTION.switch(False)
    ann, bob = person("ann", groups=["finance"]), person("bob", groups=["finance"])
    terms = TaskTerms("Go?", "group:finance", kind=kind, barred=[bob.pk])
    run = flows.start(as_flow(lambda: wait_for_answer(terms, "go").extra))
    with pytest.raises(Conflict):
        complete(run.task, ann, "approved", extra={"seen": "v1"})
    assert Task.objects.get().voters == []
    complete(run.task, ann, "approved", extra={"seen": "v2"})
    flows.settle()
    assert run.result == {"seen": "v2"}
    assert heard == [("opened", ["ann"]), ("ended", [])]


def test_the_readme_refund_reminds_escalates_and_pays_once(flows, api, mailoutbox):
    api("ann", groups=["finance"], email="ann@example.com")
    boss = api("boss", groups=["managers"], email="boss@example.com")
    run = flows.start(refund, {"order": "A-17"})
    assert boss.post(route(run.task, "complete"), YES).status_code == 403
    flows.advance("4h")
    assert [(mail.to, mail.subject.partition(":")[0]) for mail in mailoutbox] == [
        (["ann@example.com"], "Approval needed"),
        (["ann@example.com"], "Reminder"),
        (["boss@example.com"], "Escalated to you"),
    ]
    assert boss.post(route(run.task, "complete"), YES).status_code == 200
    flows.settle()
    assert run.result == "paid 120.00 for A-17"


def test_the_loser_of_a_race_is_withdrawn_and_refuses_a_late_answer(flows, api):
    ann = api("ann")
    body = lambda: bide.race(lambda: bide.sleep("1s"), lambda: bide.ask("Go?", "user:ann", timeout="4h"))  # noqa: E731
    run = flows.start(as_flow(body))
    task = run.task
    flows.advance("1s")
    assert (run.status, run.tasks) == ("succeeded", [])
    late = ann.post(route(task, "complete"), YES)
    assert (late.status_code, late.json()["winner"]["status"]) == (410, "cancelled")


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"title": " "}, "title"),
        ({"to": "finance"}, "to"),
        ({"to": []}, "to"),
        ({"quorum": 0}, "quorum"),
        ({"priority": "soon"}, "priority"),
        ({"default": "approved"}, "default"),
        ({"default": "yes", "timeout": "1h"}, "default"),
        ({"remind": "often"}, "remind"),
        ({"remind": "every 0s"}, "remind"),
        ({"escalate": "group:managers"}, "escalate"),
        ({"escalate": {"4h": "managers"}}, "escalate"),
        ({"due": "2030-01-31T17:00"}, "due"),
        ({"business_hours": "Mars/Olympus", "timeout": "1h"}, "business_hours"),
        ({"form": int}, "form"),
    ],
)
def test_a_bad_ask_fails_its_run_and_names_the_argument(asking, options, field):
    run = asking(**options)
    assert (run.status, Task.objects.count()) == ("failed", 0)
    assert f"{field}: " in run.reason
