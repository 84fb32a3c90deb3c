"""The inbox's page for editing a proposal."""

from uuid import UUID

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _

from humantasks.access import kept_input
from humantasks.access.permissions import may_answer
from humantasks.agents import edits
from humantasks.agents.approval_tasks import replacements
from humantasks.agents.display import editable
from humantasks.agents.models import Proposal
from humantasks.agents.plans import Arguments
from humantasks.agents.status import last_round
from humantasks.models import Task
from recovery.auth.access import User
from recovery.errors import BideError, Invalid


@kept_input.signed_in()
def edit(request: HttpRequest, id: UUID) -> HttpResponse:
    proposal = get_object_or_404(Proposal, id=id)
    task = getattr(last_round(proposal).wait, "task", None)
    if task is None or not may_answer(request.user, task):
        raise Http404
    typed = request.POST or kept_input.take(request) or request.POST
    text = typed.get("arguments", editable(proposal.plan.arguments.masked))
    target = typed.get("target", proposal.target) if proposal.outside else None
    context, status = {"proposal": proposal, "task": task, "arguments": text, "target": target}, 200
    context["stamp"] = kept_input.stamp(request, request.path)
    if request.method == "POST":
        try:
            changes = Arguments.of(text).values
            if missing := [name for name in proposal.digests if name not in changes]:
                raise Invalid(
                    "arguments", _("%(name)s can be changed, but not removed") % {"name": missing[0]}
                )
            edited = edits.edit(proposal, request.user, request.POST.get("plan_hash", ""), changes, target)
            return redirect("inbox:task", last_round(edited).wait.task.id)
        except BideError as error:
            successor = replacements(list(Task.objects.filter(id=task.id))).get(task.id)
            if successor and _is_same_edit(proposal, request.user, text, target):  # a second tap
                return redirect("inbox:task", successor)
            replaced = _("This proposal was edited, and a new task has replaced this one.")
            context["refusal"], status = replaced if successor else str(error), error.status
    elif not task.is_open:
        return redirect("inbox:task", task.id)
    return render(request, "bide/proposals/edit.html", context, status=status)


def _is_same_edit(proposal: Proposal, user: User, text: str, target: str | None) -> bool:
    edited = Proposal.objects.get(replaces=proposal)
    try:
        same = Arguments.of(text).values == edited.plan.arguments.masked
    except Invalid:
        return False
    return same and edited.edited_by == user.get_username() and target in (None, edited.target)
