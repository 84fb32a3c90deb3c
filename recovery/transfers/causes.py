"""Why a file has not reached its person, and the time limit that its transfer keeps."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from uuid import UUID

from recovery.models import Call
from recovery.runs.extension import Cause, Link, Reader, needs_review, open_actions, quoted, stalled
from recovery.transfers.delivery import SEND
from recovery.transfers.models import Transfer
from recovery.transfers.phases import IN_REVIEW, READY, Phase


def transfer_causes(waits: Sequence[Call], reader: Reader) -> Iterator[Cause]:
    rows = Transfer.objects.filter(publication__wait_id__in=[wait.id for wait in waits]).order_by("pk")
    return causes_of_transfers(
        list(rows.select_related("publication", "conversation").defer("upload_info")), reader
    )


def causes_of_transfers(transfers: Sequence[Transfer], reader: Reader) -> Iterator[Cause]:
    waits = {str(transfer.pk): transfer.publication.wait_id for transfer in transfers}
    in_review = [str(transfer.pk) for transfer in transfers if transfer.phase in IN_REVIEW]
    for action in open_actions().filter(subject__in=in_review):
        yield needs_review(action, quoted(action.reason), waits[action.subject])
    yield from stalled(SEND.name, waits, reader)
    for transfer in transfers:
        file = transfer.publication
        link, person = Link("The transfer", file), file.recipient_name
        if transfer.phase in READY and transfer.stop_reason:
            sentence = f"“{file.name}” is held up. {quoted(transfer.stop_reason)}"
            way_out = "If that lasts, check the bot's settings and Teams, or cancel the transfer."
            yield Cause("transfer_failing", sentence, way_out, link, file.wait_id)
        elif transfer.phase == Phase.AWAITING_CONSENT:
            if transfer.conversation and transfer.conversation.installed:
                sentence = f"{person} has the card for “{file.name}”, and has not answered it."
                way_out = "Ask them to look in their chat with the bot, or cancel the transfer."
                yield Cause("awaiting_consent", sentence, way_out, link, file.wait_id)
            else:
                way_out = "Ask them to add it again, or cancel the transfer."
                yield Cause("bot_removed", f"{person} has removed the bot.", way_out, link, file.wait_id)


def time_limits(waits: Sequence[Call]) -> dict[UUID, datetime]:
    rows = Transfer.objects.filter(publication__wait_id__in=[wait.id for wait in waits])
    asking = rows.filter(phase=Phase.AWAITING_CONSENT)
    return {
        id: at for id, at in asking.values_list("publication__wait_id", "consent_expires_at") if id and at
    }
