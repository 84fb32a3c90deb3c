"""Real workers, a real web process and real signals."""

import json
from urllib.parse import urlsplit

import pytest
from django.utils import timezone
from playwright.sync_api import expect

import bide
from bide._local.processes import free_port
from bide.testing import Harness
from recovery.models import Evidence, RecoveryAction, Run
from recovery.runners import leases
from recovery.runners.models import Launch
from tests.recovery.runners.support import FAMILY, HOLD, STARTED, Job, family, is_alive, starts, verdicts
from tests.recovery.runners.worker_flows import runners_shell
from tests.support.api import person
from tests.support.browser import sign_in
from tests.support.ledger import eventually
from tests.support.races import fire_at_once

pytestmark = pytest.mark.slow

FLOWS = "tests.recovery.runners.worker_flows"
STAGES = ["root", "snapshot", "pack", "verify", "stage"]


@pytest.fixture
def worker(cluster, folder, settings):
    def start(**environment):
        given = {"BIDE_URL": settings.BIDE_URL, "BIDE_SANDBOXES": json.dumps(settings.BIDE_SANDBOXES)}
        return cluster.worker(FLOWS, **given | environment)

    yield start
    cluster.kill_all()  # before the sandbox is swept


def test_a_sigterm_during_each_stage_of_preparation_gives_bootstrap_incomplete(
    worker, folder, ledger, tmp_path
):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/file").write_text("staged")
    old = worker(HOLD_STAGES=1)
    script = 'echo "start $LABEL $(cat file)" >> "$LEDGER/entries"'
    for stage in STAGES:
        bide.start(runners_shell, {"script": script, "label": stage, "source": str(tmp_path / "source")})
        ledger.wait_for(f"inside {stage}")
    old.stop()

    launches = list(Launch.objects.order_by("id"))
    assert [launch.preparation["stage"] for launch in launches] == STAGES and starts() == []
    for launch in launches:
        assert launch.lease_expires_at <= timezone.now()
        assert (launch.controller, launch.lease_owner, launch.attempt_id) == ("", None, None)

    with Harness() as flows:
        flows.advance("2s")
        # On a slow machine the first have ended and been cleared away by now.
        eventually(lambda: all((root / "exit.json").exists() for root in folder.iterdir()))
        flows.advance("16s")
    assert Run.objects.filter(status="succeeded").count() == len(STAGES)
    assert sorted(starts()) == sorted(f"start {stage} staged" for stage in STAGES)
    assert {verdicts(launch)[0] for launch in launches} == {"bootstrap_incomplete"}
    assert set(Launch.objects.values_list("attempt", "bootstrap_recoveries")) == {(1, 1)}
    assert not RecoveryAction.objects.exists()


def test_a_runner_outlives_its_workers_and_catches_up_after_an_outage(
    cluster, worker, ledger, page, settings
):
    url = f"http://127.0.0.1:{free_port()}"
    first = worker(BIDE_URL=url, BIDE_LEASE="3s")
    script = f"""
    {STARTED}; echo early; "$BIDE_RUNNER" tool deploy; "$BIDE_RUNNER" checkpoint one
    echo saved >> "$LEDGER/entries"; while [ ! -e "$LEDGER/more.open" ]; do sleep 0.2; done
    echo '<b>late'; {HOLD}; exit 4
    """
    run = bide.start(runners_shell, {"script": script})
    doomed = bide.start(runners_shell, {"script": f"{FAMILY} sleep 600"})
    ledger.wait_for("saved")
    pids = family()
    eventually(lambda: Launch.objects.filter(identity__isnull=False, attempt_id=None).count() == 2)
    launch, controller = Launch.objects.filter(run_id=run.id), first.pid
    first.kill()
    assert launch.get().session is None

    port = str(urlsplit(url).port)
    cluster.spawn("web", "uvicorn", "config.asgi:application", "--port", port, BIDE_URL=url, BIDE_LEASE="3s")
    eventually(lambda: launch.filter(session__isnull=False, tool_events=1, checkpoint="one").exists())

    bide.cancel(doomed)  # with no worker, its runner hears of it in the answer to a report
    eventually(lambda: not any(map(is_alive, pids)))

    second = worker(BIDE_URL=url, BIDE_LEASE="1h")
    Launch.objects.filter(run_id=run.id).update(lease_expires_at=timezone.now())
    cluster.sql("UPDATE bide_deadline SET due_at = now(), look_at = now()")
    eventually(lambda: not launch.get().controller.endswith(f":{controller}"))
    second.stop()
    assert launch.get().lease_expires_at <= timezone.now() and is_alive(launch.get().identity["pid"])

    settings.PASSWORD_HASHERS = settings.PASSWORD_HASHERS[-1:]  # one that the web process knows
    person("root", role="admin")
    page.set_default_timeout(120_000)
    page.goto(f"{url}/admin/recovery/launch/{launch.get().id}/change/")
    sign_in(page, "root")
    expect(page.get_by_role("log")).to_have_text("early", timeout=60_000)
    ledger.release("more")
    expect(page.get_by_role("log")).to_have_text("early <b>late", timeout=60_000)
    ledger.release("end")
    expect(page.get_by_text("It exited with 4.")).to_be_visible(timeout=60_000)

    with Harness() as flows:
        flows.settle()
    assert run.result() == ["4", "1", "early\n<b>late\n"] and starts() == ["start 1"]


def test_two_workers_that_recover_at_once_give_one_controller(transactional_db, folder, ledger):
    with Harness() as flows:
        one = Job(flows, folder, f"{STARTED}; {HOLD}")
        for _ in range(3):
            leases.suspend_all()
            flows.jump("1s")
            fire_at_once("launch.visit", copies=4)
        assert (one.launch.generation, one.launch.fence, Evidence.objects.count()) == (4, 4, 3)
        assert one.finish().attempts == 1 and starts() == ["start 1"]
