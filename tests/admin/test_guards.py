"""What the admin's base gives every screen."""

from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from django.conf import settings
from django.contrib import admin
from django.contrib.auth.models import Group, User
from django.db import IntegrityError
from django.test import Client

import bide
from engagement.models import Suppression
from recovery.admin import submissions
from recovery.admin.dependents import CONFIRMED, Dependent
from recovery.admin.pages import list_url, page_url
from recovery.auth.feature_gates import Gate
from recovery.control.concurrency import control_flow
from recovery.deadlines import queues
from recovery.models import FormSubmission, Membership, Pause, Run, Switch, Workspace
from tests.support.api import person, signed_in
from tests.support.flows import as_flow
from tests.support.forms import Page
from tests.support.races import at_once

ADD_GROUP = "/admin/auth/group/add/"
TWICE = "This form was sent twice"


@pytest.fixture
def saves(monkeypatch):
    """The groups that the admin saves, under new names so that no constraint would stop a second."""
    saved = []

    def save_model(request, group, form, change):
        saved.append(group)
        group.name += str(len(saved))
        group.save()

    monkeypatch.setattr(admin.site.get_model_admin(Group), "save_model", save_model)
    return saved


def test_a_form_sent_again_is_not_done_again_and_repeats_what_the_first_said(root, saves):
    page = Page(root, ADD_GROUP)
    page.submit(name="legal")
    again = page.submit(name="legal")
    assert len(saves) == 1
    assert TWICE in again.text and "legal1</a>” was added" in again.text


def test_a_double_click_is_done_once(transactional_db, saves):
    user = person("root", superuser=True)
    page = Page(signed_in(user), ADD_GROUP)
    clients = [signed_in(user) for _ in range(4)]
    sends = [Page(client, ADD_GROUP, page.response).submit for client in clients]
    answers = at_once(*(lambda send=send: send(name="legal") for send in sends))
    assert len(saves) == 1
    assert sorted(TWICE in answer.text for answer in answers) == [False, True, True, True]


def test_a_fresh_page_or_other_values_are_another_submission(root, saves):
    page = Page(root, ADD_GROUP)
    page.submit(name="legal")
    page.submit(name="sales")
    Page(root, ADD_GROUP).submit(name="legal")
    assert len(saves) == 3


def test_a_form_that_was_refused_can_be_sent_again(root):
    taken, page = Group.objects.create(name="legal"), Page(root, ADD_GROUP)
    assert "already exists" in page.submit(name="legal").text
    taken.delete()
    assert "was added" in page.submit(name="legal").text


def test_a_form_that_met_the_sign_in_page_can_be_sent_again(root, saves):
    page = Page(root, ADD_GROUP)
    Page(Client(), ADD_GROUP, page.response).submit(name="legal")
    page.submit(name="legal")
    assert len(saves) == 1


def test_a_form_whose_outcome_is_unknown_is_not_done_again(root, saves, monkeypatch):
    page, screen = Page(root, ADD_GROUP), admin.site.get_model_admin(Group)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(screen, "response_add", lambda *args: 1 / 0)
        page.submit(name="legal")
    assert "Check whether it took effect" in page.submit(name="legal").text
    FormSubmission.objects.update(location="")  # as if its process had died
    monkeypatch.setattr(submissions, "WAIT_SECONDS", 0)
    assert "Check whether it took effect" in page.submit(name="legal").text
    assert len(saves) == 1


def test_a_submission_is_forgotten_with_its_session(flows, root):
    Page(root, ADD_GROUP).submit(name="legal")
    assert FormSubmission.objects.exists()
    flows.advance(timedelta(seconds=settings.SESSION_COOKIE_AGE + 1))
    assert not FormSubmission.objects.exists()


def test_a_stale_page_undoes_no_pause_and_shows_what_changed_and_what_was_entered(flows, root, colleague):
    control = control_flow("default", as_flow(lambda: None).name, paused=False, concurrency=None)
    old = Page(root, page_url(control))
    Page(colleague, page_url(control)).submit(paused=True)
    refused = old.submit(concurrency="7")
    control.refresh_from_db()
    assert (refused.status_code, control.paused, control.concurrency) == (409, True, None)
    assert "<td>Paused</td><td>no</td><td>yes</td>" in refused.text
    assert "<td>7</td>" in refused.text
    Page(root, page_url(control)).submit(concurrency="7")
    control.refresh_from_db()
    assert (control.paused, control.concurrency) == (True, 7)


def test_a_page_is_as_stale_after_it_was_sent_back_with_errors(flows, root, colleague):
    control = control_flow("default", as_flow(lambda: None).name, paused=False, concurrency=None)
    with_errors = Page(root, page_url(control)).then(concurrency="many")
    Page(colleague, page_url(control)).submit(paused=True)
    assert with_errors.submit(concurrency="7").status_code == 409


def test_of_two_pages_sent_at_once_one_is_refused(transactional_db):
    group = Group.objects.create(name="legal")
    pages = {name: Page(signed_in(person(name, superuser=True)), page_url(group)) for name in "abcd"}
    answers = at_once(*(lambda name=name: pages[name].submit(name=name) for name in pages))
    assert sorted(answer.status_code for answer in answers) == [200, 409, 409, 409]


def test_a_stale_page_of_settings_undoes_nothing(root):
    old_queues, old_gates = Page(root, list_url(Pause)), Page(root, list_url(Switch))
    queues.pause(["io"], by="colleague")
    gate = next(iter(Gate))
    gate.switch(switched := not gate.is_on, "colleague")
    assert "<td>(none)</td><td>io</td>" in old_queues.submit(paused=["runs"]).text
    assert old_gates.submit().status_code == 409
    assert (list(Pause.objects.values_list("queue", flat=True)), gate.is_on) == (["io"], switched)
    assert "Paused: runs. Resumed: io." in Page(root, list_url(Pause)).submit(paused=["runs"]).text


