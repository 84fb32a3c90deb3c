"""The bot's messaging endpoint. It only saves what it receives, so it answers at once."""

from typing import Any

import structlog
from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST
from pydantic import ValidationError

from recovery.api.problems import problem_for
from recovery.errors import BideError, Forbidden, Invalid, TooLarge, problems, redact
from recovery.observability.outages import outage_behind
from recovery.transfers import conversations
from recovery.transfers.conf import require_bot
from recovery.transfers.teams.activities import INVOKES, Activity

log = structlog.get_logger(__name__)

MAX_ACTIVITY = 256 * 1024


@csrf_exempt
@require_POST
def messages(request: HttpRequest) -> HttpResponse:
    try:
        return JsonResponse(_receive(request))
    except ValidationError as error:
        refusal: BideError = Invalid(*problems(error, "activity")[0])
    except BideError as error:
        refusal = error
    except DatabaseError as error:
        if not (outage := outage_behind(error)):
            raise
        log.error("an activity from Teams was not saved", error=redact(error))
        return problem_for(outage)
    log.warning("refused an activity from Teams", reason=str(refusal))
    return problem_for(refusal)


def _receive(request: HttpRequest) -> dict[str, Any]:
    from recovery.transfers.teams.signatures import read_signature  # PyJWT is slow to import

    require_bot()
    signature = read_signature(request.headers.get("Authorization", ""))
    body = request.read(MAX_ACTIVITY + 1)
    if len(body) > MAX_ACTIVITY:
        raise TooLarge("activity", "it can be at most 256 KiB")
    activity = Activity.model_validate_json(body)
    signature.check(activity)
    conversation = conversations.learn(activity)
    if activity.type != "invoke" or activity.name not in INVOKES:
        return {}
    if conversation is None:
        raise Forbidden("The bot acts only in personal chats.")
    return INVOKES[activity.name](conversation, activity)
