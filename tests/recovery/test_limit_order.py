"""Runs that share a limit of one begin in the order in which they were started."""

import random
from datetime import timedelta
from itertools import islice
from unittest.mock import patch

import pytest
from django.db.models import F

import bide
from recovery.control.concurrency import control_flow, limit_workspace
from recovery.models import Deadline, Run, Slot
from recovery.runs import slots
from recovery.runs.executor import activate
from recovery.worker.run_loop import claim_next_run
from tests.recovery.test_limit_queue import claim_all
from tests.support.committing import committing_flows
from tests.support.races import open_transaction

flows = committing_flows

EACH, THREE = bide.Limit(concurrency=1, per="account"), bide.Limit(concurrency=3)


def booking(*limits):
    booked = []

    @bide.flow(limit=list(limits))
    def book(account: int, number: int) -> None:
        booked.append((account, number))

    return book, booked


def rewrite_the_wake_of(run):
    """As the watcher does when it sends a message again. The row then lies behind its neighbours."""
    assert Deadline.objects.filter(key=str(run.id)).update(look_at=F("look_at") + timedelta(seconds=1))


def test_a_bulk_start_keeps_its_order_wherever_its_rows_lie(flows):
    book, booked = booking(EACH)
    runs = bide.start_many(book, [{"account": 1, "number": n} for n in range(5)])
    rewrite_the_wake_of(runs[0])
    flows.settle()
    assert booked == [(1, n) for n in range(5)]


def test_a_resumed_flow_keeps_its_order_beside_a_new_run(flows):
    book, booked = booking(EACH)
    control_flow("default", "book", paused=True)
    runs = bide.start_many(book, [{"account": 1, "number": n} for n in range(5)])
    flows.settle()
    control_flow("default", "book", paused=False)
    bide.start(book, {"account": 1, "number": 5})
    assert claim_all() == []  # the queue has yet to be woken
    flows.settle()
    assert booked == [(1, n) for n in range(len(runs) + 1)]
    assert not Slot.objects.exists()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("limits", [[EACH, THREE], [THREE, EACH], [EACH]], ids=["first", "last", "workspace"])
def test_a_second_limit_lets_no_run_overtake_another_of_its_account(flows, limits, seed):
    chance, (book, booked), leases, started = random.Random(seed), booking(*limits), [], []
    if limits == [EACH]:
        limit_workspace("default", 3)
    for _ in range(20):
        for _ in range(chance.randrange(1, 6)):
            started.append((chance.randrange(5), len(started)))
            bide.start(book, dict(zip(("account", "number"), started[-1], strict=True)))
        while leases and chance.random() < 0.8:
            activate(leases.pop(chance.randrange(len(leases))))
        leases += claim_all()
    for lease in leases:
        activate(lease)
    flows.settle()
    assert sorted(booked, key=lambda one: one[0]) == sorted(started)


@pytest.mark.parametrize("wider", ["first", "last", "flow", "workspace"])
def test_a_busy_accounts_queue_is_not_moved_to_and_fro_under_a_wider_limit(flows, wider):
    chance = random.Random(1)
    book, booked = booking(*{"first": [THREE, EACH], "last": [EACH, THREE]}.get(wider, [EACH]))
    control_flow("default", "book", concurrency=3 if wider == "flow" else None)
    limit_workspace("default", 3 if wider == "workspace" else None)
    accounts = [0] * 30 + list(range(1, 31))
    bide.start_many(book, [{"account": account, "number": 0} for account in accounts])
    with patch.object(slots, "admit_run", wraps=slots.admit_run) as admit_run:
        leases = claim_all()
        while leases:
            activate(leases.pop(chance.randrange(len(leases))))
            leases += claim_all()
    assert len(booked) == len(accounts)
    assert admit_run.call_count <= 3 * len(accounts)


def test_a_freed_accounts_next_run_is_due_before_the_wider_limits(flows):
    book, _ = booking(THREE, EACH)
    runs = bide.start_many(book, [{"account": account, "number": 0} for account in (0, 0, 1, 2, 3)])
    activate(claim_all()[0])
    due = dict(Deadline.objects.filter(kind="run.wake").values_list("key", "due_at"))
    assert due[str(runs[1].id)] < due[str(runs[4].id)]


def test_a_flows_limit_of_one_keeps_the_order_across_accounts(flows):
    book, booked = booking(EACH, bide.Limit(concurrency=1))
    started = list(enumerate([0, 0, 0, 1, 2, 0, 1]))
    bide.start_many(book, [{"account": account, "number": n} for n, account in started])
    while leases := claim_all():
        activate(*leases)
    assert booked == [(account, n) for n, account in started]


def test_a_run_rests_behind_an_earlier_one_that_is_locked(flows):
    book, booked = booking(EACH, THREE)
    *_, first = bide.start_many(book, [{"account": account, "number": 0} for account in range(4)])
    leases = claim_all()
    bide.start(book, {"account": 3, "number": 1})
    with open_transaction(lambda: Run.objects.select_for_update(no_key=True).get(id=first.id)):
        for lease in leases:
            activate(lease)
            assert [due.lease for due in islice(iter(claim_next_run, None), 5)] in ([], [None])
    flows.settle()
    assert booked[3:] == [(3, 0), (3, 1)]


def test_a_run_with_a_limit_of_its_own_goes_on_when_its_workspace_is_opened_again(flows):
    book, booked = booking(EACH)
    limit_workspace("default", 0)
    bide.start(book, {"account": 1, "number": 0})
    flows.settle()
    assert booked == []
    limit_workspace("default", None)
    flows.settle()
    assert booked == [(1, 0)]
