"""What a run's page shows below its reason."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.apps import apps
from django.db.models import Count, Exists, Max, Model, OuterRef, QuerySet
from django.db.models.functions import Left
from django.http import HttpRequest
from django.utils.html import format_html, format_html_join

from recovery.admin import run_files
from recovery.admin.base import run_link
from recovery.admin.call_names import call_name, map_sizes
from recovery.admin.counts import visible
from recovery.admin.pages import Facts, Section, Table, anchor, badge, code, link, list_url, page_url, value
from recovery.admin.run_attempts import AttemptsByCall, traceback_section
from recovery.admin.timeline import timeline
from recovery.auth import visibility
from recovery.base.durations import span
from recovery.models import ATTEMPTED, LATEST_FIRST, Call, CallState, EventKind, Receipt, Run, Segment, Status
from recovery.runs.causes import Reader
from recovery.runs.failures import Failure
from recovery.runs.labels import write_label
from recovery.runs.run_causes import apply_summaries
from recovery.runs.status import apply_time_limits
from recovery.runs.under_way import with_attempts_under_way
from recovery.runs.warning_store import warnings_of
from recovery.templatetags.bide_prose import prose
from recovery.values import shown_text

_MOST_ROWS = 200
_MOST_SUCCESSORS = 10
_PREVIEW = 300
_WORK = [*ATTEMPTED, "race", "map", "patch", "compensation"]


def history(request: HttpRequest, run: Run) -> list[Section]:
    calls = run.calls.defer("result").annotate(preview=Left("result", _PREVIEW + 1))
    steps, steps_note = _latest(calls.filter(kind__in=_WORK))
    waits, waits_note = _latest(calls.exclude(kind__in=_WORK))
    steps = with_attempts_under_way(run, steps)
    apply_time_limits(waits)
    apply_summaries(waits)
    branched = any(call.branch for call in steps + waits)
    sizes = (
        map_sizes(run.calls.filter(kind="map").only("run", "branch", "name", "count", "summary"))
        if branched
        else {}
    )
    names = {call.id: call_name(call, sizes) for call in steps + waits}
    segments, segments_note = _latest(run.segments.all(), ["-id"])
    pages = _wait_rows(request, waits)
    reader = Reader(request.user)
    attempts = AttemptsByCall(run, reader)
    below = [attempts.take(call) for call in steps]
    return [
        *traceback_section(run, reader),
        *_warnings(run),
        *_rejected_signals(run),
        *_progress(request, run),
        *_outputs(request, run),
        timeline(
            run, steps + waits, segments, {call_id: page_url(row) for call_id, row in pages.items()}, names
        ),
        _facts(request, run),
        *run_files.table(request, run),
        replace(_steps(steps, names), note=f"{steps_note} {attempts.note}".strip(), below=below),
        *attempts.others(),
        replace(_waits(waits, pages, names), note=waits_note),
        _receipts(request, run),
        _segments(run, segments, segments_note),
    ]


def _warnings(run: Run) -> list[Table]:
    rows = [
        [prose(found.message), found.file and code(f"{found.file}:{found.line}")]
        for found in warnings_of(run)
    ]
    return [Table("Warnings", ["What", "Where"], rows)] if rows else []


def _rejected_signals(run: Run) -> list[Table]:
    found, note = _latest(run.rejected_signals.defer("payload"))
    rows = [[link(one, one.correlation), one.sender, one.accepted_at, one.rejection] for one in found]
    return [Table("Rejected signals", ["Signal", "From", "Sent", "Why"], rows, note=note)] if rows else []


def _progress(request: HttpRequest, run: Run) -> list[Table]:
    """The last heartbeat of each call that has not succeeded."""
    same = {name: OuterRef(name) for name in ("branch", "name", "count")}
    done = Exists(run.calls.filter(state=CallState.SUCCEEDED, **same))
    found, note = _latest(run.heartbeats.exclude(done), ["-at"])
    reads = visibility.may_read_values(request.user, run) if found else False
    rows = [
        [one, code(shown_text(one.progress), _PREVIEW) if reads else visibility.WITHHELD, one.at]
        for one in found
    ]
    return [Table("Progress", ["Call", "Progress", "Reported"], rows, note=note)] if rows else []


def _outputs(request: HttpRequest, run: Run) -> list[Section]:
    """Its published state, and each stream with its last item."""
    values = list(run.published.defer("value").annotate(preview=Left("value", _PREVIEW + 1)).order_by("key"))
    items = run.stream_events.filter(kind=EventKind.ITEM)
    streams = list(
        items.values("name").annotate(count=Count("id"), last=Max("id")).order_by("name")[:_MOST_ROWS]
    )
    if (values or streams) and not visibility.may_read_values(request.user, run):
        return [Facts("State and streams", {"Values": visibility.WITHHELD})]
    last = dict(items.filter(id__in=[one["last"] for one in streams]).values_list("id", "data"))
    state = [[one.key, code(one.preview, _PREVIEW), one.at] for one in values]
    ends = [[one["name"], one["count"], code(last.get(one["last"], ""), _PREVIEW)] for one in streams]
    tables = [
        Table("State", ["Key", "Value", "Published"], state),
        Table("Streams", ["Stream", "Items", "Last item"], ends),
    ]
    return [table for table in tables if table.rows]


def labels(run: Run) -> str:
    """A run's labels, each a link to the runs that share it."""
    pairs = (run.labels or {}).items()
    chip = '<a class="bide-chip" href="{}">{}={}</a>'
    return format_html_join(" ", chip, ((list_url(Run, label=write_label(*pair)), *pair) for pair in pairs))


