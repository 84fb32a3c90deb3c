"""The phases of a transfer, and the state that its publication shows for each."""

from typing import NamedTuple

from django.db.models import TextChoices


class Phase(TextChoices):
    CONSENT_PENDING = "consent_pending"
    CONSENT_SENDING = "consent_sending"
    CONSENT_UNKNOWN = "consent_unknown"
    AWAITING_CONSENT = "awaiting_consent"
    UPLOAD_PENDING = "upload_pending"
    UPLOADING = "uploading"
    UPLOAD_UNKNOWN = "upload_unknown"
    FILE_INFO_PENDING = "file_info_pending"
    FILE_INFO_SENDING = "file_info_sending"
    FILE_INFO_UNKNOWN = "file_info_unknown"
    DELIVERED = "delivered"
    DECLINED = "declined"
    EXPIRED = "expired"
    CANCELLED = "cancelled"
    FAILED = "failed"
    CONFLICT = "conflict"


class PublicationState(TextChoices):
    PENDING = "pending"
    AWAITING_CONSENT = "awaiting_consent"
    STREAMING = "streaming"
    PUBLISHED = "published"
    DELIVERY_UNKNOWN = "delivery_unknown"
    CANCELLED = "cancelled"


class Stage(NamedTuple):
    noun: str
    ready: Phase
    sending: Phase
    unknown: Phase
    resolutions: tuple[str, ...] = ("cancel",)  # of its unknown

    def unknown_reason(self, cause: str) -> str:
        return f"It is not known whether the {self.noun} arrived. {cause}"


CONSENT = Stage("consent card", Phase.CONSENT_PENDING, Phase.CONSENT_SENDING, Phase.CONSENT_UNKNOWN)
UPLOAD = Stage("upload", Phase.UPLOAD_PENDING, Phase.UPLOADING, Phase.UPLOAD_UNKNOWN)
FILE_INFO = Stage(
    "file card",
    Phase.FILE_INFO_PENDING,
    Phase.FILE_INFO_SENDING,
    Phase.FILE_INFO_UNKNOWN,
    ("delivered", "retry", "cancel"),
)
STAGES = (CONSENT, UPLOAD, FILE_INFO)

READY: dict[str, Stage] = {stage.ready: stage for stage in STAGES}
SENDING: dict[str, Stage] = {stage.sending: stage for stage in STAGES}
IDLE = (*READY, Phase.AWAITING_CONSENT)  # under way, with no call in flight and none in doubt
IN_REVIEW = (*(stage.unknown for stage in STAGES), Phase.CONFLICT)
UNDELIVERED = (Phase.DECLINED, Phase.EXPIRED, Phase.CANCELLED, Phase.FAILED)
SETTLED = (Phase.DELIVERED, *UNDELIVERED)

STATE_OF: dict[str, PublicationState] = {
    **dict.fromkeys([CONSENT.ready, CONSENT.sending], PublicationState.PENDING),
    Phase.AWAITING_CONSENT: PublicationState.AWAITING_CONSENT,
    **dict.fromkeys(
        [UPLOAD.ready, UPLOAD.sending, FILE_INFO.ready, FILE_INFO.sending], PublicationState.STREAMING
    ),
    Phase.DELIVERED: PublicationState.PUBLISHED,
    **dict.fromkeys(IN_REVIEW, PublicationState.DELIVERY_UNKNOWN),
    **dict.fromkeys(UNDELIVERED, PublicationState.CANCELLED),
}
