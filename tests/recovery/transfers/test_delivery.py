"""A file from a flow to a person, and each way that can end."""

import hashlib
import io

import pytest
from django.db import connection, transaction

import bide
from recovery.base.invariants import INVARIANTS
from recovery.control.erasure import erase_run
from recovery.models import Call, Deadline, Evidence, Membership
from recovery.runs.lifecycle import retry_run
from recovery.transfers import files
from recovery.transfers.models import Conversation, Publication
from recovery.transfers.phases import CONSENT, STAGES, UPLOAD
from tests.recovery.transfers.world import BEFORE, deadlines, kind_of, phase, row, stored_files
from tests.support.flows import as_flow
from tests.support.teams import CHUNK

REPORT = bytes(range(256)) * 3000  # three chunks


def sending(content=REPORT, to="user:ann", name="q3.pdf"):
    def body() -> bide.FileDelivery:
        return bide.send_file(to, name, content, description="Quarterly figures")

    return as_flow(body)


def breaches():
    return [item.breach for item in INVARIANTS if "transfer" in item.breach and item.rows().exists()]


def test_a_flow_parks_until_its_file_is_delivered(world, flows, teams):
    run = flows.start(sending())
    key = Publication.objects.get().id
    assert (run.status, phase(key), deadlines()) == ("waiting", "awaiting_consent", ["transfer.consent"])
    assert "“q3.pdf” to reach user:ann" in run.reason
    assert teams.of("consent")[0].attachment["content"]["description"] == "Quarterly figures"
    world.click()
    assert (phase(key), teams.counts(), breaches()) == ("upload_pending", (1, 0, 0), [])
    flows.settle()
    assert run.result == bide.FileDelivery("delivered", "", key, hashlib.sha256(REPORT).hexdigest())
    assert (teams.counts(), teams.file("q3.pdf"), len(teams.of("token"))) == ((1, 3, 1), REPORT, 1)
    assert (deadlines(), stored_files(), row(key).upload_info) == ([], [], "")


def test_a_file_larger_than_any_value_stays_out_of_the_history(world, flows, teams, configure):
    configure(BIDE_TEAMS_CHUNK=CHUNK * 16)
    content = b"x" * 9_000_000
    run = flows.start(sending(content))
    world.click()
    flows.settle()
    assert run.result.delivered and teams.file("q3.pdf") == content
    assert len(Call.objects.get().result) < 200


def written(data):
    buffer = io.BytesIO()
    buffer.write(data)
    return buffer


@pytest.mark.parametrize("form", ["text", "buffer", "text buffer", "path", "function"])
def test_each_form_of_content_arrives_as_it_was_and_is_read_once(world, flows, teams, tmp_path, form):
    text, path, calls = "\ufeffa;b\r\né;1\r\n", tmp_path / "report.csv", []
    path.write_bytes(text.encode())
    content = {
        "text": text,
        "buffer": written(text.encode()),
        "text buffer": io.StringIO(text, newline=""),
        "path": path,
        "function": lambda: calls.append(1) or text,
    }[form]
    run = flows.start(sending(content, " ANN@Example.test "))
    path.unlink()
    world.click()
    flows.settle()
    assert run.result.delivered and teams.file("q3.pdf") == text.encode()
    assert len(calls) == (form == "function")


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"content": b""}, "the file is empty"),
        ({"content": b"x" * 1025}, "over the limit of 1.0 KiB"),
        ({"content": 7}, "not int"),
        ({"content": "\ud800"}, "lone surrogate"),
        ({"content": b"x", "name": "../q3.pdf"}, "name: it cannot"),
        ({"content": b"x", "to": "group:finance"}, "a file goes to one person"),
    ],
)
def test_bad_input_fails_the_run_and_leaves_nothing(world, flows, configure, options, problem):
    configure(BIDE_TEAMS_MAX_FILE="1KiB")
    run = flows.start(sending(**options))
    assert run.status == "failed" and problem in run.reason
    assert (Publication.objects.count(), stored_files()) == (0, [])


