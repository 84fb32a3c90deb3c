"""The people and groups to whom a task can be handed: a short list to pick from, and names as typed."""

import re
from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.db.models import Q, QuerySet
from django.http import QueryDict
from django.utils.translation import gettext as _

from humantasks.access.assignees import MOST, active_members, find_user
from humantasks.access.names import full_name
from humantasks.models import Task
from recovery.auth.access import User
from recovery.base.addresses import split_list
from recovery.errors import Invalid

MOST_LISTED = 30
HANDOVERS = ("delegate", "reassign")


def _name_columns() -> list[str]:
    """The user model's columns to search for a name. The last is the user name, which every model has."""
    model: User = get_user_model()
    fields = {field.name for field in model._meta.concrete_fields}
    return [*(name for name in ("first_name", "last_name", "name") if name in fields), model.USERNAME_FIELD]


def _matching(words: str, columns: list[str]) -> Q:
    return Q(
        *(
            Q(*(Q(**{f"{column}__icontains": word}) for column in columns), _connector=Q.OR)
            for word in words.replace("\x00", " ").split()[:5]
        )
    )


def _ticked(data: QueryDict, name: str) -> list[str]:
    return [one.replace("\x00", "") for one in data.getlist(name)[: MOST + 1]]


def options(task: Task, user: User, do: str, data: QueryDict, words: str = "") -> dict[str, Any]:
    """The first matches for `words`, after whatever `data` has ticked already."""
    columns, passed = _name_columns(), [*task.barred, *task.voters]
    ids = [key.removeprefix("id:") for key in passed if key.startswith("id:")]
    people = (
        active_members([task.workspace_id])
        .exclude(pk__in=[*ids, user.pk] if do == "delegate" else ids)
        .order_by(*columns)
    )
    groups = Group.objects.filter(pk__in=people.values("groups")).order_by("name")
    lists: list[tuple[str, QuerySet[Any], list[str]]] = [(f"{do}-user", people, columns)]
    if do == "reassign":
        lists.insert(0, ("reassign-group", groups, ["name"]))
    found, has_more = [], False
    for field, rows, searched in lists:
        ticked = list(rows.filter(**{f"{searched[-1]}__in": _ticked(data, field)}))
        matches = list(rows.filter(_matching(words, searched))[: MOST_LISTED + 1])
        has_more |= len(matches) > MOST_LISTED
        for one in dict.fromkeys([*ticked, *matches[:MOST_LISTED]]):
            found.append({"field": field, "ticked": one in ticked, **_option(one)})
    return {"do": do, "options": sorted(found, key=lambda one: not one["ticked"]), "has_more": has_more}


def _option(one: Any) -> dict[str, str]:
    if isinstance(one, Group):
        return {"value": one.name, "label": one.name, "note": _("group")}
    name, label = one.get_username(), full_name(one)
    return {"value": name, "label": label, "note": "" if label == name else name}


def _meant(task: Task, text: str) -> str:
    """A user name, or else the one member or group that is called so, in any case."""
    if find_user(text):
        return f"user:{text}"
    if re.search("[:@]", text):
        return text
    wanted = text.casefold().split()
    people = active_members([task.workspace_id]).filter(_matching(text, _name_columns()))[:1000]
    found = [
        f"user:{one.get_username()}"
        for one in people
        if wanted in (full_name(one).casefold().split(), [one.get_username().casefold()])
    ]
    found += [f"group:{group.name}" for group in Group.objects.filter(name__iexact=text)]
    if len(found) > 1:
        raise Invalid("to", _("“%(name)s” could mean several. Pick one from the list.") % {"name": text})
    return found[0] if found else f"user:{text}"


def typed_text(data: QueryDict, do: str) -> str:
    return str(data.get("to") or data.get(f"{do}-to", "")).replace("\x00", "").strip()


def chosen_assignees(task: Task, data: QueryDict) -> list[str]:
    names = [f"{kind}:{name}" for kind in ("group", "user") for name in _ticked(data, f"reassign-{kind}")]
    names += [_meant(task, text) for text in split_list(typed_text(data, "reassign"))[: MOST + 1]]
    if not names:
        raise Invalid("to", _("Pick at least one person or group."))
    return names


def chosen_delegate(task: Task, data: QueryDict) -> str:
    """A user name. Beside a tick, text that names nobody was only a search."""
    ticked, text = _ticked(data, "delegate-user")[:1], typed_text(data, "delegate")
    if ticked and (text in ticked or not find_user(text)):
        return ticked[0]
    if ticked or not text or (meant := _meant(task, text)).startswith("group:"):
        raise Invalid("to", _("Pick one person."))
    return meant.removeprefix("user:").strip()
