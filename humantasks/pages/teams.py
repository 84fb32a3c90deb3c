"""A click on a task's card in Teams."""

from typing import Any, Literal
from uuid import UUID

from humantasks.models import Task
from humantasks.notifications.teams import VERBS, task_card
from humantasks.tasks import completion
from recovery.auth.access import workspaces
from recovery.errors import BideError, Forbidden, NotFound
from recovery.transfers.models import Conversation
from recovery.transfers.teams import cards
from recovery.transfers.teams.activities import Activity, Part


class _Data(Part):
    task: UUID
    comment: str = ""


class _Action(Part):
    verb: Literal["approve", "reject"]
    data: _Data


class _Click(Part):
    action: _Action
    trigger: Literal["manual"] = "manual"  # an automatic refresh decides nothing


def answer_click(conversation: Conversation, activity: Activity) -> dict[str, Any]:
    """Teams wants 200 whatever happens. A card in the body replaces the one that was clicked."""
    try:
        action = _Click.model_validate(activity.value).action
    except ValueError:
        error = {"code": "BadRequest", "message": "This is not a click on a task's card."}
        return {"statusCode": 400, "type": "application/vnd.microsoft.error", "value": error}
    user = conversation.user
    try:
        if user is None:
            raise Forbidden("Your Teams account is not linked to a user of Bide. Ask an administrator.")
        task = Task.objects.filter(id=action.data.task, workspace_id__in=workspaces(user)).first()
        if task is None:
            raise NotFound("There is no such task.")
        comment = action.data.comment.strip()
        task = completion.click(task, user, VERBS[action.verb], comment=comment, via="Teams")
    except BideError as refusal:
        return {
            "statusCode": 200,
            "type": "application/vnd.microsoft.activity.message",
            "value": str(refusal),
        }
    remark = task.ending or f"Your approval is counted: {task.approvals} of {task.quorum}."
    return {"statusCode": 200, "type": cards.CARD_TYPE, "value": task_card(task, remark)}
