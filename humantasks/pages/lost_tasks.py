"""Telling somebody what became of a task that they may no longer read. A stranger learns nothing."""

from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render
from django.utils.translation import gettext as _

from humantasks.access import kept_input
from humantasks.access.assignees import names_of
from humantasks.access.names import assignee_names, person_name
from humantasks.access.permissions import has_role, key_of
from humantasks.models import Action, Task, TaskEvent
from recovery.auth.access import User
from recovery.models import Role


def _earlier_assignees(event: TaskEvent) -> list[str]:
    if event.facts and "before" in event.facts:
        return list(event.facts["before"])
    return event.detail.removeprefix("from ").partition(" to ")[0].split(", ")


def how_it_was_lost(task: Task, user: User) -> str:
    """The last handover that took the task from the user, as a sentence. Empty if there was none."""
    if not has_role(user, task, Role.VIEWER):
        return ""
    names, key = set(names_of(user)), key_of(user.pk)
    told, was_delegate = "", False
    for event in task.events.filter(action__in=[Action.DELEGATED, Action.RELEASED, Action.REASSIGNED]):
        facts, had_it = event.facts or {}, was_delegate
        was_delegate = event.action == Action.DELEGATED and facts.get("key") == key
        if event.action == Action.REASSIGNED and (had_it or names.intersection(_earlier_assignees(event))):
            to = facts.get("to") or event.detail.partition(" to ")[2].split(", ")
            words = {"name": person_name(event.actor, event.actor_key), "to": assignee_names(to)}
            told = _("%(name)s has reassigned this task to %(to)s.") % words
        elif had_it and not was_delegate:
            words = {"name": person_name(event.actor, event.actor_key)}
            told = _("This task was delegated to you, and %(name)s has taken it back.") % words
    return told


def refuse(request: HttpRequest, task: Task | None) -> HttpResponse:
    """The page for a task that is gone, or that the user may not read."""
    kept = kept_input.take(request) if request.method == "GET" else None
    had_it_open, typed = kept is not None or kept_input.was_shown(request), kept or request.POST
    told = how_it_was_lost(task, request.user) if task else ""
    if task and (told or had_it_open):
        heading, status = _("This task is no longer yours"), 403
        told = told or _("Its assignees or your permissions have changed since you opened it.")
    elif had_it_open:
        heading, told, status = _("This task is gone"), _("This task and its run have been deleted."), 410
    else:
        heading, status = _("Task not found"), 404
        told = _("This task has been deleted, or it is not for you.")
    context = {"heading": heading, "reason": told, "sent_a_form": bool(typed), "typed": _texts(typed)}
    return render(request, "bide/inbox/refused.html", context, status=status)


def _texts(typed: QueryDict) -> list[str]:
    return [str(typed[name]) for name in ("comment", "note") if typed.get(name)]
