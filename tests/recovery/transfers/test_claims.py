"""What each answer from Teams, or the lack of one, does to a transfer."""

import io
import socket
from dataclasses import replace
from datetime import timedelta

import pytest
import time_machine
import trustme
from django.core.management import call_command
from django.db import OperationalError, connection, transaction
from django.utils import timezone

from recovery.base import shutdown
from recovery.deadlines import broker, queues
from recovery.deadlines.registry import HANDLERS
from recovery.models import Count, Deadline, Evidence, RecoveryAction, Workspace
from recovery.transfers import delivery, transitions
from recovery.transfers.delivery import CLAIMS
from recovery.transfers.lost_deadlines import restore_deadlines
from recovery.transfers.models import Conversation, Publication, Transfer
from recovery.transfers.phases import CONSENT, FILE_INFO, STAGES, UPLOAD
from recovery.transfers.review import review
from tests.recovery.transfers.world import AFTER, BEFORE, deadlines, kind_of, open_action, phase, row
from tests.support.receiver import HANG_UP, Reply
from tests.support.teams import Host

each_stage = pytest.mark.parametrize("stage", STAGES, ids=kind_of)


@each_stage
def test_a_lapsed_claim_is_unknown_and_nothing_is_sent(world, flows, teams, stage):
    key = world.ready(stage)
    world.claim(key)
    requests = teams.login.requests + teams.service.requests + teams.drive.requests
    flows.advance("60s")
    assert (phase(key), deadlines()) == (stage.sending, ["transfer.claim"])
    flows.advance("2d")
    assert (phase(key), row(key).attempt_id, deadlines()) == (stage.unknown, None, [])
    assert teams.login.requests + teams.service.requests + teams.drive.requests == requests
    assert open_action(key).resolutions == (
        ["delivered", "retry", "cancel"] if stage is FILE_INFO else ["cancel"]
    )


@each_stage
@pytest.mark.parametrize("reply", [Reply(503), HANG_UP], ids=["503", "hang-up"])
def test_an_ambiguous_answer_is_unknown_and_never_repeated(world, flows, teams, stage, reply):
    key = world.ready(stage)
    teams.after[kind_of(stage)].append(reply)
    flows.advance("2d")
    assert (phase(key), teams.counts(), deadlines()) == (stage.unknown, AFTER[kind_of(stage)], [])


def test_a_timeout_is_unknown(world, flows, teams, configure):
    key = world.ready(FILE_INFO)
    teams.stalled.add(("file_info", "q3.pdf"))
    configure(BIDE_TEAMS_TIMEOUT="2s")
    flows.advance("1d")
    assert (phase(key), teams.counts()) == ("file_info_unknown", (1, 1, 1))


@each_stage
def test_a_refusal_fails_with_its_code_and_without_its_message(world, flows, teams, stage):
    key = world.ready(stage)
    error = {"code": "ConversationBlockedByUser", "message": "private words"}
    teams.instead[kind_of(stage)].append(Reply(403, json={"error": error}))
    flows.advance("1d")
    assert (phase(key), teams.counts(), deadlines()) == ("failed", BEFORE[kind_of(stage)], [])
    assert row(key).stop_reason == f"The {stage.noun} failed. Teams answered 403 (ConversationBlockedByUser)."


@each_stage
def test_a_412_is_tried_again_after_a_pause(world, flows, teams, stage):
    key = world.ready(stage)
    teams.instead[kind_of(stage)].append(Reply(412))
    world.claim(key)()
    assert (phase(key), row(key).next_call_at > row(key).heartbeat_at) == (stage.ready, True)
    flows.advance("1m")
    assert teams.counts() == ((1, 0, 0) if stage is CONSENT else (1, 1, 1))


def test_cards_that_are_accepted_with_no_id_deliver_the_file(world, flows, teams):
    teams.after["consent"].append(Reply(202))
    teams.after["file_info"].append(Reply(202))
    key = world.ready(UPLOAD)
    flows.settle()
    assert (phase(key), teams.counts()) == ("delivered", (1, 1, 1))
    assert [item.id for item in teams.of("update")] == [teams.of("consent")[0].id]


