"""`bide.send_file`, which a flow calls."""

import hashlib
from uuid import UUID

from django.db.models import Exists, OuterRef, QuerySet

from recovery.deadlines.arm import arm
from recovery.errors import Invalid
from recovery.files.content import as_bytes
from recovery.models import Call, CallState, Run
from recovery.runs.extension import (
    Aftermath,
    File,
    FlowPass,
    Lease,
    PreparatoryStep,
    Record,
    WaitKind,
    awaitable,
    wait_for,
)
from recovery.transfers import files, recipients, review
from recovery.transfers.causes import time_limits, transfer_causes
from recovery.transfers.conf import require_bot
from recovery.transfers.models import Publication, Transfer
from recovery.transfers.phases import SETTLED, Phase
from recovery.transfers.results import FileDelivery
from recovery.transfers.start import Label, open_transfer
from recovery.transfers.transitions import DELIVERY, lock, result_of


def _abandon(wait_id: UUID, state: CallState) -> None:
    for key in Publication.objects.filter(wait_id=wait_id).values_list("id", flat=True):
        if transfer := lock(key):
            review.withdraw(transfer, "Its run no longer waits for it.")


def _in_flight(waits: QuerySet[Call]) -> QuerySet[Call]:
    calling = Publication.objects.filter(wait_id=OuterRef("pk"), transfer__attempt_id__isnull=False)
    return waits.filter(Exists(calling), kind="file")


def _aftermath(wait_id: UUID) -> Aftermath:
    transfer = Transfer.objects.defer("upload_info").filter(publication__wait_id=wait_id).first()
    if transfer is None:
        return Aftermath(["Its transfer has been deleted, so what arrived is not known."])
    if transfer.phase == Phase.DELIVERED:
        return Aftermath(result=result_of(transfer))
    # The consent card is the first call, and claiming it starts this clock.
    if transfer.phase == Phase.CANCELLED and transfer.consent_expires_at is None:
        return Aftermath()
    happened = [
        f"The transfer {transfer.pk} is {transfer.phase}.",
        f"Its consent card {'was' if transfer.consent_card_id or transfer.answer else 'may have been'} sent.",
        f"Bytes uploaded: {transfer.uploaded:,} of {transfer.publication.size:,}.",
    ]
    return Aftermath(happened, "" if transfer.phase in SETTLED else "its call to Teams, or its review")


FILE = WaitKind(
    "file",
    abandoned=_abandon,
    under_way=_in_flight,
    aftermath=_aftermath,
    causes=transfer_causes,
    time_limits=time_limits,
)


@awaitable
def send_file(
    to: str, name: str, content: files.Content, *, description: str = "", call_name: str = "send_file"
) -> FileDelivery:
    """Deliver a file to one person in Teams, and park until that has ended, one way or another.

    `content` is bytes, text, a Path, an open file, a `File`, or a function that returns one of them. A
    Path, a file or a function is read once, and not on replay.
    """
    flow = FlowPass("bide.send_file()")
    workspace = flow.lease.workspace
    label = Label.checked(to, name, description)
    given = as_bytes(content) if isinstance(content, str) else content
    digest = hashlib.sha256(given).hexdigest() if isinstance(given, bytes | bytearray | memoryview) else None
    digest = given.sha256 if isinstance(given, File) else digest
    stored: list[files.StoredFile] = []
    reading = PreparatoryStep("content of", before=call_name)

    def store() -> None:
        place = flow.write(lambda: files.reserve(workspace))

        def read() -> None:
            require_bot()
            stored.append(files.store(given, place))

        reading.run(read)

    def begin(lease: Lease, wait: Record) -> str | None:
        try:
            chat = recipients.find_recipient(label.to, workspace)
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
