"""A page is sent twice, or after something has changed behind it. Nothing typed is lost, or done twice."""

import html
import re

import pytest
from django.contrib.sessions.models import Session
from django.test import Client

import bide
from humantasks.agents.models import Proposal
from humantasks.models import Task
from humantasks.tasks import assignment
from recovery.models import Run
from tests.humantasks.helpers import YES, trail
from tests.humantasks.test_inbox_lists import named, page_of
from tests.support.api import PASSWORD, person, signed_in
from tests.support.flows import as_flow
from tests.support.races import at_once

PO = {"type": "object", "properties": {"po": {"type": "string", "maxLength": 5}}, "required": ["po"]}


def hidden(browser, path):
    """The hidden inputs of the page as it is now."""
    found = re.findall(r'type="hidden" name="([^"]+)" value="([^"]*)"', browser.get(path).text)
    return {name: html.unescape(value) for name, value in found}


def sign_in(browser, name):
    login = hidden(browser, "/inbox/login/") | {"username": name, "password": PASSWORD}
    assert browser.post("/inbox/login/", login).status_code == 302


def sign_out(browser):
    assert browser.post("/inbox/logout/", hidden(browser, "/inbox/settings/")).status_code == 302


@pytest.fixture
def ann(db):
    return named("Ann Berg", groups=["finance"])


@pytest.fixture
def browser(ann):
    client = Client(enforce_csrf_checks=True)
    sign_in(client, "ann")
    return client


@pytest.mark.parametrize("button", [YES, {"do": "claim"}])
@pytest.mark.parametrize("is_back_already", [False, True])
def test_a_form_sent_after_signing_out_is_kept_and_decides_nothing(asking, browser, is_back_already, button):
    run = asking(form=PO)
    form = hidden(browser, path := page_of(run.task)) | {"values.po": "PO-7", "comment": "Checked twice"}
    sign_out(browser)
    if is_back_already:
        sign_in(browser, "ann")
    page = browser.post(path, form | button, follow=True)
    if not is_back_already:
        assert "Nothing was decided" in page.text and "Checked twice" not in page.text
        assert not any("Checked" in str(one.get_decoded()) for one in Session.objects.all())
        sign_in(browser, "ann")
        page = browser.get(path)
    for words in ("Nothing was decided", 'value="PO-7"', "Checked twice"):
        assert words in page.text
    assert trail(run.task) == [("", "opened")]
    assert browser.post(path, form | hidden(browser, path) | YES).status_code == 302


@pytest.mark.parametrize("is_there_already", [False, True])
def test_somebody_else_who_signs_in_gets_none_of_it(asking, browser, is_there_already):
    person("bob", groups=["finance"])
    run = asking()
    form = hidden(browser, path := page_of(run.task)) | YES | {"comment": "My doubts"}
    sign_out(browser)
    if is_there_already:
        sign_in(browser, "bob")
    page = browser.post(path, form, follow=True).text
    assert "Nothing was decided" in page and "My doubts" not in page
    if not is_there_already:
        sign_in(browser, "bob")
    assert "My doubts" not in browser.get(path).text and run.task.is_open


def test_a_forged_form_is_neither_done_nor_kept(asking, browser):
    run = asking()
    for path in (page_of(run.task), "/inbox/", "/inbox/confirm/"):
        forged = browser.post(path, YES | {"comment": "Planted", "task": run.task.id, "stamp": "x"})
        assert forged.status_code == 403 and "Nothing was decided" in forged.text
    assert "Planted" not in browser.get(page_of(run.task)).text and run.task.is_open


def test_ticks_are_kept_through_a_sign_in(asking, browser):
    run = asking()
    form = hidden(browser, "/inbox/") | YES | {f"tick-{run.task.id}": "on", "comment": "All fine"}
    sign_out(browser)
    assert browser.post("/inbox/confirm/", form).url == "/inbox/login/?next=/inbox/"
    sign_in(browser, "ann")
    page = browser.get("/inbox/").text
    assert f'value="{run.task.id}" checked' in page and "All fine" in page and run.task.is_open


def test_a_reload_that_posts_old_values_gives_the_newer_draft(asking, browser):
    path = page_of(asking(form=PO).task)
    for button, status in ((YES, 422), ({"find": "delegate"}, 200)):
        old = hidden(browser, path) | {"values.po": "far too long", "comment": ""} | button
        assert [browser.post(path, old).status_code for _ in "12"] == [status, status]
        assert "far too long" in browser.get(path).text
        browser.post(f"{path}draft/", old | {"values.po": "PO-7"})
        assert 'value="PO-7"' in browser.post(path, old, follow=True).text


