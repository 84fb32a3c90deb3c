"""The runs of a recent period: their chart, and the compute time that they took."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from django.db.models import Count, F, Func, IntegerField, Sum, Value
from django.utils import timezone

from bide.admin.figures import Figure
from recovery.admin.pages import Table, anchor, list_url, span
from recovery.models import Run
from recovery.models.runs import Status
from recovery.searching import first_id

_BASE, _HEIGHT = 156, 140  # pixels, as in dashboard.html
_TICKS = 4
_MOST_WORKSPACES = 10
_FROM_THE_GROUND = [Status.SUCCEEDED, Status.CANCELLED, Status.WAITING, Status.QUEUED, Status.RUNNING]
_FROM_THE_GROUND += [status for status in Status if status not in _FROM_THE_GROUND]


@dataclass(frozen=True)
class Period:
    name: str
    step: timedelta
    steps: int
    clock: str  # how a step's start is written

    @property
    def step_name(self) -> str:
        return span(self.step)

    def starts(self) -> list[datetime]:
        """Of each step, on round local times. The last step is the one under way."""
        now = timezone.localtime()
        past = (now - now.replace(hour=0, minute=0, second=0, microsecond=0)) % self.step
        # Short steps count elapsed time, or they would fall into an hour that the clocks skip or repeat.
        last = (now.astimezone(UTC) if self.step < timedelta(hours=1) else now) - past
        return [timezone.localtime(last - self.step * back) for back in reversed(range(self.steps))]


PERIODS = {
    "1h": Period("60 minutes", timedelta(minutes=2), 30, "%H:%M"),
    "24h": Period("24 hours", timedelta(minutes=30), 48, "%H:%M"),
    "7d": Period("7 days", timedelta(hours=6), 28, "%a %H:%M"),
    "30d": Period("30 days", timedelta(days=1), 30, "%d %b"),
}


@dataclass(frozen=True)
class Block:
    status: str
    x: str
    y: str
    width: str
    height: str
    title: str
    url: str


class Activity:
    """One query, over the ids of the period alone."""

    def __init__(self, period: Period, workspaces: list[str]) -> None:
        self.period, self._starts = period, period.starts()
        self.since = self._starts[0]
        edges = [first_id(start) for start in self._starts]
        step = Func(F("id"), Value(edges), function="width_bucket", output_field=IntegerField())
        runs = Run.objects.filter(workspace__in=workspaces, id__gte=edges[0]).annotate(step=step)
        self._counts: Counter[tuple[int, str]] = Counter()
        self._runs: Counter[str] = Counter()
        self._compute: dict[str, float] = {}
        for workspace, number, status, count, compute in runs.values_list(
            "workspace", "step", "status"
        ).annotate(Count("id"), Sum("compute_ms")):
            self._counts[number - 1, status] += count
            self._runs[workspace] += count
            self._compute[workspace] = self._compute.get(workspace, 0) + compute
        self._highest = max(sum(self._counts[n, s] for s in Status.values) for n in range(period.steps))

    @property
    def highest(self) -> str:
        return f"{self._highest:,}"

    def total(self, status: str) -> int:
        return sum(self._counts[number, status] for number in range(self.period.steps))

    def url(self, **query: str) -> str:
        return list_url(Run, since=self.since.isoformat(" ", "minutes"), **query)

    @property
    def totals(self) -> list[Figure]:
        found = [status for status in _FROM_THE_GROUND if self.total(status)]
        return [Figure(status, f"{self.total(status):,}", self.url(status=status)) for status in found]

    @property
    def blocks(self) -> list[Block]:
        blocks, width = [], 100 / self.period.steps
        ends = [*self._starts[1:], None]
        for number, start in enumerate(self._starts):
            top: float = _BASE
            times = {"since": start, "before": ends[number]}
            query = {name: at.isoformat(" ", "minutes") for name, at in times.items() if at}
            for status in _FROM_THE_GROUND:
                if count := self._counts[number, status]:
                    height = max(
                        _HEIGHT * count / self._highest, 2
                    )  # one failure among thousands still shows
                    top -= height
                    box = (f"{size:.2f}" for size in (number * width, top, width * 0.8, height))
                    x, y, wide, high = box
                    title = f"{start:{self.period.clock}}: {count:,} {status}"
                    blocks.append(
                        Block(status, x, y, wide, high, title, list_url(Run, status=status, **query))
                    )
        return blocks

    @property
    def ticks(self) -> list[tuple[str, str]]:
        numbers = [self.period.steps * tick // _TICKS for tick in range(_TICKS)]
        return [
            (f"{100 * n / self.period.steps:.2f}", f"{self._starts[n]:{self.period.clock}}") for n in numbers
        ]

    def compute_time(self) -> Table:
        ranked = sorted(self._compute, key=lambda name: -self._compute[name])
        rows = [
            [
                name,
                anchor(url, f"{self._runs[name]:,}"),
                anchor(url, span(timedelta(milliseconds=self._compute[name]))),
            ]
            for name in ranked[:_MOST_WORKSPACES]
            for url in [self.url(workspace=name)]
        ]
        which = f"The top {_MOST_WORKSPACES} of {len(ranked)}. " if len(ranked) > _MOST_WORKSPACES else ""
        note = f"{which}Of the runs started in the last {self.period.name}. Waiting counts for nothing."
        return Table("Compute time by workspace", ["Workspace", "Runs", "Compute time"], rows, "None.", note)
