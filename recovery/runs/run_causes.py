"""Collecting a run's causes: its own, and those of its waits, its descendants and its slot's holders."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from uuid import UUID

from django.db import connection
from django.db.models import F, Q, Window
from django.db.models.functions import RowNumber
from django.utils import timezone

from recovery.models import ATTEMPTED, FINISHED, Call, CallState, Pause, Run, Status
from recovery.runs.causes import (
    MOST_CAUSES,
    Cause,
    Link,
    Reader,
    first_causes,
    needs_review,
    open_actions,
    quoted,
    stalled,
)
from recovery.runs.definitions import FLOWS
from recovery.runs.queued_causes import locked_out, queued_causes
from recovery.runs.waits import WAIT_DUE, WAIT_KINDS, WaitKind

MOST_WAITS = 1000  # of each kind
_MOST_DESCENDANTS = 5000
_MOST_QUEUED = 3
_MOST_HOLDERS = 3
_CHILD = "child"

_DESCENDANTS = """
WITH RECURSIVE below (id) AS (
    SELECT unnest(%s::uuid[])
    UNION ALL
    SELECT child.id FROM below
    JOIN bide_call wait ON wait.run_id = below.id AND wait.state = 'waiting' AND wait.kind = 'child'
    JOIN bide_run child ON child.parent_call_id = wait.id AND child.status <> ALL (%s)
)
SELECT id FROM below LIMIT %s
"""


def causes_of(run: Run, reader: Reader) -> list[Cause]:
    """The reader must be one who sees the run. The number of queries is bounded, however large its family."""
    if run.status in FINISHED:
        return []
    return first_causes(_with_holders(run, reader))


def _of_run(run: Run, reader: Reader) -> Iterator[Cause]:
    for cause in chain(_of_state(run, reader), _of_waits({run.id: run}, reader, own=run)):
        yield replace(cause, run_id=cause.run_id or run.id)


def _with_holders(run: Run, reader: Reader) -> Iterator[Cause]:
    """A holder may itself be behind another, so `runs` grows as it is read."""
    runs = [run]
    for one in runs:
        for cause in _of_run(one, reader) if one is run else _of_holder(one, reader):
            if cause.holder and cause.holder not in runs and len(runs) <= _MOST_HOLDERS:
                runs.append(cause.holder)
            yield cause


def _of_holder(holder: Run, reader: Reader) -> Iterator[Cause]:
    found = False
    for cause in _of_run(holder, reader):
        found, link = True, cause.link or Link(str(holder), holder)
        yield replace(cause, sentence=f"In the slot's holder {holder}: {cause.sentence}", link=link)
    if not found:
        yield from _longest_wait({holder.id: holder}, "holder_waiting", "The slot's holder")


def apply_summaries(calls: Iterable[Call]) -> None:
    """Set `summary`, in memory only, to what each open wait is waiting for now."""
    for kind, waits in by_kind(call for call in calls if call.state == CallState.WAITING):
        summaries = kind.summaries(waits)
        for wait in waits:
            wait.summary = summaries.get(wait.id, wait.summary)


def by_kind(waits: Iterable[Call]) -> list[tuple[WaitKind, list[Call]]]:
    groups: dict[str, list[Call]] = {}
    for wait in waits:
        groups.setdefault(wait.kind, []).append(wait)
    return [(WAIT_KINDS[name], group) for name, group in groups.items() if name in WAIT_KINDS]


def _of_state(run: Run, reader: Reader) -> Iterator[Cause]:
    if run.status == Status.BLOCKED:
        for action in open_actions().filter(run=run)[:MOST_CAUSES]:
            # The run's own sentence is that of one of them.
            detail = "" if action.reason == run.stop_reason else f" {quoted(action.reason)}"
            yield needs_review(action, f"A recovery action is open: {action.title.lower()}.{detail}")
    elif run.status == Status.QUEUED:
        yield from queued_causes(run, reader)
    elif run.status == Status.WAITING and run.flow not in FLOWS:
        # No process knows what another has loaded.
        sentence = (
            f"The flow {run.flow} is not loaded in the process that reports this. "
            "If the workers lack it too, the run will block once its wait ends."
        )
        way_out = "Put the flow back under that name, with its module in `BIDE_FLOWS`, or cancel the run."
        yield Cause("flow_missing", sentence, way_out, Link(str(run), run))
    elif run.claim_expires_at and run.claim_expires_at < timezone.now():
        way_out = "Another takes over once one is running."
        yield Cause(
            "lease_lapsed", "Its worker has stopped renewing the lease.", way_out, Link("Queues", Pause)
        )


def _of_waits(runs: dict[UUID, Run], reader: Reader, own: Run | None = None) -> Iterator[Cause]:
    """Without `own`, these are all the descendants already, so their children need no search."""
    is_open = Q(state=CallState.WAITING) | Q(state=CallState.READY, kind__in=ATTEMPTED)
    calls = Call.objects.filter(is_open, run_id__in=runs).defer("result", "error")
    place = Window(RowNumber(), partition_by=F("kind"), order_by="id")
    calls = calls if own else calls.exclude(kind=_CHILD)
    waits = {wait.id: wait for wait in calls.alias(place=place).filter(place__lte=MOST_WAITS).order_by("id")}
    for wait in waits.values():
        wait.run = runs[wait.run_id]
    overdue = {
        str(id): wait.due_at for id, wait in waits.items() if wait.due_at and wait.due_at <= timezone.now()
    }
    if own and overdue:
        yield from locked_out(own, min(overdue.values()))
    late = stalled(WAIT_DUE.name, {id: UUID(id) for id in overdue}, reader)
    for cause in chain(late, *(kind.causes(group, reader) for kind, group in by_kind(waits.values()))):
        yield replace(cause, run_id=waits[cause.wait_id].run_id) if cause.wait_id in waits else cause


def descendant_causes(waits: Sequence[Call], reader: Reader) -> Iterator[Cause]:
    parents = list({wait.run_id for wait in waits})
    with connection.cursor() as cursor:
        cursor.execute(_DESCENDANTS, [parents, list(FINISHED), len(parents) + _MOST_DESCENDANTS])
        ids = {id for (id,) in cursor.fetchall()}.difference(parents)
    family = Run.objects.filter(id__in=ids).defer("input", "result", "traceback").order_by("id")
    runs = {run.id: run for run in reader.visible(family)}
    blocked = [id for id, run in runs.items() if run.status == Status.BLOCKED]
    for action in open_actions().filter(run__in=blocked)[:MOST_CAUSES]:
        sentence = f"Its descendant {runs[action.run_id]} is blocked. {quoted(action.reason)}"
        yield replace(needs_review(action, sentence), code="descendant_blocked")
    if len(runs) < len(ids) and family.exclude(id__in=runs).filter(status=Status.BLOCKED).exists():
        sentence = "A descendant that is hidden from you is blocked."
        yield Cause("descendant_blocked", sentence, "Ask an admin to review it.")
    queued = [run for run in runs.values() if run.status == Status.QUEUED][:_MOST_QUEUED]
    others = [run for run in runs.values() if run.status == Status.RUNNING]
    others += {run.flow: run for run in runs.values() if run.status == Status.WAITING}.values()
    states = (replace(one, run_id=run.id) for run in queued + others for one in _of_state(run, reader))
    found = False
    for cause in chain(states, _of_waits(runs, reader)):
        found, run = True, runs[cause.run_id]
        link = cause.link or Link(str(run), run)
        yield replace(cause, sentence=f"In its descendant {run}: {cause.sentence}", link=link)
    if not (found or blocked):
        yield from _longest_wait(runs, "descendant_waiting", "Its descendant")


def _longest_wait(runs: dict[UUID, Run], code: str, noun: str) -> Iterator[Cause]:
    """With nothing amiss in these runs, the cause is whatever they have waited for longest."""
    waits = Call.objects.filter(run_id__in=runs, state=CallState.WAITING).exclude(
        kind__in=[_CHILD, *ATTEMPTED]
    )
    for wait in waits.only("run_id", "kind", "state", "summary").order_by("id")[:1]:
        apply_summaries([wait])
        run = runs[wait.run_id]
        sentence = f"{noun} {run} is waiting for {wait.summary}."
        yield Cause(
            code,
            sentence,
            "It goes on once that has come.",
            Link(str(run), run),
            wait.id,
            run.id,
        )
