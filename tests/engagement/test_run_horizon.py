"""The horizon of finished runs, against everything else that names a run."""

from datetime import timedelta

import pytest
from django.utils import timezone

import bide
from engagement.models import Retention
from engagement.retention import tables
from engagement.retention.pruner import prune_once
from engagement.retention.tables import RUNS
from humantasks.agents.models import Execution, Proposal, Round
from humantasks.models import TaskEvent
from recovery.claims import recovery_actions
from recovery.models import Call, Run, Slot
from recovery.runners.models import Launch, LaunchEvent
from recovery.runs.lifecycle import retry_run
from tests.engagement.helpers import breaches
from tests.humantasks.agents.support import answer
from tests.support.flows import as_flow


@pytest.fixture(autouse=True)
def _thirty_days(db):
    Retention.current()
    Retention.objects.update(finished_runs_retain_days=30)


def pruned():
    done = prune_once(RUNS)
    assert not done.error
    return done.deleted


def old_run(**fields):
    return Run.objects.create(status="cancelled", finished_at=timezone.now() - timedelta(days=31), **fields)


def test_the_first_run_of_a_chain_stays_as_long_as_the_last(flows):
    @bide.flow
    def horizon_chain():
        bide.receive("again")
        bide.start_over()

    first = flows.start(horizon_chain)
    flows.signal("again"), flows.signal("again")
    flows.advance("40d")
    assert pruned() == 1  # the one in the middle
    bide.cancel(first.id)
    flows.advance("29d")
    assert (pruned(), Run.objects.filter(status="cancelled").count()) == (0, 1)
    flows.advance("2d")
    assert pruned() == 2


def test_a_failed_parent_can_still_retry_its_child(flows):
    broken = [True]

    @bide.step(retries=0)
    def work():
        if broken:
            raise OSError

    @bide.flow
    def horizon_child():
        work()

    def body():
        try:
            bide.child(horizon_child)
        except bide.RunFailed:
            bide.sleep("20d")
            raise

    parent = flows.start(as_flow(body))
    flows.advance("40d")
    assert (parent.status, pruned()) == ("failed", 0)
    broken.clear()
    retry_run(parent.id)
    flows.settle()
    assert Run.objects.get(flow="horizon_child").status == "succeeded"


def test_a_fork_or_a_compensation_outlives_its_source():
    source = old_run()
    old_run(source_id=source.id, origin="compensation"), old_run(source_id=source.id, origin="fork")
    review = next(iter(recovery_actions.ACTION_KINDS.values()))
    review.open(source.id, "Look.", workspace="default", run_id=source.id)
    assert pruned() == 0
    review.close(source.id, "seen")
    assert pruned() + pruned() == 3


def test_a_batch_holds_fewer_runs_when_their_histories_are_long(monkeypatch):
    monkeypatch.setattr(tables, "MOST_CALLS", 4)
    for calls in (2, 2, 2, 2, 9):
        run = old_run()
        Call.objects.bulk_create(Call(run=run, count=n + 1, state="withdrawn") for n in range(calls))
    batches, remove = [], tables.PrunedTable.remove

    def noted(table, keys):
        batches.append(Call.objects.filter(run__in=keys).count())
        remove(table, keys)

    monkeypatch.setattr(tables.PrunedTable, "remove", noted)
    assert (pruned(), batches, Call.objects.count()) == (5, [4, 2, 2, 9], 0)


def test_a_run_stays_until_its_sandbox_is_cleaned_up():
    run = old_run()
    wait = Call.objects.create(run=run, count=1, state="withdrawn")
    launch = Launch.objects.create(run=run, wait=wait, state="cancelled", argv=["true"])
    LaunchEvent.objects.create(launch=launch, kind="launch", attempt=1)
    assert pruned() == 0
    Launch.objects.update(cleaned_at=timezone.now())
    assert (pruned(), LaunchEvent.objects.count()) == (1, 0)


def test_a_run_stays_while_it_counts_against_a_rate():
    hour = timedelta(hours=1)
    counted, _ = (
        Slot.objects.create(run=old_run(), size=1, priority=0, held=True, expires_at=timezone.now() + left)
        for left in (hour, -hour)
    )
    assert (pruned(), Slot.objects.get()) == (1, counted)


@pytest.mark.django_db(transaction=True)  # the audit trail's trigger fires at the commit
def test_rows_that_the_database_refuses_to_edit_go_with_their_run(flows, api):
    bot, ann = api("bot"), api("ann", groups=["finance"])
    call = {"tool": "refund", "risk": "high", "arguments": {}, "approvers": "group:finance"}
    first = bot.post("/proposals", call).json()
    answer(ann, first["task_id"], "rejected", comment="No.")
    flows.advance("20d")
    second = bot.post("/proposals", call | {"replaces": first["id"]}).json()
    answer(ann, second["task_id"])
    bot.post(f"/proposals/{second['id']}/redeem", {"plan_hash": second["plan_hash"]})
    bot.post(f"/proposals/{second['id']}/report", {"outcome": "succeeded"})
    flows.advance("11d")
    assert (pruned(), Execution.objects.count(), breaches()) == (1, 1, [])
    assert bot.get(f"/proposals/{second['id']}").json()["status"] == "succeeded"
    flows.advance("20d")
    assert pruned() == 1
    assert not any(model.objects.exists() for model in (Proposal, Round, Execution, TaskEvent))
