"""A recorded step that a deploy has renamed or replaced, so that another runs in its place."""

from recovery.base.text import listed
from recovery.models import ENDED
from recovery.runs.call_index import CallIndex
from recovery.runs.history import Record, position
from recovery.runs.rivals import are_siblings

_MOST_NAMED = 3


def replaced_before(calls: CallIndex, wait: Record) -> str:
    """Name the steps that the pass has run in place of others on its way to a recorded wait. Empty if none.

    A step counts as new if it was recorded after the wait opened, so every later pass finds the same.
    """
    steps = [one for one in calls.records.values() if _has_run(one)]
    old = [one for one in steps if one in calls.unmatched and position(one) < position(wait)]
    new = [one for one in steps if one not in calls.unmatched and _is_after(one, wait)]
    # A branch beside the wait's goes at its own pace, so one half alone says nothing there.
    with_both = {one.branch for one in old} & {one.branch for one in new}
    old, new = (
        [one for one in found if one.branch in with_both or not are_siblings(one.branch, wait.branch)]
        for found in (old, new)
    )
    if not (old and new):
        return ""
    old.sort(key=position)
    return f"The flow ran the new {_named(new)}, and passed over the recorded {_named(old)}. {_hint(old[0])}"


def perhaps_renamed(calls: CallIndex, new: Record) -> str:
    """Name the recorded step that was due where a pass has stopped at a new one. Empty if none was."""
    ahead = [
        one
        for one in calls.unmatched
        if (_has_run(one) or one in calls.must_match) and not are_siblings(one.branch, new.branch)
    ]
    due = min(ahead, key=position, default=None)
    if due is None or not due.kind == new.kind == "step":
        return ""
    return f"So far it has passed over the recorded step {due}. {_hint(due)}"


def _has_run(call: Record) -> bool:
    return call.kind == "step" and call.state in ENDED and not call.lost


def _is_after(step: Record, wait: Record) -> bool:
    # A pass does not know the numbers of its own calls. Those of release 0.1 have none, and no `races`.
    return (step.number is None and step.races is not None) or position(step) > position(wait)


def _named(steps: list[Record]) -> str:
    return f"{'steps' if steps[1:] else 'step'} {listed(steps, _MOST_NAMED)}"


def _hint(old: Record) -> str:
    return f'If {old.name} was renamed, pin its old name with name="{old.name}".'
