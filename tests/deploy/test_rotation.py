import io

import pytest
from cryptography.fernet import Fernet
from django.core.management import CommandError, call_command

import bide
from engagement.models import Content, Endpoint, Message
from recovery import encryption
from recovery.auth import key_rotation
from recovery.encryption import WrongKey, decrypt, encrypt
from recovery.models import Workspace
from tests.support.flows import as_flow


def reencrypt():
    printed = io.StringIO()
    call_command("reencrypt", stdout=printed)
    return printed.getvalue()


@pytest.fixture
def endpoint(db, settings):
    settings.BIDE_ENCRYPTION_KEYS = ["old"]
    return Endpoint.objects.create(workspace=Workspace.objects.get(), name="shop", secret="hush")


def test_after_reencrypting_the_old_key_can_go(endpoint, flows, settings, monkeypatch):
    monkeypatch.setattr(key_rotation, "_PAGE", 2)
    stored = Content(body="a link").stored(confidential=True)
    Message.objects.bulk_create(Message(stored=stored, confidential=True) for _ in range(5))

    @bide.step
    def seal() -> dict[str, str]:
        return {"sealed": encrypt("in the history")}

    @as_flow
    def keeps_a_secret() -> str:
        sealed = seal()["sealed"]
        bide.receive("go")
        return decrypt(sealed)

    run = flows.start(keeps_a_secret)
    settings.BIDE_ENCRYPTION_KEYS = ["new", "old"]
    assert "again: 7." in reencrypt()
    assert "again: 0." in reencrypt()

    settings.BIDE_ENCRYPTION_KEYS = ["new"]
    assert Endpoint.objects.get().secret == "hush"
    assert {message.content.body for message in Message.objects.all()} == {"a link"}
    flows.signal("go")
    assert run.result == "in the history"


def test_a_key_dropped_too_soon_is_reported_and_nothing_is_lost(endpoint, settings):
    settings.BIDE_ENCRYPTION_KEYS = ["new"]
    with pytest.raises(WrongKey):
        Endpoint.objects.get()
    with pytest.raises(CommandError, match=rf"1 in {Endpoint._meta.db_table}\.secret"):
        reencrypt()
    settings.BIDE_ENCRYPTION_KEYS = ["new", "old"]
    assert Endpoint.objects.get().secret == "hush"


def test_a_secret_saved_meanwhile_is_kept(endpoint, settings, monkeypatch):
    def after_another_writer(token):
        Endpoint.objects.update(secret="newer")
        monkeypatch.setattr(key_rotation, "rotated", encryption.rotated)
        return encryption.rotated(token)

    settings.BIDE_ENCRYPTION_KEYS = ["new", "old"]
    monkeypatch.setattr(key_rotation, "rotated", after_another_writer)
    reencrypt()
    assert Endpoint.objects.get().secret == "newer"


def test_what_a_user_encrypted_is_left_alone(db):
    theirs = Fernet(Fernet.generate_key()).encrypt(b"theirs").decode()
    Message.objects.create(stored=Content(body=theirs).stored(confidential=False))
    assert "Unless your own code encrypted" in reencrypt()
    assert Message.objects.get().content.body == theirs
