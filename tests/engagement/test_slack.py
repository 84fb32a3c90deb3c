import html
from datetime import timedelta
from urllib.parse import urlsplit

import pytest

import bide
from engagement.models import Message
from engagement.outbox import queries
from engagement.outbox.enqueue import queue
from engagement.outbox.operations import cancel_unsent
from tests.engagement.helpers import fresh
from tests.support.receiver import HANG_UP, Reply


def test_text_stays_text_and_long_text_is_split(flows, slack):
    bide.notify("slack:#ops", "<!channel> & *all*", "x" * 7000)
    flows.settle()
    [posted] = slack.messages.values()
    assert posted["text"] == "&lt;!channel&gt; &amp; *all*"
    assert {block["text"]["type"] for block in posted["blocks"]} == {"plain_text"}
    assert "".join(block["text"]["text"] for block in posted["blocks"][1:]) == "x" * 7000


@pytest.mark.parametrize("unit", ["x", "<&>", "😀", '"\n', "환불 "])
def test_a_long_message_is_shortened_and_links_to_all_of_it(flows, slack, client, unit):
    subject, body = (unit * 2000)[:2000], unit * 50_000 + "the end"
    first = queue("slack", "#ops", "Soon")
    update = queue("slack", "#ops", subject, body, follows=first)
    flows.advance("1m")
    [posted] = slack.messages.values()
    *shown, notice, actions = posted["blocks"]
    text = "".join(block["text"]["text"] for block in shown)
    assert fresh(update).state == "sent" and "cut short" in notice["text"]["text"]
    assert len(text) > 2000 and (subject + body).startswith(text.removesuffix("…"))
    path = urlsplit(actions["elements"][0]["url"]).path
    assert html.escape(body) in client.get(path).text
    assert client.get(path.replace(update.id.hex, first.id.hex)).status_code == 404
    Message.objects.all().delete()
    assert "no longer kept" in client.get(path).text


def test_a_confidential_message_gets_no_link(flows, slack):
    queue("slack", "#ops", "Secret", "x" * 20_000, confidential=True)
    flows.settle()
    [posted] = slack.messages.values()
    assert "cut short" in posted["blocks"][-1]["text"]["text"]


def test_an_update_waits_for_its_message_and_edits_it(flows, slack):
    slack.replies = [Reply(429, {"Retry-After": 120})]
    first = queue("slack", "#ops", "Approve?", payload={"blocks": [{"type": "divider"}]})
    queue("slack", "#ops", "Approved", payload={"blocks": []}, follows=first)
    flows.advance("119s")
    assert len(slack.requests) == 1
    flows.advance("10s")
    assert fresh(first).receipt == {"channel": "COPS", "ts": "1800000000.000001"}
    assert [(posted["text"], posted["blocks"]) for posted in slack.messages.values()] == [("Approved", [])]


@pytest.mark.parametrize(
    ("reply", "state"),
    [
        (Reply(json={"ok": False, "error": "channel_not_found"}), "failed"),
        (Reply(json={"ok": False, "error": "internal_error"}), "unknown"),
        (Reply(500), "unknown"),
        (Reply(json="not an answer"), "unknown"),
        (HANG_UP, "unknown"),
    ],
)
def test_a_post_that_may_have_arrived_or_cannot_is_not_repeated(flows, slack, reply, state):
    slack.replies = [reply]
    first = queue("slack", "#ops", "Hi")
    update = queue("slack", "#ops", "Bye", follows=first)
    flows.advance("1d")
    assert (fresh(first).state, fresh(update).state, len(slack.requests)) == (state, "cancelled", 1)


def test_an_update_that_is_cancelled_just_as_it_is_claimed_is_not_sent_later(flows, slack, monkeypatch):
    first = queue("slack", "#ops", "Hi", at=flows.now + timedelta(hours=1))
    queue("slack", "#news", "Ahead in the queue")
    update = queue("slack", "#ops", "Bye", follows=first)
    claim_next, states = queries.settle_and_claim_next, []

    def then_cancel(*arguments):
        claimed = claim_next(*arguments)
        states.append(fresh(update).state)
        cancel_unsent(Message.objects.filter(id=update.id))
        return claimed

    monkeypatch.setattr(queries, "settle_and_claim_next", then_cancel)
    flows.settle()
    monkeypatch.undo()
    flows.advance("2h")
    assert (states, fresh(update).state, len(slack.requests)) == (["sending"], "cancelled", 2)


def test_with_no_token_the_failure_names_the_setting(flows, slack, settings):
    settings.BIDE_SLACK_TOKEN = ""
    bide.notify("slack:#ops", "Hi")
    flows.settle()
    assert "BIDE_SLACK_TOKEN" in Message.objects.get(state="failed").stop_reason
