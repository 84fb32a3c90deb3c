"""Receivers that drip, flood or never answer."""

import threading

import pytest
from django.core.mail.backends.base import BaseEmailBackend

import bide
from config.mail import mail_settings
from engagement.models import Message
from engagement.outbox.dispatch import SEND
from engagement.outbox.enqueue import queue
from recovery.deadlines.bulkheads import RESERVE
from tests.engagement.helpers import breaches, fresh
from tests.support.ledger import eventually
from tests.support.stalling import Stalling, drip_body, drip_handshake, drip_headers, endless_body


@pytest.fixture
def outcome(flows, settings):
    """The state and error of a message after one attempt."""

    def attempt(channel, to, **changes):
        for name, value in {"BIDE_SEND_TIMEOUT": 1, **changes}.items():
            setattr(settings, name, value)
        message = queue(channel, to, "Hi")
        flows.settle()
        return fresh(message).state, fresh(message).last_error

    return attempt


LATE, LARGE = "No whole answer came within BIDE_SEND_TIMEOUT.", "The answer was over the limit on its size."


@pytest.mark.parametrize(
    ("script", "expected"),
    [(drip_headers, ("scheduled", LATE)), (drip_body, ("sent", "")), (endless_body, ("sent", ""))],
)
def test_a_webhook_waits_only_so_long_and_only_for_the_headers(outcome, script, expected):
    with Stalling(script) as server:
        assert outcome("webhook", server.url, BIDE_ALLOW_HOSTS=[server.host]) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "scheme", "seconds", "expected"),
    [
        (drip_body, "http", 1, ("unknown", LATE)),
        (endless_body, "http", 600, ("unknown", LARGE)),
        (drip_handshake, "https", 1, ("scheduled", "Could not connect.")),
    ],
)
@pytest.mark.parametrize(("channel", "to"), [("slack", "#ops"), ("email", "ann@example.com")])
def test_slack_or_a_mail_provider_is_retried_only_if_nothing_was_sent(
    outcome, channel, to, script, scheme, seconds, expected
):
    with Stalling(script) as server:
        url = f"{scheme}://{server.host}/"
        given = mail_settings(f"anymail://postmark?server_token=t&api_url={url}", "example.com")
        given |= {"BIDE_SLACK_TOKEN": "t", "BIDE_SLACK_API_URL": url, "BIDE_SEND_TIMEOUT": seconds}
        assert outcome(channel, to, **given) == expected


def mail_server(replies, then):
    """Greets, gives these replies, and then misbehaves."""

    def script(peer):
        peer.send(b"220 Hello\r\n")
        for reply in replies:
            peer.read_until(b"\r\n")
            peer.send(reply + b"\r\n")
        then(peer)

    return script


def drip_reply(peer):
    peer.drip(b"", b"250-More\r\n")


def flood_reply(peer):
    peer.flood(b"", b"250-More\r\n" * 1000)


def after_the_message(then):
    return mail_server(
        [b"250 OK"] * 3 + [b"354 Go on"], lambda peer: (peer.read_until(b"\r\n.\r\n"), then(peer))
    )


def drip_starttls(peer):
    peer.read_until(b"\x16")
    drip_handshake(peer)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "scheme", "seconds", "state", "cause"),
    [
        (lambda peer: peer.drip(b"220"), "smtp", 1, "scheduled", "within 1 s"),
        (drip_handshake, "smtps", 1, "scheduled", "within 1 s"),
        (
            mail_server([b"250-A\r\n250 STARTTLS", b"220 Go"], drip_starttls),
            "submission",
            1,
            "scheduled",
            "1 s",
        ),
        (mail_server([b"250 OK"], drip_reply), "smtp", 1, "scheduled", "within 1 s"),
        (mail_server([], flood_reply), "smtp", 600, "scheduled", "256 KiB"),
        (after_the_message(drip_reply), "smtp", 1, "unknown", ""),
        (after_the_message(flood_reply), "smtp", 600, "unknown", ""),
        (after_the_message(lambda peer: peer.drip(b"250 OK\r\n221")), "smtp", 600, "sent", ""),
    ],
    ids=["greeting", "tls", "starttls", "reply", "endless reply", "last reply", "endless last reply", "quit"],
)
def test_a_mail_server_cannot_hold_a_send(outcome, script, scheme, seconds, state, cause):
    with Stalling(script) as server:
        given = mail_settings(f"{scheme}://{server.host}", "example.com")
        found, error = outcome("email", "ann@example.com", BIDE_SEND_TIMEOUT=seconds, **given)
    assert (found, cause in error) == (state, True), error


