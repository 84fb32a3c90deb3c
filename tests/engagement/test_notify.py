from datetime import timedelta

import pytest
from django.contrib.auth.models import Group
from django.db import transaction
from django.utils import timezone

import bide
from engagement.models import Message, Send
from engagement.outbox.enqueue import queue
from engagement.outbox.operations import cancel_unsent, messages_about
from recovery.errors import Invalid
from recovery.models import Deadline
from tests.engagement.helpers import fresh
from tests.support.api import person
from tests.support.flows import as_flow


def test_a_flow_notifies_once_however_often_it_replays(flows, smtp):
    @as_flow
    def body():
        ids = bide.notify("ann@example.com", "Shipped", "Zoë's parcel\n.\n..left")
        bide.sleep("1h")
        bide.sleep("1h")
        return str(ids[0])

    run = flows.start(body)
    flows.advance("3h")
    [mail] = smtp.messages
    assert (mail["Subject"], mail.get_content()) == ("Shipped", "Zoë's parcel\r\n.\r\n..left\r\n")
    assert run.result in mail["Message-ID"]
    assert Message.objects.get().run_id == run.id
    assert Send.objects.values_list("status", "recipient").get() == ("sent", "a***@example.com")


def test_a_step_that_is_retried_notifies_once(flows, smtp):
    tries = []

    @bide.step(retries=3)
    def flaky():
        bide.notify("ann@example.com", "Working", html="<p>One</p>")
        bide.notify("ann@example.com", "Working", html="<p>Two</p>")
        tries.append(1)
        if len(tries) < 3:
            raise OSError

    run = flows.start(as_flow(lambda: flaky()))
    flows.advance("1h")
    assert (run.status, len(tries), len(smtp.raw)) == ("succeeded", 3, 2)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_step_sends_the_same_reminder_once_for_each_delay(flows, smtp, is_async):
    tries = []

    def reminders():
        tries.append(now := timezone.now())  # so each attempt works out other times
        return [("ann@example.com", "Please pay", now + timedelta(days=days)) for days in (1, 7, 1)]

    def remind():
        for to, subject, at in reminders():
            bide.notify(to, subject, delay=at)
        assert len(tries) == 3

    async def remind_async():
        for to, subject, at in reminders():
            await bide.notify.aio(to, subject, delay=at)
        assert len(tries) == 3

    step = bide.step(retries=3)(remind_async if is_async else remind)
    run = flows.start(as_flow(lambda: step()))
    flows.advance("2d")
    assert (run.status, len(smtp.raw)) == ("succeeded", 1)
    flows.advance("6d")
    assert len(smtp.raw) == 2


def test_a_rollback_takes_the_message_with_it(flows, smtp):
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        bide.notify("ann@example.com", "Never")
        raise ZeroDivisionError
    flows.settle()
    assert not (smtp.raw or Message.objects.exists() or Send.objects.exists() or Deadline.objects.exists())


def test_a_key_sends_once_and_a_delay_waits(flows, smtp):
    first = bide.notify("ann@example.com", "Hi", key="welcome", delay="1h")
    assert bide.notify(" ANN@example.com", "Hi", key="welcome") == first
    flows.advance("59m")
    assert not smtp.raw
    flows.advance("2m")
    assert len(smtp.raw) == 1


def test_users_and_groups_are_mailed_once_each_within_the_workspace(flows, smtp):
    person("ann", groups=["finance"], email="ann@example.com")
    person("bo", groups=["finance"])
    person("cy", groups=["finance"], email="cy@example.com", workspace="other")
    Group.objects.create(name="empty")
    bide.notify(["group:finance", "User: ann", "Ann <Ann@Example.com>", "group:empty"], "Hi")
    flows.settle()
    assert [address.lower() for address in smtp.asked] == ["ann@example.com"]
    assert Send.objects.get(status="held").recipient == "group:empty"


@pytest.mark.parametrize(
    "to",
    [
        "ann",
        "",
        [],
        None,
        "a@example.com, b@example.com",
        "a@example.com\r\nBcc: b@example.com",
        "user:nobody",
        "group:nobody",
        "webhook:nothing",
        "webhook:ftp://example.com/",
        "slack:two words",
        ["ann@example.com", "nonsense"],
    ],
)
def test_a_bad_recipient_is_refused_and_nothing_is_queued(db, to):
    with pytest.raises(Invalid, match=r"^to: "):
        bide.notify(to, "Hi")
    assert not Message.objects.exists()


def test_a_subject_cannot_add_a_header(flows, smtp):
    bide.notify("ann@example.com", "Hi\r\nBcc: bo@example.com")
    flows.settle()
    assert (smtp.messages[0]["Subject"], smtp.messages[0]["Bcc"]) == ("Hi Bcc: bo@example.com", None)


def test_a_confidential_message_is_stored_encrypted(flows, smtp):
    queue("email", "ann@example.com", "s3cret", "s3cret", html="<b>s3cret</b>", confidential=True)
    flows.settle()
    assert smtp.raw[0].count(b"s3cret") == 3
    assert "s3cret" not in str([*Message.objects.values(), *Send.objects.values()])


def test_what_is_unsent_about_a_subject_can_be_cancelled(flows, smtp):
    sent = queue("email", "ann@example.com", "First", about="task-1")
    flows.settle()
    unsent = queue("email", "ann@example.com", "Second", about="task-1")
    other = queue("email", "ann@example.com", "Other", about="task-2")
    assert cancel_unsent(messages_about("task-1")) == 1
    flows.settle()
    assert [fresh(message).state for message in (sent, unsent, other)] == ["sent", "cancelled", "sent"]