def test_a_step_that_builds_the_content_is_run_for_each_file(world, flows, teams):
    reports = ["first", "second"]
    build = bide.step(name="build")(lambda: reports.pop(0))
    run = flows.start(as_flow(lambda: [bide.send_file("user:ann", name, build).outcome for name in "ab"]))
    for _ in range(2):
        world.click()
        flows.settle()
    assert (run.result, teams.file("a"), teams.file("b")) == (["delivered"] * 2, b"first", b"second")


def test_a_saved_file_is_sent_and_outlives_its_transfer(world, flows, teams):
    file = bide.File.save("report", REPORT)
    run = flows.start(sending(file))
    world.click()
    flows.settle()
    assert (run.result.digest, teams.file("q3.pdf")) == (file.sha256, REPORT)
    with file.open() as kept:
        assert kept.read() == REPORT


def test_a_transfer_is_erased_with_its_run_once_it_has_ended(world, flows):
    run = flows.start(sending())
    world.click()
    flows.settle()
    Publication.objects.update(finished_at=None)
    with pytest.raises(bide.Conflict, match="its file transfer"):
        erase_run(run.id, by="root")
    Publication.objects.update(finished_at=flows.now)
    erase_run(run.id, by="root")
    assert not Publication.objects.exists() and not Evidence.objects.exists()


def test_a_refusal_that_the_flow_caught_is_met_again_on_replay(world, flows, teams):
    reports = ["", "ready by now"]

    @as_flow
    def report() -> str:
        try:
            return bide.send_file("user:ann", "q3.pdf", lambda: reports.pop(0)).outcome
        except bide.Invalid as error:
            return bide.send_file("user:ann", "why.txt", str(error)).outcome

    run = flows.start(report)
    world.click()
    flows.settle()
    assert (run.result, teams.counts(), reports) == ("delivered", (1, 1, 1), ["ready by now"])
    assert teams.file("why.txt") == b"content: the file is empty"


def test_retrying_the_run_reads_the_content_again(world, flows, teams, tmp_path):
    run = flows.start(sending(tmp_path / "late.csv"))
    assert run.status == "failed" and "there is no file at" in run.reason
    (tmp_path / "late.csv").write_bytes(b"figures")
    retry_run(run.id)
    flows.settle()
    world.click()
    flows.settle()
    assert run.result.delivered and teams.counts() == (1, 1, 1)


def test_a_person_without_the_bot_is_a_recorded_failure(world, flows):
    @as_flow
    def report() -> str:
        delivery = bide.send_file("user:sam", "q3.pdf", b"figures")
        bide.sleep("1m")
        return f"{delivery.outcome}: {delivery.reason}"

    run = flows.start(report)
    Conversation.objects.update(user=world.sam)
    flows.advance("1m")
    assert run.result.startswith("failed: user:sam has not added the bot")
    assert (Publication.objects.count(), stored_files()) == (0, [])


def test_with_no_bot_set_up_the_run_says_so(flows):
    assert "No Teams bot is set up" in flows.start(sending()).reason


def test_declining_ends_the_wait(world, flows, teams):
    run = flows.start(sending())
    world.click("decline")
    flows.settle()
    assert (run.result.outcome, run.result.reason) == ("declined", "ann declined the file.")
    assert (bool(run.result), teams.counts(), deadlines(), stored_files()) == (False, (1, 0, 0), [], [])


def test_unused_consent_expires_after_an_hour(world, flows, teams):
    run = flows.start(sending())
    flows.advance("59m")
    assert run.status == "waiting"
    flows.advance("61s")
    assert run.result.outcome == "expired"
    world.click()
    flows.settle()
    assert (phase(run.result.id), teams.counts(), deadlines()) == ("expired", (1, 0, 0), [])


def test_an_allow_after_the_hour_loses_even_if_no_worker_has_noticed(world, flows):
    run = flows.start(sending())
    flows.jump("61m")
    world.click()
    flows.settle()
    assert run.result.outcome == "expired"


def test_consent_that_no_worker_used_within_an_hour_expires(world, flows, teams):
    key = world.ready(UPLOAD)
    flows.jump("61m")
    flows.settle()
    assert (phase(key), teams.counts()) == ("expired", (1, 0, 0))


