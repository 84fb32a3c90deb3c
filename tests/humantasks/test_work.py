import pytest
from django.db import IntegrityError, connection, transaction

from humantasks.access.permissions import has_authority, starters
from humantasks.models import Draft, Task, TaskEvent
from recovery.models import Run
from tests.humantasks.helpers import YES, route, trail
from tests.support.api import signed_in


@pytest.fixture
def ann(api):
    return api("ann", groups=["finance"])


@pytest.fixture
def bob(api):
    return api("bob", groups=["finance"])


def test_a_claim_keeps_others_out_until_it_is_released(asking, ann, bob):
    run = asking()
    task = run.task
    assert ann.post(route(task, "claim")).json()["work_state"] == "claimed"
    assert ann.post(route(task, "start")).json()["work_state"] == "in_progress"
    for refused in (bob.post(route(task, "claim")), bob.post(route(task, "complete"), YES)):
        assert (refused.status_code, refused.json()["code"]) == (409, "claimed")
    assert bob.post(route(task, "release")).status_code == 403
    assert ann.post(route(task, "release")).json()["work_state"] == "unclaimed"
    assert (run.status, run.row.revision) == ("waiting", 0)
    assert bob.post(route(task, "complete"), YES).status_code == 200
    assert trail(task) == [
        ("", "opened"),
        ("ann", "claimed"),
        ("ann", "started"),
        ("ann", "released"),
        ("bob", "approved"),
    ]
    assert ann.post(route(task, "claim")).json()["winner"]["by"] == "bob"


def test_the_claim_of_someone_who_has_left_holds_nobody_up(asking, ann, bob):
    task = asking().task
    ann.post(route(task, "claim"))
    ann.user.groups.clear()
    assert bob.post(route(task, "complete"), YES).status_code == 200


def test_a_delegate_answers_for_as_long_as_the_delegator_could(asking, ann, api):
    deputy, first, second = api("deputy"), asking().task, asking().task
    assert deputy.post(route(first, "complete"), YES).status_code == 403
    for task in (first, second):
        assert ann.post(route(task, "delegate"), {"to": "user:deputy"}).json()["delegated_by"] == "ann"
    assert len(deputy.get("/human-tasks", filter="mine").json()["items"]) == 2
    assert deputy.post(route(first, "delegate"), {"to": "ann"}).status_code == 403
    done = deputy.post(route(first, "complete"), YES).json()
    assert (done["answered_by"], done["votes"][0]["on_behalf_of"]) == ("deputy", "ann")
    assert deputy.post(route(first, "complete"), YES).status_code == 200
    assert has_authority(first, "deputy")
    ann.user.groups.clear()
    assert deputy.post(route(second, "complete"), YES).status_code == 403
    assert not has_authority(first, "deputy")


def test_a_delegated_task_is_released_to_its_delegator(asking, ann, api):
    deputy, task = api("deputy"), asking().task
    ann.post(route(task, "delegate"), {"to": "deputy"})
    back = deputy.post(route(task, "release")).json()
    assert (back["claimed_by"], back["delegated_by"]) == ("ann", "")


def test_handing_on_gets_round_neither_a_quorum_nor_a_bar(asking, ann, bob, api):
    deputy, starter = api("deputy"), api("starter", role="admin", groups=["finance"])
    task = asking(quorum=2, by=starter.user, self_approval=False).task
    assert ann.post(route(task, "delegate"), {"to": "starter"}).status_code == 422
    assert (
        starter.post(route(task, "reassign"), {"to": ["a@example.com", "b@example.com"]}).status_code == 403
    )
    assert ann.post(route(task, "reassign"), {"to": ["user:ann", "user:deputy"]}).status_code == 403
    ann.post(route(task, "delegate"), {"to": "deputy"})
    assert deputy.post(route(task, "complete"), YES).json()["approvals"] == 1
    assert ann.post(route(task, "complete"), YES).status_code == 409
    assert bob.post(route(task, "delegate"), {"to": "deputy"}).status_code == 422
    assert bob.post(route(task, "complete"), YES).json()["status"] == "completed"


def test_reassigning_moves_the_authority_and_the_flow_still_replays(asking, flows, ann, api):
    lawyer, run = api("lawyer", groups=["legal"]), asking()
    task = run.task
    assert ann.post(route(task, "reassign"), {"to": "group:leagl"}).status_code == 422
    assert ann.post(route(task, "reassign"), {"to": "friend@example.com"}).status_code == 403
    assert ann.post(route(task, "reassign"), {"to": "group:legal"}).json()["to"] == ["group:legal"]
    assert ann.post(route(task, "complete"), YES).status_code == 403
    assert lawyer.post(route(task, "complete"), YES).status_code == 200
    flows.settle()
    assert run.result == "approved"
    assert b"approved by lawyer" in signed_in(ann.user).get(f"/inbox/{task.id}/").content


