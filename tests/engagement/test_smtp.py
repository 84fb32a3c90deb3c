import pytest
from aiosmtpd.smtp import AuthResult
from django.core.exceptions import ImproperlyConfigured

import bide
from config.mail import mail_settings
from engagement.channels import NotSent, Refused
from engagement.channels.smtp import judge_reply
from engagement.models import Message, Send, Suppression
from engagement.outbox.enqueue import queue
from engagement.outbox.operations import redispatch
from recovery.errors import Conflict
from recovery.models import RecoveryAction
from tests.engagement.helpers import counted, fresh
from tests.support.smtp import MailServer


@pytest.mark.parametrize("attempts", [1, 5])
def test_with_no_final_reply_there_is_one_copy_and_a_resend_keeps_its_id(flows, smtp, settings, attempts):
    settings.BIDE_SEND_TIMEOUT, settings.BIDE_SEND_ATTEMPTS, smtp.silent = 1.5, attempts, True
    message = queue("email", "ann@example.com", "Hi")
    flows.advance("1d")
    assert (fresh(message).state, len(smtp.raw)) == ("unknown", 1)
    assert RecoveryAction.objects.get().state == "open"
    settings.BIDE_SEND_TIMEOUT, smtp.silent = 30, False
    redispatch(message.id, "olga")
    flows.settle()
    first, second = smtp.messages
    assert first["Message-ID"] == second["Message-ID"]
    assert (fresh(message).state, Send.objects.get().status) == ("sent", "sent")
    assert RecoveryAction.objects.get().resolved_by == "olga"
    with pytest.raises(Conflict):
        redispatch(message.id)


def test_a_bad_sender_is_no_unknown_outcome_and_mail_goes_once_it_is_mended(flows, smtp, settings):
    settings.DEFAULT_FROM_EMAIL = "bide@example.com, ann@example.com"
    message = queue("email", "ann@example.com", "Hi")
    flows.settle()
    assert (fresh(message).state, "BIDE_EMAIL_FROM" in fresh(message).last_error) == ("scheduled", True)
    settings.DEFAULT_FROM_EMAIL = "Acme, Inc. <bide@example.com>"
    flows.advance("1m")
    assert (fresh(message).state, len(smtp.raw)) == ("sent", 1)


def test_a_hard_bounce_suppresses_and_the_next_message_is_skipped(flows, smtp):
    smtp.rcpt_replies["ann@example.com"] = "550 5.1.1 <ann@example.com> No such user"
    first = queue("email", "ann@example.com", "One")
    second = queue("email", " Ann@Example.COM ", "Two")  # queued before the bounce, checked when sent
    flows.advance("1d")
    assert (fresh(first).state, fresh(second).state, len(smtp.asked)) == ("failed", "suppressed", 1)
    assert Send.objects.get(id=second.id).reason == "hard_bounce"
    assert "ann@" not in str([*Suppression.objects.values(), *Send.objects.values()]).lower()


def test_a_soft_failure_is_retried_and_suppresses_nothing(flows, smtp):
    smtp.rcpt_replies["ann@example.com"] = "451 4.3.0 Try later"
    message = queue("email", "ann@example.com", "One")
    flows.settle()
    assert (fresh(message).state, "451" in fresh(message).last_error) == ("scheduled", True)
    smtp.rcpt_replies.clear()
    flows.advance("11s")
    assert (fresh(message).state, len(smtp.raw), Suppression.objects.count()) == ("sent", 1, 0)


def test_at_the_limit_it_is_failed_and_counted(flows, smtp, settings):
    settings.BIDE_SEND_ATTEMPTS, smtp.data_reply = 3, "452 4.3.1 Disk full"
    message = queue("email", "ann@example.com", "One")
    flows.advance("1d")
    assert (fresh(message).state, len(smtp.asked)) == ("failed", 3)
    assert counted("bide_outbox_retry_exhausted_total", channel="email") == 1


def test_a_server_that_is_down_loses_nothing(flows, settings):
    server = MailServer()
    for name, value in server.settings.items():
        setattr(settings, name, value)
    bide.notify("ann@example.com", "Hi")
    flows.advance("1m")
    assert Message.objects.get().state == "scheduled"
    with server:
        flows.advance("5m")
    assert len(server.raw) == 1


def test_a_wrong_password_is_retried_and_the_right_one_sends(flows, settings):
    def check(server, session, envelope, mechanism, given):
        return AuthResult(success=given.password == b"p@ss", handled=False)

    with MailServer(authenticator=check, auth_require_tls=False) as server:
        bide.notify("ann@example.com", "Hi")
        for password, span, state in [("wrong", "1m", "scheduled"), ("p%40ss", "5m", "sent")]:
            for name, value in mail_settings(f"smtp://me:{password}@127.0.0.1:{server.port}", "a.b").items():
                setattr(settings, name, value)
            flows.advance(span)
            assert Message.objects.get().state == state


@pytest.mark.parametrize(
    ("phase", "reply", "kind", "suppresses"),
    [
        ("RCPT TO", "550 5.1.1 no mailbox", Refused, True),
        ("RCPT TO", "556 5.1.10 null MX", Refused, True),
        ("RCPT TO", "550 no", Refused, False),
        ("RCPT TO", "550 blocked 10.5.1.1", Refused, False),
        ("RCPT TO", "550 5.2.1 disabled", Refused, False),
        ("RCPT TO", "552 5.2.2 full", Refused, False),
        ("RCPT TO", "554 5.7.1 policy", Refused, False),
        ("RCPT TO", "553 5.1.8 bad sender", Refused, False),
        ("RCPT TO", "450 5.1.1 later", NotSent, False),
        ("DATA", "550 5.1.1 no", Refused, False),
        ("MAIL FROM", "550 5.1.1 no such sender", Refused, False),
        ("MAIL FROM", "530 5.7.0 sign in first", NotSent, False),
        ("the greeting", "535 5.7.8 bad password", NotSent, False),
    ],
)
def test_only_a_dead_recipient_suppresses(phase, reply, kind, suppresses):
    result = judge_reply(phase, int(reply[:3]), reply[4:])
    assert (type(result), getattr(result, "hard_bounce", False)) == (kind, suppresses)


def test_email_urls():
    secure = mail_settings("smtps://me:pw@mail.example.com", "bide.example.com")
    assert (secure["EMAIL_PORT"], secure["EMAIL_USE_SSL"], secure["EMAIL_USE_TLS"]) == (465, True, False)
    assert secure["DEFAULT_FROM_EMAIL"] == "Bide <bide@bide.example.com>"
    for wrong in ("mail.example.com:25", "smtp://host:port"):
        with pytest.raises(ImproperlyConfigured, match="EMAIL_URL must look like"):
            mail_settings(wrong, "localhost")
