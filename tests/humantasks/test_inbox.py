import pytest

from humantasks.pages import inbox
from tests.humantasks.helpers import YES, signed_in, trail
from tests.support.api import person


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
