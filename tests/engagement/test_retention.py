import io
from datetime import UTC, datetime, time, timedelta

import psycopg
import pytest
import time_machine
from django.core.management import CommandError, call_command
from django.db import connection
from django.utils import timezone
from django_celery_beat.models import PeriodicTask
from django_celery_beat.schedulers import DatabaseScheduler

import bide
from config.celery import app
from engagement.models import Cooldown, Message, Reason, Retention, Send, Suppression
from engagement.outbox.enqueue import queue
from engagement.retention import nightly, pruner, tables
from engagement.suppressions.store import suppress
from humantasks.models import Task
from recovery.claims import recovery_actions
from recovery.deadlines.dispatcher import fire
from recovery.models import Call, Deadline, Evidence, Receipt, RecoveryAction, Run
from tests.engagement.helpers import counted, rule
from tests.support.api import person

PATH = "/engagement/retention"
DEFAULTS = {
    "engagement_sends_retain_days": 180,
    "engagement_cooldowns_retain_days": 30,
    "engagement_outbox_retain_days": 30,
    "finished_runs_retain_days": None,
}


def ago(days):
    return timezone.now() - timedelta(days=days)


def prune(*options):
    printed = io.StringIO()
    call_command("prune", *options, stdout=printed)
    return printed.getvalue()


def old_message(state, days=90, **fields):
    message = queue("email", "ann@example.com", state, at=ago(-1))
    Message.objects.filter(id=message.id).update(state=state, created_at=ago(days), **fields)
    return message.id


def old_sends(count, days=181):
    Send.objects.bulk_create(Send(status="sent", created_at=ago(days)) for _ in range(count))


def test_age_alone_never_removes_a_message_that_is_still_to_be_sent(flows, smtp):
    old_message("cancelled")
    scheduled = old_message("scheduled")
    prune()
    assert Message.objects.get().id == scheduled
    flows.advance("25h")
    assert [mail["Subject"] for mail in smtp.messages] == ["scheduled"]


def test_each_table_keeps_what_is_within_its_horizon(db):
    gone = [old_message(state) for state in ("sent", "failed", "suppressed")]
    gone.append(old_message("unknown", reviewed_at=ago(1)))
    kept = {old_message("unknown"), old_message("sent", days=29)}
    for id in (gone[-1], *kept):
        recovery_actions.add_evidence(id, "late_result", {}, workspace="default")
    Send.objects.all().delete()
    old_sends(2), old_sends(1, days=179)
    for days in (29, 31):
        Cooldown.objects.create(rule=rule(), key="k", last_fired_at=ago(days))
    suppress("default", "bo@example.com", Reason.HARD_BOUNCE)
    Suppression.objects.update(created_at=ago(9000))
    assert "engagement_outbox: would delete 4 older than 30 days" in prune("--dry-run")
    assert (Message.objects.count(), Retention.current().results) == (6, {})
    assert "engagement_sends: deleted 2 older than 180 days" in prune()
    assert set(Message.objects.values_list("id", flat=True)) == kept
    assert [model.objects.count() for model in (Send, Cooldown, Suppression, Evidence)] == [1, 1, 1, 2]


def test_a_table_with_more_gets_another_pass_as_a_deadline(flows, monkeypatch):
    assert (pruner.BATCH, pruner.BATCHES) == (1000, 50)
    monkeypatch.setattr(pruner, "BATCH", 2)
    old_sends(105)
    pruner.start_prune()
    for due in Deadline.objects.filter(kind="retention.prune"):
        fire(due.kind, due.key, str(due.token))
    assert (Send.objects.count(), Deadline.objects.get().key) == (5, "engagement_sends")
    flows.settle()
    assert (Send.objects.count(), Deadline.objects.count()) == (0, 0)
    assert Retention.current().results["engagement_sends"]["deleted"] == 105


def test_a_prune_that_dies_halfway_keeps_its_batches_and_goes_on(flows, monkeypatch):
    monkeypatch.setattr(pruner, "BATCH", 10)
    old_sends(100)
    remove = tables.PrunedTable.remove

    def die_halfway(table, keys):
        remove(table, keys)
        if Send.objects.count() == 40:
            raise SystemExit

    pruner.start_prune()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(tables.PrunedTable, "remove", die_halfway)
        flows.settle()
    assert Send.objects.count() == 50
    flows.advance("16m")
    assert Send.objects.count() == 0


def test_a_locked_table_fails_alone_and_a_locked_row_is_passed_over(cluster, monkeypatch):
    monkeypatch.setattr(pruner, "LOCK_WAIT", "100ms")
    held, _ = old_message("sent"), old_message("sent")
    old_sends(1)
    with psycopg.connect(cluster.database_url) as other:
        other.execute("LOCK engagement_sends")
        other.execute("SELECT FROM engagement_outbox WHERE id = %s FOR UPDATE", [held])
        with pytest.raises(CommandError, match="engagement_sends"):
            prune()
    assert Message.objects.get().id == held
    assert "55P03" in Retention.current().results["engagement_sends"]["error"]
    assert counted("bide_prune_failures_total") == 1


def test_a_cooldown_longer_than_the_horizon_warns_and_the_prune_goes_on(db, caplog):
    Cooldown.objects.create(rule=rule(cooldown_seconds=40 * 86_400), key="k", last_fired_at=ago(31))
    prune()
    assert "longer than its horizon" in caplog.text and not Cooldown.objects.exists()


