import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

import pytest
from django.db import connection
from django.utils import timezone

from humantasks.models import Task
from humantasks.tasks import assignment
from humantasks.tasks.completion import complete
from humantasks.tasks.standalone import TaskIn, create_task
from recovery.auth.access import caller_in
from recovery.base.redis_client import redis_state
from recovery.base.transactions import transition
from recovery.errors import Conflict, Gone
from recovery.models import Receipt
from recovery.runs.lifecycle import cancel_run
from recovery.runs.waits import expire_wait
from tests.support.api import person
from tests.support.races import at_once


@pytest.fixture
def people(transactional_db, monkeypatch):
    monkeypatch.setattr(redis_state, "muted", True)
    return [person(name, groups=["finance"]) for name in ("ann", "bob", "cy")]


def new_task(user, **options):
    return create_task(caller_in("default", user), TaskIn(title="Pay?", to="group:finance", **options))[0]


@pytest.mark.slow
def test_of_answer_timeout_and_cancel_exactly_one_wins(people, monkeypatch):
    """The timer's clock is past the timeout and the others' are not, so all three could win."""
    ann, winners, chance = people[0], Counter(), random.Random(4)
    ahead, real = threading.local(), timezone.now
    monkeypatch.setattr(timezone, "now", lambda: real() + getattr(ahead, "by", timedelta(0)))

    def time_out(task):
        ahead.by = timedelta(hours=2)
        try:
            return transition(expire_wait)(task.wait_id)
        finally:
            del ahead.by

    line = threading.Barrier(3)

    def contend(move, task, delay):
        line.wait()
        time.sleep(delay)
        try:
            return move(task)
        except (Conflict, Gone) as error:
            return error

    moves = [lambda task: complete(task, ann, "approved"), time_out, lambda task: cancel_run(task.run_id)]
    with ThreadPoolExecutor(3) as pool:
        for number in range(203):
            task = new_task(ann, timeout="1h")
            delays = [chance.uniform(0, 0.006) for _ in moves]
            if number < 3:  # whatever the machine's speed, each is seen to win
                moves[number](task)
            answered, expired, _ = pool.map(contend, moves, [task] * 3, delays)
            task.refresh_from_db()
            winners[task.status] += 1
            assert (answered == task) == (task.status == "completed")
            assert expired == (task.status == "expired" and number != 1)
            if task.status != "completed":
                assert (answered.status, answered.extra["winner"]["status"]) == (410, task.status)
            state, action = {
                "completed": ("succeeded", "approved"),
                "expired": ("expired", "expired"),
                "cancelled": ("withdrawn", "cancelled"),
            }[task.status]
            assert task.wait.state == state
            assert list(task.events.values_list("action", flat=True)) == ["opened", action]
        list(pool.map(lambda _: (line.wait(), connection.close()), moves))
    assert Receipt.objects.count() == winners["completed"]
    assert set(winners) == {"completed", "expired", "cancelled"}


def test_a_quorum_that_answers_at_once_resumes_once(people):
    for _ in range(10):
        task = new_task(people[0], quorum=2)
        results = at_once(*(partial(complete, task, user, "approved") for user in people))
        assert Counter(getattr(result, "status", result) for result in results) == {
            "open": 1,
            "completed": 1,
            409: 1,
        }
        assert (Task.objects.get(id=task.id).run.revision, task.wait.votes.count()) == (1, 2)


def test_one_of_several_claims_wins(people):
    for _ in range(10):
        task = new_task(people[0])
        results = at_once(*(partial(assignment.claim, task, user) for user in people))
        assert sorted(type(result).__name__ for result in results) == ["Claimed", "Claimed", "Task"]
