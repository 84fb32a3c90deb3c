"""Clicks on the consent card: early, repeated, different, and for another card."""

import pytest
from django.db import transaction

from recovery.models import Evidence, RecoveryAction
from recovery.transfers.card_updates import REPLACE
from recovery.transfers.models import CardUpdate
from recovery.transfers.phases import CONSENT, FILE_INFO, UPLOAD
from tests.recovery.transfers.test_claims import held_receipt
from tests.recovery.transfers.world import deadlines, kind_of, open_action, phase, row
from tests.support.receiver import HANG_UP, Reply


def test_a_repeated_allow_is_harmless_at_every_stage(world, flows, teams):
    key = world.open()
    flows.settle()
    allow = world.click()
    for _ in range(2):
        call, version = world.claim(key), row(key).version
        assert world.post(allow | {"id": f"resent-{version}"}).status_code == 200
        assert row(key).version == version
        call()
    world.post(allow)
    flows.settle()
    assert (phase(key), teams.counts()) == ("delivered", (1, 1, 1))


@pytest.mark.parametrize("claimed", [False, True])
@pytest.mark.parametrize("stage", [UPLOAD, FILE_INFO], ids=kind_of)
def test_a_second_allow_with_a_new_upload_address_is_a_duplicate(world, flows, teams, stage, claimed):
    key = world.ready(stage)
    call = world.claim(key) if claimed else lambda: None
    world.click()
    call()
    flows.settle()
    assert (phase(key), teams.counts(), len(teams.of("update"))) == ("delivered", (1, 1, 1), 1)
    assert [bytes(upload.data) for upload in teams.uploads.values()] == [b"figures", b""]


@pytest.mark.parametrize(
    ("action", "sentence"),
    [
        ("accept", "You allowed this file."),
        ("decline", "You declined this file."),
        (None, "no longer offered"),
    ],
)
def test_the_consent_card_is_replaced_once_it_cannot_be_answered(world, flows, teams, action, sentence):
    world.open()
    flows.settle()
    assert teams.of("update") == []
    if action:
        world.click(action)
    flows.advance("2h")
    (update,) = teams.of("update")
    assert update.id == teams.of("consent")[0].id and sentence in str(update.attachment)
    assert (deadlines(), CardUpdate.objects.count()) == ([], 0)


@pytest.mark.parametrize(
    ("replies", "updates"), [([Reply(403)], 0), ([Reply(503)] * 8, 0), ([HANG_UP, Reply(412)], 1)]
)
def test_a_card_that_cannot_be_replaced_does_not_stop_the_delivery(world, flows, teams, replies, updates):
    key = world.open()
    flows.settle()
    teams.instead["update"] += replies
    world.click()
    flows.settle()
    assert (phase(key), teams.counts()) == ("delivered", (1, 1, 1))
    flows.advance("1h")
    assert (len(teams.of("update")), teams.instead["update"], deadlines()) == (updates, [], [])
    assert not CardUpdate.objects.exists() and not RecoveryAction.objects.exists()


def test_a_replacement_whose_worker_died_is_made_after_its_claim(world, flows, teams):
    key = world.open()
    flows.settle()
    world.click()
    with transaction.atomic():
        REPLACE.handle(str(key))
    flows.settle()
    assert (phase(key), teams.of("update")) == ("delivered", [])
    flows.advance("2m")
    assert (len(teams.of("update")), deadlines()) == (1, [])


@pytest.mark.parametrize("second", [{"action": "decline"}, {"replyToId": "another"}])
def test_a_second_different_callback_is_a_conflict(world, flows, teams, second):
    key = world.ready(UPLOAD)
    world.click(**second)
    flows.advance("1d")
    assert (phase(key), teams.counts(), deadlines()) == ("conflict", (1, 0, 0), [])
    assert open_action(key).evidence.filter(kind="callback").count() == 2


def test_an_answer_to_another_card_is_a_conflict(world, flows):
    key = world.open()
    flows.settle()
    world.click(replyToId="1")
    flows.settle()
    assert (phase(key), deadlines()) == ("conflict", [])