def test_a_rule_that_is_switched_off_gets_no_warning_of_its_cooldown(db, caplog):
    rule(cooldown_seconds=40 * 86_400, enabled=False)
    prune()
    assert "longer than its horizon" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "index"),
    [
        (tables.SENDS, "engagement_sends_horizon"),
        (tables.COOLDOWNS, "engagement_cooldowns_horizon"),
        (tables.OUTBOX, "engagement_outbox_horizon"),
        (tables.RUNS, "engagement_runs_horizon"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_batch_is_found_by_the_index_on_its_horizon_column(db, table, index):
    model, owner = table.rows().model, rule()
    fields = {
        Send: lambda n: {},
        Cooldown: lambda n: {"rule": owner, "key": n, "last_fired_at": ago(0)},
        Message: lambda n: {"state": "sent"},
        Run: lambda n: {"status": "succeeded", "finished_at": ago(0)},
    }[model]
    model.objects.bulk_create(model(**fields(n)) for n in range(1500))
    with connection.cursor() as cursor:
        cursor.execute(f"ANALYZE {table.name}")
    plan = pruner.next_batch(table, Retention(finished_runs_retain_days=30)).explain()
    assert f"Index Scan using {index} on {table.name}" in plan
    assert f"Index Cond: ({table.column} <" in plan


def test_finished_runs_go_with_all_that_hangs_on_them_and_nothing_live_does(flows, smtp):
    person("ann")

    @bide.effect
    def pay():
        raise OSError

    @bide.flow
    def retention_child():
        pass

    @bide.flow
    def retention_flow(way: str):
        if way == "pay":
            return pay()
        bide.child(retention_child)
        if way == "ask":
            bide.ask("Go on?", to="user:ann")
            bide.notify("ann@example.com", "Next year", delay="365d")
        bide.receive(way)

    done, parked, resolved, reviewed = (
        flows.start(retention_flow, {"way": way}) for way in ("ask", "never", "pay", "pay")
    )
    flows.approve(done.task)
    flows.signal("ask")
    recovery_actions.add_evidence(resolved.row.calls.get().id, "check", {}, workspace="default")
    flows.resolve(resolved, "fail")
    Run.objects.filter(id=reviewed.id).update(status="cancelled", finished_at=timezone.now())
    flows.advance("40d")
    assert "bide_run: kept for ever" in prune() and Run.objects.count() == 6
    Retention.objects.update(finished_runs_retain_days=30)
    assert "bide_run: deleted 3 " in prune()
    left = Run.objects.exclude(flow="retention_child")
    assert ({run.id for run in left}, Run.objects.count()) == ({parked.id, reviewed.id}, 3)
    assert (Task.objects.count(), Receipt.objects.count(), RecoveryAction.objects.get().state) == (
        0,
        0,
        "open",
    )
    subjects = {str(id) for id in Call.objects.values_list("id", flat=True)}
    assert set(Evidence.objects.values_list("subject", flat=True)) <= subjects
    assert Message.objects.get().state == "scheduled"


def test_beat_has_one_entry_and_runs_a_missed_night_when_it_starts(db, monkeypatch):
    monkeypatch.setattr("django_celery_beat.schedulers.close_old_connections", lambda: None)
    nightly.set_prune_time(time(1, 15))
    noon = datetime(2030, 1, 2, 12, tzinfo=UTC)
    for last_run, due in [(noon - timedelta(hours=10), False), (noon - timedelta(hours=34), True)]:
        PeriodicTask.objects.update(last_run_at=last_run)
        with time_machine.travel(noon):
            beat = DatabaseScheduler(app)
            beat._finalize.cancel()
            [entry] = beat.schedule.values()
            assert entry.is_due()[0] is due
    monkeypatch.setattr("recovery.worker.celery_app.close_old_connections", lambda: None)
    app.tasks[entry.task]()
    assert (Deadline.objects.filter(kind="retention.prune").count(), nightly.prune_time()) == (3, time(1, 15))


def test_put_is_sparse_and_only_for_superusers(api):
    admin, root = api("olga", role="admin"), api("root", superuser=True)
    change = {"engagement_sends_retain_days": 7, "finished_runs_retain_days": 3650}
    assert admin.put(PATH, change).status_code == 403
    assert admin.get(PATH).json() == root.put(PATH, {}).json() == DEFAULTS
    assert root.put(PATH, change).json() == admin.get(PATH).json() == DEFAULTS | change
    back = root.put(PATH, {"finished_runs_retain_days": None}).json()
    assert back == DEFAULTS | {"engagement_sends_retain_days": 7}


def test_a_value_out_of_range_stores_nothing(api):
    root = api("root", superuser=True)
    wrong = [{"engagement_sends_retain_days": days} for days in (6, 3651, 10**30, None, True, 7.5, "many")]
    for body in [*wrong, {"engagement_cooldowns_retain_days": 1}, {"engagement_suppressions_retain_days": 9}]:
        answer = root.put(PATH, {"engagement_outbox_retain_days": 5} | body)
        assert (answer.status_code, answer.json()["errors"][0]["field"]) == (422, *body)
    assert root.get(PATH).json() == DEFAULTS
