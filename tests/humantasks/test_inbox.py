import re

import pytest

from humantasks.models import Task
from humantasks.pages import inbox
from recovery.models import Workspace
from tests.humantasks.helpers import YES, trail
from tests.support.api import person, signed_in


@pytest.fixture
def browser(db):
    return signed_in(person("ann", groups=["finance"]))


def titles(browser, **query):
    return [row["task"].title for row in browser.get("/inbox/", query).context["rows"]]


def test_the_inbox_needs_a_login(client, asking):
    for path in ("/inbox/", f"/inbox/{asking().task.id}/"):
        assert client.post(path, YES).url == f"/inbox/login/?next={path}"


def test_tabs_search_and_order(asking, flows, browser, monkeypatch):
    asking("own", "user:ann", due="2h")
    asking("shared A-17", priority="urgent")
    claimed = asking("claimed", due="1h").task
    asking("theirs", "group:legal")
    flows.approve(asking("over").task)
    browser.post(f"/inbox/{claimed.id}/", {"do": "claim"})
    assert (
        titles(browser) == titles(browser, show="?", sort="?", page="x") == ["own", "shared A-17", "claimed"]
    )
    assert titles(browser, show="mine") == ["own", "claimed"]
    assert titles(browser, show="groups", sort="newest") == ["claimed", "shared A-17"]
    assert titles(browser, show="done") == ["over"]
    assert titles(browser, sort="due") == ["claimed", "own", "shared A-17"]
    assert titles(browser, sort="priority")[:1] == titles(browser, q=" a-17  SHA\x00") == ["shared A-17"]
    flows.advance("90m")
    assert browser.get("/inbox/").text.count("Overdue") == 1
    monkeypatch.setattr(inbox, "PAGE_SIZE", 2)
    assert (browser.get("/inbox/").context["next"], titles(browser, page=2)) == (2, ["claimed"])


def test_an_answer_from_a_page_loaded_before_a_cancel_is_refused_with_the_reason(asking, flows, browser):
    run = asking()
    path = f"/inbox/{run.task.id}/"
    flows.cancel(run)
    assert titles(browser) == []
    late = browser.post(path, YES)
    assert (late.status_code, "This task was cancelled" in late.text) == (410, True)
    assert "This task was cancelled" in browser.get(path).text


def test_a_bulk_decision_reports_each_task_that_it_could_not_decide(asking, flows, browser):
    runs = [asking(title) for title in ("one", "two", "three")]
    ids = [run.task.id for run in runs]
    flows.cancel(runs[1])
    page = browser.post("/inbox/", YES | {"task": [*ids, "junk"], "comment": "ok"}, follow=True).text
    assert "You approved 2 tasks." in page
    assert "“two” was not approved. This task was cancelled" in page
    flows.settle()
    assert [answer.comment for answer in asking.answers] == ["ok", "ok"]


def confirmation(browser, tasks, path="/inbox/confirm/", **fields):
    return browser.post(path, YES | {f"tick-{task.id}": task.id for task in tasks} | fields, follow=True)


def test_what_is_confirmed_is_what_is_decided(asking, flows, browser):
    early, late, kept, unticked = (asking(title).task for title in ("early", "late", "<kept>", "unticked"))
    flows.reject(early, by="bob")
    page = confirmation(browser, [early, late, kept], "/inbox/confirm/?sort=due", comment="ok").text
    assert "<h1>Approve 2 tasks?</h1>" in page and "&lt;kept&gt;" in page
    assert "“early” is left out. This task was rejected by bob." in page
    assert titles(browser) == ["late", "<kept>", "unticked"]
    flows.reject(late, by="cy")
    form = dict(re.findall(r'name="(outcome|comment)" value="(.*?)"', page))
    form["task"] = re.findall(r'name="task" value="(.*?)"', page)
    assert 'action="/inbox/?sort=due"' in page
    page = browser.post("/inbox/?sort=due", form, follow=True).text
    assert "You approved 1 task." in page
    assert "“late” was not approved. This task was rejected by cy." in page
    assert [(task.id, task.comment) for task in Task.objects.filter(outcome="approved")] == [(kept.id, "ok")]
    assert Task.objects.get(status="open") == unticked


def test_a_confirmation_names_only_what_the_user_could_decide_in_bulk(asking, browser):
    Workspace.objects.create(name="other")
    foreign, formed = (
        asking("foreign", workspace="other").task,
        asking(form={"type": "object", "properties": {"po": {"type": "string"}}}).task,
    )
    page = confirmation(browser, [foreign, formed])
    assert page.redirect_chain == [("/inbox/", 302)]
    assert "1 of the ticked tasks no longer exists." in page.text and "foreign" not in page.text
    assert "It must be answered on its own page." in page.text
    assert "Tick the tasks" in confirmation(browser, []).text


def test_a_task_that_refuses_for_now_keeps_its_tick_and_the_comment(asking, browser):
    free, claimed = asking("free").task, asking("claimed").task
    signed_in(person("bob", groups=["finance"])).post(f"/inbox/{claimed.id}/", {"do": "claim"})
    page = browser.post("/inbox/", YES | {"task": [free.id, claimed.id], "comment": "ok"}, follow=True).text
    assert "“claimed” was not approved. bob has claimed this task" in page
    assert f'value="{claimed.id}" checked' in page and 'name="comment" value="ok"' in page
    assert " checked" not in browser.get("/inbox/").text


def test_every_action_has_a_form(asking, browser):
    person("bob")
    run = asking()
    path = f"/inbox/{run.task.id}/"
    refused = browser.post(path, {"do": "delegate", "to": "bbo", "note": "On leave"})
    assert (refused.status_code, 'value="On leave"' in refused.text) == (422, True)
    for data in [
        {"do": "start"},
        {"do": "comment", "note": "<i>Hm</i>"},
        {"do": "change", "priority": "high", "due": "2040-01-01T09:00", "zone": "Asia/Tokyo"},
        {"do": "delegate", "to": " bob "},
        {"do": "release"},
        {"do": "reassign", "to": "bob; group:finance,"},
    ]:
        assert browser.post(path, data).status_code == 302, data
    assert (run.task.to, run.task.due_at.hour) == (["user:bob", "group:finance"], 0)
    assert len(trail(run.task)) == 9
    assert "&lt;i&gt;Hm" in browser.get(path).text


def test_a_task_is_hidden_from_members_whom_it_does_not_concern(asking, browser):
    starter = person("starter")
    path = f"/inbox/{asking(to='group:legal', by=starter).task.id}/"
    assert browser.get(path).status_code == 404
    assert "you cannot answer it" in signed_in(starter).get(path).text
    assert signed_in(starter).post(path, YES).status_code == 403
