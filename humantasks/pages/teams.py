"""A task's card in Teams: sent to each assignee who has the bot, and answered with one click."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal
from uuid import UUID

from django.dispatch import receiver

from engagement.models import State
from engagement.outbox.enqueue import queue
from engagement.outbox.operations import messages_about
from humantasks.kinds import is_one_click, task_ended, task_notified
from humantasks.models import Outcome, Task
from humantasks.tasks import completion
from recovery.auth.access import User, workspaces
from recovery.errors import BideError, Forbidden, Invalid, NotFound
from recovery.transfers import recipients
from recovery.transfers.conf import has_bot
from recovery.transfers.models import Conversation
from recovery.transfers.teams import cards
from recovery.transfers.teams.activities import INVOKES, Activity, Part

_CHANNEL = "teams"
_VERBS = {"approve": Outcome.APPROVED, "reject": Outcome.REJECTED}
_WHY = {
    "reminded": "A reminder: this is still waiting for you.",
    "escalated": "This has been escalated to you.",
    "reassigned": "This has been reassigned to you.",
    "delegated": "This has been delegated to you.",
}


def _card(task: Task, remark: str = "", *, asks: bool = False) -> cards.Element:
    actions: list[cards.Element] = [{"type": "Action.OpenUrl", "title": "Open in Bide", "url": task.url}]
    more = [cards.text(remark, weight="Bolder")] if remark else []
    # Nobody should approve what the card could show only a part of.
    if asks and is_one_click(task) and len(task.details) <= cards.MOST_TEXT:
        comment = {"id": "comment", "label": "Comment (optional)", "maxLength": completion.MAX_COMMENT}
        more.append({"type": "Input.Text", "isMultiline": True, **comment})
        click = {"type": "Action.Execute", "data": {"task": str(task.id)}, "fallback": "drop"}
        actions[:0] = [{**click, "title": verb.capitalize(), "verb": verb} for verb in _VERBS]
    return cards.card(task.title, task.details, [*more, {"type": "ActionSet", "actions": actions}])


@receiver(task_notified)
def _send(task: Task, users: Iterable[User], reason: str, **_: Any) -> None:
    if not has_bot():
        return
    payload = {"card": _card(task, _WHY.get(reason, ""), asks=True)}
    for user in dict.fromkeys(chat.user for chat in recipients.chats().filter(user__in=list(users))):
        _queue(task, f"user:{user.get_username() if user else ''}", payload=payload)


@receiver(task_ended)
def _take_back(task: Task, **_: Any) -> None:
    """Cards that have gone, or are going, lose their buttons."""
    if not has_bot():
        return
    sent = messages_about(task.id).filter(channel=_CHANNEL, follows_id=None)
    for message in sent.filter(state__in=[State.SENDING, State.SENT]):
        _queue(task, message.recipient, payload={"card": _card(task, task.ending)}, follows=message)


def _queue(task: Task, to: str, **options: Any) -> None:
    with suppress(Invalid):  # somebody who cannot be reached must not stop the task
        queue(
            _CHANNEL,
            to,
            task.title,
            workspace=task.workspace_id,
            about=task.id,
            run_id=task.run_id,
            **options,
        )


class _Data(Part):
    task: UUID
    comment: str = ""


class _Action(Part):
    verb: Literal["approve", "reject"]
    data: _Data


class _Click(Part):
    action: _Action
    trigger: Literal["manual"] = "manual"  # an automatic refresh decides nothing


def _answer(conversation: Conversation, activity: Activity) -> dict[str, Any]:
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
        task = completion.click(task, user, _VERBS[action.verb], comment=comment, via="Teams")
    except BideError as refusal:
        return {
            "statusCode": 200,
            "type": "application/vnd.microsoft.activity.message",
            "value": str(refusal),
        }
    remark = task.ending or f"Your approval is counted: {task.approvals} of {task.quorum}."
    return {"statusCode": 200, "type": cards.CARD_TYPE, "value": _card(task, remark)}


INVOKES["adaptiveCard/action"] = _answer
