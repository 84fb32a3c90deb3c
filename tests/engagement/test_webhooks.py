import base64
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

import bide
from engagement.channels import find_channel
from engagement.channels.webhook import signed_headers
from engagement.endpoints import callbacks, rotate_secret
from engagement.models import Endpoint, Message, Send
from engagement.outbox.enqueue import queue
from recovery.auth.key_rotation import reencrypt
from tests.engagement.helpers import fresh
from tests.support.receiver import HANG_UP, Reply


def test_the_signature_of_a_known_message():
    secret = "whsec_" + base64.b64encode(bytes(range(32))).decode()
    headers = signed_headers(
        [secret], "msg_1", datetime.fromtimestamp(1800000000, UTC), '{"type":"demo.ping"}'
    )
    assert headers["webhook-signature"] == "v1,LvhuWDleOpTIVB+fc60YaDCGMMNj8/29kteLZ1uWh24="


def test_a_lost_answer_is_repeated_with_the_same_id_and_no_redirect_is_followed(flows, receiver, endpoint):
    receiver.replies = [HANG_UP, Reply(307, {"Location": "/elsewhere"}), Reply(404)]
    message = queue("webhook", "erp", "Zoë", "Shipped")
    flows.advance("2m")
    assert (fresh(message).state, len(receiver.at("/hook")), len(receiver.requests)) == ("sent", 4, 4)
    assert len({(request.headers["webhook-id"], request.body) for request in receiver.requests}) == 1
    last = receiver.requests[-1]
    assert Webhook(endpoint.secret).verify(last.body, last.headers)["data"]["subject"] == "Zoë"


def test_both_secrets_sign_for_a_day_after_a_rotation(flows, receiver, endpoint):
    old = endpoint.secret
    rotate_secret(endpoint.id)
    new = Endpoint.objects.get().secret

    def verify(secret):
        bide.notify("webhook:erp", "Hi")
        flows.settle()
        return Webhook(secret).verify(receiver.requests[-1].body, receiver.requests[-1].headers)

    assert new != old and verify(old) and verify(new)
    flows.advance("25h")
    assert verify(new)
    with pytest.raises(WebhookVerificationError):
        verify(old)


@pytest.mark.parametrize(
    ("header", "least", "most"),
    [("120", 120, 121), ("date", 119, 121), ("soon", 24, 31), ("-5", 24, 31), ("9" * 400, 3600, 3601)],
    ids=["seconds", "date", "junk", "negative", "huge"],
)
def test_retry_after_is_honoured_and_capped(flows, receiver, endpoint, settings, header, least, most):
    settings.BIDE_SEND_BACKOFF = "30s"
    start = flows.now
    if header == "date":
        header = format_datetime(start + timedelta(seconds=120), usegmt=True)
    receiver.replies = [Reply(429, {"Retry-After": header})]
    message = queue("webhook", "erp", "Hi")
    flows.settle()
    due = fresh(message).due_at
    assert start + timedelta(seconds=least) <= due <= flows.now + timedelta(seconds=most)
    flows.advance(due - flows.now - timedelta(seconds=10))
    assert len(receiver.requests) == 1
    flows.advance("11s")
    assert fresh(message).state == "sent"


def test_gone_switches_the_endpoint_off(flows, receiver, endpoint):
    receiver.replies = [Reply(410)]
    messages = [queue("webhook", "erp", "Hi") for _ in range(2)]
    flows.advance("1h")
    assert [fresh(message).state for message in messages] == ["failed", "failed"]
    assert (Endpoint.objects.get().enabled, len(receiver.requests)) == (False, 1)


def test_a_one_off_url_gets_its_payload_signed_and_is_stored_encrypted(flows, receiver):
    queue("webhook", f"{receiver.url}/back?token=s3cret", payload={"type": "task.completed"})
    flows.settle()
    [got] = receiver.at("/back?token=s3cret")
    assert Webhook(callbacks("default").secret).verify(got.body, got.headers) == {"type": "task.completed"}
    assert "s3cret" not in str([*Send.objects.values(), *Message.objects.values()])
    assert find_channel("webhook").mask(Message.objects.get().recipient) == f"{receiver.host}/***"


def test_a_one_off_url_that_was_stored_in_clear_is_still_sent(flows, receiver):
    queue("webhook", f"{receiver.url}/old", "Hi")
    Message.objects.update(recipient=f"{receiver.url}/old")
    flows.settle()
    assert len(receiver.at("/old")) == 1


def test_a_one_off_url_waits_for_a_lost_key_and_follows_a_rotation(flows, receiver, settings):
    message = queue("webhook", f"{receiver.url}/back", "Hi")
    old, settings.SECRET_KEY = settings.SECRET_KEY, "another"
    flows.settle()
    assert (fresh(message).state, "BIDE_ENCRYPTION_KEYS" in fresh(message).last_error) == ("scheduled", True)
    settings.SECRET_KEY_FALLBACKS = [old]
    reencrypt()
    settings.SECRET_KEY_FALLBACKS = []
    flows.advance("1m")
    assert len(receiver.at("/back")) == 1


def test_a_private_address_is_refused_unless_it_is_listed(flows, receiver, endpoint, settings):
    settings.BIDE_ALLOW_HOSTS = []
    message = queue("webhook", "erp", "Hi")
    flows.settle()
    assert (fresh(message).state, receiver.requests) == ("failed", [])
    assert "BIDE_ALLOW_HOSTS" in fresh(message).stop_reason
