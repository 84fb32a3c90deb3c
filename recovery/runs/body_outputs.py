"""State and items that a flow's body writes. They are counted, not recorded, so a replay skips them."""

from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import Max, QuerySet
from django.dispatch import receiver

from recovery.models import ENDED, LATEST_NUMBER, Call, Run, Status, Writer
from recovery.runs.branch import Branch
from recovery.runs.lifecycle import run_stopped
from recovery.runs.output_store import Write, save_writes, withdraw
from recovery.runs.replay import Replay
from recovery.values import digest


class _Mark(NamedTuple):
    """The last write of one source."""

    ordinal: int
    after: int


class _Marks:
    """Each source's last write. It is read under each lease, as another worker may have had the run."""

    def __init__(self) -> None:
        self._lease: UUID | None = None
        self._by_source: dict[str, _Mark] = {}

    def current(self, replay: Replay) -> dict[str, _Mark]:
        if self._lease != replay.lease.id:
            writers = Writer.objects.filter(run_id=replay.lease.run_id, attempt=None)
            latest = writers.filter(undone=False).order_by("source", "-id").distinct("source")
            rows = replay.query_or(lambda: list(latest.values_list("source", "count", "after")), [])
            self._lease, self._by_source = replay.lease.id, {row[0]: _Mark(*row[1:]) for row in rows}
        return self._by_source


def write_from_body(branch: Branch, write: Write) -> None:
    replay, source = branch.replay, digest(f"{branch.path}\n{write.is_item}\n{write.name}")
    ordinal, marks = branch.count(source), replay.cached("output marks", _Marks).current(replay)
    if (mark := marks.get(source)) and ordinal <= mark.ordinal and not _has_passed(branch, mark):
        return
    run_id, saving = replay.lease.run_id, list[int]()

    def save() -> None:
        writers = Writer.objects.filter(run_id=run_id, source=source)
        last = writers.order_by("-id").first()
        if last and last.undone:
            withdraw(run_id, writers.filter(undone=True), None)
            last = None
        if last and last.count == ordinal and last.id in saving:  # only the commit's reply was lost
            return
        after = _highest_number(Call.objects.filter(run_id=run_id))
        if not (last and last.after == after):
            last = Writer(run_id=run_id, source=source, branch=branch.path, after=after)
        last.count = ordinal
        last.save()
        save_writes(replay.lease, last, [write])
        saving.append(last.id)
        marks[source] = _Mark(ordinal, after)

    replay.write_metadata(save)


def _has_passed(branch: Branch, mark: _Mark) -> bool:
    """Whether the branch has replayed everything, and has had an outcome that came after the last write.

    Then this write is new whatever its ordinal, which is lower once a deploy has removed an earlier one.
    """
    calls = branch.replay.calls
    latest = (calls.records.get((branch.path, name, count)) for name, count in branch.counts.items())
    return not calls.unmatched and any(
        call and call.reached and (call.settled_number or 0) > mark.after for call in latest
    )


def _highest_number(calls: QuerySet[Call]) -> int:
    return calls.aggregate(highest=Max(LATEST_NUMBER))["highest"] or 0


@receiver(run_stopped)
def _undo_what_followed_the_failure(run: Run, **_: Any) -> None:
    """Mark the body's writes since the failure as undone, since a retry takes another path from there."""
    writers = run.writers.filter(attempt=None)
    if run.status != Status.FAILED or not writers.exists():
        return
    if (
        failed := run.calls.filter(id=run.failed_call_id).only("branch").first()
        if run.failed_call_id
        else None
    ):
        parts = failed.branch.split("/")
        reached = ["/".join(parts[: depth + 1]) for depth in range(len(parts))]
        writers = writers.filter(
            branch__in=reached, after__gte=_highest_number(run.calls.filter(id=failed.id))
        )
    else:
        writers = writers.filter(after__gte=_highest_number(run.calls.filter(state__in=ENDED)))
    writers.update(undone=True)
