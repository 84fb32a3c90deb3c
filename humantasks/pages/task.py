"""A task's page."""

import re
from functools import partial
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from humantasks.access import permissions
from humantasks.forms.fields import local_time
from humantasks.kinds import kind_of
from humantasks.models import Priority, Task
from humantasks.notifications import notices
from humantasks.pages.answer_form import AnswerForm, browser_time_zone
from humantasks.tasks import assignment
from humantasks.tasks.lifecycle import ending_of
from recovery.auth.access import User
from recovery.base.addresses import split_list
from recovery.errors import BideError, Forbidden, Invalid
from recovery.models import Role


def _readable(request: HttpRequest, id: UUID) -> Task:
    task = Task.objects.filter(id=id).first()
    if task is None or not permissions.may_read(request.user, task):
        raise Http404
    return task


@never_cache
@login_required(login_url="inbox:login")
def task(request: HttpRequest, id: UUID) -> HttpResponse:
    found, user, data, status = _readable(request, id), request.user, request.POST, 200
    form, problem = AnswerForm(found, assignment.read_draft(found, user)), ""
    if request.method == "POST":
        with browser_time_zone(request):
            try:
                if "do" in data:
                    _perform(found, user, data)
                    readable = permissions.may_read(user, found)
                    return redirect("inbox:task", id) if readable else redirect("inbox:list")
                form.take(data)
                if "add" in data or "remove" in data:
                    assignment.save_draft(found, user, form.typed, form.comment)
                else:
                    status = form.submit(data, partial(permissions.authorised, user))
                    if status == 200:
                        messages.success(request, "Your answer was saved.")
                        return redirect("inbox:task", id)
                    if form.may_be_sent_again:
                        assignment.save_draft(found, user, form.typed, form.comment)
            except BideError as error:
                problem, status = str(error), error.status
        found.refresh_from_db()
    context = _context(found, user) | form.context() | {"votes": form.votes(), "problem": problem}
    context["ending"] = ending_of(found)
    # So that nothing typed is lost, the comment on an answer that came too late becomes a draft note.
    late = {"do": "comment", "note": form.comment} if form.refusal and not found.is_open else {}
    context["attempt"] = data if problem else late
    return render(request, "bide/inbox/task.html", context, status=status)


def _perform(task: Task, user: User, data: QueryDict) -> None:
    to, note = str(data.get("to", "")), str(data.get("note", ""))
    match data["do"]:
        case "claim":
            assignment.claim(task, user)
        case "start":
            assignment.start(task, user)
        case "release":
            assignment.release(task, user)
        case "comment":
            assignment.add_comment(task, user, note)
        case "delegate":
            assignment.delegate(task, user, to, note)
        case "reassign":
            names = split_list(to)
            assignment.reassign(
                task, user, [name if re.search("[:@]", name) else f"user:{name}" for name in names], note
            )
        case "change":
            changes: dict[str, Any] = {"priority": data.get("priority")}
            try:
                changes |= {"due": local_time(str(data["due"]))} if data.get("due") else {}
            except ValueError as error:
                raise Invalid("due", str(error)) from None
            assignment.change(task, user, changes)
        case _:
            raise Invalid("do", "there is no such action")


def _why_cannot_answer(task: Task, user: User, holder: permissions.Person | None) -> str:
    """Why the user cannot answer this open task now."""
    try:
        person = permissions.authorised(user, task)
    except Forbidden as error:
        return str(error)
    if set(person.keys) & set(task.voters):
        return "You have answered. This task is waiting for somebody else."
    if holder and holder.key != person.key:
        return f"{holder.name} has this task, so nobody else can answer it."
    return ""


def _context(task: Task, user: User) -> dict[str, Any]:
    kind, holder = kind_of(task), permissions.holder(task)
    obstacle = _why_cannot_answer(task, user, holder) if task.is_open else ""
    answers = task.is_open and not obstacle
    admin = permissions.is_eligible(user, task) and permissions.has_role(user, task, Role.ADMIN)
    may_transfer = answers and kind.transferable and not (holder and task.delegated_by)
    return {
        "task": task,
        "panel": kind.panel(task, user),
        "inputs": kind.inputs(task, user) if answers else "",
        "obstacle": obstacle,
        "stuck": bool(permissions.unanswerable([task])),
        "failures": notices.failures(task),
        "events": task.events.all(),
        "priorities": [name.lower() for name in Priority.names],
        "may": {
            "answer": answers,
            "claim": answers and not holder,
            "start": answers and holder and task.work_state == "claimed",
            "release": task.is_open and holder and assignment.may_release(user, task),
            "delegate": may_transfer,
            "reassign": task.is_open and kind.transferable and (admin or (may_transfer and task.quorum == 1)),
            "change": task.is_open and assignment.may_change(user, task),
            "comment": permissions.has_role(user, task, Role.MEMBER),
        },
    }


@require_POST
def draft(request: HttpRequest, id: UUID) -> HttpResponse:
    """Autosave a draft. The page's script posts the form here as it is typed."""
    if not request.user.is_authenticated:
        return HttpResponse(status=403)
    form = AnswerForm(_readable(request, id))
    form.take(request.POST)
    try:
        assignment.save_draft(form.task, request.user, form.typed, form.comment)
    except BideError as error:
        return HttpResponse(str(error), status=error.status, content_type="text/plain; charset=utf-8")
    return HttpResponse(status=204)
