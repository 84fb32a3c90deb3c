import hmac
import json
import time
from urllib.parse import urlencode

import pytest
from django.db import transaction
from django.test import Client
from slack_sdk.signature import SignatureVerifier

from engagement.models import Message
from humantasks.models import SlackAccount, Task
from humantasks.tasks.standalone import TaskIn, create_task
from recovery.auth.access import caller_in
from tests.humantasks.helpers import YES, route
from tests.support.api import person, signed_in

SECRET = "slack-signing-secret"


def test_a_notification_commits_or_rolls_back_with_its_task(db):
    caller = caller_in("default", person("ann", email="ann@example.com"))
    with transaction.atomic():
        create_task(caller, TaskIn(title="Pay?", to=["user:ann", "ann@example.com"]))
        assert Message.objects.count() == 1
        transaction.set_rollback(True)
    assert (Message.objects.count(), Task.objects.count()) == (0, 0)


@pytest.mark.parametrize("reply", ["550 5.1.1 No such user", "451 4.3.0 Try later"])
def test_a_failed_delivery_shows_in_the_inbox_and_hides_nothing(asking, flows, api, smtp, reply):
    ann = api("ann", groups=["finance"], email="ann@example.com")
    smtp.rcpt_replies["ann@example.com"] = reply
    task, browser = asking("Pay\r\nBcc: x@example.com").task, signed_in(ann.user)
    assert "Delivery failed" in browser.get("/inbox/").text
    assert "E-mail to a" in browser.get(f"/inbox/{task.id}/").text
    assert ann.get(route(task)).json()["delivery_failed"]
    assert ann.post(route(task, "complete"), YES).status_code == 200
    smtp.rcpt_replies.clear()
    flows.advance("1d")
    assert smtp.raw == []  # nobody is asked about a task that is over


@pytest.fixture
def ann(db, slack, settings):
    settings.BIDE_SLACK_SIGNING_SECRET = SECRET
    user = person("ann", groups=["finance"])
    SlackAccount.objects.create(user=user, member_id="U1")
    return user


def buttons(message):
    return {button["action_id"]: button for button in message["blocks"][-1]["elements"]}


def click(button, member="U1", secret=SECRET, age=0):
    body = urlencode(
        {"payload": json.dumps({"type": "block_actions", "user": {"id": member}, "actions": [button]})}
    )
    sent = str(int(time.time()) - age)
    signature = SignatureVerifier(secret or "none").generate_signature(timestamp=sent, body=body)
    if not secret:  # which the SDK may refuse to sign with
        signature = "v0=" + hmac.new(b"", f"v0:{sent}:{body}".encode(), "sha256").hexdigest()
    headers = {"X-Slack-Request-Timestamp": sent, "X-Slack-Signature": signature}
    client = Client(enforce_csrf_checks=True)
    return client.post(
        "/slack/actions", body, "application/x-www-form-urlencoded", headers=headers
    ).status_code


@pytest.mark.parametrize("outcome", ["approved", "rejected"])
def test_a_click_in_slack_decides_and_every_message_is_updated(asking, flows, ann, slack, outcome):
    run = asking("Pay <!channel> *now*?", remind="1h")
    flows.advance("1h")
    first, _ = slack.messages.values()
    assert (first["channel"], "<" in first["text"]) == ("U1", False)
    assert first["blocks"][0]["text"] == {
        "type": "plain_text",
        "text": "Approval needed: Pay <!channel> *now*?",
    }
    assert [click(buttons(first)[action]) for action in ("open", outcome, outcome)] == [200] * 3
    flows.advance("1m")
    assert (run.result, asking.answers[0].by, len(slack.messages)) == (outcome, "ann", 2)
    for message in slack.messages.values():
        assert list(buttons(message)) == ["open"]
        assert f"{outcome} by ann" in json.dumps(message)


def test_a_click_needs_a_fresh_signature_and_a_linked_user_with_authority(
    asking, flows, ann, slack, settings
):
    run = asking()
    [approve] = [buttons(message)["approved"] for message in slack.messages.values()]
    assert [click(approve, secret="wrong"), click(approve, age=400), click(approve, member="U2")] == [
        401,
        401,
        200,
    ]
    ann.groups.clear()
    assert click(approve) == 200
    settings.BIDE_SLACK_SIGNING_SECRET = ""
    assert click(approve, secret="") == 401
    flows.advance("1m")
    assert run.task.is_open
    assert json.dumps(list(slack.messages.values())[1:]).count("was not accepted") >= 2


@pytest.mark.parametrize(
    "options", [{"form": {"properties": {"po": {"type": "string"}}}}, {"details": "x" * 4000}]
)
def test_slack_only_links_to_a_task_that_it_cannot_show_whole(asking, flows, ann, slack, options):
    asking(timeout="1h", **options)
    assert [list(buttons(message)) for message in slack.messages.values()] == [["open"]]
    flows.advance("2h")
    assert "expired" in json.dumps(list(slack.messages.values()))


@pytest.mark.parametrize(
    ("title", "details", "is_whole"),
    [
        ("x" * 1000, "환" * 3000, True),
        ("Pay?", "&" * 600, True),
        ("Pay?", "&" * 601, False),
        ("Pay?", "😀" * 1501, False),
        ("&" * 1000, "<" * 100_000, False),
        ("&" * 1000, "", False),
    ],
    ids=range(6),
)
def test_slack_offers_outcomes_only_with_the_whole_task(asking, flows, ann, slack, title, details, is_whole):
    asking(title, details=details, timeout="1h")
    [posted] = slack.messages.values()
    assert ("approved" in buttons(posted), "only a part" in json.dumps(posted)) == (is_whole, not is_whole)
    flows.advance("2h")
    assert set(Message.objects.filter(channel="slack").values_list("state", flat=True)) == {"sent"}


def test_slacks_certificate_check_is_answered_and_decides_nothing(asking, ann, slack):
    run = asking()
    [approve] = [buttons(message)["approved"] for message in slack.messages.values()]
    payload = json.dumps({"user": {"id": "U1"}, "actions": [approve]})
    body = urlencode({"ssl_check": "1", "token": "legacy", "payload": payload})
    answer = Client(enforce_csrf_checks=True).post(
        "/slack/actions", body, "application/x-www-form-urlencoded"
    )
    assert (answer.status_code, answer.content, run.task.is_open) == (200, b"", True)