def test_a_starting_worker_gives_lost_deadlines_back(world, flows, teams):
    claimed, asked, ready = world.open("claimed"), world.open("asked"), world.open("ready")
    world.claim(claimed), world.claim(asked)()
    before = sorted(Deadline.objects.values_list("kind", "key"))
    Deadline.objects.all().delete()
    restore_deadlines()
    assert sorted(Deadline.objects.values_list("kind", "key")) == before
    flows.advance("30s")
    assert (phase(claimed), phase(ready)) == ("consent_sending", "awaiting_consent")
    flows.advance("61m")
    assert (phase(claimed), phase(asked), teams.counts("claimed")) == (
        "consent_unknown",
        "expired",
        (0, 0, 0),
    )


@each_stage
def test_a_429_is_requeued_no_sooner_than_it_asks(world, flows, teams, stage):
    key = world.ready(stage)
    teams.instead[kind_of(stage)].append(Reply(429, {"Retry-After": "120"}))
    flows.advance("100s")
    assert world.claim(key) is None  # a repeated message does not jump the wait
    assert (phase(key), teams.counts()) == (stage.ready, BEFORE[kind_of(stage)])
    flows.advance("21s")
    assert teams.counts() == ((1, 0, 0) if stage is CONSENT else (1, 1, 1))


def test_with_no_token_the_call_is_requeued_until_its_budget_is_spent(world, flows, teams, configure):
    configure(BIDE_TEAMS_APP_SECRET="last year's")
    key = world.open()
    flows.settle()
    assert phase(key) == "consent_pending"
    flows.advance("1d")
    assert phase(key) == "failed" and teams.counts() == (0, 0, 0)
    assert row(key).stop_reason.endswith("Stopped after 12 attempts. The bot got no token (invalid_client).")


def move_service(teams, configure, address):
    configure(BIDE_TEAMS_SERVICE_HOSTS=f"{address},{teams.service.address}")
    Conversation.objects.update(service_url=f"https://{address}/amer")


def test_a_refused_connection_is_requeued(world, flows, teams, configure):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        move_service(teams, configure, f"127.0.0.1:{closed.getsockname()[1]}")
        key = world.open()
        flows.settle()
    assert phase(key) == "consent_pending"
    Conversation.objects.update(service_url=teams.service_url)
    flows.advance("1m")
    assert (phase(key), teams.counts()) == ("awaiting_consent", (1, 0, 0))


def test_an_untrusted_certificate_is_sent_nothing(world, flows, teams, configure):
    other = Host(trustme.CA(), lambda *request: Reply())
    move_service(teams, configure, other.address)
    key = world.open()
    flows.settle()
    other.close()
    assert (phase(key), other.requests) == ("consent_pending", 0)


@pytest.fixture
def unlisted(teams):
    host = Host(teams.authority, lambda *request: Reply(201, json={"id": "1"}))
    yield host
    host.close()
    assert host.requests == 0


def test_an_upload_goes_only_to_an_allowed_host(world, flows, teams, unlisted):
    key = world.open()
    flows.settle()
    activity = teams.click(teams.of("consent")[0])
    activity["value"]["uploadInfo"]["uploadUrl"] = f"{unlisted.url}/up"
    world.post(activity)
    flows.settle()
    assert phase(key) == "failed" and "BIDE_TEAMS_UPLOAD_HOSTS" in row(key).stop_reason


def test_the_token_goes_only_to_teams(world, flows, unlisted):
    Conversation.objects.update(service_url=unlisted.url)
    key = world.open()
    flows.settle()
    assert phase(key) == "failed" and "BIDE_TEAMS_SERVICE_HOSTS" in row(key).stop_reason


@each_stage
def test_a_redirect_is_not_followed(world, flows, teams, unlisted, stage):
    key = world.ready(stage)
    teams.instead[kind_of(stage)].append(Reply(307, {"Location": unlisted.url}))
    flows.settle()
    assert phase(key) == stage.unknown


def test_a_call_is_not_begun_once_it_could_outlast_its_claim(world, flows, teams):
    key = world.ready(FILE_INFO)
    call = world.claim(key)
    flows.advance("61s")
    call()
    assert (phase(key), teams.counts()) == ("file_info_pending", (1, 1, 0))


