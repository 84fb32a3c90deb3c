"""Pruning old rows. Each table has its own deadline, so that one failure does not stop the others."""

from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

import structlog
from django.db import connection, transaction
from django.db.models import QuerySet
from django.dispatch import receiver
from django.utils import timezone

from engagement import metrics
from engagement.models import DAY_SECONDS, Retention, Rule
from engagement.retention.tables import COOLDOWNS, TABLES, PrunedTable
from recovery.base.shutdown import draining
from recovery.base.transactions import transition
from recovery.deadlines.arm import arm, disarm
from recovery.deadlines.registry import FollowUp, deadline
from recovery.errors import redact
from recovery.models import Queue
from recovery.worker.celery_app import prune_due

log = structlog.get_logger(__name__)

BATCH = 1000
BATCHES = 50
LOCK_WAIT = "2s"
_RETRY_DELAY = timedelta(minutes=15)  # after a pass that failed, or whose worker died


@dataclass
class PruneResult:
    deleted: int = 0
    more: bool = False
    error: str = ""


@receiver(prune_due)
@transition
def start_prune(**_: object) -> None:
    retention = Retention.current()
    for table in TABLES.values():
        if table.days(retention):
            arm(PRUNE, table.name)


@deadline("retention.prune", Queue.IO)
def PRUNE(name: str) -> FollowUp | None:
    if name not in TABLES:
        return None
    arm(PRUNE, name, timezone.now() + _RETRY_DELAY)
    return partial(_prune_and_rearm, TABLES[name])


def _prune_and_rearm(table: PrunedTable) -> None:
    done = prune_once(table)
    if done.more:
        arm(PRUNE, table.name)
    elif not done.error:
        disarm(PRUNE, table.name)


def prune_once(table: PrunedTable) -> PruneResult:
    """Delete up to `BATCHES` batches. Each commits by itself, so an interruption undoes none of them."""
    done = PruneResult()
    try:
        if table is COOLDOWNS:
            _warn_of_long_cooldowns()
        for _ in range(BATCHES):
            deleted, done.more = _delete_batch(table)
            done.deleted += deleted
            if not done.more or draining():
                break
    except Exception as error:
        log.error("could not prune a table", table=table.name, exc_info=error)
        done.more, done.error = False, redact(error)
    _record(table, done)
    return done


def next_batch(table: PrunedTable, retention: Retention) -> QuerySet[Any]:
    """Lock the next batch of expired rows. Rows locked by others are left for the next prune."""
    return (
        table.expired(retention)
        .select_for_update(skip_locked=True, of=["self"])
        .values_list("pk", flat=True)[:BATCH]
    )


@transaction.atomic
def _delete_batch(table: PrunedTable) -> tuple[int, bool]:
    """Delete one batch. Returns how many rows were deleted, and whether there may be more."""
    with connection.cursor() as cursor:
        cursor.execute(f"SET LOCAL lock_timeout = '{LOCK_WAIT}'; SET LOCAL jit = off")
    # The horizon is read for each batch, so lengthening it stops a prune that is under way.
    keys = list(next_batch(table, Retention.current()))
    more = len(keys) == BATCH
    while len(keys) > 1 and table.too_large(keys):
        keys, more = keys[: len(keys) // 2], True
    if keys:
        table.remove(keys)
    return len(keys), more


def _warn_of_long_cooldowns() -> None:
    days = Retention.current().engagement_cooldowns_retain_days
    rules = Rule.objects.filter(enabled=True, cooldown_seconds__gt=days * DAY_SECONDS)
    for rule_id in rules.values_list("id", flat=True):
        log.warning("a cooldown is longer than its horizon, and will end early", rule=str(rule_id), days=days)


@transition
def _record(table: PrunedTable, done: PruneResult) -> None:
    retention = Retention.objects.select_for_update().get()
    last = retention.results.get(table.name, {})
    retention.results[table.name] = vars(done) | {
        "deleted": done.deleted + (last["deleted"] if last.get("more") else 0),
        "at": timezone.now().isoformat(),
    }
    retention.save(update_fields=["results"])
    if done.error:
        metrics.PRUNE_FAILURES.add()
