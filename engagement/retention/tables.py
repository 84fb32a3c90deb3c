"""The tables that are pruned, and which of their rows have expired."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db.models import CharField, Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Cast
from django.utils import timezone

from engagement.models import PRUNABLE, Cooldown, Message, Retention, Send
from recovery.base.dependants import cascades, subjects
from recovery.deadlines.arm import has_deadline
from recovery.deadlines.registry import HANDLERS
from recovery.models import (
    FINISHED,
    ActionState,
    AttemptLog,
    Call,
    Evidence,
    Heartbeat,
    Origin,
    PublishedValue,
    Receipt,
    RecoveryAction,
    Run,
    Segment,
    Slot,
    StreamEvent,
    Writer,
)
from recovery.runners.models import Launch
from recovery.transfers.models import Publication

RUNS_SETTING = "finished_runs_retain_days"
MOST_CALLS = 10_000  # in one batch of runs
TABLES: dict[str, "PrunedTable"] = {}


@dataclass(frozen=True)
class PrunedTable:
    """A table with a retention period. `rows` gives those that may expire, aged by the time `column`."""

    name: str
    pruned: str
    rows: Callable[[], QuerySet[Any]]
    column: str
    setting: str
    reviewed: bool = True  # whether evidence and recovery actions can name its rows
    still_needed: Callable[[datetime], Q] = lambda horizon: Q()  # old rows that one within the horizon needs
    too_large: Callable[[list[Any]], bool] = lambda keys: False  # whether a batch must be split
    label: str = ""  # its plain name, if that is not its setting's

    def __post_init__(self) -> None:
        TABLES[self.name] = self

    def days(self, retention: Retention) -> int | None:
        days: int | None = getattr(retention, self.setting)
        return days

    def expired(self, retention: Retention) -> QuerySet[Any]:
        if (days := self.days(retention)) is None:
            return self.rows().none()
        horizon = timezone.now() - timedelta(days=days)
        old = self.rows().filter(**{f"{self.column}__lt": horizon})
        return old.exclude(self.still_needed(horizon)).order_by(self.column)

    def remove(self, keys: list[Any]) -> None:
        expired_rows = self.rows().model._base_manager.filter(pk__in=keys)
        if self.reviewed:
            for ids in subjects(expired_rows):
                Evidence.objects.filter(subject__in=ids).delete()
                RecoveryAction.objects.filter(state=ActionState.RESOLVED, subject__in=ids).delete()
        expired_rows.only("pk").delete()


def with_finished_runs(name: str, pruned: str, rows: Callable[[], QuerySet[Any]], column: str) -> None:
    """Prune another app's finished rows, which belong to no run, with the horizon of finished runs."""
    PrunedTable(
        name, pruned, lambda: rows().exclude(_under_review()), column, RUNS_SETTING, label=pruned.rstrip(".")
    )


def _under_review() -> Exists:
    subject = Cast(OuterRef("pk"), CharField())
    return Exists(RecoveryAction.objects.filter(state=ActionState.OPEN, subject=subject))


def _finished_runs() -> QuerySet[Run]:
    """Finished runs, except those that an operator, an effect in flight, a run or a deadline needs."""
    pending = has_deadline(*(handler.kind for handler in HANDLERS.values()))
    parents = Call.objects.filter(id=OuterRef("parent_call_id"))
    runs = Run.objects.filter(
        ~Exists(RecoveryAction.objects.filter(run=OuterRef("pk"), state=ActionState.OPEN)),
        ~Exists(Call.objects.filter(run=OuterRef("pk"), attempt_id__isnull=False)),
        # Retrying a failed parent retries its child.
        ~Exists(parents.exclude(run__status__in=FINISHED, run__retryable=False)),
        # Whoever forks the source later must learn that it was forked or undone already.
        ~Q(
            Exists(Run.objects.filter(id=OuterRef("source_id"), erased_at=None)),
            origin__in=[Origin.FORK, Origin.COMPENSATION],
        ),
        # A clean-up that has given up has no deadline, and this row is all that names its sandbox.
        ~Exists(Launch.objects.filter(run=OuterRef("pk"), cleaned_at=None)),
        ~Exists(Slot.objects.filter(run=OuterRef("pk"), expires_at__gt=timezone.now())),
        ~pending,
        status__in=FINISHED,
        erased_at=None,  # what is left of an erased run is its audit entry, and keeps its key used
    )
    for model, field in cascades(Run):
        if model not in (
            AttemptLog,
            Call,
            Heartbeat,
            Receipt,
            Segment,
            RecoveryAction,
            Slot,
            PublishedValue,
            StreamEvent,
            Writer,
        ):
            runs = runs.exclude(Exists(model._base_manager.filter(pending, **{field: OuterRef("pk")})))
    return runs


def _has_recent_continuation(horizon: datetime) -> Q:
    """Keep a run that started over until its last continuation expires: callers use the first id."""
    later = Run.objects.filter(source_id=OuterRef("pk"), origin=Origin.CONTINUATION)
    return Q(Exists(later.exclude(finished_at__lt=horizon)))


def _too_many_calls(runs: list[Any]) -> bool:
    """Whether the runs are too large for one batch. Django loads the key of every call it deletes."""
    return Call.objects.filter(run__in=runs)[MOST_CALLS:].exists()


SENDS = PrunedTable(
    "engagement_sends", "Every row.", Send.objects.all, "created_at", "engagement_sends_retain_days", False
)
COOLDOWNS = PrunedTable(
    "engagement_cooldowns",
    "By when it last fired.",
    Cooldown.objects.all,
    "last_fired_at",
    "engagement_cooldowns_retain_days",
    False,
)
OUTBOX = PrunedTable(
    "engagement_outbox",
    "Sent, failed, cancelled and suppressed messages, and unknown ones once reviewed. Never one still to be "
    "sent.",
    lambda: Message.objects.filter(PRUNABLE),
    "created_at",
    "engagement_outbox_retain_days",
)
RUNS = PrunedTable(
    "bide_run",
    "Finished runs, with their tasks and receipts. Never a live run, or one with an open recovery action.",
    _finished_runs,
    "finished_at",
    RUNS_SETTING,
    still_needed=_has_recent_continuation,
    too_large=_too_many_calls,
)
with_finished_runs(
    Publication._meta.db_table, "Finished file transfers.", Publication.objects.all, "finished_at"
)