def test_a_conflict_during_a_live_send_keeps_the_claim_until_its_deadline(world, flows, teams, api):
    key, admin = world.ready(UPLOAD), api("olga", role="admin")
    call, ends = world.claim(key), row(key).claim_expires_at
    world.click("decline")
    reason = row(key).stop_reason
    call()
    world.click("decline", replyToId="another")
    assert (phase(key), row(key).claim_expires_at, deadlines()) == ("conflict", ends, ["transfer.claim"])
    action = open_action(key)
    for path, version in (
        (f"/transfers/{key}/review", row(key).version),
        (f"/recovery-actions/{action.id}/resolve", action.version),
    ):
        refusal = admin.post(path, {"resolution": "cancel", "version": version})
        assert refusal.status_code == 409 and "may still be running" in refusal.json()["detail"]
    flows.advance("91s")
    assert (phase(key), row(key).stop_reason, row(key).attempt_id) == ("conflict", reason, None)
    assert [item.kind for item in open_action(key).evidence].count("late_receipt") == 1
    assert (teams.counts(), deadlines()) == ((1, 1, 0), [])
    cancelled = admin.post(f"/transfers/{key}/review", {"resolution": "cancel", "version": row(key).version})
    assert cancelled.json()["state"] == "cancelled"


def test_a_conflict_takes_away_the_choices_of_an_unknown_file_card(world):
    key = world.unknown(FILE_INFO)
    world.click("decline")
    assert (phase(key), open_action(key).resolutions) == ("conflict", ["cancel"])


@pytest.mark.parametrize(("card", "ending"), [({}, "delivered"), ({"replyToId": "1"}, "conflict")])
def test_a_callback_before_the_receipt_is_stored_for_it(world, flows, monkeypatch, card, ending):
    key = world.open()
    save = held_receipt(world, key, monkeypatch)
    world.click(**card)
    assert phase(key) == "consent_sending"
    save()
    flows.settle()
    assert phase(key) == ending


@pytest.mark.parametrize("early", [True, False])
@pytest.mark.parametrize(("action", "ending"), [("accept", "delivered"), ("decline", "declined")])
def test_a_callback_rescues_an_unknown_consent_card(world, flows, teams, monkeypatch, early, action, ending):
    key = world.ready(CONSENT)
    held_receipt(world, key, monkeypatch)
    if not early:
        flows.advance("91s")
        assert phase(key) == "consent_unknown"
    world.click(action)
    flows.advance("91s")
    assert (phase(key), len(teams.of("consent")), row(key).consent_card_id) == (ending, 1, "")
    assert not RecoveryAction.objects.filter(state="open").exists()


def test_a_card_that_was_answered_is_not_sent_again_whatever_teams_said(world, flows, teams, monkeypatch):
    key = world.open()
    teams.after["consent"].append(Reply(429))
    save = held_receipt(world, key, monkeypatch)
    world.click()
    save()
    flows.advance("1h")
    assert (phase(key), teams.counts()) == ("conflict", (1, 0, 0))


def test_a_callback_after_the_end_is_only_evidence(world, flows):
    key = world.ready(UPLOAD)
    flows.settle()
    world.click("decline")
    assert (phase(key), Evidence.objects.count(), deadlines()) == ("delivered", 2, [])


def test_only_the_recipient_can_answer(world, flows, teams):
    key = world.open()
    flows.settle()
    allow = teams.click(teams.of("consent")[0])
    theirs = teams.activity(world.join("bob")[1], "invoke", name=allow["name"], value=allow["value"])
    assert world.post(theirs | {"replyToId": allow["replyToId"]}).status_code == 403
    assert (phase(key), Evidence.objects.count()) == ("awaiting_consent", 0)


def test_only_admins_read_a_conflicts_evidence_on_its_recovery_action(world, flows, api, client):
    key = world.ready(UPLOAD)
    world.click("decline")
    action = open_action(key)
    for role, sees in (("viewer", False), ("member", False), ("admin", True)):
        reader = api(role, role=role)
        shown = [
            reader.get(f"/recovery-actions/{action.id}").json(),
            *reader.get("/recovery-actions").json()["items"],
        ]
        assert [bool(one["evidence"]) for one in shown] == [sees, sees]
        reader.user.is_staff = True
        reader.user.save()
        client.force_login(reader.user)
        page = client.get(f"/admin/recovery/recoveryaction/{action.id}/change/")
        assert (page.status_code, "decline" in page.text) == (200, sees)
