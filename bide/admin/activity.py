"""The runs of a recent period: their chart, and the compute time that they took."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

from django.utils import timezone
from django.utils.functional import cached_property
from django.utils.html import format_html

from bide.admin.queries import count_runs, measure_compute
from recovery.admin.figures import Figure
from recovery.admin.pages import Table, anchor, list_url
from recovery.auth.hidden_runs import Hidden
from recovery.base.durations import span
from recovery.models import Run, Status

_BASE, _HEIGHT = 156, 140  # pixels, as in dashboard.html
_TICKS = 4
_MOST_WORKSPACES = 10
_STACK_ORDER = [Status.SUCCEEDED, Status.CANCELLED, Status.WAITING, Status.QUEUED, Status.RUNNING]
_STACK_ORDER += [status for status in Status if status not in _STACK_ORDER]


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
        """The start of each step, on round local times. The last step is the one under way."""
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


def _written(runs: int, estimated: bool) -> str:
    return f"about {round(runs, 2 - len(str(runs))):,}" if estimated else f"{runs:,}"


class RunActivity:
    def __init__(self, period: Period, workspaces: list[str], hidden: Hidden, exact: bool = False) -> None:
        self.period, self._starts = period, period.starts()
        self.since = self._starts[0]
        self._cells = count_runs(workspaces, self._starts, hidden, exact=exact)
        self._exact, self._hidden = exact, hidden
        self._counts: Counter[tuple[int, str]] = Counter()
        for cell in self._cells:
            self._counts[cell.step, cell.status] += cell.runs
        self._estimated = {(cell.step, cell.status) for cell in self._cells if cell.estimated}
        self._highest = max(sum(self._counts[n, s] for s in Status.values) for n in range(period.steps))

    @property
    def highest(self) -> str:
        return _written(self._highest, bool(self._estimated))

    @property
    def note(self) -> str:
        return self._sample_note if self._estimated else ""

    @property
    def _sample_note(self) -> str:
        key = next(key for key, period in PERIODS.items() if period == self.period)
        slowly = anchor(f"?period={key}&exact=yes", "Add up every run")
        return format_html("“About” is from a sample. {}, which is slower.", slowly)

    def total(self, status: str) -> int:
        return sum(self._counts[number, status] for number in range(self.period.steps))

    def url(self, **query: str) -> str:
        return list_url(Run, since=self.since.isoformat(" ", "minutes"), **query)

    @property
    def totals(self) -> list[Figure]:
        found = [status for status in _STACK_ORDER if self.total(status)]
        estimated = {status for _, status in self._estimated}
        return [
            Figure(status, _written(self.total(status), status in estimated), self.url(status=status))
            for status in found
        ]

    @cached_property
    def blocks(self) -> list[Block]:
        blocks, width = [], 100 / self.period.steps
        runs_url = list_url(Run)  # once, since reversing it for each block is slow
        ends = [*self._starts[1:], None]
        for number, start in enumerate(self._starts):
            top: float = _BASE
            times = {"since": start, "before": ends[number]}
            query = {name: at.isoformat(" ", "minutes") for name, at in times.items() if at}
            for status in _STACK_ORDER:
                if count := self._counts[number, status]:
                    # One failure among thousands still shows.
                    height = max(_HEIGHT * count / self._highest, 2)
                    top -= height
                    box = (f"{size:.2f}" for size in (number * width, top, width * 0.8, height))
                    x, y, wide, high = box
                    runs = _written(count, (number, status) in self._estimated)
                    title = f"{start:{self.period.clock}}: {runs} {status}"
                    blocks.append(
                        Block(
                            status,
                            x,
                            y,
                            wide,
                            high,
                            title,
                            f"{runs_url}?{urlencode({'status': status} | query)}",
                        )
                    )
        return blocks

    @property
    def ticks(self) -> list[tuple[str, str]]:
        numbers = [self.period.steps * tick // _TICKS for tick in range(_TICKS)]
        return [
            (f"{100 * n / self.period.steps:.2f}", f"{self._starts[n]:{self.period.clock}}") for n in numbers
        ]

    def compute_time(self) -> Table:
        usage = sorted(
            measure_compute(self._cells, self._hidden, exact=self._exact), key=lambda one: -one.compute
        )
        rows = [
            [
                one.workspace,
                anchor(url, _written(one.runs, one.runs_estimated)),
                anchor(url, ("about " if one.estimated else "") + span(one.compute)),
            ]
            for one in usage[:_MOST_WORKSPACES]
            for url in [self.url(workspace=one.workspace)]
        ]
        which = f"The top {_MOST_WORKSPACES} of {len(usage)}. " if len(usage) > _MOST_WORKSPACES else ""
        note = f"{which}Of the runs started in the last {self.period.name}. Waiting counts for nothing."
        if any(one.estimated for one in usage):
            note = format_html("{} {}", note, self._sample_note)
        return Table("Compute time by workspace", ["Workspace", "Runs", "Compute time"], rows, "None.", note)
