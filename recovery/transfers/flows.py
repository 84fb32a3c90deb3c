"""What flow code may call."""

import hashlib
from collections.abc import Callable
from uuid import UUID

from django.db.models import Exists, OuterRef, QuerySet

from recovery.deadlines.arming import arm
from recovery.errors import Invalid
from recovery.models import Call, Run
from recovery.models.runs import CallState
from recovery.retry import Retry
from recovery.runs.context import current_branch
from recovery.runs.hot import Lease, Record
from recovery.runs.invoking import invoke
from recovery.runs.recording import outcome, wait_for
from recovery.runs.replay import Branch
from recovery.runs.steps import conclude
from recovery.runs.waits import WaitKind

# The two that are not used here register their deadlines and invariants as they are imported.
from recovery.transfers import conversations, diagnosis, files, people, review  # noqa: F401
from recovery.transfers.conf import require_bot
from recovery.transfers.models import Publication
from recovery.transfers.opening import Label, open_transfer
from recovery.transfers.projection import DELIVERY, lock
from recovery.transfers.results import FileDelivery
from recovery.values import JSON


def _abandon(wait_id: UUID, state: CallState) -> None:
    for key in Publication.objects.filter(wait_id=wait_id).values_list("id", flat=True):
        if transfer := lock(key):
            review.withdraw(transfer, "Its run no longer waits for it.")


def _in_flight(waits: QuerySet[Call]) -> QuerySet[Call]:
    calling = Publication.objects.filter(wait_id=OuterRef("pk"), transfer__attempt_id__isnull=False)
    return waits.filter(Exists(calling), kind="file")


FILE = WaitKind("file", abandoned=_abandon, under_way=_in_flight)


class _Reading:
    """The reading of one file's content. It runs as a step does, but is recorded only if it fails.

    Replay skips it, so a step inside it must not be counted, and a failure that the flow caught must come
    again. A success is not recorded, since a fork or a late resume must store the file afresh.
    """

    def __init__(self, branch: Branch, call_name: str) -> None:
        self._branch, self._call_name = branch, call_name
        self._name = f"content of {call_name!s:.150} {branch.counts[call_name] + 1}"
        self._record = self._visit() if (branch.path, self._name, 1) in branch.replay.records else None

    def _visit(self) -> Record:
        return self._branch.visit("step", self._name, "{}")

    def raise_saved_failure(self) -> None:
        if self._record and self._record.state == CallState.FAILED:
            self._branch.count(self._call_name)  # as the pass that failed did
            outcome(self._branch, self._record, JSON)

    def run(self, read: Callable[[], None]) -> None:
        record, replay = self._record or self._visit(), self._branch.replay
        ended = invoke(record, read, JSON, None)
        if record.state == CallState.READY or (record.state is None and ended.error):
            record.attempts += 1
            conclude(record, ended, Retry(attempts=1))
            replay.write(lambda: replay.save(record))
            outcome(self._branch, record, JSON)
        elif ended.error:
            raise ended.error


def send_file(
    to: str, name: str, content: files.Content, *, description: str = "", call_name: str = "send_file"
) -> FileDelivery:
    """Deliver a file to one person in Teams, and park until that has ended, one way or another.

    `content` is bytes, text, a Path, an open file, or a function that returns one of them. A Path, a
    file or a function is read once, and not on replay.
    """
    branch = current_branch("bide.send_file()")
    replay, workspace = branch.replay, branch.replay.lease.workspace
    label = Label.checked(to, name, description)
    given = files.as_bytes(content) if isinstance(content, str) else content
    digest = hashlib.sha256(given).hexdigest() if isinstance(given, bytes | bytearray | memoryview) else None
    stored: list[files.Stored] = []
    reading = _Reading(branch, call_name)
    reading.raise_saved_failure()

    def store() -> None:
        place = replay.write(lambda: files.reserve(workspace))

        def read() -> None:
            require_bot()
            stored.append(files.store(given, place))

        reading.run(read)

    def begin(lease: Lease, wait: Record) -> str | None:
        try:
            chat = people.find_recipient(label.to, workspace)
        except Invalid as error:  # recorded, since the person may have added the bot by the next replay
            arm(files.REMOVE, stored[0].name, workspace=workspace)
            reason = f"{str(error).removeprefix('to: ')}."
            return DELIVERY.encode(FileDelivery("failed", reason, digest=stored[0].digest), "result")
        sender_id = Run.objects.values_list("started_by", flat=True).get(id=lease.run_id)
        open_transfer(
            workspace, label, chat, stored[0], sender_id=sender_id, run_id=lease.run_id, wait_id=wait.id
        )
        return None

    delivery: FileDelivery = wait_for(
        FILE,
        call_name,
        {"to": label.to, "name": label.name, "digest": digest},
        summary=f"“{label.name}” to reach {label.to} in Teams",
        due_at=store,  # called just once, and before the transaction, which a large file would outlast
        opened=begin,
        codec=DELIVERY,
        acts=True,
    )
    return delivery