def held_receipt(world, key, monkeypatch):
    """Make the call, and return the saving of its receipt."""
    saves = []
    with monkeypatch.context() as patch:
        patch.setattr(delivery, "persistently", saves.append)
        world.claim(key)()
    return saves[0]


@each_stage
def test_a_late_receipt_is_only_evidence(world, flows, monkeypatch, stage):
    key = world.ready(stage)
    save = held_receipt(world, key, monkeypatch)
    flows.advance("91s")
    version = row(key).version
    save()
    assert (phase(key), row(key).version, deadlines()) == (stage.unknown, version + 1, [])
    assert '"verdict": "confirmed"' in open_action(key).evidence.get(kind="late_receipt").data


def test_a_late_receipt_does_not_settle_a_newer_attempt(world, flows, monkeypatch):
    key = world.ready(FILE_INFO)
    save = held_receipt(world, key, monkeypatch)
    flows.advance("91s")
    review(key, "retry", version=row(key).version, by="olga")
    world.claim(key)
    save()
    assert phase(key) == "file_info_sending"


@each_stage
def test_a_receipt_whose_save_is_interrupted_ends_unknown(world, flows, teams, monkeypatch, stage):
    key = world.ready(stage)
    call = world.claim(key)

    def interrupt(transfer):
        raise OperationalError

    with monkeypatch.context() as patch, pytest.raises(OperationalError):
        patch.setattr(transitions, "project", interrupt)
        call()
    assert (phase(key), deadlines()) == (stage.sending, ["transfer.claim"])
    flows.advance("1d")
    assert (phase(key), teams.counts()) == (stage.unknown, AFTER[kind_of(stage)])


@pytest.mark.parametrize("in_sql", [True, False])
def test_a_failing_projection_rolls_back_and_holds_up_no_other(world, flows, monkeypatch, in_sql):
    broken, other = world.open("broken"), world.open("other")
    world.claim(broken), world.claim(other)
    # Each statement of a worker is a transaction, and here the test's own stands around them.
    handler = HANDLERS["transfer.claim"]
    fast_path = transaction.atomic(handler.fast_path) if in_sql else None
    monkeypatch.setitem(HANDLERS, "transfer.claim", replace(handler, fast_path=fast_path))
    sql = connection.cursor().execute
    sql("SET CONSTRAINTS ALL IMMEDIATE")
    sql("ALTER TABLE bide_publication ADD CONSTRAINT breaks CHECK (name <> 'broken' OR state = 'pending')")
    flows.advance("92s")
    assert (phase(broken), phase(other)) == ("consent_sending", "consent_unknown")
    assert "CheckViolation" in Deadline.objects.get().last_error
    assert "broken" not in Deadline.objects.get().last_error
    sql("ALTER TABLE bide_publication DROP CONSTRAINT breaks")
    flows.advance("1m")
    assert (phase(broken), deadlines()) == ("consent_unknown", [])


@each_stage
def test_the_sql_function_and_the_handler_recover_a_claim_alike(world, flows, stage):
    key = world.ready(stage)
    world.claim(key)
    Deadline.objects.update(due_at=timezone.now())
    token, fast_path = str(Deadline.objects.get().token), HANDLERS["transfer.claim"].fast_path
    assert not fast_path(str(key), token)  # the claim's own time has not come
    flows.jump("91s")
    saved = []
    for lapse in (lambda: fast_path(str(key), token), lambda: CLAIMS.lapse(key)):
        with transaction.atomic():
            lapse()
            action = RecoveryAction.objects.values().get() | {"id": None, "created_at": None}
            stops = list(Count.objects.filter(name="bide_transfer_stops").values())
            saved.append([action, stops, Transfer.objects.values().get(), Publication.objects.values().get()])
            transaction.set_rollback(True)
    assert saved[0] == saved[1]


