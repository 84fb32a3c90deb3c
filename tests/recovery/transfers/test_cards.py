"""Teams as a notification channel, and the cards of tasks."""

import json
from urllib.parse import urlsplit

import pytest
from botbuilder.schema import AdaptiveCardInvokeResponse
from django.db import OperationalError, connection

import bide
from engagement.models import Message
from recovery.transfers.models import Conversation
from tests.support.flows import as_flow
from tests.support.receiver import Reply
from tests.support.teams import fits, fits_invoke

TITLE = "Pay **[now](https://example.test)** <at>all</at>?"


def words(card):
    return [run["text"] for block in card["body"] for run in block.get("inlines", [])]


def buttons(card):
    return [action["title"] for action in card["body"][-1]["actions"]]


@pytest.mark.parametrize("to", ["teams:ann", "teams:user:ann", "Teams: ANN@example.test"])
def test_a_notification_is_a_card_of_plain_text(world, flows, teams, to):
    bide.notify(to, TITLE, "The _body_.")
    flows.settle()
    (card,) = teams.of("card")
    assert (card.chat, words(card.attachment["content"])) == (world.member.chat, [TITLE, "The _body_."])
    assert "TextBlock" not in json.dumps(card.attachment).replace("RichTextBlock", "")


@pytest.mark.parametrize(
    ("status", "state", "cards"),
    [(429, "sent", 1), (412, "sent", 1), (202, "sent", 0), (403, "failed", 0), (502, "unknown", 0)],
)
def test_a_notification_is_repeated_only_if_it_never_started(world, flows, teams, status, state, cards):
    teams.instead["card"].append(Reply(status))
    bide.notify("teams:ann", "Hello", "é" * 50_000)
    flows.advance("1d")
    assert (Message.objects.get().state, len(teams.of("card"))) == (state, cards)


def test_a_card_whose_chat_could_not_be_read_is_sent_later_with_no_review(world, flows, teams):
    lost = []

    def lose_once(execute, sql, *arguments):
        if Conversation._meta.db_table in sql and not lost:
            lost.append(sql)
            raise OperationalError("the connection is lost")
        return execute(sql, *arguments)

    bide.notify("teams:ann", "Hello", "there")
    with connection.execute_wrapper(lose_once):
        flows.advance("1d")
    assert (len(lost), Message.objects.get().state, len(teams.of("card"))) == (1, "sent", 1)


def test_a_person_without_the_bot_cannot_be_notified(world):
    with pytest.raises(bide.Invalid, match="has not added the bot"):
        bide.notify("teams:sam", "Hello", "there")


def asking(**options):
    def body() -> list[str]:
        answer = bide.ask(TITLE, **{"to": ["user:ann", "user:sam"], **options})
        return [answer.outcome, answer.by, answer.comment]

    return as_flow(body)


def press(world, member, task, verb="approve", trigger="manual"):
    action = {"type": "Action.Execute", "verb": verb, "data": {"task": str(task.id), "comment": " Fine. "}}
    value = {"action": action, "trigger": trigger}
    activity = world.teams.activity(member, "invoke", name="adaptiveCard/action", value=value)
    response = world.post(activity)
    assert fits_invoke(activity) and response.status_code == 200
    answer = response.json()
    # The protocol lets a message's value be a string, which the SDK's model lacks.
    assert fits(
        AdaptiveCardInvokeResponse, answer | {"value": {}} if isinstance(answer["value"], str) else answer
    )
    return answer


@pytest.mark.parametrize(("verb", "outcome"), [("approve", "approved"), ("reject", "rejected")])
def test_a_click_answers_the_task_and_takes_the_buttons_away(world, flows, teams, verb, outcome):
    run = flows.start(asking())
    task, (card,) = run.task, teams.of("card")
    assert buttons(card.attachment["content"]) == ["Approve", "Reject", "Open in Bide"]
    assert card.attachment["content"]["body"][-1]["actions"][0]["data"] == {"task": str(task.id)}
    answer = press(world, world.member, task, verb)
    assert press(world, world.member, task, verb) == answer
    flows.settle()
    assert run.result == [outcome, "ann", "Fine."]
    assert words(answer["value"]) == [TITLE, f"This task was {outcome} by ann."]
    assert [(item.id, item.attachment["content"]) for item in teams.of("update")] == [
        (card.id, answer["value"])
    ]


def test_a_click_that_may_not_count_says_why(world, flows, teams):
    run = flows.start(asking())
    task = run.task
    assert "cannot answer" in press(world, world.join("bob")[1], task)["value"]
    assert "no such task" in press(world, world.join("eve", workspace="other")[1], task)["value"]
    assert "not linked" in press(world, teams.member("nobody"), task)["value"]
    assert press(world, world.member, task, trigger="automatic")["statusCode"] == 400
    assert run.status == "waiting"
    flows.cancel(run)
    assert "cancelled" in press(world, world.member, task)["value"]
    assert buttons(teams.of("update")[0].attachment["content"]) == ["Open in Bide"]


def test_a_task_with_a_form_is_answered_only_on_its_page(world, flows, teams):
    run = flows.start(asking(form={"type": "object", "properties": {"amount": {"type": "number"}}}))
    assert buttons(teams.of("card")[0].attachment["content"]) == ["Open in Bide"]
    assert "on its own page" in press(world, world.member, run.task)["value"]
    assert run.status == "waiting"


def test_a_card_that_is_cut_short_cannot_approve(world, flows, teams):
    flows.start(asking(details="x" * 8000 + " and the catch"))
    assert buttons(teams.of("card")[0].attachment["content"]) == ["Open in Bide"]


def test_a_tasks_own_outcomes_decide_by_a_click_or_open_their_form(world, flows, teams):
    form = {"type": "object", "properties": {"reason": {"type": "string"}}, "required": ["reason"]}
    run = flows.start(asking(outcomes={"approved": None, "send_back": form, "not_mine": None}))
    task, card = run.task, teams.of("card")[0].attachment["content"]
    assert buttons(card) == ["Approve", "Send back…", "Not mine", "Open in Bide"]
    _, send_back, not_mine, _ = card["body"][-1]["actions"]
    assert (send_back["type"], send_back["url"]) == ("Action.OpenUrl", f"{task.url}?outcome=send_back")
    for verb in ("outcome:send_back", "outcome:unheard_of", "reject"):
        assert isinstance(press(world, world.member, task, verb)["value"], str)
    assert run.task.is_open
    answer = press(world, world.member, task, not_mine["verb"])
    flows.settle()
    assert run.result == ["not_mine", "ann", "Fine."]
    assert words(answer["value"])[-1] == "This task was answered with “Not mine” by ann."


@pytest.mark.parametrize(("kind", "updates"), [("card", 0), ("update", 1)])
def test_a_tasks_card_that_is_accepted_with_no_id_is_sent(world, flows, teams, kind, updates):
    teams.after[kind].append(Reply(202))
    run = flows.start(asking())
    press(world, world.member, run.task)
    flows.advance("1h")
    assert (run.result[0], len(teams.of("card")), len(teams.of("update"))) == ("approved", 1, updates)
    assert set(Message.objects.filter(channel="teams").values_list("state", flat=True)) == {"sent"}


def test_a_long_notification_in_any_script_links_to_all_of_it(world, flows, teams, client):
    bide.notify("teams:ann", "😀" * 2000, "😀" * 9000 + "the end")
    flows.settle()
    (link,) = teams.of("card")[0].attachment["content"]["body"][-1]["actions"]
    assert "😀" * 9000 + "the end" in client.get(urlsplit(link["url"]).path).text
