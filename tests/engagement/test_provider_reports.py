"""Each of Anymail's tracking webhooks, given reports that are shaped and signed as its provider's are."""

import hashlib
import hmac
import json
from base64 import b64encode

import pytest
from anymail.urls import urlpatterns
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from engagement.models import Suppression

pytestmark = pytest.mark.filterwarnings("ignore::anymail.exceptions.AnymailWarning")

ANN, WHEN = "ann@example.com", "2026-01-01T00:00:00Z"
HARD, COMPLAINT, UNSUBSCRIBE = "hard_bounce", "complaint", "unsubscribe"
GONE, FULL = "550 No such user <spam.full@example.com>", "550 Mailbox is full"
POSTAL_KEY = rsa.generate_private_key(65537, 2048)
SIGNED = {"timestamp": "1", "token": "t", "signature": hmac.new(b"k", b"1t", "sha256").hexdigest()}


def ses(kind, **detail):
    people = {name: [{"emailAddress": ANN}] for name in ("bouncedRecipients", "complainedRecipients")}
    event = {"eventType": kind, "mail": {"destination": [ANN]}, kind.lower(): people | detail}
    return {"Type": "Notification", "MessageId": "n", "Message": json.dumps(event)}


def mailersend(kind):
    return {"type": f"activity.{kind}", "data": {"type": kind, "recipient": ANN}}


def mailgun(event, message="", **more):
    data = {"event": event, "recipient": ANN, "delivery-status": {"message": message}, **more}
    return {"signature": SIGNED, "event-data": data}


def legacy(event, **more):
    return SIGNED | {"event": event, "recipient": ANN, **more}


def postal(status, output, details=""):
    return {"payload": {"status": status, "output": output, "details": details, "message": {"to": ANN}}}


def returned(subject):
    return {"payload": {"original_message": {"to": ANN, "subject": "Hi"}, "bounce": {"subject": subject}}}


def resend(kind, **bounce):
    return {"type": f"email.{kind}", "data": {"to": [ANN], **({"bounce": bounce} if bounce else {})}}


def sparkpost(kind, **more):
    return [{"msys": {"message_event": {"type": kind, "raw_rcpt_to": ANN, **more}}}]


def unisender(status, why=""):
    data = {"email": ANN, "status": status, "delivery_info": {"delivery_status": why}}
    events = [{"event_name": "transactional_email_status", "event_data": data}]
    return {"auth": "k", "events_by_user": [{"events": events}]}


def plain(event, **more):
    return {"event": event, "email": ANN, "timestamp": 1, "message_id": "m", **more}


def postmark(kind, record="Bounce"):
    return {"RecordType": record, "Type": kind, "Email": ANN}


