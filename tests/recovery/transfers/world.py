"""A sender, a recipient who has the bot, and ways to bring a transfer to any phase."""

from pathlib import Path

from django.conf import settings
from django.db import transaction
from django.test import Client

from recovery.auth.access import Caller
from recovery.deadlines.arm import disarm
from recovery.models import Deadline, RecoveryAction, Role
from recovery.transfers import start
from recovery.transfers.card_updates import REPLACE
from recovery.transfers.delivery import SEND
from recovery.transfers.models import Conversation, Transfer
from recovery.transfers.phases import CONSENT, FILE_INFO, STATE_OF
from tests.support.api import person
from tests.support.teams import fits_invoke

# By its name in the stand-in: what has arrived before each call, and after it.
BEFORE = {"consent": (0, 0, 0), "upload": (1, 0, 0), "file_info": (1, 1, 0)}
AFTER = {"consent": (1, 0, 0), "upload": (1, 1, 0), "file_info": (1, 1, 1)}


def kind_of(stage):
    return stage.unknown.removesuffix("_unknown")


def phase(key):
    """Each look also checks the projection."""
    transfer = Transfer.objects.select_related("publication").get(pk=key)
    assert transfer.publication.state == STATE_OF[transfer.phase]
    assert transfer.publication.reason == transfer.stop_reason
    return transfer.phase


def row(key):
    return Transfer.objects.get(pk=key)


def deadlines():
    return sorted(Deadline.objects.values_list("kind", flat=True))


def open_action(key):
    return RecoveryAction.objects.get(subject=str(key), state="open")


def stored_files():
    return [path for path in Path(settings.MEDIA_ROOT).rglob("*") if path.is_file()]


class World:
    def __init__(self, teams, flows=None):
        self.teams, self.flows = teams, flows
        self.sam = person("sam")
        self.ann, self.member = self.join("ann")

    def join(self, name, **options):
        user, member = person(name, email=f"{name}@example.test", **options), self.teams.member(name)
        Conversation.objects.create(
            user=user,
            object_id=member.object_id,
            member_id=f"29:{member.object_id}",
            chat_id=member.chat,
            service_url=self.teams.service_url,
        )
        return user, member

    def post(self, activity, bearer=None):
        headers = {"Authorization": self.teams.bearer() if bearer is None else bearer}
        client = Client(enforce_csrf_checks=True, SERVER_NAME="127.0.0.1")
        return client.post("/teams/messages", activity, "application/json", headers=headers)

    def open(self, name="q3.pdf", content=b"figures"):
        label = start.Label.checked("user:ann", name, "")
        return start.send(Caller(self.sam, "default", Role.MEMBER), label, content)[0].id

    def click(self, action="accept", name=None, **changes):
        activity = self.teams.click(self.teams.of("consent", name)[-1], action) | changes
        assert fits_invoke(activity)
        assert self.post(activity).status_code == 200
        return activity

    def claim(self, key):
        """Commit the next claim, and return its call, not yet made."""
        with transaction.atomic():
            call = SEND.handle(str(key))
        return call

    def replace_card(self, key):
        with transaction.atomic():
            call = REPLACE.handle(str(key))
            disarm(REPLACE, key)
        call()

    def ready(self, stage, name="q3.pdf", key=None, **options):
        key = key or self.open(name, **options)
        if stage is not CONSENT:
            self.claim(key)()
            self.click(name=name)
            self.replace_card(key)
        if stage is FILE_INFO:
            self.claim(key)()
        assert phase(key) == stage.ready
        return key

    def unknown(self, stage, **options):
        """Its worker took the claim, and was never heard of again."""
        key = self.ready(stage, **options)
        self.claim(key)
        self.flows.advance("91s")
        assert phase(key) == stage.unknown
        return key
