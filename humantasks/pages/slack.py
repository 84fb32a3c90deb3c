"""Where Slack posts a click on an outcome's button."""

import hmac
import time
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.utils.crypto import constant_time_compare
from django.utils.translation import gettext as _
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST
from pydantic import BaseModel, Field, ValidationError

from engagement.outbox.enqueue import queue
from humantasks.languages import language_of
from humantasks.models import SlackAccount, Task
from humantasks.notifications.slack import SlackSettings
from humantasks.tasks import completion
from recovery.api.problems import problem
from recovery.errors import BideError, Forbidden

_TOLERANCE_SECONDS = 300


class _Member(BaseModel):
    id: str = Field(pattern=r"^\w{1,32}$")


class _Decision(BaseModel):
    action_id: str
    value: UUID  # which a button that opens a page lacks


class _Click(BaseModel):
    user: _Member
    actions: tuple[_Decision]


def _is_signed(request: HttpRequest) -> bool:
    secret = SlackSettings.get().slack_signing_secret
    sent = request.headers.get("X-Slack-Request-Timestamp", "")
    is_recent = sent.isdecimal() and len(sent) < 12 and abs(time.time() - int(sent)) <= _TOLERANCE_SECONDS
    if not (secret and is_recent):
        return False
    expected = hmac.new(secret.encode(), f"v0:{sent}:".encode() + request.body, "sha256").hexdigest()
    return constant_time_compare(f"v0={expected}", request.headers.get("X-Slack-Signature", ""))


@csrf_exempt
@require_POST
def actions(request: HttpRequest) -> HttpResponse:
    """Handle a Slack click. Slack wants 200 within three seconds, so replies go through the outbox."""
    if not _is_signed(request):
        if request.POST.get("ssl_check") == "1":  # Slack's test of the certificate, which it does not sign
            return HttpResponse()
        return problem(
            401, "unauthorized", "This is not signed with BIDE_SLACK_SIGNING_SECRET, or is too old."
        )
    try:
        click = _Click.model_validate_json(request.POST.get("payload", ""))
    except ValidationError:
        return HttpResponse()  # Slack also reports a click on the button that only opens the inbox
    for task in Task.objects.filter(id=click.actions[0].value):
        if reply := _decide(task, click):
            queue("slack", click.user.id, body=reply, workspace=task.workspace_id, run_id=task.run_id)
    return HttpResponse()


def _decide(task: Task, click: _Click) -> str:
    account = SlackAccount.objects.filter(member_id=click.user.id).first()
    with language_of(account and account.user):
        try:
            if account is None:
                raise Forbidden(_("Your Slack account is not linked to a Bide user."))
            task = completion.click(task, account.user, click.actions[0].action_id, via="Slack")
        except BideError as error:
            return _("Your answer was not accepted.") + f" {error}"
        count = {"count": task.approvals, "quorum": task.quorum}
        return _("Your answer was saved: %(count)s of %(quorum)s approvals.") % count if task.is_open else ""
