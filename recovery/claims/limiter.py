"""Concurrency limits: how many runs, sends or syncs may hold a claim at once."""

from collections import Counter
from typing import Any, TypeVar

from django.db.models import Count, Model, QuerySet

Row = TypeVar("Row", bound=Model)


class Limiter:
    """The room that `holders` leave under a limit on their number, and under any limits `per` column.

    It counts them once, so hold a lock that everyone takes who adds a holder. Whoever finds no room is
    queued by the caller, in its own order.
    """

    def __init__(self, holders: QuerySet[Any], size: int, **per: int) -> None:
        self.free, self._per, self._held = size, per, Counter[tuple[str, Any]]()
        groups = holders.values(*per).annotate(count=Count("*")) if per else [{"count": holders.count()}]
        for group in groups:
            self.free -= group["count"]
            self._held.update({(column, group[column]): group["count"] for column in per})

    def _keys(self, row: Model) -> list[tuple[str, Any]]:
        return [(column, getattr(row, column)) for column in self._per]

    def has_room_for(self, row: Model) -> bool:
        return self.free > 0 and all(self._held[key] < self._per[key[0]] for key in self._keys(row))

    def with_room(self, rows: QuerySet[Row]) -> QuerySet[Row]:
        """Those of the rows for which there is room."""
        for column, most in self._per.items():
            full = [value for (held, value), count in self._held.items() if held == column and count >= most]
            rows = rows.exclude(**{f"{column}__in": full}) if full else rows
        return rows if self.free > 0 else rows.none()

    def add(self, row: Model) -> None:
        """Count a holder that the caller has just claimed."""
        self.free -= 1
        self._held.update(self._keys(row))
