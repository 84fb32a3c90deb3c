import pytest

import bide
from bide.testing import Harness
from engagement.models import Event, Message, Send
from engagement.rules.templates import render
from recovery.errors import Invalid
from recovery.models import Workspace
from tests.engagement.helpers import counted, rule
from tests.support.flows import as_flow
from tests.support.races import fire_at_once


def log():
    return list(Send.objects.order_by("id").values_list("status", "reason"))


def test_a_flow_emits_once_and_the_rule_sends_after_its_delay(flows, smtp):
    rule(
        subject="{{ order }} is late",
        body="By {{ data.days }} days",
        recipients="{{ to }}",
        delay_seconds=600,
    )
    rule(enabled=False)
    rule(workspace=Workspace.objects.create(name="other"))

    @as_flow
    def body():
        bide.emit("Order.Late", {"order": "{{ A-17 }}", "days": 2, "to": "bo@example.com"})
        bide.sleep("1m")

    flows.start(body)
    flows.advance("9m")
    assert not smtp.raw
    flows.advance("2m")
    [mail] = smtp.messages
    assert (mail["To"], mail["Subject"]) == ("bo@example.com", "{{ A-17 }} is late")
    assert mail.get_content().startswith("By 2 days")
    assert not Event.objects.exists()


def test_a_run_that_fails_or_blocks_is_an_event(flows, receiver, endpoint):
    for name in ("run.failed", "run.blocked"):
        rule(event=name, channel="webhook", recipients="erp", subject="{{ flow }}: {{ event }}")

    @bide.effect
    def pay():
        raise OSError

    @as_flow
    def body(fail: bool):
        return 1 / 0 if fail else pay()

    runs = [flows.start(body, {"fail": fail}) for fail in (True, False)]
    posted = [(got.json["type"], got.json["subject"], got.json["data"]["run"]) for got in receiver.requests]
    assert posted == [
        ("run.failed", "f: run.failed", str(runs[0].id)),
        ("run.blocked", "f: run.blocked", str(runs[1].id)),
    ]


def test_a_cooldown_is_for_one_rule_recipient_and_subject(flows, smtp):
    rule(recipients="{{ to }}", subject="{{ line }}", cooldown_seconds=3600)

    def sends(to, line, subject=""):
        before = len(smtp.raw)
        bide.emit("order.late", {"to": to, "line": line}, subject=subject)
        flows.settle()
        return len(smtp.raw) - before

    assert sends("ann@example.com", "A") == sends("ann@example.com", "B") == sends("bo@example.com", "A") == 1
    flows.advance("59m")
    assert (sends("ANN@example.com", "A"), log()[-1]) == (0, ("held", "cooldown"))
    assert [sends("ann@example.com", line, "order 1") for line in "CD"] == [1, 0]
    flows.advance("2m")
    assert sends("ann@example.com", "A") == 1


def test_the_ceiling_counts_the_last_hour_of_the_log_delayed_messages_included(flows, smtp):
    rule(recipients="a@example.com, b@example.com", hourly_ceiling=3, delay_seconds=7200)
    for _ in range(3):
        bide.emit("order.late")
        flows.advance("25m")
    assert [reason for _, reason in log()] == ["", "", "", "ceiling", "ceiling", "ceiling"]
    bide.emit("order.late")
    flows.advance("3h")
    assert (len(smtp.raw), counted("bide_sends_held_total", reason="ceiling")) == (5, 3)


@pytest.mark.parametrize(("limit", "allowed"), [({"cooldown_seconds": 600}, 1), ({"hourly_ceiling": 2}, 2)])
def test_limits_hold_under_concurrent_fires(transactional_db, limit, allowed):
    rule(**limit)
    with Harness():
        for _ in range(8):
            bide.emit("order.late")
        fire_at_once("rules.apply")
    assert (Message.objects.count(), Send.objects.filter(status="held").count()) == (allowed, 8 - allowed)


def test_the_same_key_fires_once_over_http(flows, smtp, api):
    rule()
    admin = api("olga", role="admin")
    for _ in range(2):
        for _ in range(2):
            answer = admin.post("/engagement/events", {"event": "order.late", "key": "A-17"})
            assert (answer.status_code, answer.json()) == (202, {"rules": 1})
        flows.settle()
    assert len(smtp.raw) == 1
    for body in ({"event": "two words"}, {"event": "a", "data": [1]}, {"event": "a", "subject": "\0"}):
        assert admin.post("/engagement/events", body).status_code == 422


def test_what_cannot_be_sent_is_logged_and_stops_nobody_else(flows, smtp):
    rule(subject="{{ 1 | divided_by: zero }}")
    rule(recipients="{{ two }}\n{{ hook }}\n{{ missing }}\nann@example.com", subject="{{ odd }}")
    data = {"two": "a@example.com, b@example.com", "hook": "slack:#ops", "zero": 0, "odd": "a\0\nb"}
    bide.emit("order.late", data)
    flows.settle()
    assert log() == [("held", "template"), *[("held", "recipient")] * 3, ("sent", "")]
    assert smtp.asked == ["ann@example.com"]


@pytest.mark.parametrize(
    "source",
    [
        "{% if %}",
        "{% include 'other' %}",
        "{% for i in (1..999999999) %}x{% endfor %}",
        "{% if true %}{{ (1..n) | join }}{% endif %}",
        "{% for i in (1..1000) %}{% for j in (1..1000) %}{% endfor %}{% endfor %}",
        "{% for i in (1..1000) %}{{ text }}{% endfor %}",
        "{{ text | replace: 'x', text | size }}",
        "{% for i in (1..40) %}{% assign text = text | append: text %}{% endfor %}",
        "{{ text" + " | base64_encode" * 30 + " | size }}",
    ],
)
def test_a_template_cannot_run_away(source):
    with pytest.raises(Invalid):
        render(source, {"n": 20_000, "text": "x" * 2000}, "body")


def test_a_template_sees_only_data():
    source = "{{ text.__class__ }}{{ text.upper }}{{ text | upcase | append: '!' }} {{ (1..3) | join: '+' }}"
    assert render(source, {"text": "hi"}, "body") == "HI! 1+2+3"
    assert render("{{ '<' | escape | url_encode }} {{ (1..2) | join }}", {}, "body") == "%26lt%3B 1 2"
