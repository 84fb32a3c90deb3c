"""Erasing a finished run: all of its data goes, its key stays, and what is still needed is refused."""

import re
from datetime import timedelta

import pytest
from django.apps import apps
from django.contrib.admin.models import CHANGE
from django.core.management import CommandError
from django.db import connection
from django.db.models import CASCADE, UUIDField
from django.test import Client
from django.utils import timezone

import bide
from engagement.audit import audit
from engagement.models import Message, Retention
from engagement.outbox.operations import cancel_unsent
from engagement.retention.pruner import prune_once
from engagement.retention.tables import RUNS
from humantasks.models import Task
from recovery.base.dependants import cascades
from recovery.claims.recovery_actions import add_evidence
from recovery.control.erasure import EMPTIED, erase_run
from recovery.control.forks import fork_run
from recovery.deadlines.arm import arm
from recovery.models import Call, Run, Slot
from recovery.runners.models import Launch, LaunchEvent
from recovery.runs.lifecycle import REPORT, retry_run
from tests.engagement.helpers import breaches
from tests.observe.test_commands import data
from tests.support.api import person
from tests.support.flows import as_flow

PRIVATE = "Zebedee"


@pytest.fixture(autouse=True)
def _files(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path / "files"


def erase(run):
    erase_run(run.id, by="root")


def refused(run, why):
    with pytest.raises(bide.Conflict, match=f"cannot be erased yet.*{why}"):
        erase(run)
    assert not Run.objects.filter(id=run.id).exclude(erased_at=None).exists()


def tables_with(text):
    with connection.cursor() as cursor:
        return {
            table
            for table in connection.introspection.table_names()
            if cursor.execute(f'SELECT FROM "{table}" t WHERE t::text ILIKE %s', [f"%{text}%"]).rowcount
        }


def finished(**fields):
    return Run.objects.create(status="cancelled", finished_at=timezone.now(), input="{}", **fields)


@pytest.mark.django_db(transaction=True)  # the audit trail's trigger fires at the commit
def test_nothing_of_the_run_is_left_in_any_table_or_file(flows, tmp_path):
    ann = person("ann", email="ann@example.com")

    @bide.step
    def report(name: str) -> bide.File:
        bide.heartbeat(name), bide.stream("log", name)
        return bide.File.save(f"{name}.txt", name)

    @bide.effect
    def pay(name: str) -> str:
        raise TimeoutError(name)

    @bide.step(retries=0)
    def call_back(url: str, name: str) -> None:
        assert Client().post(url, {"name": name}, "application/json").status_code < 300

    @bide.flow
    def customer(name: str) -> str:
        report(name), call_back(bide.callback().url, name)
        bide.notify("ann@example.com", name, name), bide.publish("who", name)
        bide.ask(f"Pay {name}?", to="user:ann"), bide.receive("go", returns=list[str]), pay(name)
        raise ValueError(name)

    def lived(name):
        run = flows.start(customer, {"name": name}, labels={"who": name})
        audit(ann, run.task, CHANGE, "Reassigned")
        flows.approve(run.task, comment=name)
        flows.signal("go", name), flows.signal("go", [name])  # the first is rejected
        flows.resolve(run, "happened", name)
        assert run.status == "failed"
        return run

    run, _ = lived(PRIVATE), lived("Neighbour")
    wait = run.row.calls.get(kind="signal")
    launch = Launch.objects.create(
        run_id=run.id, wait=wait, argv=[PRIVATE], state="cancelled", cleaned_at=flows.now
    )
    LaunchEvent.objects.create(launch=launch, kind="launch", attempt=1)
    add_evidence(run.id, "seen", {"name": PRIVATE}, workspace="default")
    before, neighbours = tables_with(PRIVATE), tables_with("Neighbour")
    assert {"bide_task", "bide_receipt", "bide_evidence", "engagement_outbox", "django_admin_log"} <= before
    assert {"bide_stream_event", "bide_published_value", "bide_launch", "bide_saved_file"} <= before
    erase(run)
    flows.settle()
    assert (tables_with(PRIVATE), tables_with(run.id)) == (set(), {"bide_run"})
    assert [path.read_text() for path in tmp_path.glob("files/bide/files/*")] == ["Neighbour"]
    assert (tables_with("Neighbour"), breaches(), Task.objects.count()) == (neighbours, [], 1)
    assert (run.row.erased_by, run.reason) == ("root", "It was erased by root.")


# Each is erased by a receiver of `erasing`, or holds nothing of the run's but its id.
WITHOUT_A_CASCADE = {
    "engagement.Message.run_id",
    "recovery.Publication.run",
    "recovery.Publication.wait_id",
    "recovery.Straggler.run_id",  # the erasure waits for it
    "recovery.Schedule.last_run_id",
    "recovery.Run.parent_call_id",
    "recovery.Run.failed_call_id",
}
KEPT = """id workspace flow key status priority source_id origin parent_call_id key_seed revision generation
ancestry
number parked_number attempts attempt_id claim_expires_at heartbeat_at crashes misfit_since created_at
claimed_at finished_at compute_ms worker code_version policy_version stop_reason erased_at erased_by"""


def test_every_table_and_column_of_a_run_is_accounted_for():
    """Give a new table a cascading key or a receiver of `erasing`. Empty a new column, or list it here."""
    owned, pending = set(), [Run]
    while pending:
        owned.add(model := pending.pop())
        pending += [child for child, _ in cascades(model) if child not in owned]
    loose = {
        f"{model._meta.label}.{field.name}"
        for model in apps.get_models()
        for field in model._meta.fields
        if model is Run or model not in owned
        if (field.related_model in owned and field.remote_field.on_delete is not CASCADE)
        or (isinstance(field, UUIDField) and re.search("run|call|wait|task", field.name))
    }
    assert loose == WITHOUT_A_CASCADE
    assert {field.name for field in Run._meta.fields} == {*KEPT.split(), *EMPTIED}


def test_its_key_stays_used_even_past_the_horizon(flows, api):
    paid = []
    flow = as_flow(lambda: bide.effect(name="pay")(lambda: paid.append(1) or "paid")())
    run = flows.start(flow, key="order-1")
    erase(run)
    Retention.current(), Retention.objects.update(finished_runs_retain_days=1)
    flows.advance("9d")
    assert prune_once(RUNS).deleted == 0
    again = bide.start(flow, key="order-1")
    flows.settle()
    assert (again.id, again.created, paid) == (run.id, False, [1])
    with pytest.raises(bide.Gone, match="erased"):
        again.result()
    answer = api("ann").post("/runs", {"flow": "f", "key": "order-1"})
    assert (answer.status_code, answer.json()["actions"]) == (200, []) and answer.json()["erased_at"]


def test_a_repeated_start_whose_file_was_erased_gives_the_run(flows):
    @bide.flow
    def takes(file: bide.File): ...

    input = {"file": bide.File.save("a", b"x")}
    erase(run := flows.start(takes, input, key="k"))
    flows.settle()
    assert bide.start(takes, input, key="k").id == run.id


def test_an_erased_run_is_neither_retried_nor_forked(flows):
    run = flows.start(as_flow(lambda: bide.now() and 1 / 0))
    call = run.row.calls.get()
    erase(run)
    with pytest.raises(bide.Conflict):
        retry_run(run.id)
    with pytest.raises(bide.Invalid):
        fork_run(run.id, call.id)


def test_a_chain_is_erased_whole_from_any_of_its_runs(flows):
    @bide.flow
    def chain(name: str):
        if bide.receive("again"):
            bide.start_over({"name": name})

    first = flows.start(chain, {"name": PRIVATE}, key="k")
    flows.signal("again", True), flows.signal("again", True)
    refused(first, "is waiting")
    flows.signal("again", False)
    erase(Run.objects.order_by("number")[1])
    assert (Run.objects.exclude(erased_at=None).count(), tables_with(PRIVATE)) == (3, set())
    assert not bide.start(chain, {"name": ""}, key="k").created


def test_a_child_waits_for_its_parent_and_outlasts_it(flows):
    child = bide.flow(name="child")(lambda: PRIVATE)
    parent = flows.start(as_flow(lambda: (bide.child(child), bide.receive("go"), 1 / 0)))
    row = Run.objects.get(flow="child")
    refused(row, "its parent .* is waiting")
    flows.signal("go")
    refused(row, "Erase the parent first")
    erase(parent)
    assert str(row.id) in parent.reason and tables_with(PRIVATE) == {"bide_run"}
    erase(row)
    assert not tables_with(PRIVATE)


def test_a_fork_goes_on_and_is_pruned_after_its_source_is_erased(flows):
    step = bide.step(name="look_up")(lambda: PRIVATE)
    source = flows.start(as_flow(lambda: (step(), bide.receive("go"))[0]))
    flows.cancel(source)
    fork = fork_run(source.id, source.row.calls.get(kind="signal").id)
    erase(source)
    flows.signal("go")
    assert str(fork) in source.reason and PRIVATE in Run.objects.get(id=fork).result
    Retention.current(), Retention.objects.update(finished_runs_retain_days=1)
    flows.advance("2d")
    assert (prune_once(RUNS).deleted, Run.objects.get().id) == (1, source.id)


def test_a_compensation_must_succeed_and_is_then_erased_too(flows):
    broken = [True]

    @bide.step(retries=0)
    def undo(name: str) -> None:
        assert not broken

    run = flows.start(as_flow(lambda: (bide.compensate(undo, PRIVATE), bide.receive("go"))))
    bide.cancel(run.id)
    refused(run, "compensation has not begun")
    flows.settle()
    undoing = Run.objects.get(origin="compensation")
    refused(run, "more to undo"), refused(undoing, "more to undo")
    broken.clear(), retry_run(undoing.id)
    refused(run, "its compensation .* is queued")
    flows.settle()
    erase(run)
    assert not tables_with(PRIVATE)


def test_an_unknown_effect_must_be_reviewed_first(flows):
    run = flows.start(as_flow(lambda: bide.effect(name="pay")(lambda: 1 / 0)()))
    flows.cancel(run)
    refused(run, "recovery action .* is open")


def test_an_effect_in_flight_must_end_first(flows):
    run = finished()
    claim = {"attempt_id": run.id, "claim_expires_at": flows.now}
    Call.objects.create(run=run, name="pay", kind="effect", count=1, state="running", **claim)
    refused(run, "the effect pay is still under way")


def test_a_deadline_a_rate_and_a_sandbox_each_hold_it(flows):
    arm(REPORT, (run := finished()).id)
    refused(run, "run.report")
    flows.settle()
    Slot.objects.create(run=run, size=1, priority=0, held=True, expires_at=flows.now + timedelta(hours=1))
    refused(run, "rate limit")
    flows.jump("2h")
    wait = Call.objects.create(run=run, count=1, state="withdrawn")
    Launch.objects.create(run=run, wait=wait, state="cancelled", argv=["true"])
    refused(run, "sandbox")


def test_an_unsent_message_is_not_dropped(flows):
    run = flows.start(as_flow(lambda: bide.notify("ann@example.com", PRIVATE, delay="1d")))
    refused(run, "cancel it in the outbox")
    cancel_unsent(Message.objects.all())
    erase(run)
    assert not tables_with(PRIVATE)


def test_over_http_and_from_the_command_line(flows, api):
    flow, root = as_flow(lambda: bide.receive("go")), api("root", role="admin")
    one, two = (flows.start(flow, key=key) for key in ("one", "two"))
    assert root.post(f"/runs/{one.id}/erase").status_code == 409
    flows.signal("go", PRIVATE), flows.signal("go", PRIVATE)
    first = root.post(f"/runs/{one.id}/erase").json()
    assert (first["result"], first["reason"]) == (None, "It was erased by root.")
    assert api("eve", role="admin").post(f"/runs/{one.id}/erase").json() == first
    with pytest.raises(CommandError, match="add --yes"):
        data("runs", "erase", "two")
    assert two.result == PRIVATE
    assert data("runs", "erase", "two", "--yes")["erased_at"] and not tables_with(PRIVATE)
