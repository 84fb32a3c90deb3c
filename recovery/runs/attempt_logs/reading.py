"""A run's tracebacks and its attempts' output, for a reader who may see them."""

from django.db.models import Exists, F, OuterRef, QuerySet
from django.db.models.functions import Length

from recovery.auth import visibility
from recovery.models import ATTEMPTED, LATEST_FIRST, AttemptEnd, AttemptLog, Call, Origin, Run, Status
from recovery.runs.causes import Reader
from recovery.runs.failures import Failure
from recovery.runs.tracebacks import upgraded

_MOST_GENERATIONS = 5


def may_read(reader: Reader, run: Run) -> bool:
    """Messages and output may quote the run's values."""
    return reader.user is None or visibility.may_read_values(reader.user, run)


def with_log_hint(runs: QuerySet[Run]) -> QuerySet[Run]:
    """Have the runs' own query say whether there is anything to read, so that polling costs no others."""
    run = OuterRef("pk")
    return runs.annotate(
        has_logs=Exists(AttemptLog.objects.filter(run=run))
        | Exists(Call.objects.filter(run=run).exclude(error=""))
        | Exists(Run.objects.filter(source_id=run, origin=Origin.COMPENSATION))
    )


def may_have_logs(run: Run) -> bool:
    return run.status == Status.FAILED or bool(getattr(run, "has_logs", True))


def traceback_of(run: Run, reader: Reader) -> str:
    """Why a run failed, after the children that failed it, and before its compensation if that failed too.

    These are joined only here, since each has its own readers and is erased by itself.
    """
    if run.status not in (Status.FAILED, Status.CANCELLED) or not may_read(reader, run):
        return ""
    failed = Run.objects.filter(status=Status.FAILED).defer("input", "result")
    text = _with_children(run, reader, _MOST_GENERATIONS)
    for undoing in failed.filter(source_id=run.id, origin=Origin.COMPENSATION):
        if its := traceback_of(undoing, reader):
            text += f"\n\nThe run's compensation, {undoing.id}, then failed:\n\n{its}"
    return text.lstrip()


def _with_children(run: Run, reader: Reader, generations: int) -> str:
    if not run.traceback:
        return ""
    text = upgraded(run.traceback, run.stop_reason)
    if run.failed_call_id and generations:
        children = Run.objects.filter(parent_call_id=run.failed_call_id, status=Status.FAILED)
        for child in children.defer("input", "result"):
            if may_read(reader, child) and (its := _with_children(child, reader, generations - 1)):
                return f"{its}\n\nThat failed the child run {child}, and then its parent:\n\n{text}"
    return text


def call_traceback(call: Call) -> str:
    """Of the error that a call holds, which is that of its latest attempt."""
    return Failure.read(call.error).shown_traceback if call.error else ""


def latest_attempts(run: Run, most: int, room: int) -> tuple[list[AttemptLog], int]:
    """The latest attempts that fit in `room` characters, oldest first, and how many others there are."""
    sized = run.attempt_logs.annotate(size=Length(F("output")) + Length(F("traceback"))).order_by("-id")
    ids = []
    for id, size in (sizes := list(sized.values_list("id", "size")[: most + 1]))[:most]:
        if (room := room - size) < 0:
            break
        ids.append(id)
    found = list(run.attempt_logs.filter(id__in=ids).order_by("id"))
    if len(ids) < len(sizes):
        return found, run.attempt_logs.count() - len(ids)
    return [*_from_history(run, found, most - len(found), room), *found], 0


def _from_history(run: Run, logs: list[AttemptLog], most: int, room: int) -> list[AttemptLog]:
    """Stand-ins for the errors that have no log: an earlier release's, and those that a fork has copied."""
    known = {str(one) for one in logs if one.traceback}
    calls = run.calls.filter(kind__in=ATTEMPTED).exclude(error="").order_by(*LATEST_FIRST)
    made = []
    for call in calls.defer("result", "error")[:most]:
        if str(call) in known:
            continue
        if (room := room - len(text := call_traceback(call))) < 0:
            break
        same = {name: getattr(call, name) for name in ("id", "run_id", "branch", "name", "count", "kind")}
        at, outcome = call.settled_at or call.created_at, AttemptEnd.RAISED
        made.append(
            AttemptLog(
                **same, attempt=call.attempts or 1, outcome=outcome, output_cut=0, traceback=text, at=at
            )
        )
    return made[::-1]
