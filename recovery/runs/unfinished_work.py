"""What a stopped run and its descendants are still doing, which its compensation must not overtake."""

from uuid import UUID

from recovery.models import FINISHED, Call, Run, Straggler
from recovery.runs.waits import WAIT_KINDS

UNDO_KIND = "run.compensate"  # the deadline that stands for a compensation until it begins


def unfinished_work(run_id: UUID) -> str:
    """A phrase that names some work still under way in the run or a descendant. Empty if there is none."""
    generation = [run_id]
    while generation:
        if straggler := Straggler.objects.filter(run_id__in=generation).first():
            return _within(str(straggler), straggler.run_id, run_id)
        calls = Call.objects.filter(run_id__in=generation).defer("result")
        picks = [kind.under_way(calls) for kind in WAIT_KINDS.values() if kind.under_way]
        for under_way in (calls.filter(attempt_id__isnull=False), *picks):
            if call := under_way.first():
                return _within(f"the {call.kind} {call}", call.run_id, run_id)
        children = Run.objects.filter(parent_call_id__in=calls.filter(kind="child").values("id"))
        if child := children.exclude(status__in=FINISHED).only("flow", "key").first():
            return f"the child run {child}"
        generation = list(children.values_list("id", flat=True))
    return ""


def _within(what: str, owner: UUID, run_id: UUID) -> str:
    return what if owner == run_id else f"{what}, in the child run {owner}"
