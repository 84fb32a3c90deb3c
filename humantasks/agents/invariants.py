"""Invariants of proposals, for `bide doctor`."""

from django.db.models import F, QuerySet

from humantasks.agents.models import Execution, Round
from humantasks.agents.rules import Decision
from recovery.base.invariants import invariant
from recovery.models import CallState


@invariant(
    "A tool call was made without an approval or a rule that allows it.",
    "Find out who can write to the database, and check what the call did.",
)
def _made_without_approval() -> QuerySet[Execution]:
    approved = Round.objects.filter(wait__task__outcome="approved").values("proposal")
    return Execution.objects.exclude(proposal__decision=Decision.ALLOW).exclude(proposal__in=approved)


@invariant("A proposal waits for approval, and has no task.", "Cancel its run, and start it again.")
def _without_task() -> QuerySet[Round]:
    return Round.objects.filter(wait__state=CallState.WAITING, wait__task=None)


@invariant(
    "A proposal's hash is not the one that its approvers were shown.",
    "Find out who can write to the database. The call will not run without a fresh approval.",
)
def _altered() -> QuerySet[Round]:
    return Round.objects.exclude(plan_hash=F("proposal__plan_hash"))
