"""Why a schedule skips, or starts runs that cannot go on, and the way out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from uuid import UUID

from django.utils import timezone

from recovery.base.durations import span
from recovery.control.schedules.declarations import SCHEDULED_AT
from recovery.control.schedules.lifecycle import FIRE, MISSED_AFTER
from recovery.errors import message
from recovery.models import FINISHED, FlowControl, Overlap, Run, Schedule
from recovery.runs import status
from recovery.runs.causes import Cause, Reader, stalled
from recovery.runs.definitions import FLOWS
from recovery.runs.run_causes import causes_of
from recovery.values.scheduled_times import with_moment


@dataclass(frozen=True)
class Obstacle:
    kind: Literal["flow_missing", "input_invalid", "flow_paused", "overlap", "overdue"]
    reason: str
    run_id: UUID | None = None


@dataclass
class ScheduleCheck:
    """For one reader and one moment."""

    reader: Reader

    def obstacles(self, schedule: Schedule) -> list[Obstacle]:
        """The root cause first. A paused schedule has those that it would meet once resumed."""
        found = [
            _unstartable(schedule),
            _flow_paused(schedule),
            self._overlap(schedule),
            self._overdue(schedule),
        ]
        return [one for one in found if one]

    def explain(self, opening: str, causes: Sequence[Cause], closing: str = "") -> str:
        """As plain text. A page overrides this to draw the causes' links."""
        return f"{status.with_causes(opening, causes, self.reader)} {closing}".rstrip()

    def _overlap(self, schedule: Schedule) -> Obstacle | None:
        if schedule.overlap != Overlap.SKIP or schedule.last_run_id is None:
            return None
        runs = Run.objects.defer("input", "result", "traceback")
        first = runs.filter(id=schedule.last_run_id).first() or Run(id=schedule.last_run_id)
        last = runs.filter(id=first.latest_id).exclude(status__in=FINISHED).first()
        if last is None:
            return None
        skips = "It skips each time until its last run has ended"
        way_out = "Let that run end, cancel it, or allow overlapping runs."
        if not self.reader.visible(runs.filter(id=last.id)).exists():
            return Obstacle("overlap", f"{skips}. {way_out}")
        opening = f"{skips}, and that is {last.status}. {status.sentence(last)}"
        return Obstacle("overlap", self.explain(opening, causes_of(last, self.reader), way_out), last.id)

    def _overdue(self, schedule: Schedule) -> Obstacle | None:
        if schedule.next_at is None or (late := timezone.now() - schedule.next_at) <= MISSED_AFTER:
            return None
        causes = list(stalled(FIRE.name, {str(schedule.id): None}, self.reader))
        behind = "The timers queue is behind. If it is not, save the schedule in the admin."
        return Obstacle(
            "overdue", self.explain(f"It was due {span(late)} ago.", causes, "" if causes else behind)
        )


def _unstartable(schedule: Schedule) -> Obstacle | None:
    if schedule.flow not in FLOWS:
        effect = "its runs would block if it were resumed" if schedule.paused else "its runs block"
        stop = "delete" if schedule.paused else "pause or delete"
        return Obstacle(
            "flow_missing",
            f"Its flow {schedule.flow} is not in the loaded code, so {effect}. "
            f"Put the flow's module back in BIDE_FLOWS, or {stop} the schedule.",
        )
    try:
        at = schedule.next_at or timezone.now()
        FLOWS[schedule.flow].input.decode(
            with_moment(schedule.input, SCHEDULED_AT, at, schedule.time_zone), "input"
        )
    except Exception as error:  # a validator of the user's may raise anything
        place = f"in {schedule.module}" if schedule.module else "on the schedule's page"
        return Obstacle(
            "input_invalid",
            f"Its input no longer fits {schedule.flow} ({message(error)}), so its runs cannot begin. "
            f"Correct it {place}.",
        )
    return None


def _flow_paused(schedule: Schedule) -> Obstacle | None:
    if not FlowControl.objects.filter(workspace=schedule.workspace_id, flow=schedule.flow, paused=True):
        return None
    return Obstacle(
        "flow_paused",
        f"Its flow {schedule.flow} is paused, so its runs stay queued. Resume it under Flow controls.",
    )
