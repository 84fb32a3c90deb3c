"""Saving a run's state and streams. Whoever writes here holds the run's lock."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

from django.db.models import QuerySet

from recovery.deadlines import pubsub
from recovery.models import EventKind, PublishedValue, Run, StreamEvent, Writer
from recovery.runs.history import Lease
from recovery.runs.outside_reads import RunWarning
from recovery.runs.warning_store import save_warnings

MAX_VALUE = 64 * 1024
MAX_KEYS = 200
MAX_ITEMS = 100_000
MAX_STREAMED = 64 * 2**20


class Write(NamedTuple):
    """A value for a key of the state, or an item for a stream."""

    is_item: bool
    name: str
    text: str


def save_writes(lease: Lease, writer: Writer, writes: Sequence[Write]) -> None:
    if values := {write.name: write.text for write in writes if not write.is_item}:
        _publish(lease, values)
    if items := [write for write in writes if write.is_item]:
        _append(lease, writer, items)


def _publish(lease: Lease, values: dict[str, str]) -> None:
    keys = set(PublishedValue.objects.filter(run_id=lease.run_id).values_list("key", flat=True))
    if dropped := [key for key in values if key not in keys][max(MAX_KEYS - len(keys), 0) :]:
        said = f"A run can publish {MAX_KEYS} keys, so further keys were dropped. Put several in one value."
        save_warnings(lease, [RunWarning("truncated", said)])
    rows = [
        PublishedValue(run_id=lease.run_id, key=key, value=values[key]) for key in values.keys() - dropped
    ]
    PublishedValue.objects.bulk_create(
        rows, update_conflicts=True, unique_fields=["run", "key"], update_fields=["value", "at"]
    )


class _Log:
    """Appends events to a run's streams, and keeps the totals that their limits apply to."""

    def __init__(self, run_id: UUID) -> None:
        self._run_id, self._new = run_id, list[StreamEvent]()
        events = StreamEvent.objects.filter(run_id=run_id).order_by("-id")
        last = events.values_list("chain", "total_items", "total_size").first()
        self.chain, self.items, self.size = last or (
            Run.objects.only("source_id", "origin").get(id=run_id).first_id,
            0,
            0,
        )

    def add(self, name: str, kind: EventKind, data: str, writer_id: int | None = None) -> None:
        event = StreamEvent(run_id=self._run_id, chain=self.chain, name=name, kind=kind, data=data)
        event.writer_id, event.total_items, event.total_size = writer_id, self.items, self.size
        self._new.append(event)

    def save(self) -> None:
        StreamEvent.objects.bulk_create(self._new)
        pubsub.publish(self._run_id)


def _append(lease: Lease, writer: Writer, items: list[Write]) -> None:
    log, cut = _Log(lease.run_id), set[str]()
    for item in items:
        if log.items < MAX_ITEMS and log.size < MAX_STREAMED:
            log.items, log.size = log.items + 1, log.size + len(item.text)
            log.add(item.name, EventKind.ITEM, item.text, writer.id)
        else:
            cut.add(item.name)
    for name in cut:
        last = StreamEvent.objects.filter(chain=log.chain, name=name).order_by("-id")
        if last.values_list("run_id", "kind").first() != (lease.run_id, EventKind.TRUNCATED):
            said = (
                f"A run can stream {MAX_ITEMS:,} items, of {MAX_STREAMED // 2**20} MiB together, so the rest "
                "were dropped. Use child runs, or bide.start_over()."
            )
            log.add(name, EventKind.TRUNCATED, json.dumps({"detail": said}))
            save_warnings(lease, [RunWarning("truncated", said)])
    log.save()


def withdraw(run_id: UUID, writers: QuerySet[Writer], step: str | None, *, resumes: bool = False) -> None:
    """Take back what these have streamed, and tell the readers which items those were.

    For an attempt that `resumes` from a heartbeat, the items from before that heartbeat stand.
    """
    by_stream, events = defaultdict(list), StreamEvent.objects.order_by("id")
    for writer in writers.order_by("id"):
        kept = writer.checkpointed if resumes else 0
        for name, id in events.filter(writer_id=writer.id).values_list("name", "id")[kept:]:
            by_stream[name].append(id)
    if by_stream:
        log = _Log(run_id)
        for name, ids in by_stream.items():
            log.add(name, EventKind.RESTART, json.dumps({"step": step, "discard": ids}))
        log.save()
        for ids in by_stream.values():
            events.filter(id__in=ids).delete()
    (writers.filter(checkpointed=0) if resumes else writers).delete()


def carry_state_over(run_id: UUID, successor_id: UUID) -> None:
    PublishedValue.objects.bulk_create(
        PublishedValue(run_id=successor_id, key=row.key, value=row.value, at=row.at)
        for row in PublishedValue.objects.filter(run_id=run_id)
    )
