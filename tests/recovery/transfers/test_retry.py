"""Retrying a run whose failure withdrew a transfer."""

import bide
from recovery.deadlines import queues
from recovery.runs.lifecycle import retry_run
from recovery.transfers.models import Transfer
from tests.support.flows import beside_a_failure


def retried(flows, then=lambda: None):
    run, mend = beside_a_failure(flows, lambda: bide.send_file.aio("user:ann", "q3.txt", b"figures"))
    mend()
    then()
    retry_run(run.id)
    queues.resume()
    flows.settle()
    return run


def test_a_file_that_was_never_offered_is_sent(world, flows, teams):
    queues.pause(["io"])
    run = retried(flows)
    world.click()
    flows.settle()
    assert ("'delivered'" in run.result, teams.counts(), run.row.actions.count()) == (True, (1, 1, 1), 0)


def test_a_file_that_was_offered_is_offered_again_only_on_purpose(world, flows, teams):
    run = retried(flows)
    assert (run.status, teams.counts()) == ("blocked", (1, 0, 0))
    assert "Its consent card was sent." in run.row.actions.get().evidence.get().data
    flows.resolve(run, "repeat")
    assert (run.status, teams.counts()) == ("waiting", (2, 0, 0))


def test_a_file_that_arrived_all_the_same_is_not_sent_again(world, flows, teams):
    run = retried(flows, lambda: Transfer.objects.update(phase="delivered"))
    assert ("'delivered'" in run.result, teams.counts()) == (True, (1, 0, 0))
