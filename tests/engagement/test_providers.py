"""Each of Anymail's backends, against a server on loopback that answers and refuses as its provider does."""

import base64
import pkgutil
import sys

import anymail.backends
import pytest
from anymail.backends import postmark
from requests.adapters import HTTPAdapter
from urllib3 import Retry

import bide
from bide._local.processes import free_port
from config.mail import mail_settings
from engagement.checks import check_mail_backend
from engagement.models import Message
from tests.engagement.helpers import rule
from tests.support.receiver import HANG_UP, Reply

pytestmark = pytest.mark.filterwarnings("ignore::anymail.exceptions.AnymailWarning")

ANN = "ann@example.com"
ACCEPTED = {
    "amazon_ses": {"MessageId": "m-1"},
    "brevo": {"messageId": "m-1"},
    "mailersend": {},
    "mailgun": {"id": "m-1", "message": "Queued. Thank you."},
    "mailjet": {"Messages": [{"Status": "success", "To": [{"Email": ANN, "MessageID": "m-1"}]}]},
    "mailtrap": {"success": True, "message_ids": ["m-1"]},
    "mandrill": [{"email": ANN, "status": "sent", "_id": "m-1"}],
    "postal": {"status": "success", "data": {"messages": {ANN: {"id": "m-1"}}}},
    "postmark": {"ErrorCode": 0, "Message": "OK", "MessageID": "m-1", "To": ANN},
    "resend": {"id": "m-1"},
    "scaleway": {"emails": [{"mail_rcpt": ANN, "id": "m-1", "status": "new"}]},
    "sendgrid": {},
    "sendinblue": {"messageId": "m-1"},
    "sparkpost": {"results": {"total_accepted_recipients": 1, "total_rejected_recipients": 0, "id": "m-1"}},
    "unisender_go": {"job_id": "m-1", "emails": [ANN]},
}
REFUSES = {
    "brevo": lambda sent: "htmlContent" not in sent,
    "mailersend": lambda sent: "headers" in sent,
    "mailjet": lambda sent: "Message-ID" in sent["Globals"].get("Headers", {}),
    "postmark": lambda sent: not (sent.get("TextBody") or sent.get("HtmlBody")),
    "scaleway": lambda sent: min(len(sent["subject"]), len(sent.get("text", ""))) < 10,
}
KEYS = "api_key=k&api_token=k&server_token=k&secret_key=k&project_id=p"
AWS = {"region_name": "eu-west-1", "aws_access_key_id": "id", "aws_secret_access_key": "k"}


@pytest.fixture
def through(flows, receiver, settings, monkeypatch):
    # boto must find nothing of this machine's, and ask nobody but the stand-in.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", receiver.url)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, "/dev/null")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_DEFAULT_REGION", "AWS_PROFILE"):
        monkeypatch.delenv(name, raising=False)

    def use(provider, *replies):
        query = f"{KEYS}&api_url={receiver.url}/"
        if provider == "amazon_ses":
            query = "&".join(map("=".join, (AWS | {"endpoint_url": receiver.url}).items()))
        for name, value in mail_settings(f"anymail://{provider}?{query}", "example.com").items():
            setattr(settings, name, value)

        def answer(request):
            if provider in REFUSES and REFUSES[provider](request.json):
                return Reply(422)
            return Reply(200, {"Content-Type": "application/json", "X-Message-Id": "m-1"}, ACCEPTED[provider])

        receiver.answer, receiver.replies = answer, list(replies)

    return use


def outcome(flows):
    bide.notify(ANN, "Hi")
    flows.settle()
    return Message.objects.get()


def test_every_backend_is_tested():
    found = {module.name for module in pkgutil.iter_modules(anymail.backends.__path__)}
    assert found - {"base", "base_requests", "console", "test"} == set(ACCEPTED)


@pytest.mark.slow
@pytest.mark.parametrize("provider", ACCEPTED)
def test_mail_is_sent_once_and_repeated_only_if_it_was_not_taken(flows, through, receiver, provider):
    through(provider)
    rule()
    bide.emit("order.late")
    flows.settle()
    for reply in (
        None,
        HANG_UP,
        Reply(500, {}, {}),
        Reply(400, {}, {}),
        Reply(429, {"Retry-After": "600"}, {}),
    ):
        receiver.replies = [reply] if reply else []
        bide.notify(ANN, "Hi")
        flows.settle()
    flows.advance("9m")
    assert len(receiver.requests) == 6
    flows.advance("2m")
    states = list(Message.objects.order_by("id").values_list("state", flat=True))
    assert (states, len(receiver.requests)) == (["sent", "sent", "unknown", "unknown", "failed", "sent"], 7)
    first = receiver.requests[0]
    body = base64.b64decode(first.json["Content"]["Raw"]["Data"]) if provider == "amazon_ses" else first.body
    assert (b"List-Unsubscribe" in body) == (provider != "mailersend")


