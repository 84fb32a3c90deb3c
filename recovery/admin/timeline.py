"""A run's history as bars on one axis of time."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate, pairwise
from uuid import UUID

from django.utils import timezone

from recovery.admin.pages import TONES
from recovery.base.durations import span
from recovery.models import ATTEMPTED, Call, CallState, Closure, Run, Segment

MOST_TRACKS = 60
_THINNEST = 0.4  # per cent
_OPEN = (CallState.WAITING, CallState.READY, CallState.RUNNING, CallState.CHECKING, CallState.UNKNOWN)
_BAD_ENDS = (Closure.FAILED, Closure.BLOCKED, Closure.WORKER_CRASH)


@dataclass(frozen=True)
class Interval:
    start: datetime
    end: datetime
    tone: str
    title: str


@dataclass(frozen=True)
class Bar:
    """`x` and `width` are percentages."""

    x: str
    width: str
    tone: str
    title: str


@dataclass(frozen=True)
class Track:
    name: str
    kind: str
    outcome: str
    bars: list[Bar]
    url: str = ""


@dataclass(frozen=True)
class Timeline:
    tracks: list[Track]
    start: datetime
    end: datetime
    now: str  # where the present lies, while the run goes on
    left_out: int
    template = "bide/admin/timeline.html"


def axis(moments: Iterable[datetime]) -> dict[datetime, float]:
    """Each moment's place, from 0 to 100.

    A gap is as wide as the logarithm of its length. On an even scale, one day's wait would hide every step.
    """
    ordered = sorted(set(moments))
    gaps = [math.log1p((later - earlier).total_seconds() * 50) for earlier, later in pairwise(ordered)]
    whole = sum(gaps) or 1
    return {at: 100 * place / whole for at, place in zip(ordered, accumulate(gaps, initial=0.0), strict=True)}


def timeline(
    run: Run,
    calls: Sequence[Call],
    segments: Sequence[Segment],
    urls: Mapping[UUID, str],
    names: Mapping[UUID, str],
) -> Timeline:
    now = run.finished_at or timezone.now()
    shown = sorted(calls, key=lambda call: (call.created_at, call.id))[-MOST_TRACKS:]
    left_out = max(run.calls.count() - len(shown), 0) if len(shown) == MOST_TRACKS else 0
    start = shown[0].created_at if left_out else run.created_at
    work = [
        Interval(max(s.started_at, start), s.ended_at, _tone(s), f"{s.closure}, on {s.worker}")
        for s in segments
        if s.ended_at >= start
    ]
    if run.attempt_id and run.claimed_at:
        work.append(Interval(max(run.claimed_at, start), now, "busy", f"running on {run.worker}"))
    rows = [(call, _intervals(call, work, now)) for call in shown]
    everything = [*work, *(interval for _, intervals in rows for interval in intervals)]
    place = axis([start, now, *(at for interval in everything for at in (interval.start, interval.end))])

    def bars(intervals: list[Interval]) -> list[Bar]:
        return [
            Bar(
                f"{min(place[s.start], 100 - _THINNEST):.2f}",
                f"{max(place[s.end] - place[s.start], _THINNEST):.2f}",
                s.tone,
                f"{span(s.end - s.start)}: {s.title}",
            )
            for s in intervals
        ]

    tracks = [Track("On a worker", "", _count(len(work), "segment"), bars(work))]
    tracks += [Track(names[c.id], c.kind, _outcome(c, now), bars(its), urls.get(c.id, "")) for c, its in rows]
    return Timeline(tracks, min(place), max(place), "" if run.finished_at else f"{place[now]:.2f}", left_out)


def _tone(segment: Segment) -> str:
    return "bad" if segment.closure in _BAD_ENDS else "busy"


def _end(call: Call, now: datetime) -> datetime:
    return max(now if call.state in _OPEN else call.settled_at or now, call.created_at)


def _intervals(call: Call, work: list[Interval], now: datetime) -> list[Interval]:
    start, end, tone = call.created_at, _end(call, now), TONES.get(call.state, "")
    if call.kind not in ATTEMPTED:
        over = call.state == CallState.SUCCEEDED
        intervals = [Interval(start, end, "warm" if over else tone, call.summary or call.state)]
    elif call.queue:  # its attempts lie in no segment
        intervals = [Interval(start, end, tone, f"{call.state}, on the queue {call.queue}")]
    elif call.attempts > 1 or call.state in _OPEN:
        # Attempts keep no times of their own. Each lies within a segment, and backoff lies between them.
        tries = [(max(s.start, start), min(s.end, end)) for s in work if s.start <= end and s.end >= start]
        intervals = [Interval(start, end, "idle", call.state if call.state in _OPEN else "with its backoff")]
        intervals += [Interval(*times, "bad", "an attempt that failed") for times in tries[:-1]]
        last = "bad" if call.state in (CallState.WAITING, CallState.READY) else tone
        intervals += [Interval(*times, last, f"attempt {call.attempts}") for times in tries[-1:]]
    else:
        intervals = [Interval(start, end, tone, call.state)]
    if call.state == CallState.WAITING and call.due_at and call.due_at > end:
        intervals.append(Interval(end, call.due_at, "ahead", "the time that is left"))
    return intervals


def _outcome(call: Call, now: datetime) -> str:
    parts = [span(_end(call, now) - call.created_at)]
    if call.attempts > 1:
        parts.append(_count(call.attempts, "attempt"))
    if call.queue:
        parts.append(f"on {call.queue}")
    if call.state != CallState.SUCCEEDED:
        parts.append(call.state)
    return ", ".join(parts)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
