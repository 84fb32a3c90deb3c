import base64
import re

import pytest
from django.contrib.admin.models import LogEntry
from django.test import Client

import bide
from config.mail import mail_settings
from engagement.models import Message, Reason, Suppression
from engagement.outbox.enqueue import queue
from engagement.suppressions.store import suppress
from recovery.models import Workspace
from tests.engagement.helpers import fresh, rule
from tests.support.receiver import HANG_UP, Reply

ANN = "ann@example.com"


def test_one_click_stops_rule_mail_only_and_outlives_a_new_secret_key(flows, smtp, settings):
    rule()
    bide.emit("order.late")
    flows.settle()
    link = re.search(rb"\nList-Unsubscribe:\s+<http://[^/]+(/\S+)>\r\n", smtp.raw[0])[1].decode()
    assert b"\nList-Unsubscribe-Post: List-Unsubscribe=One-Click\r\n" in smtp.raw[0]
    settings.SECRET_KEY = "another"
    provider = Client(enforce_csrf_checks=True)
    assert [provider.get(link).status_code, provider.head(link).status_code] == [200, 200]
    assert provider.post(link[:-3] + "/").status_code == 404
    assert not Suppression.objects.exists()
    for _ in range(2):
        assert provider.post(link, {"List-Unsubscribe": "One-Click"}).status_code == 200
    bide.emit("order.late")
    bide.notify(ANN, "Approve?")
    flows.settle()
    assert [mail["Subject"] for mail in smtp.messages] == ["Late", "Approve?"]
    assert smtp.messages[1]["List-Unsubscribe"] is None


def test_a_bounce_widens_an_unsubscribe_and_nothing_narrows_it(db):
    reasons = [Reason.UNSUBSCRIBE, Reason.HARD_BOUNCE, Reason.UNSUBSCRIBE]
    kept = [suppress("default", ANN, reason)[0].reason for reason in reasons]
    assert kept == ["unsubscribe", "hard_bounce", "hard_bounce"]


def test_the_api_adds_lists_and_lifts_within_a_workspace(flows, smtp, api, settings):
    admin, other = api("olga", role="admin"), api("otto", role="admin", workspace="other")
    added = admin.post("/engagement/suppressions", {"address": " Ann@EXAMPLE.com\n", "reason": "manual"})
    assert (added.status_code, added.json()["mask"]) == (201, "a***@example.com")
    settings.SECRET_KEY = "another"
    assert admin.post("/engagement/suppressions", {"address": ANN}).status_code == 200
    for body in ({"address": "ann"}, {"address": ANN, "reason": "whim"}):
        assert admin.post("/engagement/suppressions", body).status_code == 422
    stopped, elsewhere = queue("email", ANN, "Hi"), queue("email", ANN, "Hi", workspace="other")
    flows.advance("3650d")
    assert (fresh(stopped).state, fresh(elsewhere).state) == ("suppressed", "sent")
    [row] = admin.get("/engagement/suppressions", address="ANN@example.com").json()["items"]
    sends = admin.get("/engagement/sends")
    assert [send["status"] for send in sends.json()["items"]] == ["suppressed"]
    assert row["address_hash"] not in sends.text and ANN not in sends.text
    path = f"/engagement/suppressions/{row['address_hash']}"
    assert other.get("/engagement/suppressions").json()["items"] == []
    assert [who.delete(path).status_code for who in (other, admin, admin)] == [404, 204, 404]
    assert admin.delete("/engagement/suppressions/%00").status_code == 422
    assert LogEntry.objects.values_list("user__username", "object_repr").get() == ("olga", row["mask"])


def test_every_route_is_for_admins(api):
    for client, status in [(api(), 401), (api("mia"), 403)]:
        reads = ["retention", "sends", "suppressions", "outbox", "callback-secret"]
        answers = [
            *(client.get(f"/engagement/{name}") for name in reads),
            client.put("/engagement/retention", {}),
            client.post("/engagement/events", {"event": "a"}),
            client.post("/engagement/suppressions", {"address": ANN}),
            client.post("/engagement/outbox/1/redispatch"),
            client.delete("/engagement/suppressions/abc"),
        ]
        assert {answer.status_code for answer in answers} == {status}


