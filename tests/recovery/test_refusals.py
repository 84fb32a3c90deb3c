"""What Bide refuses while it opens a wait is part of the run's history."""

import pytest
from django.db import transaction

import bide
from recovery.models import Run
from recovery.runs.calls import record_once, wait_for
from recovery.runs.lifecycle import retry_run
from recovery.runs.waits import SIGNAL
from tests.support.flows import as_flow


@pytest.fixture(params=["wait", "once"])
def door(request):
    """A call that is refused while `door.locked`."""

    def opened(*_):
        if door.locked:
            raise bide.Invalid("door", "it is locked")
        return "1"

    def door():
        if request.param == "once":
            return int(record_once("step", "door", None, opened))
        return wait_for(SIGNAL, "door", None, summary="a door", opened=opened, acts=True)

    door.locked = True
    return door


def test_a_caught_refusal_is_met_again_on_replay(flows, door):
    def body():
        try:
            return door()
        except bide.Invalid as refusal:
            return [refusal.field, str(refusal), bide.receive("go")]

    run = flows.start(as_flow(body))
    door.locked = False
    flows.signal("go", "went round")
    assert run.result == ["door", "door: it is locked", "went round"]


def test_a_retry_asks_anew(flows, door):
    run = flows.start(as_flow(door))
    assert (run.status, run.reason) == ("failed", "Invalid: door: it is locked")
    door.locked = False
    retry_run(run.id)
    flows.settle()
    assert run.result == 1


def test_a_handle_says_so_if_its_start_was_rolled_back(flows):
    with transaction.atomic():
        handle = bide.start(bide.flow(name="never_started")(lambda: None))
        transaction.set_rollback(True)
    for read in (lambda: handle.status, lambda: handle.result(0)):
        with pytest.raises(bide.NotFound, match="rolled back") as refused:
            read()
        assert isinstance(refused.value, Run.DoesNotExist)
