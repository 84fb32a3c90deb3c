from datetime import datetime
from typing import Annotated, Literal
from uuid import UUID

from django.db.models import QuerySet
from django.http import HttpRequest
from ninja import File, Form, Query, Router, Schema, Status, UploadedFile
from pydantic import BaseModel, Field

from recovery.api.actions import EvidenceOut, show_evidence
from recovery.api.base import Body, Page, Paging, caller, page
from recovery.api.schema_names import Named
from recovery.errors import Forbidden
from recovery.models import Evidence, Role
from recovery.transfers import review, start
from recovery.transfers.models import Publication
from recovery.transfers.phases import Phase, PublicationState

router = Router(tags=["Transfers"])

TransferPhase = Annotated[Phase, Named("TransferPhase")]


class SendIn(Schema):
    to: str = Field(description="`user:NAME` or an e-mail address.")
    name: str = Field("", description="The uploaded file's own name, unless given.")
    description: str = ""
    key: str = Field("", description="The same key and file give the same transfer.")


class ReviewIn(Body):
    resolution: Literal["delivered", "retry", "cancel"]
    version: int = Field(ge=0, lt=2**31, description="The version that you read.")
    note: str = ""


class TransferFilter(Paging):
    state: PublicationState | None = None
    run: UUID | None = None


class TransferOut(BaseModel):
    id: UUID
    key: str | None
    to: str
    sender: str | None
    name: str
    description: str
    size: int
    digest: str
    run_id: UUID | None
    state: PublicationState
    reason: str
    phase: TransferPhase
    version: int
    uploaded: int
    claim_expires_at: datetime | None
    consent_expires_at: datetime | None
    resolutions: list[str]
    created_at: datetime
    finished_at: datetime | None


def publications() -> QuerySet[Publication]:
    return Publication.objects.select_related("transfer").defer("transfer__upload_info")


def show(publication: Publication) -> TransferOut:
    transfer = publication.transfer
    own = ["id", "key", "name", "description", "size", "digest", "run_id", "state", "reason"]
    return TransferOut(
        **{name: getattr(publication, name) for name in [*own, "created_at", "finished_at"]},
        to=f"user:{publication.recipient_name}",
        sender=publication.sender_name or None,
        phase=Phase(transfer.phase),
        version=transfer.version,
        uploaded=transfer.uploaded,
        claim_expires_at=transfer.claim_expires_at,
        consent_expires_at=transfer.consent_expires_at if transfer.phase == Phase.AWAITING_CONSENT else None,
        resolutions=[] if transfer.attempt_id else review.resolutions(transfer),
    )


@router.post("/transfers", response={200: TransferOut, 201: TransferOut})
def send_file(request: HttpRequest, form: Form[SendIn], file: File[UploadedFile]) -> Status[TransferOut]:
    """Deliver a file to one person in Teams. The body is `multipart/form-data`."""
    who = caller(request, Role.MEMBER)
    label = start.Label.checked(form.to, form.name or file.name, form.description)
    publication, created = start.send(who, label, file, form.key or None)
    return Status(201 if created else 200, show(publications().get(id=publication.id)))


@router.get("/transfers", response=Page[TransferOut])
def list_transfers(request: HttpRequest, query: Query[TransferFilter]) -> Page[TransferOut]:
    wanted = query.model_dump(include={"run", "state"}, exclude_none=True)
    return page(caller(request).visible(publications().filter(**wanted)), query, show)


@router.get("/transfers/{id}", response=TransferOut)
def get_transfer(request: HttpRequest, id: str) -> TransferOut:
    return show(caller(request).find(publications(), id))


@router.get("/transfers/{id}/evidence", response=Page[EvidenceOut])
def list_transfer_evidence(request: HttpRequest, id: str, query: Query[Paging]) -> Page[EvidenceOut]:
    """Callbacks and late receipts. For admins."""
    publication = caller(request, Role.ADMIN).find(publications(), id)
    return page(Evidence.objects.filter(subject=str(publication.id)), query, show_evidence)


@router.post("/transfers/{id}/cancel", response=TransferOut)
def cancel_transfer(request: HttpRequest, id: str) -> TransferOut:
    """For its sender or an admin. A call in flight ends first, and no other begins."""
    who = caller(request, Role.MEMBER)
    publication = who.find(publications(), id)
    if publication.sender_id != who.user.pk and not who.role.covers(Role.ADMIN):
        raise Forbidden("Only its sender or an admin can cancel a transfer.")
    review.cancel(publication.id, by=who.name)
    return show(who.find(publications(), id))


@router.post("/transfers/{id}/review", response=TransferOut)
def review_transfer(request: HttpRequest, id: str, body: ReviewIn) -> TransferOut:
    """Choose one of the transfer's `resolutions`. Another version, or a live claim, answers 409."""
    who = caller(request, Role.ADMIN)
    publication = who.find(publications(), id)
    review.review(publication.id, body.resolution, version=body.version, by=who.name, note=body.note)
    return show(who.find(publications(), id))
