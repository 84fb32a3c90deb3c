"""A click on a task's card in Teams."""

from typing import Any, Literal
from uuid import UUID

from django.utils.translation import gettext as _

from humantasks.languages import language_of
from humantasks.models import Task
from humantasks.notifications.teams import outcome_of, task_card
from humantasks.tasks import completion
from recovery.auth.access import User, workspaces
from recovery.errors import BideError, Forbidden, NotFound
from recovery.transfers.models import Conversation
from recovery.transfers.teams import cards
from recovery.transfers.teams.activities import Activity, Part


class _Data(Part):
    task: UUID
    comment: str = ""


class _Action(Part):
    verb: str
    data: _Data


class _Click(Part):
    action: _Action
    trigger: Literal["manual"] = "manual"  # an automatic refresh decides nothing


def answer_click(conversation: Conversation, activity: Activity) -> dict[str, Any]:
    """Teams wants 200 whatever happens. A card in the body replaces the one that was clicked."""
    try:
        action = _Click.model_validate(activity.value).action
    except ValueError:
        action = None
    if action and (outcome := outcome_of(action.verb)):
        with language_of(conversation.user):
            return _decide(conversation.user, action.data, outcome)
    error = {"code": "BadRequest", "message": "This is not a click on a task's card."}
    return {"statusCode": 400, "type": "application/vnd.microsoft.error", "value": error}


def _decide(user: User | None, data: _Data, outcome: str) -> dict[str, Any]:
    try:
        if user is None:
            raise Forbidden(_("Your Teams account is not linked to a user of Bide. Ask an administrator."))
        task = Task.objects.filter(id=data.task, workspace_id__in=workspaces(user)).first()
        if task is None:
            raise NotFound(_("There is no such task."))
        task = completion.click(task, user, outcome, comment=data.comment.strip(), via="Teams")
    except BideError as refusal:
        return {
            "statusCode": 200,
            "type": "application/vnd.microsoft.activity.message",
            "value": str(refusal),
        }
    count = {"count": task.approvals, "quorum": task.quorum}
    remark = task.ending or _("Your approval is counted: %(count)s of %(quorum)s.") % count
    return {"statusCode": 200, "type": cards.CARD_TYPE, "value": task_card(task, remark)}
