"""A Teams, or a storage, that drips, floods or hangs."""

import ssl
import threading

import pytest
from django.core.files.storage import FileSystemStorage
from django.db import transaction

from recovery.transfers.files import REMOVE
from recovery.transfers.phases import CONSENT
from tests.recovery.transfers.test_claims import move_service
from tests.recovery.transfers.world import deadlines, phase, row, stored_files
from tests.support.ledger import eventually
from tests.support.stalling import Stalling, drip_body, drip_handshake, endless_body


@pytest.fixture
def tls(teams):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    teams.authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "seconds", "expected"),
    [
        (drip_body, 2, "consent_unknown"),
        (endless_body, 40, "consent_unknown"),
        (drip_handshake, 2, "consent_pending"),
    ],
)
def test_a_call_ends_with_its_socket_and_is_repeated_only_if_nothing_was_sent(
    world, flows, teams, configure, tls, script, seconds, expected
):
    with Stalling(script, None if script is drip_handshake else tls) as server:
        move_service(teams, configure, server.host)
        configure(BIDE_TEAMS_TIMEOUT=seconds)
        key = world.open()
        flows.settle()
        assert phase(key) == expected
        assert ("TooLarge" in row(key).stop_reason) == (script is endless_body)
        eventually(lambda: server.ended)


def test_a_login_server_that_drips_starts_no_call(world, flows, teams, configure, tls):
    with Stalling(drip_body, tls) as server:
        configure(BIDE_TEAMS_LOGIN_URL=server.url, BIDE_TEAMS_TIMEOUT=1, BIDE_ALLOW_HOSTS=server.host)
        key = world.open()
        flows.settle()
    assert (phase(key), "no token (ReadTimeout)" in row(key).stop_reason) == ("consent_pending", True)


@pytest.mark.django_db(transaction=True)
def test_a_storage_that_hangs_starts_no_call_and_is_tried_again(world, flows, teams, configure, monkeypatch):
    key, over = world.ready(CONSENT), threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr(FileSystemStorage, "open", lambda *_: over.wait())
        configure(BIDE_TEAMS_TIMEOUT=0.1, BIDE_TEAMS_CLAIM=0.5)
        world.claim(key)()
        over.set()
    assert (phase(key), "TimeoutError" in row(key).stop_reason) == ("consent_pending", True)
    configure(BIDE_TEAMS_TIMEOUT=30, BIDE_TEAMS_CLAIM=90)
    flows.advance("1m")
    assert (phase(key), teams.counts()) == ("awaiting_consent", (1, 0, 0))


def test_a_file_is_removed_after_the_commit_and_again_if_that_fails(world, flows, monkeypatch):
    def refuse(storage, name):
        raise OSError

    key = world.open()
    flows.settle()
    world.click("decline")
    with monkeypatch.context() as patch:
        patch.setattr(FileSystemStorage, "delete", refuse)
        with transaction.atomic():
            remove = REMOVE.handle(row(key).stored_as)
        with pytest.raises(OSError):
            remove()
    assert (len(stored_files()), "transfer.remove_file" in deadlines()) == (1, True)
    flows.advance("6m")
    assert (stored_files(), "transfer.remove_file" in deadlines()) == ([], False)
