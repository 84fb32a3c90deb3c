"""Counters and gauges. They live in PostgreSQL, so every process and host reports the same figures."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from typing import Any

from django.db.models import Count, QuerySet
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from recovery.base import sql_functions

Readings = Mapping[tuple[str, ...], float]


class Family:
    """A metric whose labels list their values. Any other becomes `other`, so users' text is never one."""

    def __init__(self, name: str, description: str, **labels: Iterable[str]) -> None:
        self.name, self.description = name, description
        self.labels = {label: [str(value) for value in values] for label, values in labels.items()}
        FAMILIES[name] = self

    def closed(self, values: Sequence[object]) -> tuple[str, ...]:
        """The label values, with `other` for each that is not listed."""
        pairs = zip(values, self.labels.values(), strict=True)
        return tuple(str(value) if str(value) in allowed else "other" for value, allowed in pairs)


class Counter(Family):
    def add(self, *labels: object, by: int = 1) -> None:
        """Count in the current transaction, so what is rolled back is not counted."""
        sql_functions.call("count", self.name, " ".join(self.closed(labels)), by)


class Gauge(Family):
    """A metric whose `read` gives a value for each combination of labels, directly or through `pick`.

    A scrape calls each `read` once, so gauges that share one agree with each other.
    """

    def __init__(
        self,
        name: str,
        description: str,
        read: Callable[[], Any],
        pick: Callable[[Any], Readings] = dict,
        **labels: Iterable[str],
    ) -> None:
        super().__init__(name, description, **labels)
        self.read, self.pick = read, pick


def count_by(rows: QuerySet[Any], field: str) -> Readings:
    """A gauge's readings: how many rows have each value of a field."""
    return {(value,): count for value, count in rows.values_list(field).annotate(Count("id"))}


FAMILIES: dict[str, Family] = {}


class MetricsCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        counts: dict[str, dict[tuple[str, ...], float]] = defaultdict(dict)
        for name, labels, value in sql_functions.call("read_counts"):
            counts[name][tuple(labels.split())] = value
        once = cache(lambda read: read())
        for family in FAMILIES.values():
            # Zeroes are shown too: a series that first appears at 1 has no increase to alert on.
            totals: dict[tuple[str, ...], float] = defaultdict(float)
            totals.update(dict.fromkeys(product(*family.labels.values()), 0))
            for labels, value in (
                family.pick(once(family.read)) if isinstance(family, Gauge) else counts[family.name]
            ).items():
                totals[family.closed(labels)] += value
            kind = GaugeMetricFamily if isinstance(family, Gauge) else CounterMetricFamily
            metric = kind(family.name, family.description, labels=list(family.labels))
            for labels, value in totals.items():
                metric.add_metric(labels, value)
            yield metric
