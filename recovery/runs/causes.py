"""Causes: why what a run waits for has not come. Each has a sentence, a way out and a link."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal
from uuid import UUID

from django.conf import settings
from django.contrib.admin.exceptions import NotRegistered
from django.db.models import Model, QuerySet
from django.http import HttpRequest
from django.urls import NoReverseMatch
from django.utils import timezone
from django.utils.functional import cached_property

from recovery.auth.access import User
from recovery.auth.hidden_runs import Hidden, hidden_from
from recovery.base.admin_sites import model_url, site_of
from recovery.base.durations import format_moment
from recovery.base.links import public_url_of
from recovery.deadlines import queues
from recovery.models import ActionState, Deadline, Pause, RecoveryAction, Run

MOST_CAUSES = 10
_LONGEST_QUOTE = 300


@dataclass(frozen=True)
class Link:
    """An admin page: that of a row, or a model's list. With a `path`, any other page."""

    label: str
    to: Model | type[Model] | None = None
    query: Mapping[str, Any] = field(default_factory=dict)
    path: str = ""
    needs: Literal["view", "change", "add"] = "view"  # with "add", it is the page for a new row
    admits: Callable[[User], bool] = lambda user: True  # who has a use for the `path`


@dataclass(frozen=True)
class Cause:
    code: str  # for programs, so it never changes
    sentence: str
    way_out: str
    link: Link | None = None
    wait_id: UUID | None = None
    run_id: UUID | None = None  # filled in from the wait
    other_links: tuple[Link, ...] = ()  # if the way out has several parts, or there is a choice
    holder: Run | None = None  # a run in the way, whose own causes are the root


class Reader:
    """Whom causes are for, during one request. With no user it is an operator's shell, which sees all."""

    def __init__(self, user: User | None = None) -> None:
        self.user = user
        self._request = HttpRequest()  # for asking the admin's own screens whom they admit
        vars(self._request)["user"] = user

    @property
    def sees_all_accounts(self) -> bool:
        return self.user is None or bool(self.user.is_superuser)

    @cached_property
    def _hidden(self) -> Hidden | None:
        return None if self.user is None else hidden_from(self.user)

    def visible(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        """Leave out what belongs to a hidden run. The caller keeps to the workspace of the run in hand."""
        return rows.filter(self._hidden.visible(rows.model)) if self._hidden else rows

    def path(self, link: Link | None) -> str | None:
        """None if the reader may not open the page, or the project has no such page."""
        if link is None:
            return None
        if link.to is None:
            return link.path if link.path and (self.user is None or link.admits(self.user)) else None
        row, meta = link.to if isinstance(link.to, Model) else None, link.to._meta
        model: Any = meta.model
        if not getattr(settings, "ROOT_URLCONF", None):
            return None
        with suppress(NoReverseMatch, LookupError, NotRegistered):
            page = "add" if link.needs == "add" else "change" if row else "changelist"
            path = model_url(model, page, *([row.pk] if row else []), query=link.query)
            if self.user is None or self._may(link.needs, model, row):
                return path
        return None

    def _may(self, needs: str, model: type[Model], row: Model | None) -> bool:
        screen = site_of(model).get_model_admin(model)
        if needs == "add":
            return screen.has_add_permission(self._request)
        allows = screen.has_change_permission if needs == "change" else screen.has_view_permission
        return allows(self._request, row)

    def paths(self, cause: Cause) -> dict[str, str]:
        """The label of each of its pages that the reader may use, by path."""
        links = filter(None, [cause.link, *cause.other_links])
        return {path: link.label for link in links if (path := self.path(link))}

    def urls(self, cause: Cause) -> list[str]:
        return [public_url_of(path) for path in self.paths(cause)]

    @cached_property
    def queues(self) -> dict[str, queues.QueueHealth]:
        return {health.name: health for health in queues.health(workspaces=[])}


def first_causes(causes: Iterable[Cause]) -> list[Cause]:
    """Those that differ, up to `MOST_CAUSES`. Later ones are never worked out."""
    found: dict[str, Cause] = {}
    for cause in causes:
        found.setdefault(cause.sentence, cause)
        if len(found) == MOST_CAUSES:
            break
    return list(found.values())


def quoted(error: str) -> str:
    """An error's text, cut short, as a sentence on one line."""
    line = " ".join(error.split())
    if len(line) > _LONGEST_QUOTE:
        return f"{line[:_LONGEST_QUOTE]}…"
    return line if line.endswith((".", "!", "?")) or not line else f"{line}."


def needs_review(action: RecoveryAction, sentence: str, wait_id: UUID | None = None) -> Cause:
    way_out = f"An admin must resolve it, with one of: {', '.join(action.resolutions)}."
    link = Link(f"Review: {action.title.lower()}", action)
    return Cause("recovery_action", sentence, way_out, link, wait_id, action.run_id)


def open_actions() -> QuerySet[RecoveryAction]:
    return RecoveryAction.objects.filter(state=ActionState.OPEN).order_by("id")


def queue_trouble(queue: str, reader: Reader, wait_id: UUID | None = None) -> Iterator[Cause]:
    """Why work that is due on this queue is not being done, if the queue is at fault."""
    health, link = reader.queues.get(queue), Link("Queues", Pause)
    if health and health.pause:
        by = f" by {health.pause.by}" if health.pause.by and reader.sees_all_accounts else ""
        sentence = f"The {queue} queue was paused{by} at {format_moment(health.pause.since)}."
        yield Cause(
            "queue_paused",
            sentence,
            "A superuser can resume it, on Queues or with `bide resume`.",
            link,
            wait_id,
        )
    elif not (health and health.workers):
        way_out = f"Start a worker with `-Q {queue}`."
        yield Cause("no_worker", f"The {queue} queue has no consumer.", way_out, link, wait_id)
    elif health.trouble:
        sentence = f"The {queue} queue{health.trouble.removeprefix('It')}"
        yield Cause("queue_not_answering", sentence, "Check them and Redis, or add workers.", link, wait_id)


def stalled(kind: str, waits: Mapping[str, UUID | None], reader: Reader) -> Iterator[Cause]:
    """Why deadlines of this kind have not fired. `waits` maps each one's key to the wait that it serves."""
    if not waits:
        return
    rows = Deadline.objects.filter(kind=kind, key__in=waits).order_by("id")
    late: dict[str, UUID | None] = {}
    for row in rows:
        if row.failures:
            sentence = f"Its deadline has failed to fire, and will be tried again: {quoted(row.last_error)}"
            way_out = "Read the worker's log, and check its `BIDE_FLOWS` and keys."
            yield Cause("deadline_failing", sentence, way_out, Link("Deadlines", Deadline), waits[row.key])
        elif row.due_at <= timezone.now():
            late.setdefault(row.queue, waits[row.key])
    for queue, wait_id in late.items():
        yield from queue_trouble(queue, reader, wait_id)
