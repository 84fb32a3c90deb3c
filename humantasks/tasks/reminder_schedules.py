"""Computing a task's due date, timeout, reminders and escalations, with no database access."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Any

from django.utils import timezone
from pydantic import BaseModel

from humantasks.access.assignees import parse_assignees
from humantasks.hours import BusinessHours
from recovery.base.durations import Duration, parse_duration, parse_moment
from recovery.errors import Invalid

When = Duration | date
Reminders = When | Sequence[When]
Escalations = Mapping[Any, str | Sequence[str]]

MOST_STEPS = 20
MOST_REPEATS = 500
_EVERY = re.compile(r"\s*every\b\s*(.*)", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Clock:
    """Counts durations from a start, in business hours if it has them."""

    start: datetime
    hours: BusinessHours | None = None

    def length(self, duration: Duration, field: str) -> timedelta:
        return self.hours.length(duration, field) if self.hours else parse_duration(duration, field)

    def after(self, length: timedelta) -> datetime:
        return self.hours.after(self.start, length) if self.hours else self.start + length

    def at(self, when: When, field: str) -> datetime:
        if isinstance(when, str) and re.match(r"\s*\d{4}-\d\d-\d\d", when):
            try:
                text = when.strip().upper()
                when = (date if len(text) == len("2030-01-31") else datetime).fromisoformat(text)
            except ValueError:
                raise Invalid(field, "write a time as in 2030-01-31T17:00:00+01:00") from None
        if isinstance(when, datetime):
            return parse_moment(when, field)
        if isinstance(when, date):  # the end of that day
            zone = self.hours.zone if self.hours else timezone.get_default_timezone()
            return parse_moment(datetime.combine(when, time(23, 59, 59), zone), field)
        return self.after(self.length(when, field))


class ReminderSchedule(BaseModel):
    """The reminders and escalations still to come, as `Task.schedule` stores them."""

    reminders: list[datetime] = []
    every: timedelta | None = None
    repeats: int = 0
    hours: dict[str, Any] | None = None
    escalations: list[tuple[datetime, list[str]]] = []

    @classmethod
    def plan(cls, clock: Clock, remind: Reminders | None, escalate: Escalations | None) -> "ReminderSchedule":
        if not isinstance(escalate, Mapping | None):
            raise Invalid("escalate", 'map each delay to its target, as in {"4h": "group:managers"}')
        wanted: list[Any] = list(remind) if isinstance(remind, list | tuple) else [remind]
        for field, steps in (("remind", wanted), ("escalate", escalate or {})):
            if len(steps) > MOST_STEPS:
                raise Invalid(field, f"it can have at most {MOST_STEPS} steps")
        plan = cls()
        for when in wanted:
            if isinstance(when, str) and (repeating := _EVERY.match(when)):
                plan._repeat(clock, repeating[1])
            elif when is not None:
                plan.reminders.append(clock.at(when, "remind"))
        if plan.every and not plan.reminders:
            plan.reminders.append(clock.after(plan.every))
        plan.reminders.sort()
        plan.escalations = sorted(
            (clock.at(when, "escalate"), parse_assignees(to, "escalate"))
            for when, to in (escalate or {}).items()
        )
        return plan

    def _repeat(self, clock: Clock, text: str) -> None:
        if self.every:
            raise Invalid("remind", "only one reminder can repeat")
        self.every = clock.length(f"1 {text}" if text.strip().isalpha() else text, "remind")
        if self.every < timedelta(seconds=1):
            raise Invalid("remind", "a reminder can repeat at most once a second")
        self.hours = clock.hours.as_json() if clock.hours else None

    @property
    def next_at(self) -> datetime | None:
        return min([*self.reminders, *(at for at, _ in self.escalations)], default=None)

    def take_reminder(self, now: datetime) -> bool:
        """Remove the due reminders, and return whether there were any. Missed ones count as one."""
        missed = [at for at in self.reminders if at <= now]
        self.reminders = self.reminders[len(missed) :]
        if missed and self.every and not self.reminders and self.repeats < MOST_REPEATS:
            hours = BusinessHours(**self.hours) if self.hours else None
            # A punctual reminder keeps its rhythm. After a gap, the next is a whole interval away.
            start = missed[-1] if now - missed[-1] < min(self.every / 2, timedelta(minutes=1)) else now
            self.reminders = [Clock(start, hours).after(self.every)]
            self.repeats += 1
        return bool(missed)

    def take_escalations(self, now: datetime) -> list[list[str]]:
        due = [to for at, to in self.escalations if at <= now]
        self.escalations = self.escalations[len(due) :]
        return due

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True) if self.next_at else {}
