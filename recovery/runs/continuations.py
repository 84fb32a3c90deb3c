"""`start_over`: a run finishes, and goes on as a new one with an empty history."""

from collections.abc import Mapping
from typing import Any, NoReturn

from recovery.base.transactions import transition
from recovery.deadlines import pubsub
from recovery.errors import Misuse
from recovery.models import Closure, Origin, Run, Status
from recovery.runs import queries
from recovery.runs.branch import current_branch
from recovery.runs.context import derived_seed
from recovery.runs.definitions import FLOWS
from recovery.runs.event_loop import end_tasks
from recovery.runs.halts import StartOver
from recovery.runs.history import Lease
from recovery.runs.output_store import carry_state_over
from recovery.runs.queries import NewRun
from recovery.runs.twins import instant
from recovery.runs.waits import withdraw_waits


@instant
def start_over(input: Mapping[str, Any] | None = None) -> NoReturn:
    """Finish this run, and go on as a new one with an empty history. It takes over the key and the parent."""
    branch = current_branch("bide.start_over()")
    if branch.path:
        raise Misuse("bide.start_over() cannot be called in a branch. Call it after the gather or race.")
    branch.count("start_over")  # halts here if the flow has swallowed an earlier halt
    replay = branch.replay
    halt = StartOver(FLOWS[replay.lease.flow].encode_input(input))
    end_tasks(replay, "started over")
    replay.before_ending("started over")
    replay.abort(halt)


@transition
def continue_as_new(lease: Lease, input: str) -> None:
    if queries.release_run(lease.run_id, lease.id, Status.SUCCEEDED, Closure.COMPLETED) != "saved":
        return
    run = Run.objects.get(id=lease.run_id)
    Run.objects.filter(id=run.id).update(key=None, parent_call_id=None)
    withdraw_waits(run.calls.all())
    successor = queries.start_run(
        NewRun.like(
            run,
            input=input,
            key=run.key,
            parent_call_id=run.parent_call_id,
            source_id=run.first_id,
            origin=Origin.CONTINUATION,
            key_seed=derived_seed(run.id, run.key_seed, Origin.CONTINUATION),
        )
    )
    assert successor
    carry_state_over(run.id, successor.id)
    pubsub.publish(run.id)