def test_any_button_keeps_what_was_typed_in_every_box(asking, browser):
    path = page_of(asking(form=PO).task)
    typed = {"values.po": "PO-7", "comment": "Half done", "note": "Ask Bob", "delegate-note": "On leave"}
    page = browser.post(path, hidden(browser, path) | typed | {"do": "claim"}, follow=True).text
    assert "Claimed: Ann Berg" in page and all(words in page for words in typed.values())


@pytest.mark.parametrize(
    "button",
    [
        {"do": "comment", "note": "Hm"},
        {"do": "release"},
        {"do": "delegate", "to": "cy"},
        {"do": "reassign", "to": "cy, ann"},
    ],
)
def test_a_second_tap_does_nothing(asking, ann, browser, button):
    person("cy")
    task = asking().task
    if button["do"] == "release":
        assignment.delegate(task, ann, "cy")
    form, before = hidden(browser, page_of(task)) | button, len(trail(task))
    assert [browser.post(page_of(task), form).status_code for _ in "12"] == [302, 302]
    assert len(trail(task)) == before + 1


@pytest.mark.django_db(transaction=True)
def test_two_taps_at_once_write_one_note_and_a_later_repeat_another(asking, flows, ann):
    task, note = asking().task, {"do": "comment", "note": "Any news?"}
    first, second, path = signed_in(ann), signed_in(ann), page_of(task)
    at_once(lambda: first.post(path, note), lambda: second.post(path, note))
    assert len(trail(task)) == 2
    first.post(path, hidden(first, path) | note)
    flows.advance("1m")
    first.post(path, note)
    assert len(trail(task)) == 4


def test_whoever_lost_a_task_is_told_how_and_a_stranger_nothing(asking, ann):
    root, deputy, _ = named("Root Admin", role="admin"), person("deputy"), named("Lea Law")
    moved, taken, deleted, left = (asking("Salaries").task for _ in range(4))
    assignment.delegate(taken, ann, "deputy")
    cases = [
        (ann, moved, 403, "Root Admin has reassigned this task to Lea Law."),
        (deputy, taken, 403, "Ann Berg has taken it back."),
        (ann, deleted, 410, "have been deleted."),
        (ann, left, 403, "your permissions have changed"),
    ]
    forms = [
        hidden(signed_in(user), page_of(task)) | YES | {"comment": "My words"} for user, task, *_ in cases
    ]
    assignment.reassign(moved, root, "user:lea")
    assignment.release(taken, ann)
    Run.objects.filter(id=deleted.run_id).delete()
    eve = signed_in(person("eve"))
    for (user, task, status, told), form in zip(cases, forms, strict=True):
        if task == left:
            ann.groups.clear()
        page = signed_in(user).post(page_of(task), form)
        assert page.status_code == status and told in page.text and "My words" in page.text
        page = eve.post(page_of(task), YES)
        assert page.status_code == 404 and not re.search("Salaries|Lea|Root|Ann", page.text)
    assert not Task.objects.exclude(status="open")


def test_an_edited_proposals_task_is_replaced_once_and_a_cancelled_one_is_not(flows, browser):
    @bide.tool(risk="high", approvers="group:finance")
    def pay(amount: int) -> int:
        return amount

    flow = as_flow(lambda **given: pay(**given))
    run = flows.start(flow, {"amount": 1})
    old, path = run.task, f"/inbox/proposals/{Proposal.objects.get().id}/edit/"
    form = hidden(browser, path) | {"arguments": '{"amount": 2}'}
    assert [browser.post(path, form).url for _ in "12"] == [page_of(run.task)] * 2
    for page in (page_of(old), "/inbox/?show=done"):
        text = browser.get(page).text
        assert f'href="{page_of(run.task)}">Replaced</a>' in text and "cancelled" not in text.lower()
    flows.cancel(run)
    assert browser.get("/inbox/?show=done").text.count(">Cancelled<") == 1


@pytest.mark.parametrize("first_try", ["2040-01-01T09:00", "soon"])
def test_setting_a_due_date_does_not_undo_a_colleagues_priority(asking, first_try):
    run, browser = asking(), signed_in(person("ann", groups=["finance"]))
    path = f"/inbox/{run.task.id}/"
    form = hidden(browser, path) | {"do": "change", "priority": "normal", "due": first_try}
    assignment.change(run.task, person("bob", groups=["finance"]), {"priority": "urgent"})
    response = browser.post(path, form)
    assert run.task.priority_name == "urgent"
    if first_try == "soon":
        assert '<option value="urgent" selected>' in response.text
    else:
        assert run.task.due_at.year == 2040
