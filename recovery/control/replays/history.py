"""All that a replay needs to know of a run, whether it comes from the database or from a file."""

from dataclasses import dataclass, field
from uuid import UUID

from django.db import connection, transaction

from recovery.errors import Gone, NotFound
from recovery.models import Run, Status
from recovery.runs.history import Record
from recovery.runs.lifecycle import calls_to_retry
from recovery.runs.outcomes import load_history


@dataclass(frozen=True)
class History:
    id: UUID
    flow: str
    key: str | None
    workspace: str
    status: Status
    input: str
    result: str
    reason: str  # why it failed, blocked or was cancelled
    next_input: str | None  # if it started over
    parked_number: int
    can_be_retried: bool
    failed_call: UUID | None
    to_retry: list[UUID]  # the calls that a retry would make again
    calls: list[Record]
    key_seed: UUID | None = None
    # The rest is for an exported one.
    is_exported: bool = False
    stand_ins: int = 0  # how many secrets have been replaced
    obstacle: str = ""  # why it cannot be replayed without them
    unchecked: dict[UUID, str] = field(default_factory=dict)  # why these calls cannot be compared


def history_of(run_id: UUID) -> History:
    """Read a run and its calls as of one moment, taking no row lock."""
    is_outermost = not connection.in_atomic_block
    with transaction.atomic():
        if is_outermost:
            with connection.cursor() as cursor:
                cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        run, snapshot = Run.objects.filter(id=run_id).first(), load_history(run_id)
        if run is None or snapshot is None:
            raise NotFound("There is no such run. It may have been pruned.")
        if run.erased_at:
            raise Gone(f"The run {run} was erased, so it has no history left to replay or export.")
        details = {row[0]: row[1:] for row in run.calls.values_list("id", "checksums", "summary")}
        for call in snapshot.calls:
            call.checksums, call.summary = details[call.id]
        return History(
            id=run.id,
            flow=run.flow,
            key=run.key,
            workspace=run.workspace_id,
            status=Status(run.status),
            input=run.input,
            result=run.result,
            reason=run.stop_reason,
            next_input=run.successors.values_list("input", flat=True).first(),
            parked_number=snapshot.parked_number,
            can_be_retried=run.can_be_retried,
            failed_call=run.failed_call_id,
            to_retry=[call.id for call in calls_to_retry(run)] if run.can_be_retried else [],
            calls=snapshot.calls,
            key_seed=run.key_seed,
        )
