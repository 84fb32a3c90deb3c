"""What names a person or a group, and so depends on that name. Each app adds a finder of its own."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import QuerySet
from django.http import HttpRequest

from recovery.admin.base import administered
from recovery.admin.dependents import Dependent
from recovery.admin.pages import list_url, page_url
from recovery.auth.access import User, colleagues
from recovery.auth.accounts import group_names, own_names
from recovery.base.people import parse_name
from recovery.errors import Invalid
from recovery.models import ApiKey, Membership, Role, Workspace
from recovery.runs.definitions import FLOWS

Finder = Callable[[Sequence[str], Sequence[str]], Iterable[Dependent]]  # from names and workspaces

FINDERS: list[Finder] = []
SOMEBODY_ELSE = "somebody outside your workspaces"
_MOST_LISTED = 5
_MOST_COUNTED = 1000
_ANSWERING = [Role.MEMBER, Role.ADMIN]


def shown_name(request: HttpRequest, username: str) -> str:
    """A saved user name, for a page about the whole deployment."""
    model: User = get_user_model()
    if not username or getattr(request.user, "is_superuser", False):
        return username
    return username if colleagues(request.user).filter(**{model.USERNAME_FIELD: username}) else SOMEBODY_ELSE


def finder(function: Finder) -> Finder:
    FINDERS.append(function)
    return function


def among(written: str | Iterable[str] | None, names: Sequence[str]) -> str:
    """Those of `names` that are meant by the people as somebody wrote them, for a sentence."""
    meant = set()
    for text in [written] if isinstance(written, str) else written or ():
        try:
            meant.add(parse_name(text.strip(), "name"))
        except Invalid:
            continue  # a channel, a template or a mistake
    return " and ".join(name for name in names if name in meant)


def first_few(rows: QuerySet[Any], describe: Callable[[Any], Dependent], more: str) -> Iterator[Dependent]:
    """Describe some rows, and count the rest as "N more …"."""
    yield from map(describe, rows[:_MOST_LISTED])
    if rest := rows[_MOST_LISTED : _MOST_LISTED + _MOST_COUNTED].count():
        yield Dependent(f"And {rest:,}{'+' * (rest == _MOST_COUNTED)} more {more}.")


@finder
def _flows(names: Sequence[str], workspaces: Sequence[str]) -> Iterator[Dependent]:
    for flow in FLOWS.values():
        for option in ("requesters", "visible_to"):
            if found := among(getattr(flow, option), names):
                yield Dependent(f"The code of the flow {flow.name} has {found} in {option}.")


def mentions(
    request: HttpRequest, names: Sequence[str], within: Sequence[str] | None = None
) -> list[Dependent]:
    """What uses these names. Of a workspace that the reader does not administer, only that something does."""

    def find(workspaces: list[str]) -> list[Dependent]:
        return [one for look in FINDERS for one in look(names, workspaces)] if names else []

    wanted = Workspace.names() if within is None else within
    found = find([name for name in wanted if name in administered(request)])
    others = [name for name in wanted if name not in administered(request)]
    if others and not set(find(others)) <= set(found):
        found.append(Dependent(f"Other workspaces also depend on {' or '.join(names)}."))
    return found


def _sole_groups(user: User, workspace: str) -> list[str]:
    """The user's groups that have nobody else who can answer in the workspace."""
    answering = Membership.objects.filter(workspace=workspace, role__in=_ANSWERING).values("user")
    others = get_user_model()._default_manager.filter(pk__in=answering, is_active=True).exclude(pk=user.pk)
    kept = others.filter(groups__isnull=False).values("groups")
    return [f"group:{group.name}" for group in user.groups.exclude(pk__in=kept)]


def left_without(request: HttpRequest, user: User, workspace: str, groups: list[str]) -> list[Dependent]:
    """What uses those of these groups whose last member in the workspace this user is."""
    place = workspace if workspace in administered(request) else "another workspace"
    found = []
    for name in _sole_groups(user, workspace):
        if name in groups and (uses := mentions(request, [name], [workspace])):
            found += [Dependent(f"{user} is the last of {name} who can answer in {place}."), *uses]
    return found


def lost_with_role(
    request: HttpRequest, user: User, workspace: str, was: str, now: str | None
) -> list[Dependent]:
    """What breaks if a user's role in a workspace changes from `was` to `now`, which is None for no role."""
    found = []
    if was in _ANSWERING and now not in _ANSWERING:
        found += mentions(request, own_names(user), [workspace])
        found += left_without(request, user, workspace, group_names(user))
    if workspace not in administered(request):
        return found
    if now is None or not Role(now).covers(Role(was)):
        fate = "stops working" if now is None else f"will have the {now} role"
        keys = ApiKey.objects.filter(user=user, workspace=workspace, revoked_at=None).order_by("id")
        found += [
            Dependent(f"The API key {key} of {user} in {workspace} {fate}.", page_url(key))
            for key in keys
            if not key.ending
        ]
    if was == Role.ADMIN and now != Role.ADMIN:
        admins = Membership.objects.filter(workspace=workspace, role=Role.ADMIN, user__is_active=True)
        if not user.is_superuser and not admins.exclude(user=user).exists():
            sentence = f"{user} is the last admin of {workspace}, which only superusers could then manage."
            found.append(Dependent(sentence, list_url(Membership)))
    return found


def distinct(found: Iterable[Dependent]) -> list[Dependent]:
    return list(dict.fromkeys(found))
