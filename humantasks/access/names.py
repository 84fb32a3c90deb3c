"""People's and groups' names, as a page writes them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from django.contrib.auth import get_user_model
from django.db.models import Q

from humantasks.models import Task
from recovery.auth.access import User

Named = tuple[str, str]  # a user name as it was saved, and the `permissions.Person` key beside it, or ""

_LOADED: ContextVar[dict[Named, str] | None] = ContextVar("bide_names", default=None)


def full_name(user: User) -> str:
    """A project's own user model may have no full names."""
    return str(getattr(user, "get_full_name", str)() or "").strip() or str(user.get_username())


def accounts_of(people: Iterable[Named]) -> dict[Named, User]:
    """In one query. A key counts before a name, which may have gone to somebody else since."""
    wanted = {(name, key) for name, key in people if name}
    model: User = get_user_model()
    ids = [key.removeprefix("id:") for _, key in wanted if key.startswith("id:")]
    names = [name for name, key in wanted if not key]
    either = Q(pk__in=ids) | Q(**{f"{model.USERNAME_FIELD}__in": names})
    users = list(model._default_manager.filter(either))
    by_key, by_name = {f"id:{user.pk}": user for user in users}, {user.get_username(): user for user in users}
    found = {(name, key): by_key.get(key) if key else by_name.get(name) for name, key in wanted}
    return {person: user for person, user in found.items() if user}


def _look_up(people: Iterable[Named]) -> dict[Named, str]:
    loaded = _LOADED.get()
    known = {} if loaded is None else loaded
    missing = set(people) - known.keys()
    users = accounts_of(missing)
    known.update({person: full_name(users[person]) if person in users else person[0] for person in missing})
    return known


def users_in(assignees: Iterable[str]) -> list[Named]:
    return [(name.removeprefix("user:"), "") for name in assignees if name.startswith("user:")]


@contextmanager
def preloaded(people: Iterable[Named] = ()) -> Iterator[None]:
    """Load these names in one query, for a page that is rendered inside. Any other is loaded once."""
    token = _LOADED.set(dict(_LOADED.get() or {}))
    try:
        _look_up(people)
        yield
    finally:
        _LOADED.reset(token)


def person_name(name: str, key: str) -> str:
    """The full name, or else `name` itself, as for an outsider's address or a deleted account."""
    return _look_up([(name, key)])[name, key]


def assignee_names(assignees: Iterable[str]) -> str:
    assignees = list(assignees)
    known = _look_up(users_in(assignees))
    return ", ".join(
        known[name.removeprefix("user:"), ""] if name.startswith("user:") else name.removeprefix("group:")
        for name in assignees
    )


def ending(task: Task) -> str:
    """As `Task.ending`, with the full name of whoever answered."""
    return task.ending_by(person_name(task.answered_by, task.answered_key))