def test_the_commit_hook_enqueues_the_claims_deadline_rounded_up(
    world, monkeypatch, django_capture_on_commit_callbacks
):
    key, sent = world.open(), []
    monkeypatch.setattr(broker, "enqueue", sent.append)
    now = timezone.now().replace(microsecond=400) + timedelta(seconds=1)
    with time_machine.travel(now, tick=False), django_capture_on_commit_callbacks(execute=True):
        with pytest.raises(ZeroDivisionError), transaction.atomic():
            world.claim(key)
            raise ZeroDivisionError
        assert (phase(key), deadlines()) == ("consent_pending", ["transfer.send"])
        world.claim(key)
        assert sent == []
    ends = row(key).claim_expires_at
    assert abs(ends - now - timedelta(seconds=90)) < timedelta(microseconds=2)
    assert [(item.kind, item.due_at) for item in sent] == [("transfer.claim", ends.replace(microsecond=1000))]
    for offset, expected in ((-100, "consent_sending"), (100, "consent_unknown")):
        with time_machine.travel(ends + timedelta(microseconds=offset), tick=False):
            CLAIMS.lapse(key)
        assert phase(key) == expected


def recover(*options):
    printed = io.StringIO()
    call_command("recover-transfers", *options, stdout=printed)
    return printed.getvalue()


def test_inspecting_a_claim_does_not_move_its_deadline(world, flows, api):
    key = world.open()
    world.claim(key)
    before = (row(key).claim_expires_at, row(key).version, Deadline.objects.get().due_at)
    flows.jump("30s")
    CLAIMS.lapse(key), recover(), api("olga").get(f"/transfers/{key}")
    assert (row(key).claim_expires_at, row(key).version, Deadline.objects.get().due_at) == before


@pytest.mark.parametrize("field", ["workspace", "recipient", "digest"])
def test_rows_that_disagree_open_an_action_and_allow_no_retry(world, flows, field):
    key = world.ready(FILE_INFO)
    world.claim(key)
    other = {"workspace": Workspace.objects.create(name="b"), "recipient": world.sam, "digest": "0" * 64}
    Transfer.objects.update(**{field: other[field]})
    flows.advance("91s")
    action = open_action(key)
    assert "disagree on the" in action.reason and field in action.reason
    assert (action.resolutions, action.workspace_id, deadlines()) == (["cancel"], "default", [])


def test_rows_that_disagree_are_never_sent(world, flows, teams):
    key = world.open()
    Publication.objects.update(recipient=world.sam)
    flows.settle()
    assert (phase(key), teams.counts()) == ("conflict", (0, 0, 0))


def test_a_claim_that_lapses_during_a_pause_is_recovered_after_it(world, flows, teams):
    claimed, waiting = world.open("claimed"), world.open("waiting")
    world.claim(claimed)
    queues.pause()
    flows.advance("10m")
    assert (phase(claimed), phase(waiting)) == ("consent_sending", "consent_pending")
    queues.resume()
    flows.settle()
    assert (phase(claimed), phase(waiting), teams.counts()) == (
        "consent_unknown",
        "awaiting_consent",
        (1, 0, 0),
    )


def test_a_worker_that_is_stopping_takes_no_claim(world, flows):
    key = world.open()
    shutdown.set_draining()
    try:
        flows.settle()
    finally:
        shutdown.set_draining(False)
    assert (phase(key), row(key).attempts) == ("consent_pending", 0)
    flows.advance("2s")
    assert phase(key) == "awaiting_consent"


def test_recovery_by_hand_does_what_the_deadlines_would(world, flows, teams):
    waiting, claimed = world.open("waiting"), world.open("claimed")
    world.claim(waiting)(), world.claim(claimed)
    flows.jump("2h")
    assert recover("--dry-run").splitlines() == [
        f"{claimed} lapsed claim: consent_sending",
        f"{waiting} overdue consent: awaiting_consent",
        "2 overdue. Nothing was changed.",
    ]
    assert not RecoveryAction.objects.exists() and not Evidence.objects.exists()
    assert "consent_sending -> consent_unknown" in recover("--attempts-only")
    assert (phase(waiting), deadlines()) == ("awaiting_consent", ["transfer.consent"])
    assert "awaiting_consent -> expired" in recover()
    assert (recover(), teams.counts()) == ("Recovered 0.\n", (1, 0, 0))
