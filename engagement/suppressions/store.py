"""Addresses that are not mailed. A workspace has one row for each, and no row expires."""

from collections.abc import Sequence

from django.contrib.admin.models import DELETION
from django.db.models import Q, QuerySet
from django.db.models.functions import Coalesce

from engagement.addresses import hash_address, mask_address
from engagement.audit import audit
from engagement.models import Message, Reason, Suppression
from recovery.auth.access import User
from recovery.base import sql_functions
from recovery.base.addresses import parse_address, unquoted
from recovery.base.legacy_addresses import look_alike
from recovery.base.transactions import transition
from recovery.errors import NotFound


def suppress(workspace: str, address: str, reason: Reason, source: str = "") -> tuple[Suppression, bool]:
    """Suppress an address. Returns its row, and whether this call added or widened it."""
    address = parse_address(address)
    hashed = hash_address(address)
    row = Suppression(address_hash=hashed, mask=mask_address(address), reason=reason, source=source)
    changed = add(workspace, [row])
    return Suppression.objects.get(workspace_id=workspace, address_hash=hashed), bool(changed)


@transition
def add(workspace: str, rows: Sequence[Suppression]) -> int:
    """Save rows with different hashes, and count those that changed something.

    A row keeps its first reason, unless that was an unsubscribe: the others stop more mail.
    """
    for row in rows:
        row.workspace_id, row.look_alike_reason = workspace, ""
    Suppression.objects.bulk_create(sorted(rows, key=lambda row: row.address_hash), ignore_conflicts=True)
    changed = Suppression.objects.filter(id__in=[row.id for row in rows]).count()
    wider = {row.address_hash: row for row in rows if row.reason != Reason.UNSUBSCRIBE}
    narrow = Suppression.objects.filter(workspace_id=workspace, reason=Reason.UNSUBSCRIBE)
    for address_hash in narrow.filter(address_hash__in=wider).values_list("address_hash", flat=True):
        row = wider[address_hash]
        changed += narrow.filter(address_hash=address_hash).update(
            reason=row.reason, source=row.source, look_alike_reason=Coalesce("look_alike_reason", "reason")
        )
    return changed


@transition
def lift(workspace: str, address_hash: str, by: User) -> None:
    row = (
        Suppression.objects.select_for_update()
        .filter(workspace_id=workspace, address_hash=address_hash)
        .first()
    )
    if row is None:
        raise NotFound(f"There is no such suppression in the workspace {workspace}.")
    sentence = f"Lifted in {workspace}. Its reason was {row.reason}, since {row.created_at:%Y-%m-%d}."
    audit(by, row, DELETION, sentence, key=f"{workspace}:{address_hash}")
    row.delete()


def covering(rows: QuerySet[Suppression], address: str) -> QuerySet[Suppression]:
    """Filter suppressions to those that apply to a normalised address."""
    return rows.filter(_covers(*_hashes(hash_address(address), address), Reason.values))


def for_message(message: Message) -> Suppression | None:
    """The suppression that stops a mail, if there is one."""
    if message.channel != "email":
        return None
    own, look_alikes = _hashes(message.address_hash, message.recipient)
    if not sql_functions.call("has_suppression", message.workspace_id, own + look_alikes)[0][0]:
        return None
    reasons = [one for one in Reason.values if message.unsubscribable or one != Reason.UNSUBSCRIBE]
    covers = _covers(own, look_alikes, reasons)
    return Suppression.objects.filter(covers, workspace_id=message.workspace_id).first()


def _hashes(address_hash: str, address: str) -> tuple[list[str], list[str]]:
    """The hashes of an address with and without its quotes, and those that release 0.1 gave them."""
    spellings = {address, unquoted(address)}
    own = [address_hash if one == address else hash_address(one) for one in spellings]
    return own, [hash_address(other) for other in map(look_alike, spellings) if other]


def _covers(own: list[str], look_alikes: list[str], reasons: list[str]) -> Q:
    inherited = Q(look_alike_reason__in=reasons) | Q(look_alike_reason=None, reason__in=reasons)
    return Q(address_hash__in=own, reason__in=reasons) | Q(inherited, address_hash__in=look_alikes)
