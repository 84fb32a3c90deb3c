"""Renaming or removing a person or a group first shows what depends on them."""

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Group, User

import bide
from engagement.models import Rule
from humantasks.access.absences import set_absence, today
from humantasks.agents.profiles import save_profile
from humantasks.agents.rules import Rules
from humantasks.models import SlackAccount
from recovery.models import Membership
from tests.support.api import person, signed_in
from tests.support.forms import Page

pytestmark = pytest.mark.usefixtures("ann")


@pytest.fixture
def ann(flows):
    @bide.flow(requesters="Group: finance", visible_to=["group:finance"])
    def pay(to: str) -> str:
        return bide.ask(f"Pay, {to}?", to=to, escalate={"4h": "group:managers"}).outcome

    ann = person("ann", groups=["finance"], email="ann@example.com")
    person("max", groups=["managers", "idle"])
    for to in ("group:finance", "user:ann", "ann@example.com"):
        flows.start(pay, {"to": to})
    Rule.objects.create(name="Tell", event="x", subject="x", recipients="a@example.com, GROUP:finance")
    Rule.objects.create(name="Near", event="x", subject="x", recipients="group:finance-eu")
    rules = Rules(rules=[{"decision": "require_approval", "approvers": ["group:finance"]}])
    save_profile("default", "strict", rules, by="root")
    return ann


def page_of(client, row, view="change"):
    return Page(client, f"/admin/{row._meta.app_label}/{row._meta.model_name}/{row.pk}/{view}/")


def warned(response):
    return " ".join(one.sentence for one in getattr(response.wsgi_request, "bide_dependents", ()))


def test_a_group_is_renamed_or_deleted_only_with_all_that_names_it_shown(root):
    finance = Group.objects.get(name="finance")
    asked = page_of(root, finance).then(name="money")
    many = root.post("/admin/auth/group/", {"action": "delete_selected", "_selected_action": [finance.pk]})
    for response in (asked.response, page_of(root, finance, "delete").response, many):
        for part in ("Pay, group:finance?", "in requesters", "in visible_to", "“Tell”", "profile strict"):
            assert part in response.text
        assert "Near" not in warned(response)
    assert Group.objects.filter(name="finance").exists()
    asked.submit(_despite_dependents=True)
    assert Group.objects.filter(name="money").exists()
    assert (
        "will escalate to group:managers"
        in page_of(root, Group.objects.get(name="managers")).submit(name="x").text
    )
    page_of(root, Group.objects.get(name="idle")).submit(name="resting")
    assert Group.objects.filter(name="resting").exists()


def test_other_workspaces_dependents_are_owned_up_to_but_not_shown(db):
    eve = signed_in(person("eve", "admin", workspace="other"), "change_group")
    said = warned(page_of(eve, Group.objects.get(name="finance")).submit(name="money"))
    assert "Other workspaces also depend on group:finance" in said
    assert "Pay" not in said


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "affected"),
    [
        ({"first_name": "Ann", "email": "ANN@example.com"}, []),
        ({"bide_memberships-0-role": "admin"}, []),
        ({"username": "anne"}, ["user:ann"]),
        ({"email": "anne@example.com"}, ["ann@example.com"]),
        ({"groups": None}, ["group:finance"]),
        ({"is_active": False}, ["user:ann", "ann@example.com", "group:finance"]),
        ({"bide_memberships-0-role": "viewer"}, ["user:ann", "ann@example.com", "group:finance"]),
        ({"bide_memberships-0-DELETE": True}, ["user:ann", "ann@example.com", "group:finance"]),
    ],
)
def test_a_change_to_a_user_shows_just_what_it_breaks(root, ann, change, affected):
    answer = page_of(root, ann).then(**change)
    names = ["user:ann", "ann@example.com", "group:finance"]
    assert [name for name in names if f"Pay, {name}?" in warned(answer.response)] == affected
    assert LogEntry.objects.count() == (not affected)
    if affected:
        answer.submit(_despite_dependents=True)
        assert LogEntry.objects.count() == 1


def test_deleting_a_user_says_what_history_goes_with_them(root, ann):
    LogEntry.objects.log_actions(ann.pk, Rule.objects.all(), 2)
    set_absence(ann, ann, User.objects.get(username="max"), today(), today())
    page = page_of(root, ann, "delete")
    for part in ("who changed what (2)", "revoked ones (1)", "who stood in (1)", "Pay, user:ann?"):
        assert part in page.response.text
    page.submit()
    assert not User.objects.filter(username="ann").exists()


def test_a_membership_shows_the_tasks_and_keys_that_need_it(ann):
    olga = signed_in(person("olga", "admin"))
    hers = Membership.objects.get(user=ann)
    for part in ("Pay, user:ann?", "last of group:finance", f"{ann.key[:11]}… of ann in default stops"):
        assert part in page_of(olga, hers, "delete").response.text
    assert "Pay, user:ann?" in page_of(olga, hers).submit(role="viewer").text
    assert (
        "last admin of default"
        in page_of(olga, Membership.objects.get(role="admin")).submit(role="member").text
    )
    person("bob", groups=["finance"])
    assert "group:finance" not in warned(page_of(olga, hers, "delete").response)
    page_of(olga, hers).submit(role="admin")
    assert Membership.objects.get(user=ann).role == "admin"


def test_a_slack_account_shows_the_tasks_that_it_carries(root, ann):
    account = SlackAccount.objects.create(user=ann, member_id="U1")
    assert "Pay, group:finance?" in page_of(root, account).submit(member_id="U2").text
    assert SlackAccount.objects.get().member_id == "U1"