def test_comments_priority_and_due_date_are_in_the_trail(asking, flows, ann, api):
    task = asking(timeout="2d").task
    assert ann.post(route(task, "comments"), {"comment": "Asked the vendor"}).status_code == 201
    assert api("other").post(route(task, "comments"), {"comment": "Hello"}).status_code == 403
    changed = ann.client.patch(
        f"/api/v1{route(task)}", {"priority": "Urgent", "due": "1h"}, "application/json"
    )
    assert (changed.json()["priority"], changed.json()["overdue"]) == ("urgent", False)
    flows.advance("2h")
    detail = ann.get(route(task)).json()
    assert (detail["status"], detail["overdue"]) == ("open", True)
    assert [event["action"] for event in detail["history"]] == [
        "opened",
        "commented",
        "priority_changed",
        "due_changed",
    ]


def test_the_trail_is_append_only_and_goes_only_with_its_task(asking):
    asking()
    for tamper in (lambda: TaskEvent.objects.update(actor="nobody"), TaskEvent.objects.all().delete):
        with pytest.raises(IntegrityError, match="append-only"), transaction.atomic():
            tamper()
            connection.check_constraints()
    Run.objects.all().delete()
    connection.check_constraints()
    assert not TaskEvent.objects.exists()


def test_a_draft_is_private_and_goes_when_the_task_ends(asking, ann, bob, api):
    task, admin = asking().task, api("root", role="admin", superuser=True)
    draft = {"values": {"amount": "12,"}, "comment": "my doubts"}
    assert ann.put(route(task, "draft"), draft).json() == draft
    for other in (bob, admin):
        assert other.get(route(task, "draft")).status_code == 404
        assert b"my doubts" not in other.get(route(task)).content
        assert b"my doubts" not in signed_in(other.user).get(f"/inbox/{task.id}/").content
    assert b"my doubts" in signed_in(ann.user).get(f"/inbox/{task.id}/").content
    bob.post(route(task, "complete"), YES)
    assert not Draft.objects.exists()


def test_a_task_that_too_few_can_answer_is_flagged(asking, ann, bob, api):
    asking("one"), asking("two", quorum=2), asking("outside", "x@example.com")
    admin = api("root", superuser=True)

    def flagged():
        return {task["title"] for task in admin.get("/human-tasks").json()["items"] if task["unanswerable"]}

    assert flagged() == set()
    bob.user.is_active = False
    bob.user.save()
    assert flagged() == {"two"}
    browser = signed_in(admin.user)
    listed = browser.get("/admin/humantasks/task/", {"attention": "unanswerable"})
    assert [task.title for task in listed.context["cl"].result_list] == ["two"]
    assert (
        b"Too few"
        in browser.get(f"/admin/humantasks/task/{Task.objects.get(title='two').id}/change/").content
    )
    assert browser.get("/inbox/").content.count(b"Too few people") == 1
    assert b"bide_tasks_unanswerable 1.0" in browser.get("/metrics").content
    ann.user.groups.clear()
    assert flagged() == {"one", "two"}


def rename(client, name):
    client.user.username = name
    client.user.save()


def test_a_claim_follows_its_holder_through_a_rename(asking, ann, bob):
    task = asking().task
    ann.post(route(task, "claim"))
    rename(ann, "anna")
    rename(bob, "ann")
    refused = bob.post(route(task, "complete"), YES)
    assert (refused.status_code, refused.json()["detail"][:16]) == (409, "anna has claimed")
    assert bob.post(route(task, "release")).status_code == 403
    assert ann.post(route(task, "complete"), YES).json()["answered_by"] == "anna"


def test_a_reused_name_inherits_no_delegation_and_no_reading(asking, ann, api):
    deputy, task = api("deputy"), asking(details="private").task
    ann.post(route(task, "delegate"), {"to": "deputy"})
    deputy.post(route(task, "comments"), {"comment": "On it."})
    rename(deputy, "second")
    rename(ann, "anna")
    namesake = api("deputy")
    assert namesake.post(route(task, "complete"), YES).status_code == 403
    assert namesake.get(route(task)).json()["details"] is None
    assert [len(one.get("/human-tasks", filter="mine").json()["items"]) for one in (namesake, deputy)] == [
        0,
        1,
    ]
    assert deputy.post(route(task, "complete"), YES).json()["votes"][0]["on_behalf_of"] == "anna"


def test_a_claim_that_was_saved_with_no_key_goes_by_its_name(asking, ann, bob, api):
    deputy, task = api("deputy"), asking().task
    ann.post(route(task, "delegate"), {"to": "deputy"})
    Task.objects.update(claimed_key="", delegated_key="")
    assert bob.post(route(task, "complete"), YES).json()["code"] == "claimed"
    assert len(deputy.get("/human-tasks", filter="mine").json()["items"]) == 1
    assert deputy.post(route(task, "complete"), YES).json()["votes"][0]["on_behalf_of"] == "ann"


def test_the_starter_is_found_at_the_end_of_a_long_chain_of_runs(asking, ann):
    run = asking(by=ann.user).row
    chain = [
        Run(workspace_id="default", flow=run.flow, status="succeeded", finished_at=run.created_at)
        for _ in range(1100)
    ]
    for earlier, later in zip([run, *chain], chain, strict=False):
        later.source_id = earlier.id
    assert starters(Run.objects.bulk_create(chain)[-1]) == [ann.user.pk]
