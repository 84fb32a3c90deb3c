"""Whom a task is for: `user:NAME`, `group:NAME` or an e-mail address."""

from collections.abc import Sequence

from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db.models import QuerySet

from humantasks.models import Task
from recovery.access import User, caller_in, workspaces
from recovery.errors import Invalid
from recovery.models import Role
from recovery.values import checked_text

MOST = 100


def parse_assignees(to: str | Sequence[str]) -> list[str]:
    given = list(to) if isinstance(to, list | tuple) else [to]
    if not 0 < len(given) <= MOST:
        raise Invalid("to", f"name between 1 and {MOST} assignees")
    return list(dict.fromkeys(_parse(checked_text(one, "to").strip()) for one in given))


def _parse(text: str) -> str:
    kind, _, name = (part.strip() for part in text.partition(":"))
    if kind.lower() in ("user", "group") and name:
        return f"{kind.lower()}:{name}"
    try:
        validate_email(text)
    except ValidationError:
        raise Invalid("to", f"{text!r} is not user:NAME, group:NAME or an e-mail address") from None
    return text.lower()


def names_of(user: User) -> list[str]:
    """Every assignee that means this user."""
    address = getattr(user, user.get_email_field_name(), "") or ""
    groups = [f"group:{name}" for name in user.groups.values_list("name", flat=True)]
    return [f"user:{user.get_username()}", *groups, *([address.lower()] if "@" in address else [])]


def tasks_for(user: User) -> QuerySet[Task]:
    """A superuser may answer any task, since one could join any group."""
    tasks = Task.objects.filter(workspace_id__in=workspaces(user, Role.MEMBER))
    return tasks if user.is_superuser else tasks.filter(to__overlap=names_of(user))


def may_answer(user: User, task: Task) -> bool:
    caller = caller_in(task.workspace_id, user)
    if caller is None or not caller.role.covers(Role.MEMBER):
        return False
    return bool(user.is_superuser or set(task.to) & set(names_of(user)))