@pytest.mark.parametrize(
    ("provider", "reply", "state"),
    [
        ("amazon_ses", Reply(400, {"x-amzn-ErrorType": "MessageRejected"}, {"message": ANN}), "failed"),
        ("amazon_ses", Reply(400, {"x-amzn-ErrorType": "ThrottlingException"}, {}), "scheduled"),
        ("amazon_ses", Reply(400, {"x-amzn-ErrorType": "SendingPausedException"}, {}), "scheduled"),
        ("mandrill", Reply(500, json={"status": "error", "name": "Invalid_Key"}), "scheduled"),
        ("mandrill", Reply(500, json={"status": "error", "name": "ValidationError"}), "failed"),
        ("mandrill", Reply(500, json={"status": "error", "name": "GeneralError"}), "unknown"),
        ("postal", Reply(json={"status": "error", "data": {"code": "InvalidServerAPIKey"}}), "scheduled"),
        ("postal", Reply(json={"status": "error", "data": {"code": "UnauthenticatedFromAddress"}}), "failed"),
        ("postmark", Reply(422, json={"ErrorCode": 406, "Message": "Inactive recipient"}), "failed"),
        ("sparkpost", Reply(420), "scheduled"),
    ],
)
def test_an_error_is_read_where_the_provider_puts_it(flows, through, provider, reply, state):
    through(provider, reply)
    assert outcome(flows).state == state


class Retrying(postmark.EmailBackend):
    def create_session(self):
        session = super().create_session()
        session.mount(self.api_url, HTTPAdapter(max_retries=Retry(3, allowed_methods=None)))
        return session


@pytest.mark.parametrize("provider", ["amazon_ses", "postmark"])
def test_a_projects_own_retries_are_switched_off(flows, through, receiver, settings, monkeypatch, provider):
    through(provider, HANG_UP)
    if provider == "postmark":
        settings.EMAIL_BACKEND = f"{__name__}.Retrying"
    else:
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "5")
        client = {"endpoint_url": receiver.url, "config": {"retries": {"max_attempts": 5}}}
        settings.ANYMAIL = {"AMAZON_SES_SESSION_PARAMS": AWS, "AMAZON_SES_CLIENT_PARAMS": client}
    assert (outcome(flows).state, len(receiver.requests)) == ("unknown", 1)


@pytest.mark.parametrize("fault", ["region", "credentials", "connection"])
def test_ses_is_tried_again_if_no_request_left(flows, through, receiver, settings, fault):
    through("amazon_ses")
    given = {
        "region": {},
        "credentials": {"region_name": "eu-west-1"},
        "connection": AWS | {"endpoint_url": f"http://127.0.0.1:{free_port()}"},
    }
    settings.ANYMAIL = {"AMAZON_SES_CLIENT_PARAMS": {"endpoint_url": receiver.url} | given[fault]}
    assert (outcome(flows).state, receiver.requests) == ("scheduled", [])


def test_a_missing_boto3_is_named(flows, through, monkeypatch):
    through("amazon_ses")
    assert check_mail_backend() == []
    monkeypatch.delitem(sys.modules, "anymail.backends.amazon_ses")
    monkeypatch.setitem(sys.modules, "boto3", None)
    [warning] = check_mail_backend()
    assert ("bide[ses]" in warning.msg, warning.id) == (True, "bide.W021")
    assert "bide[ses]" in str(vars(outcome(flows)))


def test_options_in_the_url_get_their_types():
    url = 'anymail://unisender-go?api_key=a+b=&generate_message_id=false&send_defaults={"tags":["x"]}'
    assert mail_settings(url, "example.com")["ANYMAIL"] == {
        "UNISENDER_GO_API_KEY": "a+b=",
        "UNISENDER_GO_GENERATE_MESSAGE_ID": False,
        "UNISENDER_GO_SEND_DEFAULTS": {"tags": ["x"]},
    }