def test_a_stale_page_restores_no_inline_row(root):
    ann = person("ann", "admin")
    old = Page(root, page_url(ann))
    Membership.objects.filter(user=ann).update(role="viewer")
    assert "<td>default, Admin</td><td>default, Viewer</td>" in old.submit(first_name="Ann").text
    assert Membership.objects.get(user=ann).role == "viewer"


def test_an_inline_row_that_was_left_at_its_defaults_is_saved(root):
    ann = User.objects.create_user("ann")
    page = Page(root, page_url(ann))
    prefix = next(name for name in page.fields if "membership" in name).partition("-")[0]
    page.submit(
        **{f"{prefix}-TOTAL_FORMS": 1, f"{prefix}-0-workspace": "default", f"{prefix}-0-role": "member"}
    )
    assert Membership.objects.get(user=ann).role == "member"


def test_a_select_keeps_a_value_that_is_no_longer_offered(root):
    membership = Membership.objects.get(user=person("ann", "viewer"))
    Membership.objects.filter(pk=membership.pk).update(role="owner")
    page = Page(root, page_url(membership))
    assert page.fields["role"] == ["owner"] and "owner (no longer exists)" in page.response.text


def test_a_number_beyond_its_column_is_refused_in_plain_words(root):
    page = Page(root, "/admin/recovery/apikey/add/")
    answer = page.submit(rate_limit=10**12)
    assert "That number is too large." in answer.text and "2147483647" not in answer.text


def test_a_constraint_that_a_race_breaks_is_not_named(root, monkeypatch):
    def lose(*args):
        raise IntegrityError("auth_group_name_key")

    monkeypatch.setattr(admin.site.get_model_admin(Group), "save_model", lose)
    answer = Page(root, ADD_GROUP).submit(name="legal")
    assert answer.status_code == 409 and "auth_group_name_key" not in answer.text


@pytest.fixture
def needed(db, monkeypatch):
    screen, found = admin.site.get_model_admin(Group), [Dependent("<b>3 open tasks</b>", "/tasks")]
    monkeypatch.setattr(screen, "name_fields", ["name"])
    monkeypatch.setattr(screen, "dependents", lambda request, group: found * (group.name == "legal"))
    return Group.objects.create(name="legal")


def test_a_rename_waits_until_its_dependents_have_been_seen(root, needed):
    warned = Page(root, page_url(needed)).then(name="law")
    assert "&lt;b&gt;3 open tasks" in warned.response.text and Group.objects.get().name == "legal"
    warned.submit(**{CONFIRMED: True})
    assert Group.objects.get().name == "law"


def test_deleting_one_or_many_shows_the_dependents(root, needed):
    assert "3 open tasks" in root.get(f"/admin/auth/group/{needed.pk}/delete/").text
    asked = Page(root, list_url(Group)).submit(action="delete_selected", _selected_action=needed.pk)
    assert "3 open tasks" in asked.text


def test_a_deletion_is_refused_if_a_dependent_came_after_its_page(root, needed):
    other = Group.objects.create(name="other")
    page = Page(root, f"/admin/auth/group/{other.pk}/delete/")
    needed.delete()
    Group.objects.update(name="legal")
    assert (page.submit().status_code, Group.objects.count()) == (409, 1)


def test_an_operation_that_no_longer_applies_is_refused(flows, root):
    run = flows.start(as_flow(lambda: bide.receive("never")))
    page = Page(root, f"{list_url(Run)}{run.id}/do/cancel/")
    assert str(run.row) in page.response.text
    flows.signal("never", 1)
    answer = page.submit()
    assert (answer.status_code, run.status) == (409, "succeeded")
    assert "does not apply" in answer.text and "done" not in answer.text


@pytest.mark.parametrize(
    ("zone", "shown"), [("Asia/Tokyo", "2030-01-01 09:00:00 JST"), ("Mars/Base", "2030-01-01 00:00:00 UTC")]
)
def test_times_are_in_the_readers_zone(flows, root, zone, shown):
    run = flows.start(as_flow(lambda: bide.sleep("1d")))
    run.row.calls.update(due_at=datetime(2030, 1, 1, tzinfo=UTC))
    root.cookies["bide_zone"] = zone
    assert f"until {shown}" in root.get(page_url(run.row)).text


def test_a_confirmation_is_refused_if_the_facts_above_it_have_changed(root, api):
    suppress = partial(api("ada", role="admin").post, "/engagement/suppressions")
    suppress({"address": "bo@example.com", "reason": "unsubscribe"})
    page = Page(root, f"{list_url(Suppression)}{Suppression.objects.get().pk}/do/lift/")
    suppress({"address": "bo@example.com", "reason": "complaint"})
    assert "<td>Unsubscribe</td><td>Complaint</td>" in page.submit().text
    assert Suppression.objects.exists()


def test_a_page_whose_row_was_deleted_gives_back_what_was_typed(root):
    group = Group.objects.create(name="legal")
    page = Page(root, page_url(group))
    group.delete()
    answer = page.submit(name="law")
    assert "it has been deleted" in answer.text and "<td>law</td>" in answer.text


@pytest.mark.parametrize("model", [Group, Workspace])
def test_a_name_that_differs_only_in_case_is_refused(root, model):
    model.objects.create(name="eu")
    assert "“eu” already exists." in Page(root, f"{list_url(model)}add/").submit(name="EU").text


def test_a_groups_deletion_names_its_members_and_no_table(root):
    group = person("ann", groups=["legal"]).groups.get()
    text = root.get(f"/admin/auth/group/{group.pk}/delete/").text
    assert "Its members are ann." in text and "relationship" not in text
