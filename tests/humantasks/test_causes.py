"""Why a task has no answer, on its run and on its own page."""

import pytest
from django.contrib.auth.models import Group

from engagement import mailbox
from engagement.models import Message, Reason, Suppression
from engagement.suppressions.store import suppress
from humantasks.access.absences import today
from humantasks.notifications.substitutes import add_absence
from humantasks.tasks import assignment
from humantasks.tasks.cause_links import manage_path, reassign_or_cancel
from humantasks.tasks.causes import task_causes
from recovery.admin.pages import page_url
from recovery.auth.feature_gates import Gate
from recovery.errors import Conflict
from recovery.models import Workspace
from recovery.runs.extension import Reader
from tests.observe.helpers import links, words
from tests.support.api import person


@pytest.fixture
def ann(db):
    return person("ann", groups=["finance"], email="annabel@example.com")


@pytest.mark.parametrize(
    ("to", "options", "said"),
    [
        ("group:Finanse", {}, "There is no group named “Finanse”. Was “finance” meant?"),
        ("group:legal", {}, "The group “legal” is empty."),
        (["group:legal", "user:ann"], {}, "The group “legal” is empty."),
        ("group:former", {}, "Everyone in the group “former” is deactivated."),
        ("group:readers", {}, "Nobody active in the group “readers” is a member or an admin"),
        ("user:anne", {}, "No member of the workspace default is named “anne”. Was “ann” meant?"),
        ("user:gone", {}, "The user gone is deactivated."),
        ("user:vi", {}, "The user vi has only the viewer role in the workspace default."),
        ("group:finance", {"quorum": 2}, "needs 2 approvals, but only 1 of its 1 assignee can answer."),
        ("group:finance", {"exclude": "ann"}, "1 took part in an earlier step"),
    ],
)
def test_assignees_who_cannot_answer(asking, ann, client, to, options, said):
    Group.objects.create(name="legal")
    person("vi", role="viewer", groups=["readers"])
    gone = person("gone", groups=["former"])
    gone.is_active = False
    gone.save()
    run = asking(to=to, **options)
    assert said in run.reason and "reassign the task" in run.reason and f"{run.task.id}" in run.reason
    client.force_login(person("root", superuser=True))
    assert said in words(client.get(page_url(run.task)))


def test_a_task_with_nothing_amiss_has_no_cause_until_it_is_claimed(asking, ann):
    run = asking()
    assert run.reason == "It is waiting for group:finance to answer “Pay?”."
    assignment.claim(run.task, ann)
    assert "ann has claimed “Pay?”" in run.reason
    assert "may not approve their own request" in asking(by=ann, self_approval=False).reason


def test_another_workspaces_people_and_groups_are_not_given_away(asking, api):
    Workspace.objects.create(name="other")
    person("bob", workspace="other", groups=["mergers"])
    run = asking(to=["user:bob", "user:bobb", "group:merger"])
    reason = api("al", role="admin").get(f"/runs/{run.id}").json()["reason"]
    assert "is named “bob”. Add" in reason and "meant" not in reason
    assert "bob is not a member" in run.reason and "Was “mergers” meant?" in run.reason


def test_suppressed_mail_is_masked_and_linked_for_admins(asking, ann, api):
    suppress("default", ann.email, Reason.HARD_BOUNCE)
    run = asking()
    viewer, admin = (api(role, role=role).get(f"/runs/{run.id}").json() for role in ("viewer", "admin"))
    assert "The mail to a***@example.com was not sent. The address is suppressed" in viewer["reason"]
    assert viewer["causes"][0]["url"] is None and "annabel" not in str(viewer)
    assert admin["causes"][0]["url"].endswith(page_url(Suppression.objects.get()))
    Suppression.objects.all().delete()
    assert "has been lifted since" in run.reason
    assignment.reassign(run.task, person("root", superuser=True), ["x@example.com"])
    assert "a***" not in run.reason


@pytest.mark.parametrize(
    ("code", "said"), [("451 4.3.0", "being tried again"), ("554 5.7.1", "could not be")]
)
def test_mail_that_is_refused_gives_the_error_without_the_address(asking, ann, smtp, code, said):
    smtp.rcpt_replies[ann.email] = f"{code} <{ann.email}> is out of reach"
    reason = asking().reason
    assert said in reason and code[:3] in reason and "annabel" not in reason


def test_assignees_with_no_address_and_a_gate_that_was_off(asking):
    person("bob", groups=["finance"])
    assert "its assignees have no e-mail address" in asking().reason
    Gate.HUMAN_TASK_PROJECTION.switch(False)
    run = asking()
    assert f"nobody was told. Answer it at POST /api/v1/waits/{run.row.calls.get().id}/resolve" in run.reason


def test_an_address_that_a_channel_quotes_in_its_error_is_masked(asking, ann):
    run = asking()
    Message.objects.update(state="failed", stop_reason=f"Refused <{ann.email}>.")
    assert "Refused <a***@example.com>." in run.reason


def test_the_reason_names_whoever_has_the_task_now(asking, ann, flows):
    person("bob"), person("cy")
    run = asking(to="group:finanse")
    assignment.reassign(run.task, person("root", superuser=True), ["group:finance"])
    assert run.reason.startswith("It is waiting for group:finance to answer “Pay?”.")
    assignment.claim(run.task, ann)
    assert run.reason.startswith("It is waiting for ann to answer")
    assignment.delegate(run.task, ann, "bob")
    assert run.reason.startswith("It is waiting for bob to answer")
    late = asking(escalate={"1h": "user:cy"})
    flows.advance("61m")
    assert "user:cy to answer" in late.reason


def test_the_links_lead_to_where_a_missing_group_is_mended(asking, ann, client, api):
    run, create = asking(to="group:finanse"), "/admin/auth/group/add/?name=finanse"
    client.force_login(person("root", superuser=True))
    for row in (run.row, run.task):
        page = client.get(page_url(row))
        assert {create, "/admin/auth/user/"} <= set(links(page))
        assert f'href="{manage_path(run.task)}"' in page.text
    assert 'value="reassign"' in client.get(manage_path(run.task)).content.decode()
    assert 'value="finanse"' in client.get(create).content.decode()
    admin, member = (api(role, role=role).get(f"/runs/{run.id}").json() for role in ("admin", "member"))
    assert admin["causes"][0]["url"].endswith(manage_path(run.task)) and create not in admin["reason"]
    assert member["causes"][0]["url"] is None


def test_reassigning_is_not_offered_to_an_assignee_whom_a_claim_keeps_out(asking, ann):
    bob, run = person("bob", groups=["finance"]), asking()
    assert reassign_or_cancel(run.task).admits(bob)
    assignment.claim(run.task, ann)
    with pytest.raises(Conflict):
        assignment.reassign(run.task, bob, ["user:bob"])
    link = reassign_or_cancel(run.task)
    assert (link.admits(ann), link.admits(bob)) == (True, False)


def test_releasing_is_offered_to_the_substitute_of_whoever_has_the_claim(asking, ann):
    bob, cy, run = person("bob"), person("cy"), asking()
    assignment.claim(run.task, ann)
    add_absence(ann, ann, bob, today(), today())
    [cause] = [one for one in task_causes([run.task], Reader()) if one.code == "task_claimed"]
    assert (cause.link.admits(bob), cause.link.admits(cy)) == (True, False)
    assert not assignment.release(run.task, bob).claimed_by


def test_mail_that_no_server_took(asking, ann, settings):
    settings.EMAIL_BACKEND = mailbox.BACKEND
    assert "No mail server is set, so its mail was kept in the mailbox" in asking().reason
