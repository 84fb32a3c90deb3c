"""When a schedule fires: pure functions of its cron line or its interval."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from recovery.base.durations import Duration, parse_duration
from recovery.base.time_zones import zone_name
from recovery.errors import Invalid

_SHORTHAND = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


@dataclass(frozen=True)
class Timetable:
    cron: str
    every: timedelta | None
    time_zone: str

    @classmethod
    def read(cls, cron: str | None, every: Duration | None, time_zone: str) -> "Timetable":
        if bool(cron) == bool(every):
            raise Invalid("cron", "give either a cron line or an interval")
        zone = zone_name(time_zone)
        if zone is None:
            raise Invalid("time_zone", f"{time_zone[:64]!r} is not a name such as Europe/Paris")
        if every:
            interval = parse_duration(every, "every")
            if interval < timedelta(seconds=1):
                raise Invalid("every", "it must be at least a second")
            return cls("", interval, zone)
        line = " ".join(str(cron).split())
        timetable = cls(_SHORTHAND.get(line.lower(), line), None, zone)
        try:
            if len(timetable.cron.split()) != 5 or len(line) > 200:
                raise CronSimError("it needs five fields: minute, hour, day, month and weekday")
            timetable.after(datetime.now(UTC))
        except (CronSimError, StopIteration) as error:
            raise Invalid("cron", str(error) or "it never comes round") from None
        return timetable

    def after(self, moment: datetime) -> datetime:
        """The next fire time. Across a clock change intervals keep their spacing, and cron fires once."""
        if self.every:
            return moment + self.every
        times = CronSim(self.cron, moment.astimezone(ZoneInfo(self.time_zone)))
        # In the second pass of a repeated hour, the first pass of a later minute is already over.
        return next(at for at in (local.astimezone(UTC) for local in times) if at > moment)

    def latest(self, first: datetime, now: datetime) -> datetime:
        """The last time that is due, counting from `first`."""
        if self.every:
            return first + (now - first) // self.every * self.every
        edge = (now + timedelta(seconds=1)).astimezone(ZoneInfo(self.time_zone))
        latest = max(first, next(CronSim(self.cron, edge, reverse=True)).astimezone(UTC))
        latest = first if latest > now else latest
        while (following := self.after(latest)) <= now:
            latest = following
        return latest