class StuckBackend(BaseEmailBackend):
    over = threading.Event()

    def send_messages(self, messages):
        self.over.wait()
        return 1


@pytest.mark.django_db(transaction=True)
def test_a_projects_own_mail_backend_is_given_up(outcome):
    found = outcome("email", "ann@example.com", EMAIL_BACKEND=f"{__name__}.StuckBackend")
    StuckBackend.over.set()
    assert found == ("unknown", LATE)


def in_flight(host, count):
    """Try to begin a send to each of so many URLs of one host, and count those that found room."""
    for number in range(count):
        message = queue("webhook", f"https://{host}/{number}", "Hi")
        SEND.handle(str(message.id))
    return Message.objects.filter(state="sending", server=f"webhook {host}").count()


def test_webhook_hosts_share_a_burst_and_each_keeps_its_own_room(db, settings):
    settings.BIDE_WEBHOOK_BURST = 10
    assert (in_flight("one.test", 12), in_flight("two.test", 6)) == (10, 4)


def test_a_limit_that_the_operator_chose_is_not_exceeded(db, settings):
    settings.BIDE_SENDS_PER_SERVER = 4
    assert in_flight("one.test", 6) == 4


def worker_connections(cluster):
    query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
    return cluster.sql(query)[0][0]


@pytest.mark.parametrize(
    "pool", [(), ("--pool", "processes", "--concurrency", "2")], ids=["threads", "prefork"]
)
def test_a_worker_serves_the_healthy_beside_a_hundred_stalled_and_drains(cluster, smtp, receiver, pool):
    def stall(peer):
        peer.read_until(b"\r\n\r\n")
        peer.drip(b"HTTP/1.1 200 OK\r\nX-Slow: ", pause=1)
        peer.send(b"\r\n\r\n")
        while peer.sock.recv(65536):
            pass

    with Stalling(stall) as server:
        options = {"BIDE_ALLOW_HOSTS": f"{server.host},{receiver.host}", "BIDE_SEND_TIMEOUT": "10m"}
        worker = cluster.worker("", *pool, EMAIL_URL=smtp.url, **options)
        bide.notify([f"webhook:{server.url}/{number}" for number in range(100)], "Stalled")
        eventually(lambda: len(server.stalled) == 100)
        bide.notify([f"webhook:{receiver.url}/", "ann@example.com"], "Healthy")
        eventually(lambda: Message.objects.filter(state="sent").count() == 2)
        assert worker_connections(cluster) < 25
        worker.ask_to_stop()
        eventually(lambda: not cluster.watches())
    eventually(lambda: not worker.running)
    assert (list(Message.objects.values_list("state", "attempts").distinct()), breaches()) == (
        [("sent", 1)],
        [],
    )


def test_mail_passes_webhooks_that_fill_a_worker(cluster, smtp):
    with Stalling(drip_headers) as server:
        bide.notify([f"webhook:{server.url}/{number}" for number in range(20)], "Stalled")
        options = {"BIDE_ALLOW_HOSTS": server.host, "BIDE_SEND_TIMEOUT": "10m", "BIDE_SENDS_PER_WORKER": 2}
        cluster.worker(EMAIL_URL=smtp.url, **options)
        eventually(lambda: len(server.stalled) >= 2 + RESERVE)
        bide.notify(["ann@example.com", "bo@example.com"], "Healthy")
        eventually(lambda: len(smtp.raw) == 2)
        assert len(server.stalled) == 2 + RESERVE
