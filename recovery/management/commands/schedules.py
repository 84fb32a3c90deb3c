from typing import Any

from recovery.api.base import Paging, page
from recovery.api.control import show_schedule
from recovery.control.schedules.obstacles import ScheduleCheck
from recovery.management.verbs import VerbCommand, add_paging, listing, plain
from recovery.models import Schedule
from recovery.runs.causes import Reader


class Command(VerbCommand):
    help = "List schedules."

    def add_verbs(self) -> None:
        find = self.verb("list", "List schedules, with what keeps any of them from starting runs.")
        find.add_argument("--workspace", help="all, unless named")
        add_paging(find)

    def do_list(self, workspace: str | None, limit: int, cursor: str | None, **_: Any) -> tuple[Any, str]:
        schedules = Schedule.objects.filter(workspace=workspace) if workspace else Schedule.objects.all()
        paging, check = Paging.model_validate({"limit": limit, "cursor": cursor}), ScheduleCheck(Reader())
        found = page(schedules, paging, lambda schedule: show_schedule(schedule, check))
        rows = [[one.name, one.flow, one.next_at or "paused", one.last_outcome] for one in found.items]
        notes = [
            plain(
                f"{one.name}: {obstacle.reason}"
                + (f" See the run {obstacle.run_id}." if obstacle.run_id else "")
            )
            for one in found.items
            for obstacle in one.obstacles
        ]
        return found, "\n\n".join([listing(["NAME", "FLOW", "NEXT", "LAST TIME"], rows, found.next), *notes])