def report(provider, body, secret="hook:pw"):
    headers = {"Authorization": f"Basic {base64.b64encode(secret.encode()).decode()}"}
    client = Client(enforce_csrf_checks=True, headers=headers)
    return client.post(f"/anymail/{provider}/tracking/", body, "application/json").status_code


def postmark(kind, **more):
    return {"RecordType": "Bounce", "Type": kind, "Email": ANN, "MessageID": "m-1", **more}


def sendgrid(**more):
    return [{"event": "bounce", "email": ANN, "timestamp": 1800000000, **more}]


@pytest.mark.filterwarnings("ignore:.*SendGrid")
@pytest.mark.parametrize(
    ("provider", "body", "reason"),
    [
        ("postmark", postmark("HardBounce"), "hard_bounce"),
        ("postmark", postmark("HardBounce", Details="smtp; 550 5.7.1 blocked"), None),
        ("postmark", postmark("SoftBounce"), None),
        ("postmark", postmark("SpamComplaint", RecordType="SpamComplaint"), "complaint"),
        ("sendgrid", sendgrid(type="bounce", status="5.1.1"), "hard_bounce"),
        ("sendgrid", sendgrid(type="blocked", status="5.0.0"), None),
        ("sendgrid", sendgrid(type="bounce", status="5.2.2"), None),
        ("brevo", {"event": "soft_bounce", "email": ANN}, None),
        ("brevo", {"event": "hard_bounce", "email": ANN}, "hard_bounce"),
    ],
)
def test_only_hard_bounces_and_complaints_from_a_provider_suppress(db, settings, provider, body, reason):
    settings.ANYMAIL = {"WEBHOOK_SECRET": "hook:pw"}
    assert report(provider, body) == 200
    assert Suppression.objects.values_list("reason", flat=True).first() == reason


def test_a_report_needs_the_secret(db, settings):
    assert report("postmark", postmark("HardBounce")) == 403
    settings.ANYMAIL = {"WEBHOOK_SECRET": "hook:pw"}
    assert report("postmark", postmark("HardBounce"), "hook:wrong") == 401
    assert [report("postmark", "not JSON"), report("postmark", [1]), report("nobody", {})] == [400, 400, 404]
    assert report("mailgun", {}) == 403  # its signing key is not set
    assert not Suppression.objects.exists()


@pytest.fixture
def provider(receiver, settings):
    url = f"anymail://postmark?server_token=t&api_url={receiver.url}/"
    for name, value in mail_settings(url, "example.com").items():
        setattr(settings, name, value)
    settings.ANYMAIL["WEBHOOK_SECRET"] = "hook:pw"
    return receiver


def accepted(id):
    return Reply(json={"ErrorCode": 0, "Message": "OK", "MessageID": id, "To": ANN})


def test_mail_goes_through_a_provider_and_its_bounce_finds_the_workspace(flows, provider):
    Workspace.objects.create(name="other")
    provider.replies = [accepted("m-1"), accepted("m-2")]
    for workspace in ("other", "default"):
        bide.notify(ANN, "Hi", "There", workspace=workspace)
        flows.settle()
    assert provider.requests[0].json["TextBody"] == "There"
    report("postmark", postmark("HardBounce"))
    assert Suppression.objects.get().workspace_id == "other"


@pytest.mark.parametrize(
    ("reply", "state"),
    [
        (Reply(429), "sent"),
        (Reply(500), "unknown"),
        (HANG_UP, "unknown"),
        (Reply(422, json={"ErrorCode": 400, "Message": "No such sender"}), "failed"),
    ],
)
def test_a_providers_failure_is_repeated_only_if_nothing_was_sent(flows, provider, reply, state):
    provider.replies = [reply, accepted("m-1")]
    bide.notify(ANN, "Hi", "There")
    flows.advance("1h")
    assert Message.objects.get().state == state
