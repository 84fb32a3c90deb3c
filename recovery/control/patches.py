"""`patched`: changing a flow's code while runs that passed that point are parked."""

from recovery.models import CallState
from recovery.runs.branch import current_branch
from recovery.runs.rivals import are_siblings
from recovery.runs.twins import instant


@instant
def patched(name: str) -> bool:
    """False in a run that had passed this point before the marker was deployed, and True in any other."""
    branch = current_branch("bide.patched()")
    marker = f"patch {name}"
    branch.counts[marker] = 0  # one answer for the run, however often it asks
    record = branch.match_call("patch", marker, "")
    if record.state is None:
        passed = any(not are_siblings(branch.path, other.branch) for other in branch.replay.calls.unmatched)
        record.state, record.result = CallState.SUCCEEDED, "false" if passed else "true"
        branch.replay.save_marker(record)
    return record.result == "true"
