from io import BytesIO

import pytest
from django.apps import apps
from django.core import serializers
from django.test import Client

import bide
from engagement.models import Message
from humantasks.models import ResumeLink
from recovery.models import Receipt
from tests.humantasks.helpers import NO, YES, link_in, route, trail
from tests.support.api import person
from tests.support.flows import as_flow

OUTSIDER = "auditor@example.com"


@pytest.fixture
def stranger():
    return Client(enforce_csrf_checks=True)


def everything_stored():
    return "".join(serializers.serialize("json", model._base_manager.all()) for model in apps.get_models())


def test_reading_a_link_changes_nothing_and_only_the_first_post_decides(asking, flows, mailoutbox, stranger):
    asking(to=f"Auditor <{OUTSIDER.upper()}>")
    link, before = link_in(mailoutbox[0]), everything_stored()
    for read in (stranger.head, stranger.get) * 2:
        response = read(link)
        assert (response.status_code, response["Referrer-Policy"]) == (200, "no-referrer")
    assert everything_stored() == before
    assert stranger.post(link, YES).status_code == 200
    for again, status in [(YES, 200), (NO, 409)]:
        response = stranger.post(link, again)
        assert (response.status_code, f"approved by {OUTSIDER}" in response.text) == (status, True)
    flows.settle()
    assert [(answer.outcome, answer.by) for answer in asking.answers] == [("approved", OUTSIDER)]


def test_the_secret_is_stored_nowhere_in_the_clear(asking, mailoutbox, stranger):
    task = asking(to=OUTSIDER).task
    secret = link_in(mailoutbox[0]).rpartition("/")[2]
    assert Message.objects.exists()
    assert secret not in everything_stored()
    for guess in (task.wait_id, task.id, ResumeLink.objects.get().digest, secret[:-1]):
        assert stranger.post(f"/answer/{guess}", YES).status_code == 404
    assert stranger.post(f"/callback/{secret}").status_code == 404


def test_all_the_links_of_one_address_are_one_vote(asking, flows, mailoutbox, stranger):
    run = asking(to=[OUTSIDER, "user:ann"], quorum=2, remind="every 1h")
    flows.advance("1h")
    first, second = map(link_in, mailoutbox)
    assert "waiting for others" in stranger.post(first, YES).text
    assert stranger.post(second, YES | {"comment": "again"}).status_code == 409
    flows.advance("1h")
    assert (run.task.approvals, len(mailoutbox)) == (1, 2)


def test_a_link_dies_when_its_task_is_reassigned(asking, api, mailoutbox, stranger):
    task = asking("The merger", OUTSIDER).task
    api("root", role="admin").post(route(task, "reassign"), {"to": "user:root"})
    for response in (stranger.get(link_in(mailoutbox[0])), stranger.post(link_in(mailoutbox[0]), YES)):
        assert (response.status_code, "merger" in response.text) == (403, False)
    assert trail(task)[-1] == ("root", "reassigned")


@pytest.mark.parametrize("active", [True, False])
def test_whoever_has_an_account_gets_no_secret(asking, mailoutbox, active):
    ann = person("ann", email="Ann@Example.com")
    ann.is_active = active
    ann.save()
    task = asking(to="ann@example.com").task
    assert [link_in(mail) for mail in mailoutbox] == [f"/inbox/{task.id}/"] * active
    assert not ResumeLink.objects.exists()


@pytest.mark.parametrize("way", ["asked", "escalated", "reassigned"])
def test_deleting_an_account_earns_its_owner_no_link(asking, flows, api, way):
    ann, root = person("ann", email=OUTSIDER), api("root", role="admin")
    escalate = {"30m": OUTSIDER} if way == "escalated" else None
    task = asking(to=OUTSIDER if way == "asked" else "group:x", remind="1h", escalate=escalate).task
    if way == "reassigned":
        assert root.post(route(task, "reassign"), {"to": OUTSIDER}).status_code == 200
    ann.delete()
    flows.advance("2h")
    assert (ResumeLink.objects.count(), root.get(route(task)).json()["unanswerable"]) == (0, True)
    assert root.post(route(task, "reassign"), {"to": OUTSIDER}).status_code == 200
    assert ResumeLink.objects.count() == 1


def test_a_link_and_a_later_account_are_one_vote(asking, api, mailoutbox, stranger):
    run = asking(to=[OUTSIDER, "user:ann"], quorum=2)
    assert stranger.post(link_in(mailoutbox[0]), YES).status_code == 200
    assert api("auditor", email=OUTSIDER).post(route(run.task, "complete"), YES).status_code == 403
    assert run.task.approvals == 1


@pytest.fixture
def calling(flows):
    """A run that hands out a callback, sleeps an hour, and then waits a day for it."""
    paths = []

    @bide.step
    def hand_out(url):
        paths.append(url[url.index("/callback/") :])

    def body():
        hook = bide.callback()
        hand_out(hook.url)
        bide.sleep("1h")
        try:
            return [hook.wait(timeout="1d"), hook.wait()]
        except bide.TimedOut:
            bide.sleep("1d")

    return flows.start(as_flow(body)), paths[0]


@pytest.mark.parametrize("delay", ["0s", "2h"])
def test_a_callback_resumes_its_run_once_even_if_it_comes_early(calling, flows, stranger, delay):
    run, path = calling
    flows.advance(delay)
    assert [stranger.get(path).status_code, stranger.head(path).status_code, Receipt.objects.count()] == [
        200,
        200,
        0,
    ]
    posts = [stranger.post(path, {"paid": paid}, "application/json") for paid in (True, True, False)]
    assert [(post.status_code, post.json().get("duplicate")) for post in posts] == [
        (200, False),
        (200, True),
        (409, None),
    ]
    flows.advance("1h")
    assert run.result == [{"paid": True}] * 2
    assert path.rpartition("/")[2] not in everything_stored()


@pytest.mark.parametrize(
    ("body", "kind", "payload"),
    [
        ("a=1&b=2&b=3", "application/x-www-form-urlencoded", {"a": "1", "b": ["2", "3"]}),
        ('{"a": 1}', "application/x-www-form-urlencoded", {"a": 1}),
        ("<ok/>", "text/xml", "<ok/>"),
        ("", "application/json", None),
    ],
)
def test_a_callback_takes_json_a_form_or_text(calling, flows, stranger, body, kind, payload):
    run, path = calling
    assert stranger.post(path, "{", "application/json").status_code == 422
    assert stranger.generic("POST", path, b"x", CONTENT_TYPE="text/plain; charset=hex").status_code == 422
    assert stranger.post(path, {"report": BytesIO(b"would be lost")}).status_code == 422
    stranger.post(path, body, kind)
    flows.advance("1h")
    assert run.result[0] == payload


@pytest.mark.parametrize("cancelled", [True, False])
def test_a_callback_that_nobody_waits_for_is_gone(calling, flows, stranger, cancelled):
    run, path = calling
    flows.cancel(run) if cancelled else flows.advance("26h")
    assert stranger.post(path, {}, "application/json").status_code == 410
    assert not Receipt.objects.exists()
