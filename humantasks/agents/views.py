"""The inbox's page for editing a proposal."""

from uuid import UUID

from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache

from humantasks.access.permissions import may_answer
from humantasks.agents import edits
from humantasks.agents.display import editable
from humantasks.agents.models import Proposal
from humantasks.agents.plans import Arguments
from humantasks.agents.status import last_round
from recovery.errors import BideError, Invalid


@never_cache
@login_required(login_url="inbox:login")
def edit(request: HttpRequest, id: UUID) -> HttpResponse:
    proposal = get_object_or_404(Proposal, id=id)
    task = getattr(last_round(proposal).wait, "task", None)
    if task is None or not may_answer(request.user, task):
        raise Http404
    text = request.POST.get("arguments", editable(proposal.plan.arguments.masked))
    target = request.POST.get("target", proposal.target) if proposal.outside else None
    context, status = {"proposal": proposal, "task": task, "arguments": text, "target": target}, 200
    if request.method == "POST":
        try:
            changes = Arguments.of(text).values
            if missing := [name for name in proposal.digests if name not in changes]:
                raise Invalid("arguments", f"{missing[0]} can be changed, but not removed")
            edited = edits.edit(proposal, request.user, request.POST.get("plan_hash", ""), changes, target)
            return redirect("inbox:task", last_round(edited).wait.task.id)
        except BideError as error:
            context["refusal"], status = str(error), error.status
    elif not task.is_open:
        return redirect("inbox:task", task.id)
    return render(request, "bide/proposals/edit.html", context, status=status)
