"""Mailing the requester when their request ends."""

from contextlib import suppress

from django.template.loader import render_to_string
from django.utils.translation import get_language, gettext as _

from engagement.outbox.enqueue import queue
from humantasks.access.assignees import address_of
from humantasks.languages import language_of
from humantasks.models import Request
from humantasks.requests.lifecycle import may_have_acted
from humantasks.requests.progress import Progress, State, progress_of, with_runs
from recovery.auth.access import User, caller_in
from recovery.deadlines.registry import deadline
from recovery.errors import Invalid
from recovery.models import Run


@deadline("request.ended")
def ENDED(key: str) -> None:
    """A trigger arms this as a request's run finishes, and that includes a `start_over`.

    Each ending is told once. After an operator's retry, only one that differs from the failure is news.
    """
    run = Run.objects.only("source_id", "origin").filter(id=key).first()
    requests = with_runs().filter(run=run.first_id).select_for_update(of=["self"]) if run else ()
    for progress in progress_of(list(requests)):
        request = progress.request
        if progress.is_over and request.told != progress.run.status:
            Request.objects.filter(id=request.id).update(told=progress.run.status)
            if caller_in(progress.run.workspace_id, request.user) and address_of(request.user):
                with language_of(request.user), suppress(Invalid):  # an address that cannot be mailed
                    _mail(progress, request.user)


def stopped_midway(progress: Progress) -> bool:
    return progress.state in (State.WITHDRAWN, State.CANCELLED) and may_have_acted(progress.request)


def _mail(progress: Progress, user: User) -> None:
    context = {"progress": progress, "midway": stopped_midway(progress), "language": get_language()}
    text, html = (render_to_string(f"bide/mail/request.{kind}", context) for kind in ("txt", "html"))
    subject = _("%(state)s: your request “%(title)s”") % {
        "state": progress.state.label,
        "title": " ".join(progress.title.split()),
    }
    run = progress.run
    queue("email", address_of(user), subject, text, html=html, workspace=run.workspace_id, run_id=run.id)
