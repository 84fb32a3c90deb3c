"""With real workers, a real web process and a browser."""

from datetime import timedelta

import pytest
from django.contrib.auth.hashers import make_password
from django.db import connection

import bide
from bide.testing import Harness
from humantasks.models import Task
from humantasks.tasks import completion
from recovery.models import Call, Evidence, Run
from tests.humantasks.agents.scripted import FRAMEWORKS
from tests.support.browser import PASSWORD, sign_in
from tests.support.ledger import eventually

FLOWS = "tests.humantasks.agents.worker_flows"

# A worker imports three agent frameworks, which takes minutes on a crowded machine.
pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module", autouse=True)
def _no_dead_connection():
    """Django keeps one connection inside Playwright's loop and one outside, and a crash ends both."""
    yield
    connection.close()


def task_of(run):
    return eventually(Task.objects.filter(run_id=run.id, run__status="waiting", status="open").first, 400)


def start(flow, **input):
    from tests.humantasks.agents import worker_flows

    return bide.start(getattr(worker_flows, flow), input)


@pytest.mark.slow
def test_an_agent_of_each_framework_outlives_a_restart_and_is_approved_in_the_inbox(
    cluster, ledger, ann, page
):
    ann.user.password = make_password(PASSWORD, hasher="pbkdf2_sha256")  # the web process has no quick hasher
    ann.user.save()
    with Harness() as flows:  # parked by this process, and resumed by one that has never seen them
        runs = {name: start("agents_support", framework=name) for name in FRAMEWORKS}
        flows.settle()
    tasks = [task_of(run) for run in runs.values()]
    cluster.restart_postgres()
    cluster.restart_redis()
    cluster.worker(FLOWS, BIDE_LEASE="5m")
    web = cluster.web(FLOWS)

    page.set_default_timeout(120_000)
    page.goto(f"{web.url}/inbox/")
    sign_in(page, "ann")
    for task in tasks:
        page.goto(f"{web.url}/inbox/{task.id}/")
        assert "900" in page.inner_text(".proposal")
        with page.expect_navigation():
            page.get_by_role("button", name="Approve").click()
    for name, run in runs.items():
        assert run.result(400) == "Done: refunded 900"
        assert (ledger.count(f"model {name}"), ledger.count(f"refund {name}")) == (2, 1)


def test_a_long_call_keeps_its_claim_and_a_frozen_one_is_never_made_again(cluster, ledger, ann):
    lease = 4
    workers = [cluster.worker(FLOWS, BIDE_LEASE=f"{lease}s") for _ in range(2)]

    def begin(gate):
        run = start("agents_slow_call", gate=gate)
        task = task_of(run)  # not through Django's test client, which cannot run beside Playwright's loop
        completion.complete(task, ann.user, "approved", extra={"plan_hash": task.wait.round.plan_hash})
        ledger.wait_for(gate)
        return run, Call.objects.filter(run_id=run.id, kind="effect")

    run, effect = begin("live")
    eventually(
        effect.filter(heartbeat_at__gt=effect.get().created_at + timedelta(seconds=1.25 * lease)).exists
    )
    ledger.release("live")
    assert (run.result(60), ledger.count("live")) == ("done", 1)

    run, effect = begin("frozen")
    pid = int(Run.objects.get(id=run.id).worker.rpartition(":")[2])
    busy = next(worker for worker in workers if worker.pid == pid)
    cluster.freeze(busy)
    eventually(lambda: run.status == "blocked")
    ledger.release("frozen")
    cluster.thaw(busy)
    eventually(Evidence.objects.filter(kind="late_result").exists)
    assert (effect.get().state, ledger.count("frozen")) == ("unknown", 1)
