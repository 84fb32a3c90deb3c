"""`bide recover-transfers`, and the invariants and the gauge of transfers."""

from collections.abc import Iterator
from dataclasses import dataclass
from uuid import UUID

from django.db import connection, transaction
from django.db.models import Case, F, Q, QuerySet, Value, When
from django.utils import timezone

from recovery.base.invariants import invariant
from recovery.base.metrics import Gauge, Readings, count_by
from recovery.deadlines.arm import has_deadline
from recovery.deadlines.registry import DeadlineKind
from recovery.errors import redact
from recovery.models import Deadline
from recovery.transfers.consent import EXPIRY
from recovery.transfers.delivery import CLAIMS
from recovery.transfers.lost_deadlines import NEEDED
from recovery.transfers.models import Publication, Transfer
from recovery.transfers.phases import SETTLED, STATE_OF, Phase, PublicationState
from recovery.transfers.transitions import SHARED

_PAGE = 100


@dataclass(frozen=True)
class OverdueTransfer:
    key: UUID
    what: str
    before: str
    after: str | None = None  # None if it was left as it is
    why_not: str = ""


def recover(*, attempts_only: bool = False, dry_run: bool = False) -> Iterator[OverdueTransfer]:
    """Fire overdue deadlines by hand, each in a transaction, so that a bad transfer holds up no other."""
    now = timezone.now()
    due = [("lapsed claim", CLAIMS.kind, Q(claim_expires_at__lte=now))]
    if not attempts_only:
        due.append(("overdue consent", EXPIRY, Q(phase=Phase.AWAITING_CONSENT, consent_expires_at__lte=now)))
    for what, kind, condition in due:
        rows = Transfer.objects.filter(condition).order_by("pk").values_list("pk", "phase")
        page = list(rows[:_PAGE])
        while page:
            for key, phase in page:
                try:
                    after = None if dry_run else _run(kind, key)
                except Exception as error:
                    yield OverdueTransfer(key, what, phase, why_not=redact(error))
                else:
                    yield OverdueTransfer(key, what, phase, after)
            page = list(rows.filter(pk__gt=page[-1][0])[:_PAGE])


@transaction.atomic  # not a transition, which would keep trying a locked row
def _run(kind: DeadlineKind, key: UUID) -> str:
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL lock_timeout = '1s'")
    fired = Deadline.objects.filter(kind=kind.name, key=str(key))
    tokens = list(fired.values_list("token", flat=True))
    kind.handle(str(key))
    fired.filter(token__in=tokens).delete()
    return Transfer.objects.filter(pk=key).values_list("phase", flat=True).first() or "deleted"


@invariant(
    "File transfers under way that have no deadline",
    "Restart a worker, which gives them their deadlines back.",
)
def _without_deadline() -> QuerySet[Transfer]:
    lacking = (Q(needs, ~has_deadline(kind)) for model, kind, needs, _ in NEEDED if model is Transfer)
    return Transfer.objects.defer("upload_info").filter(Q(*lacking, _connector=Q.OR))


@invariant(
    "File transfers that disagree with their publication",
    "Something other than Bide has written to them. Cancel them in the admin, and send the files again.",
)
def _inconsistent() -> QuerySet[Transfer]:
    state = Case(*(When(phase=phase, then=Value(str(shown))) for phase, shown in STATE_OF.items()))
    same = {f"publication__{name}": F(name) for name in SHARED}
    rows = Transfer.objects.defer("upload_info").exclude(phase__in=SETTLED)
    return rows.exclude(publication__state=state, **same)


_UNFINISHED = [state for state in PublicationState if state not in (STATE_OF[phase] for phase in SETTLED)]


def _unfinished() -> Readings:
    return count_by(Publication.objects.filter(state__in=_UNFINISHED), "state")


Gauge("bide_transfers", "Unfinished file transfers.", _unfinished, state=_UNFINISHED)
