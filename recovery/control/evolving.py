"""For flows that outlive their code or their history: `patched` and `start_over`."""

from collections.abc import Mapping
from typing import Any, NoReturn

from recovery import hints
from recovery.errors import Misuse
from recovery.models import Run
from recovery.models.runs import CallState, Closure, Origin, Status
from recovery.runs import hot
from recovery.runs.context import current_branch, derived_seed
from recovery.runs.definitions import FLOWS
from recovery.runs.halts import StartOver
from recovery.runs.hot import Lease, NewRun
from recovery.runs.waits import withdraw_waits
from recovery.transactions import transition


def patched(name: str) -> bool:
    """False in a run that had passed this point before the marker was deployed, and True in any other."""
    branch = current_branch("bide.patched()")
    marker = f"patch {name}"
    branch.counts[marker] = 0  # one answer for the run, however often it asks
    record = branch.visit("patch", marker, "")
    if record.state is None:
        passed = any(not _side_by_side(branch.path, other.branch) for other in branch.replay.ahead)
        record.state, record.result = CallState.SUCCEEDED, "false" if passed else "true"
        branch.replay.note(record)
    return record.result == "true"


def _side_by_side(path: str, other: str) -> bool:
    """Whether two branches part at one gather or race, so that neither comes after the other."""
    for ours, theirs in zip(path.split("/"), other.split("/"), strict=False):
        if ours != theirs:
            return ours.rpartition(".")[0] == theirs.rpartition(".")[0]
    return False


def start_over(input: Mapping[str, Any] | None = None) -> NoReturn:
    """Finish this run, and go on as a new one with an empty history. It takes over the key and the parent."""
    branch = current_branch("bide.start_over()")
    if branch.path:
        raise Misuse("bide.start_over() cannot be called in a branch. Call it after the gather or race.")
    branch.count("start_over")  # halts here if the flow has swallowed an earlier halt
    branch.replay.before_ending("started over")
    branch.replay.abort(StartOver(FLOWS[branch.replay.lease.flow].encode_input(input)))


@transition
def continue_as_new(lease: Lease, input: str) -> None:
    if hot.release_run(lease.run_id, lease.claim.attempt_id, Status.SUCCEEDED, Closure.COMPLETED) != "saved":
        return
    run = Run.objects.get(id=lease.run_id)
    Run.objects.filter(id=run.id).update(key=None, parent_call_id=None)
    withdraw_waits(run.calls.all())
    first = run.source_id if run.origin == Origin.CONTINUATION else run.id
    hot.start_run(
        NewRun.like(
            run,
            input=input,
            key=run.key,
            parent_call_id=run.parent_call_id,
            source_id=first,
            origin=Origin.CONTINUATION,
            key_seed=derived_seed(run.id, run.key_seed, Origin.CONTINUATION),
        )
    )
    hints.announce(run.id)
