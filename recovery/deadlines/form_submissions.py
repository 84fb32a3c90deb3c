"""The record of the admin's forms that were sent. Each is kept for as long as a session could resend it."""

from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from recovery.base.transactions import transition
from recovery.deadlines.arm import arm, disarm
from recovery.deadlines.registry import deadline
from recovery.models import FormSubmission


@deadline("form.forget")
def FORGET(digest: str) -> None:
    FormSubmission.objects.filter(digest=digest).delete()


@transition
def begin(digest: str) -> bool:
    """False if this submission is on record."""
    _, is_new = FormSubmission.objects.get_or_create(digest=digest)
    if is_new:
        arm(FORGET, digest, timezone.now() + timedelta(seconds=settings.SESSION_COOKIE_AGE), lazy=True)
    return is_new


@transition
def forget(digest: str) -> None:
    FORGET.handle(digest)
    disarm(FORGET, digest)