def test_cancelling_the_run_cancels_its_transfer(world, flows):
    flows.cancel(flows.start(sending()))
    assert (phase(Publication.objects.get().id), deadlines(), stored_files()) == ("cancelled", [], [])


def test_a_cancel_during_a_call_stops_the_next_one(world, flows, teams):
    run = flows.start(sending())
    key = Publication.objects.get().id
    world.click()
    call = world.claim(key)
    flows.cancel(run)
    assert phase(key) == "uploading"
    call()
    flows.settle()
    assert (phase(key), teams.counts(), deadlines()) == ("cancelled", (1, 1, 0), [])


LOSSES = {
    "sam may no longer send": lambda world: Membership.objects.filter(user=world.sam).update(role="viewer"),
    "sam may no longer send files": lambda world: world.sam.delete(),
    "ann is no longer a member": lambda world: Membership.objects.filter(user=world.ann).delete(),
    "ann no longer has a chat": lambda world: Conversation.objects.update(user=world.sam),
    "ann no longer has a chat with": lambda world: world.post(
        world.teams.activity(world.member, "installationUpdate", action="remove")
    ),
}


@pytest.mark.parametrize(("stage", "reason"), list(zip([*STAGES, *STAGES], LOSSES, strict=False)))
def test_authority_is_checked_again_before_each_call(world, flows, teams, stage, reason):
    key = world.ready(stage)
    LOSSES[reason](world)
    flows.settle()
    assert (phase(key), teams.counts()) == ("cancelled", BEFORE[kind_of(stage)])
    assert reason in row(key).stop_reason


def test_authority_is_checked_again_between_chunks(world, flows, teams):
    key = world.ready(UPLOAD, content=REPORT)
    world.claim(key)()
    Membership.objects.filter(user=world.sam).delete()
    flows.settle()
    assert (phase(key), teams.counts()) == ("cancelled", (1, 1, 0))


def test_a_file_altered_in_storage_is_never_completed(world, flows, teams):
    key = world.ready(UPLOAD, content=REPORT)
    world.claim(key)()
    stored_files()[0].write_bytes(REPORT[::-1])
    flows.settle()
    assert (phase(key), teams.counts()) == ("failed", (1, 2, 0))
    assert "no longer matches its digest" in row(key).stop_reason


def test_a_missing_file_fails_before_any_card(world, flows, teams):
    key = world.open()
    stored_files()[0].unlink()
    flows.settle()
    assert (phase(key), teams.counts()) == ("failed", (0, 0, 0))


def test_a_file_that_no_transfer_took_is_removed(world, flows):
    files.store(b"its process died", files.reserve("default"))
    flows.advance("59m")
    assert len(stored_files()) == 1
    flows.advance("2m")
    assert (stored_files(), deadlines()) == ([], [])


def test_the_upload_address_is_encrypted(world):
    world.ready(UPLOAD)
    with connection.cursor() as cursor:
        cursor.execute("SELECT t::text FROM bide_transfer t UNION SELECT e::text FROM bide_evidence e")
        stored = str(cursor.fetchall())
    assert next(iter(world.teams.uploads)) not in stored and "https" not in stored


@pytest.mark.parametrize("claimed", [False, True])
def test_a_deleted_transfer_leaves_nothing(world, flows, claimed):
    run = flows.start(sending())
    world.click()
    call = world.claim(Publication.objects.get().id) if claimed else lambda: None
    Publication.objects.all().delete()
    call()
    flows.settle()
    assert (run.result.outcome, deadlines(), stored_files()) == ("cancelled", [], [])
    assert not Evidence.objects.exists()


def test_a_rolled_back_transfer_is_never_sent(world, flows, teams):
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        world.open()
        raise ZeroDivisionError
    flows.advance("2h")
    assert (Publication.objects.count(), teams.counts()) == (0, (0, 0, 0))


def test_the_invariants_find_a_lost_deadline_and_a_stray_write(world):
    world.ready(CONSENT)
    assert breaches() == []
    Deadline.objects.all().delete()
    Publication.objects.update(state="published")
    assert len(breaches()) == 2
