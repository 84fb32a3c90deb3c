"""Beginning a transfer: its file is stored first, then its rows and first deadline commit together."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db import IntegrityError

from recovery.auth.access import Caller
from recovery.base.transactions import transition
from recovery.deadlines.arm import arm, disarm
from recovery.errors import Conflict
from recovery.transfers import files, recipients
from recovery.transfers.conf import require_bot
from recovery.transfers.delivery import SEND
from recovery.transfers.models import Conversation, Publication, Transfer
from recovery.values import checked_text

MAX_DESCRIPTION = 1000


@dataclass(frozen=True)
class Label:
    """A file's recipient, name and description."""

    to: str
    name: str
    description: str

    @classmethod
    def checked(cls, to: Any, name: Any, description: Any) -> "Label":
        checked_text(description, "description", MAX_DESCRIPTION, blank=True)
        return cls(recipients.parse_recipient(to), files.checked_name(name), description.strip())


@transition
def open_transfer(
    workspace: str,
    label: Label,
    chat: Conversation,
    file: files.StoredFile,
    *,
    sender_id: Any = None,
    key: str | None = None,
    run_id: UUID | None = None,
    wait_id: UUID | None = None,
) -> Publication:
    sender = recipients.users().filter(pk=sender_id).first()
    recipient: Any = chat.user
    shared = {"workspace_id": workspace, "recipient": recipient, "digest": file.digest}
    publication = Publication.objects.create(
        **shared,
        name=label.name,
        description=label.description,
        size=file.size,
        recipient_name=recipient.get_username(),
        sender_id=sender_id,
        sender_name=sender.get_username() if sender else "",
        key=key,
        run_id=run_id,
        wait_id=wait_id,
    )
    Transfer.objects.create(**shared, publication=publication, conversation=chat, stored_as=file.name)
    disarm(files.REMOVE, file.name)
    arm(SEND, publication.id, workspace=workspace)
    return publication


def send(
    caller: Caller, label: Label, content: files.Content, key: str | None = None
) -> tuple[Publication, bool]:
    """Start a transfer outside a flow, and say whether it is new: the same key and file give the first."""
    require_bot()
    if key is not None:
        checked_text(key, "key")
    chat = recipients.find_recipient(label.to, caller.workspace)
    file = files.store(content, files.reserve(caller.workspace))
    try:
        return open_transfer(caller.workspace, label, chat, file, sender_id=caller.user.pk, key=key), True
    except IntegrityError:
        arm(files.REMOVE, file.name, workspace=caller.workspace)
        if key is None:
            raise
    first = Publication.objects.get(workspace_id=caller.workspace, key=key)
    if (first.recipient_id, first.name, first.digest) != (chat.user_id, label.name, file.digest):
        raise Conflict("This key already belongs to another file, name or recipient.", transfer_id=first.id)
    return first, False
