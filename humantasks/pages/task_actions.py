"""The buttons of a task's page that do not answer it. A second tap on one does nothing."""

from datetime import timedelta
from typing import Any

from django.http import QueryDict
from django.utils import timezone
from django.utils.translation import gettext as _

from humantasks.access.assignees import parse_assignees
from humantasks.access.names import assignee_names, person_name
from humantasks.access.permissions import is_user
from humantasks.forms.fields import local_time
from humantasks.models import Action, Task
from humantasks.pages import picker
from humantasks.tasks import assignment
from humantasks.tasks.locks import lock_task
from recovery.auth.access import User
from recovery.base.transactions import transition
from recovery.errors import Invalid

# The boxes that belong to each button.
BOXES = {
    "comment": ["note"],
    "delegate": ["delegate-to", "delegate-user", "delegate-note"],
    "reassign": ["reassign-to", "reassign-user", "reassign-group", "reassign-note"],
    "change": ["priority", "due"],
}
_DOUBLE_TAP = timedelta(seconds=10)


def _is_repeat(task: Task, user: User, data: QueryDict, action: Action, comment: str, **facts: Any) -> bool:
    """Whether the user's last act was just this, and came after the posted page was drawn.

    The page says in `seen` which entry of the history was its last. Without that, time has to tell.
    """
    last = task.events.filter(is_user(user, "actor", "actor_key")).last()
    if last is None or (last.action, last.comment) != (action, comment):
        return False
    if any((last.facts or {}).get(name) != value for name, value in facts.items()):
        return False
    seen = str(data.get("seen", ""))
    if seen.isdecimal() and len(seen) < 20:
        return last.id > int(seen)
    return action != Action.RELEASED and timezone.now() - last.at < _DOUBLE_TAP


@transition
def perform(task: Task, user: User, data: QueryDict) -> str:
    """Do what `data["do"]` names, and return a sentence if the page would not show that it was done."""
    lock_task(task.id)  # so that of two taps, the second sees the first
    do = data["do"]
    note = str(data.get(f"{do}-note", data.get("note", ""))).replace("\r\n", "\n").strip()
    match do:
        case "claim":
            assignment.claim(task, user)
        case "start":
            assignment.start(task, user)
        case "release":
            if not _is_repeat(task, user, data, Action.RELEASED, ""):
                assignment.release(task, user)
        case "comment":
            if not note:
                raise Invalid("note", _("Write the note first."))
            if not _is_repeat(task, user, data, Action.COMMENTED, note):
                assignment.add_comment(task, user, note)
        case "delegate":
            name = picker.chosen_delegate(task, data)
            if not _is_repeat(task, user, data, Action.DELEGATED, note, name=name):
                assignment.delegate(task, user, name, note)
            return _("You delegated this task to %(name)s.") % {"name": person_name(name, "")}
        case "reassign":
            to = parse_assignees(picker.chosen_assignees(task, data))
            if not _is_repeat(task, user, data, Action.REASSIGNED, note, to=to):
                assignment.reassign(task, user, to, note)
            return _("You reassigned this task to %(to)s.") % {"to": assignee_names(to)}
        case "change":
            assignment.change(task, user, _changes(data))
        case _:
            raise Invalid("do", "there is no such action")
    return ""


def chosen_priority(data: QueryDict) -> str:
    """The posted priority, or "" if it is the one that the page showed, and so may be out of date."""
    return "" if data.get("priority") == data.get("priority-was") else str(data.get("priority", ""))


def _changes(data: QueryDict) -> dict[str, Any]:
    changes: dict[str, Any] = {"priority": priority} if (priority := chosen_priority(data)) else {}
    try:
        return changes | ({"due": local_time(str(data["due"]))} if data.get("due") else {})
    except ValueError as error:
        raise Invalid("due", str(error)) from None


def unsent(data: QueryDict) -> QueryDict:
    """What was typed for the buttons that were not pressed."""
    left = QueryDict(mutable=True)
    for name in (name for do, names in BOXES.items() if do != data.get("do") for name in names):
        if any(data.getlist(name)) and (name != "priority" or chosen_priority(data)):
            left.setlist(name, data.getlist(name))
    return left
