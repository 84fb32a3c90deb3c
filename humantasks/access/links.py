"""Resume links: secrets that answer a task, or call a flow back, with no account."""

import logging
import re
import secrets
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.utils import timezone
from django.utils.translation import gettext as _

from humantasks.access.assignees import outsiders
from humantasks.access.permissions import Person, address_key
from humantasks.kinds import kind_of
from humantasks.models import ResumeLink, Task
from recovery.base.links import public_url
from recovery.errors import Forbidden, Gone, NotFound
from recovery.values import digest

_PREFIX = "brl_"
_KEPT_AFTER_THE_END = timedelta(days=30)
# A link's secret, and the words of a search for tasks.
_SECRET = re.compile(rf"{_PREFIX}[\w-]+|(?<=[?&]q=)[^&\s]+|(?<=[?&]search=)[^&\s]+")
# Every logger that may write the path of a request.
_LOGGERS = ["uvicorn.access", "uvicorn.error", "gunicorn.access", "django.request", "django.server"]


def issue_link(run_id: UUID, task: Task | None = None, address: str = "") -> tuple[ResumeLink, str]:
    """Create a link and return it with its URL. Only a digest is stored, so the URL is not recoverable."""
    secret = _PREFIX + secrets.token_urlsafe(32)
    link = ResumeLink.objects.create(digest=digest(secret), run_id=run_id, task=task, address=address)
    return link, public_url(f"/{'answer' if task else 'callback'}/{secret}")


def find_link(secret: str, *, callback: bool = False) -> ResumeLink:
    link = ResumeLink.objects.filter(digest=digest(secret), task__isnull=callback).first()
    if link is None:
        raise NotFound(_("This link is not valid. Check that all of it was copied."))
    return link


def link_holder(link: ResumeLink, task: Task) -> Person:
    """The person behind a link. All links to one address are one person, while it is an assignee."""
    if task.closed_at and task.closed_at + _KEPT_AFTER_THE_END <= timezone.now():
        raise Gone(_("This link has expired, since its task ended more than 30 days ago."))
    key = address_key(link.address)
    if link.address not in outsiders(task.to) or key in task.barred or not kind_of(task).transferable:
        raise Forbidden(_("This link no longer works: the task was reassigned, or you now have an account."))
    return Person(link.address, key)


def _scrubbed(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _scrubbed(item) for name, item in value.items()}
    return _SECRET.sub("[secret]", value) if isinstance(value, str) else value


def _scrub(record: logging.LogRecord) -> bool:
    record.msg = _scrubbed(record.msg)
    record.args = (
        tuple(map(_scrubbed, record.args)) if isinstance(record.args, tuple) else _scrubbed(record.args)
    )
    return True


def keep_secrets_out_of_logs() -> None:
    for name in (*_LOGGERS, "django.security.csrf"):
        logging.getLogger(name).addFilter(_scrub)