BREVO = {
    HARD: [plain("hard_bounce", reason=GONE), plain("invalid_email")],
    None: [plain("soft_bounce"), plain("blocked")],
    COMPLAINT: [plain("spam")],
    UNSUBSCRIBE: [plain("unsubscribe"), plain("unsubscribed")],
}
REPORTS = {
    "amazon_ses": {
        HARD: [ses("Bounce", bounceType="Permanent", bounceSubType="General")],
        None: [
            ses("Bounce", bounceType="Transient", bounceSubType="MailboxFull"),
            ses("Complaint", complaintFeedbackType="not-spam"),
        ],
        COMPLAINT: [ses("Complaint")],
        UNSUBSCRIBE: [ses("Subscription", newTopicPreferences={"unsubscribeAll": True})],
    },
    "brevo": BREVO,
    "sendinblue": BREVO,
    "mailersend": {
        HARD: [mailersend("hard_bounced")],
        None: [mailersend("soft_bounced")],
        COMPLAINT: [mailersend("spam_complaint")],
        UNSUBSCRIBE: [mailersend("unsubscribed")],
    },
    "mailgun": {
        HARD: [
            mailgun("failed", GONE, severity="permanent", reason="bounce"),
            mailgun("failed", "550 5.1.1 Unknown", severity="permanent", reason="generic"),
            legacy("bounced", code="550", error=GONE),
            legacy("dropped", code="605", reason="hardfail"),
        ],
        None: [
            mailgun("failed", severity="temporary", reason="bounce"),
            mailgun("failed", severity="permanent", reason="old"),
            legacy("bounced", code="452"),
            legacy("bounced", code="550", error="5.7.1 Not authorised"),
            legacy("dropped", code="499", reason="old"),
        ],
        COMPLAINT: [mailgun("complained"), legacy("complained")],
        UNSUBSCRIBE: [mailgun("unsubscribed"), legacy("unsubscribed")],
    },
    "mailjet": {
        HARD: [plain("bounce", hard_bounce=True, error="user unknown")],
        None: [plain("bounce", hard_bounce=False), plain("bounce", hard_bounce=True, error="policy issue")],
        COMPLAINT: [plain("spam")],
        UNSUBSCRIBE: [plain("unsub")],
    },
    "mailtrap": {
        reason: [{"events": [plain(event, response=GONE)]}]
        for reason, event in {
            HARD: "bounce",
            None: "soft bounce",
            COMPLAINT: "spam",
            UNSUBSCRIBE: "unsubscribe",
        }.items()
    },
    "mandrill": {
        reason: [[{"event": event, "ts": 1, "msg": {"email": ANN}}]]
        for reason, event in {
            HARD: "hard_bounce",
            None: "soft_bounce",
            COMPLAINT: "spam",
            UNSUBSCRIBE: "unsub",
        }.items()
    },
    "postal": {
        HARD: [postal("HardFail", GONE), returned("Undelivered Mail Returned to Sender")],
        None: [
            postal("SoftFail", "451 Later"),
            postal("HardFail", FULL),
            postal("HardFail", "", "Maximum number of delivery attempts (18) has been reached."),
            returned("Delivery Status Notification (Delay)"),
            returned("Automatic reply: Hi"),
        ],
    },
    "postmark": {
        HARD: [postmark("HardBounce"), postmark("BadEmailAddress")],
        None: [postmark("SoftBounce"), postmark("SpamNotification")],
        COMPLAINT: [postmark("SpamComplaint", "SpamComplaint")],
        UNSUBSCRIBE: [postmark("", "SubscriptionChange") | {"SuppressionReason": "ManualSuppression"}],
    },
    "resend": {
        HARD: [
            resend("bounced"),
            resend("bounced", type="Permanent", message=""),
            resend("bounced", message="The recipient's email provider sent a hard bounce message."),
        ],
        None: [
            resend("bounced", type="Transient", message=""),
            resend("bounced", type="Permanent", message="", diagnosticCode=["smtp; 550 5.7.1 No"]),
            resend("bounced", message="The recipient's email provider sent a general bounce message."),
        ],
        COMPLAINT: [resend("complained")],
    },
    "sendgrid": {
        HARD: [[plain("bounce", type="bounce", reason=GONE)]],
        None: [[plain("bounce", type="blocked")], [plain("deferred")]],
        COMPLAINT: [[plain("spamreport")]],
        UNSUBSCRIBE: [[plain("unsubscribe")]],
    },
    "sparkpost": {
        HARD: [
            sparkpost("bounce", bounce_class="10", raw_reason=GONE),
            sparkpost("out_of_band", bounce_class="30"),
        ],
        None: [sparkpost("bounce", bounce_class="22"), sparkpost("bounce", bounce_class="1")],
        COMPLAINT: [sparkpost("spam_complaint")],
        UNSUBSCRIBE: [sparkpost("list_unsubscribe")],
    },
    "unisender_go": {
        HARD: [unisender("hard_bounced", "err_user_unknown")],
        None: [unisender("soft_bounced", "err_will_retry"), unisender("hard_bounced", "err_mailbox_full")],
        COMPLAINT: [unisender("spam")],
        UNSUBSCRIBE: [unisender("unsubscribed")],
    },
}


@pytest.fixture
def post(db, client, settings):
    public = POSTAL_KEY.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    names = ["MAILERSEND_SIGNING_SECRET", "MAILGUN_API_KEY", "MANDRILL_WEBHOOK_KEY", "UNISENDER_GO_API_KEY"]
    settings.ANYMAIL = dict.fromkeys(names, "k") | {"POSTAL_WEBHOOK_KEY": b64encode(public).decode()}
    settings.ANYMAIL_WEBHOOK_SECRET = "hook:pw"  # Anymail's other spelling, which a project may use

    def send(provider, report):
        path, body = f"/anymail/{provider}/tracking/", json.dumps(report)
        headers = {
            "Authorization": f"Basic {b64encode(b'hook:pw').decode()}",
            "X-Amz-Sns-Message-Type": "Notification",
            "X-Amz-Sns-Message-Id": "n",
            "Signature": hmac.new(b"k", body.encode(), "sha256").hexdigest(),
            "X-Postal-Signature": b64encode(
                POSTAL_KEY.sign(body.encode(), padding.PKCS1v15(), hashes.SHA1())
            ).decode(),
        }
        if provider == "mandrill":
            signed = f"http://hook:pw@testserver{path}mandrill_events{body}".encode()
            headers["X-Mandrill-Signature"] = b64encode(hmac.digest(b"k", signed, "sha1")).decode()
            return client.post(path, {"mandrill_events": body}, headers=headers)
        if "token" in report:
            return client.post(path, report, headers=headers)
        if provider == "unisender_go":
            body = json.dumps(report | {"auth": hashlib.md5(body.encode()).hexdigest()})
        return client.post(path, body, "application/json", headers=headers)

    return send


def test_every_tracking_webhook_is_tested():
    routes = [str(one.pattern) for one in urlpatterns]
    assert {route.split("/")[0] for route in routes if route.endswith("tracking/")} == set(REPORTS)


@pytest.mark.parametrize("provider", REPORTS)
def test_a_report_suppresses_for_its_reason_and_a_soft_bounce_never(post, provider):
    for reason, reports in REPORTS[provider].items():
        for report in reports:
            assert post(provider, report).status_code == 200, report
            assert Suppression.objects.values_list("reason", flat=True).first() == reason, report
            Suppression.objects.all().delete()


def test_unisender_go_can_check_the_address(post, client):
    assert client.get("/anymail/unisender_go/tracking/").status_code == 200
