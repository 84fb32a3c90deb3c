"""Retrying a run whose failure withdrew a launch."""

import bide
from recovery.deadlines import queues
from recovery.runners.models import Launch
from recovery.runs.lifecycle import retry_run
from tests.recovery.runners.support import HOLD, STARTED, starts
from tests.support.flows import beside_a_failure


def launching(ledger):
    env = {"LEDGER": ledger.folder}
    return lambda: bide.launch.aio(["sh", "-c", f"{STARTED}; {HOLD}"], env=env)


def test_a_launch_that_never_started_is_started(flows, folder, ledger):
    queues.pause(["io"])
    run, mend = beside_a_failure(flows, launching(ledger))
    mend()
    retry_run(run.id)
    queues.resume()
    flows.settle()
    assert (run.status, run.row.actions.count()) == ("waiting", 0)
    ledger.wait_for("start 1")
    assert list(Launch.objects.order_by("id").values_list("attempt", flat=True)) == [0, 1]


def test_a_launch_that_started_is_repeated_on_purpose_once_it_has_been_stopped(flows, folder, ledger):
    def started():
        ledger.wait_for("start 1")
        queues.pause(["io"])

    run, mend = beside_a_failure(flows, launching(ledger), before=started)
    mend()
    retry_run(run.id)
    flows.settle()
    assert (run.status, run.row.actions.get().resolutions) == ("blocked", ["look_again", "fail"])
    queues.resume()
    flows.settle()
    flows.resolve(run, "look_again")
    assert ("Starts: 1." in run.reason, starts()) == (True, ["start 1"])
    flows.resolve(run, "repeat")
    ledger.wait_for("start 1", 2)
