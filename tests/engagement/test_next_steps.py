"""What an operator does next from the outbox, the rules and Retention."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import Group
from django.utils import timezone

import bide
from engagement.endpoints import callbacks
from engagement.models import Endpoint, Message, Reason, Retention, Rule, Send
from engagement.outbox.enqueue import queue
from engagement.outbox.operations import cancel_unsent
from engagement.suppressions.store import lift, suppress
from tests.engagement.helpers import breaches, fresh, rule
from tests.support.api import person
from tests.support.flows import as_flow
from tests.support.forms import Page

ADMIN, ANN = "/admin/engagement", "ann@example.com"


def emit(flows, **data):
    bide.emit("order.late", data)
    flows.settle()


def lift_suppression(row):
    lift("default", row.address_hash, person("lifter"))


@pytest.mark.parametrize("limit", [{"cooldown_seconds": 3600}, {"hourly_ceiling": 1}])
def test_a_suppressed_send_does_not_hold_back_the_mail_after_a_lift(flows, smtp, limit):
    rule(**limit)
    row, _ = suppress("default", ANN, Reason.MANUAL)
    emit(flows)
    lift_suppression(row)
    emit(flows)
    emit(flows)
    assert list(Send.objects.order_by("id").values_list("status", flat=True)) == [
        "suppressed",
        "sent",
        "held",
    ]
    assert not breaches()


def test_a_suppressed_recipient_takes_nobodys_place_under_the_ceiling(flows, smtp):
    rule(recipients=f"{ANN}, bo@example.com", hourly_ceiling=1)
    suppress("default", ANN, Reason.UNSUBSCRIBE)
    emit(flows)
    assert smtp.asked == ["bo@example.com"]


def test_a_cancelled_or_refused_message_starts_no_cooldown(flows, smtp):
    rule(cooldown_seconds=3600, delay_seconds=60)
    emit(flows)
    cancel_unsent(Message.objects.all())
    for smtp.data_reply in ("554 5.7.1 No", "250 OK"):
        emit(flows)
        flows.advance("2m")
    assert list(Send.objects.order_by("id").values_list("status", flat=True)) == [
        "cancelled",
        "failed",
        "sent",
    ]


def test_try_now_sends_a_suppressed_message_once_it_is_lifted(flows, smtp, olga):
    row, _ = suppress("default", ANN, Reason.MANUAL)
    message = queue("email", ANN, "Hello")
    flows.settle()
    url = f"{ADMIN}/message/{message.id}/do/try-now/"
    refused = olga.post(url, follow=True).text
    assert "Lift that first" in refused and str(row.id) in refused and fresh(message).state == "suppressed"
    lift_suppression(row)
    olga.post(url)
    flows.settle()
    assert (smtp.asked, Send.objects.get().status, breaches()) == ([ANN], "sent", [])


def test_try_now_brings_a_retry_forward(flows, smtp, api):
    smtp.data_reply = "451 4.3.0 Later"
    retrying = queue("email", ANN, "Retrying")
    delayed = queue("email", ANN, "Delayed", at=timezone.now() + timedelta(days=1))
    flows.settle()
    smtp.data_reply, admin = "250 OK", api("olga", role="admin")
    answers = [admin.post(f"/engagement/outbox/{one.id}/try-now") for one in (retrying, retrying, delayed)]
    assert [answer.status_code for answer in answers] == [200, 409, 409]
    flows.settle()
    assert (fresh(retrying).state, fresh(retrying).attempts, fresh(delayed).attempts) == ("sent", 2, 0)


def test_a_bulk_action_that_did_nothing_is_no_success(flows, smtp, olga):
    sent = queue("email", ANN, "Sent")
    flows.settle()
    for action in ("try_selected_now", "redispatch_selected", "cancel_selected"):
        page = olga.post(f"{ADMIN}/message/", {"action": action, "_selected_action": sent.id}, follow=True)
        [said] = page.context["messages"]
        assert said.level_tag == "warning" and "0 of 1" in said.message


@pytest.mark.slow
def test_the_outbox_and_send_log_are_searched_and_filtered_and_name_the_rule_or_run(flows, smtp, olga, api):
    late = rule(name="Tardy", subject='Größe "7"')
    smtp.data_reply = "451 4.3.0 Later"
    emit(flows)
    smtp.data_reply = "250 OK"
    run = flows.start(as_flow(lambda: bide.notify("bo@other.example", "Receipt") and None), key="A-17")
    queue("email", "cy@third.example", "Größe", confidential=True)
    ruled, notified, _ = Message.objects.order_by("id")

    def found(screen, **query):
        return [row.id for row in olga.get(f"{ADMIN}/{screen}/", query).context["cl"].result_list]

    for screen in ("message", "send"):
        for words in ("ANN@example.com", "example.com", "tardy", "4.3.0", str(ruled.id)):
            assert found(screen, q=words) == [ruled.id], (screen, words)
        assert (found(screen, rule=late.id), found(screen, rule="x"), found(screen, q="%")) == (
            [ruled.id],
            [],
            [],
        )
        listed = olga.get(f"{ADMIN}/{screen}/").text
        assert ruled.last_error in listed and "f A-17" in listed and f"rule/{late.id}/change" in listed
    assert (found("message", q='größe "7'), found("message", q="subject")) == ([ruled.id], [])
    assert found("message", q="a-17") == found("message", q=str(run.id)) == [notified.id]
    assert found("message", q="f A-17") == found("send", q="f A-17") == [notified.id]
    assert "Tardy" in olga.get(f"{ADMIN}/message/{ruled.id}/do/cancel/").text
    assert "f A-17" in str(notified)
    [item] = api("otto", role="admin").get("/engagement/outbox", rule_id=late.id).json()["items"]
    assert item["id"] == str(ruled.id)


def test_a_preview_shows_who_gets_the_message_and_who_does_not(olga):
    person("bo", email="bo@example.com").groups.add(Group.objects.create(name="ops"))
    suppress("default", "cy@example.com", Reason.UNSUBSCRIBE)
    mixed = rule(recipients="group:ops, group:gone, cy@example.com\n{{ a.to }}")
    url = f"{ADMIN}/rule/{mixed.id}/preview/"
    page = olga.get(url)
    assert "<h2>Preview of the rule Late</h2>" in page.text
    rows = page.context["sections"][1].rows
    assert [(to, bool(why)) for _, to, why in rows] == [
        ("bo@example.com", False),
        ("Nobody", True),
        ("cy@example.com", True),
        (ANN, False),
    ]
    refused = olga.post(url, {"data": "{}", "to": "cy@example.com", "send": "1"})
    assert "No test was sent" in refused.text and not Message.objects.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("channel", "to", "words"),
    [
        ("webhook", "gone", "no webhook endpoint has this name"),
        ("webhook", "webhook:off", "switched off"),
        ("email", "group:gone", "no such group"),
        ("email", "user:gone", "no such user"),
        ("pager", "anybody", "no longer installed"),
    ],
)
def test_a_rule_that_names_what_is_gone_says_so_and_can_be_switched_off(olga, channel, to, words):
    Endpoint.objects.create(name="off", url="https://example.com/", enabled=False)
    broken = rule(channel=channel, recipients=to)
    url = f"{ADMIN}/rule/{broken.id}/change/"
    assert words in olga.get(f"{ADMIN}/rule/").text and words in olga.get(url).text
    Page(olga, url).submit(enabled=False)
    assert Rule.objects.values_list("enabled", "channel", "recipients").get() == (False, channel, to)


@pytest.fixture
def root(db, client):
    client.force_login(person("root", superuser=True))
    for days in (10, 50, 200):
        Send.objects.create(created_at=timezone.now() - timedelta(days=days))
    return client


SENDS = "engagement_sends_retain_days"


def test_a_shorter_horizon_is_counted_before_it_is_saved(root):
    page = Page(root, f"{ADMIN}/retention/")
    for days, total in ((30, 2), (7, 3)):  # the second is typed over the first's counts
        page = page.then(**{SENDS: days})
        assert f"delete for good: {total}." in page.response.text
        assert getattr(Retention.current(), SENDS) == 180
    page.submit()
    assert getattr(Retention.current(), SENDS) == 7


def test_prune_now_goes_through_the_deadline(flows, root):
    answer = Page(root, f"{ADMIN}/retention/prune/").submit()
    assert "A pass is queued" in answer.text and Send.objects.count() == 3
    flows.settle()
    assert "Deleted 1 at <time" in root.get(f"{ADMIN}/retention/").text and Send.objects.count() == 2
    root.force_login(person("olga", role="admin"))
    assert root.post(f"{ADMIN}/retention/prune/").status_code == 403


def test_a_stale_retention_page_undoes_nothing_at_any_step(flows, root):
    url = f"{ADMIN}/retention/"
    tab, counted, prune = Page(root, url), Page(root, url).then(**{SENDS: 7}), Page(root, f"{url}prune/")
    older = Page(root, url)
    Page(root, url).submit(**{SENDS: 365})
    answers = [tab.submit(), counted.submit(), prune.submit(), older.submit(count="1")]
    assert [(answer.status_code, "365" in answer.text) for answer in answers] == [(409, True)] * 4
    assert getattr(Retention.current(), SENDS) == 365


def test_rotate_is_done_once_and_not_from_a_stale_page(olga):
    endpoint = Endpoint.objects.create(name="erp", url="https://example.com/")
    page, stale = (Page(olga, f"{ADMIN}/endpoint/{endpoint.id}/secret/") for _ in range(2))
    assert [one.submit().status_code for one in (page, page, stale)] == [200, 200, 409]
    assert Endpoint.objects.get().secrets[1] == endpoint.secret


def test_a_test_that_is_sent_twice_is_queued_once(olga):
    page = Page(olga, f"{ADMIN}/rule/{rule().id}/preview/")
    for _ in range(2):
        page.submit(to=ANN, send="1")
    assert Message.objects.count() == 1


def test_deleting_an_endpoint_or_a_rule_warns_of_what_depends_on_it(flows, olga):
    erp, _ = (Endpoint.objects.create(name=name, url="https://example.com/") for name in ("erp", "erp2"))
    late = rule(name="Tardy", channel="webhook", recipients="webhook:erp", delay_seconds=600)
    rule(name="Unrelated", channel="webhook", recipients="erp2", event="other")
    emit(flows)
    warned = olga.get(f"{ADMIN}/endpoint/{erp.id}/delete/").text
    assert "Tardy" in warned and "would fail: 1." in warned and "Unrelated" not in warned
    assert "not yet sent: 1." in olga.get(f"{ADMIN}/rule/{late.id}/delete/").text
    renamed = Page(olga, f"{ADMIN}/rule/{late.id}/change/").submit(name="Slow")
    assert "not yet sent: 1." in renamed.text and not Rule.objects.filter(name="Slow").exists()


def test_no_test_is_sent_of_a_rule_that_was_edited_since_its_preview(olga):
    page = Page(olga, f"{ADMIN}/rule/{rule().id}/preview/").then(preview="1")
    Rule.objects.update(body="Edited")
    answer = page.submit(to=ANN, send="1")
    assert (answer.status_code, "Edited" in answer.text, Message.objects.count()) == (409, True, 0)


def test_a_delay_or_cooldown_is_never_rounded(olga):
    page = Page(olga, f"{ADMIN}/rule/{rule().id}/change/")
    for typed, words in {"1.5": "whole number", "400ms": "whole number", "9" * 30: "at most a day"}.items():
        assert page.submit(delay_seconds=typed, cooldown_seconds=typed).text.count(words) >= 2
    page.submit(delay_seconds="1.1h")
    assert Rule.objects.get().delay_seconds == 3960


def test_the_callbacks_endpoint_says_why_it_stays(root):
    kept, erp = callbacks("default"), Endpoint.objects.create(name="erp", url="https://example.com/")
    url, delete = f"{ADMIN}/endpoint/", {"action": "delete_selected", "post": "yes"}
    assert "must stay" in root.post(url, delete | {"_selected_action": [kept.id, erp.id]}, follow=True).text
    assert "must stay" in root.get(f"{url}{kept.id}/delete/", follow=True).text
    assert Endpoint.objects.count() == 2
    root.post(url, delete | {"_selected_action": erp.id})
    assert Endpoint.objects.get() == kept


def test_a_recipient_is_found_as_the_list_shows_it(flows, olga):
    Endpoint.objects.create(name="gone", url="https://example.com/")
    recipients = {
        "webhook:gone": "webhook:gone",
        "a***@example.com": "Ann@example.com",
        "***@short.example": "b@short.example",
    }
    for shown, to in recipients.items():
        ids = bide.notify(to, "Hello", delay="1h")
        for screen in ("message", "send"):
            found = olga.get(f"{ADMIN}/{screen}/", {"q": shown}).context["cl"].result_list
            assert [str(row.id) for row in found] == list(map(str, ids)), (screen, shown)


def test_retention_and_lift_name_things_plainly(root):
    url = f"{ADMIN}/retention/"
    for page in (root.get(url), root.get(f"{url}prune/"), Page(root, url).submit(count="1")):
        assert "<td>Send log<br>" in page.text and "<td>Finished file transfers<br>" in page.text
    row, _ = suppress("default", ANN, Reason.MANUAL)
    lifted = Page(root, f"{ADMIN}/suppression/{row.id}/do/lift/").submit()
    assert "a***@example.com in default is lifted" in lifted.text