def _facts(request: HttpRequest, run: Run) -> Facts:
    reads = visibility.may_read_values(request.user, run)
    return Facts(
        "Run",
        {
            "Id": str(run.id),
            "Key": run.key,
            "Workspace": run.workspace_id,
            "Labels": labels(run),
            "Parent": (parent := run.parent) and run_link(request, parent),
            f"{run.origin.capitalize()} of": run.source_id
            and link(Run(id=run.source_id), str(run.source_id)),
            "Led to": _successors(run),
            "Priority": run.priority or None,
            "Input": value(run.input) if reads else visibility.WITHHELD,
            "Result": value(run.result) if reads and run.status == Status.SUCCEEDED else None,
            "Started": run.created_at,
            "Finished": run.finished_at,
            "Compute time": span(timedelta(milliseconds=run.compute_ms)),
            "Revision": run.revision,
            "Code version": run.code_version,
            "Policy version": run.policy_version,
            "Trace": run.trace and run.trace.split("-")[1],
        },
    )


def _successors(run: Run) -> str:
    """Links to a run's latest forks, continuations and compensations."""
    later = Run.objects.filter(source_id=run.id).only("origin", "status").order_by("-id")[:_MOST_SUCCESSORS]
    return format_html_join(
        ", ", "{} {}", ((link(one, f"a {one.origin}"), badge(one.status)) for one in later)
    )


def _latest(rows: QuerySet[Any], order: Sequence[Any] = LATEST_FIRST) -> tuple[list[Any], str]:
    found = list(rows.order_by(*order)[:_MOST_ROWS])[::-1]
    return found, f"The last {_MOST_ROWS} of {rows.count():,}." if len(found) == _MOST_ROWS else ""


def _outcome(call: Any) -> str | None:
    if call.kind == "map":
        return f"It began {call.summary}."
    if call.state == "succeeded":
        return None if call.preview == "null" else code(shown_text(call.preview), _PREVIEW)
    if call.cancelled:
        return "The flow cancelled it."
    return prose(call.stop_reason or (str(Failure.read(call.error)) if call.error else ""))


def _wait_rows(request: HttpRequest, calls: list[Call]) -> dict[UUID, Model]:
    """The row behind each wait that the user may open: its child run, or whatever an app keeps for it."""
    ids = [call.id for call in calls]
    owners: list[tuple[Any, str]] = [(Run, "parent_call_id")]
    owners += [(model, "wait_id") for model in apps.get_models() if hasattr(model, "wait_id")]
    found: dict[UUID, Model] = {}
    for model, column in owners:
        if model is not Receipt and (rows := visible(request, model)) is not None:
            for pk, call_id in (
                rows.filter(**{f"{column}__in": ids}).order_by("-pk").values_list("pk", column)
            ):
                found.setdefault(call_id, model(pk=pk))
    return found


def _named(call: Call, names: dict[UUID, str]) -> str:
    """Reasons, the API and a fork name a call by its path, so that stays in sight."""
    name = names[call.id]
    path = format_html(' <span class="bide-quiet">{}</span>', call.branch.strip("/"))
    return name if name == str(call) else format_html("{}{}", name, path)


def _steps(calls: list[Call], names: dict[UUID, str]) -> Table:
    rows = [[_named(c, names), c.kind, badge(c.state), c.attempts, c.settled_at, _outcome(c)] for c in calls]
    return Table("Steps", ["Call", "Kind", "State", "Attempts", "Ended", "Result"], rows, "None yet.")


def _waits(calls: list[Call], pages: dict[UUID, Model], names: dict[UUID, str]) -> Table:
    rows = [
        [_named(c, names), what, badge(c.state), c.due_at, c.settled_at, code(str(c.id))]
        for c in calls
        for what in [anchor(page_url(pages[c.id]), c.summary) if c.id in pages else c.summary]
    ]
    return Table("Waits", ["Call", "For", "State", "Due", "Ended", "Wait token"], rows, "None yet.")


def _receipts(request: HttpRequest, run: Run) -> Table:
    found, note = _latest(Receipt.objects.filter(wait__run=run).select_related("wait").defer("wait__result"))

    def payload(receipt: Receipt) -> str:
        reads = visibility.may_read_answer(request.user, receipt.wait)
        return code(shown_text(receipt.payload), _PREVIEW) if reads else visibility.WITHHELD

    rows = [[link(r, str(r.wait)), r.sender, badge(r.state), r.accepted_at, payload(r)] for r in found]
    return Table("Receipts", ["Wait", "From", "State", "Accepted", "Payload"], rows, "None yet.", note)


def _segments(run: Run, found: list[Segment], note: str) -> Table:
    rows = [
        [
            s.started_at,
            span(s.ended_at - s.started_at),
            badge(s.closure),
            s.worker,
            s.code_version,
            s.policy_version,
        ]
        for s in found
    ]
    if run.status == Status.RUNNING:
        rows.append(
            [run.claimed_at, None, badge(run.status), run.worker, run.code_version, run.policy_version]
        )
    headers = ["Started", "Took", "Closed as", "Worker", "Code", "Policy"]
    return Table("Compute segments", headers, rows, "No worker has run it yet.", note)
