"""What must always hold of the stored rows. `bide doctor` reports where it does not."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.db.models import CharField, Exists, OuterRef, QuerySet
from django.db.models.functions import Cast

from recovery.deadlines.kinds import Kind
from recovery.models import Deadline

Breaches = Callable[[], QuerySet[Any]]


@dataclass(frozen=True)
class Invariant:
    breach: str
    remedy: str
    rows: Breaches


INVARIANTS: list[Invariant] = []


def invariant(breach: str, remedy: str) -> Callable[[Breaches], Breaches]:
    """The function returns the rows in breach. It is one query, so work under way is never one of them."""

    def register(rows: Breaches) -> Breaches:
        INVARIANTS.append(Invariant(breach, remedy, rows))
        return rows

    return register


def has_deadline(*kinds: Kind) -> Exists:
    """Whether a deadline of one of these kinds is keyed by the outer row."""
    key = Cast(OuterRef("pk"), CharField())
    return Exists(Deadline.objects.filter(kind__in=[kind.name for kind in kinds], key=key))
